"""Integer results against ONNX Runtime's and ONNX's own, bit for bit."""

import numpy
import onnx
import pytest
import torch
import torchvision
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import tilewright.torch as tw
from onnx_models import export, make_lifelike, model_of, quantize, run
from support import assert_equal, thorough


def codes(dice, dtype, *shape):
    return dice.integers(numpy.iinfo(dtype).min, numpy.iinfo(dtype).max, shape, dtype, endpoint=True)


def check_layer(node, values):
    """Runs a QLinearConv node on the values that ONNX Runtime gave it."""
    x, sx, zx, weight, sw, zw, sy, zy, *bias = (values[name] for name in node.input)
    assert not zw.any()
    attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
    numbers = tw.Quantization(input=(sx, zx), weight_scales=sw, output=(sy, zy), int_bias=bias[0] if bias else ())
    window = [attributes.get(*each) for each in [("strides", 1), ("pads", 0), ("dilations", 1), ("group", 1)]]
    y = tw.quantized_conv2d(torch.tensor(x), torch.tensor(weight), numbers, *window)
    assert_equal(y, torch.tensor(values[node.output[0]]))


def test_matmul_agrees_with_matmul_integer():
    dice = numpy.random.default_rng(0)
    inputs = {"a": codes(dice, "int8", 3, 19, 70), "b": codes(dice, "int8", 3, 70, 21)}
    expected = run(model_of([helper.make_node("MatMulInteger", ["a", "b"], ["c"])], inputs), inputs)["c"]
    result = tw.matmul(*map(torch.tensor, inputs.values()))
    assert result.dtype == torch.int32
    assert_equal(result, torch.tensor(expected))


@pytest.mark.parametrize(
    ("dtype", "c", "k", "size", "attributes"),
    [
        ("uint8", 3, 16, 5, {"strides": [2, 2], "pads": [2, 1, 0, 3]}),
        ("int8", 24, 19, 3, {"dilations": [2, 1], "pads": [2, 1, 2, 1]}),
        ("uint8", 16, 16, 3, {"group": 16, "pads": [1, 1, 1, 1]}),
        ("uint8", 16, 32, 1, {"group": 4}),
    ],
)
def test_quantized_conv2d_agrees_with_qlinear_conv(dtype, c, k, size, attributes):
    dice = numpy.random.default_rng(1)
    inputs = {"x": codes(dice, dtype, 2, c, 9, 8)}
    constants = {
        "sx": numpy.float32(0.02),
        "zx": codes(dice, dtype),
        "w": codes(dice, "int8", k, c // attributes.get("group", 1), size, size),
        "sw": dice.uniform(0.001, 0.01, k).astype("float32"),
        "zw": numpy.zeros(k, "int8"),
        "sy": numpy.float32(0.05),
        "zy": codes(dice, dtype),
        "bias": dice.integers(-9000, 9000, k, "int32"),
    }
    node = helper.make_node("QLinearConv", ["x", *constants], ["y"], **attributes)
    check_layer(node, inputs | constants | run(model_of([node], inputs, constants), inputs))


@pytest.mark.parametrize("zero_point", [100, 101])
def test_ties_round_as_onnx_specifies_although_its_runtimes_fused_add_does_not(zero_point):
    """y = round((x + z) / 2) + zero_point, so every odd sum is a tie."""
    dice = numpy.random.default_rng(3)
    inputs = {name: dice.integers(0, 100, (1, 16, 4, 4), "uint8") for name in "xz"}
    scales = {"one": numpy.float32(1), "two": numpy.float32(2)}
    constants = scales | {"zero": numpy.uint8(0), "zy": numpy.uint8(zero_point)}
    qdq = [
        helper.make_node("DequantizeLinear", ["x", "one"], ["a"]),
        helper.make_node("DequantizeLinear", ["z", "one"], ["b"]),
        helper.make_node("Add", ["a", "b"], ["sum"]),
        helper.make_node("QuantizeLinear", ["sum", "two", "zy"], ["y"]),
    ]
    (specified,) = ReferenceEvaluator(model_of(qdq, inputs, constants)).run(None, inputs)
    assert numpy.array_equal(run(model_of(qdq, inputs, constants), inputs, optimized=False)["y"], specified)

    x, z = map(torch.tensor, inputs.values())
    identity = torch.eye(16, dtype=torch.int8)[:, :, None, None]
    y = tw.quantized_conv2d(x, identity, tw.Quantization(output=(2.0, zero_point)), residual=z)
    assert_equal(y, torch.tensor(specified))

    # QLinearAdd adds the zero point before it rounds.
    names = ["x", "one", "zero", "z", "one", "zero", "two", "zy"]
    fused = model_of([helper.make_node("QLinearAdd", names, ["y"], domain="com.microsoft")], inputs, constants)
    is_tie = (inputs["x"] + inputs["z"]) % 2
    assert is_tie.any()
    assert numpy.array_equal(abs(run(fused, inputs)["y"].astype(int) - specified), is_tie * (zero_point % 2))


@thorough
@pytest.mark.parametrize(("name", "layers"), [("resnet50", 53), ("mobilenet_v2", 52)])
def test_every_convolution_of_a_quantized_network_agrees(name, layers, device, tmp_path):
    shape = (2, 3, 224, 224) if device.type == "cuda" else (2, 3, 64, 64)
    image = numpy.random.default_rng(2).standard_normal(shape, "float32")
    with torch.device("cpu"):
        network = make_lifelike(torchvision.models.get_model(name), image)
    model = onnx.load(quantize(export(network, shape, tmp_path / "float.onnx"), image, "QOperator"))

    nodes = [node for node in model.graph.node if node.op_type == "QLinearConv"]
    names = {name for node in nodes for name in (node.input[0], node.output[0])}
    model.graph.output.extend(map(helper.make_empty_tensor_value_info, sorted(names)))
    values = {each.name: numpy_helper.to_array(each) for each in model.graph.initializer} | run(model, {"x": image})
    assert len(nodes) == layers
    for node in nodes:
        assert len(numpy.unique(values[node.output[0]])) > 50
        check_layer(node, values)
