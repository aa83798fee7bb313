"""The execution provider, against ONNX Runtime's CPU provider and ONNX's own node tests."""

import ctypes
import importlib
import json
import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import onnx
import onnxruntime
import pytest
import torch
from onnx import numpy_helper
from onnx.backend.test.case import node as node_tests
from torch import nn

from onnx_models import as_texts, export, model_of, node, quantize, run, workload
from provider_sessions import cpu_ops, plugin, session_of
from support import IS_THOROUGH, thorough

ROOT, BUILD = Path(__file__).parents[2], Path(plugin.__file__).parents[2]


@pytest.fixture
def dice():
    return numpy.random.default_rng(0)


def assert_agrees(session, model, inputs, atol, optimized=False):
    """With the CPU provider."""
    for actual, expected in zip(session.run(None, inputs), run(model, inputs, optimized).values(), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        numpy.testing.assert_allclose(actual.astype(float), expected, rtol=0, atol=atol, equal_nan=False)


def check(nodes, inputs, constants=None, atol=0.0, left=(), **options):
    model = model_of(nodes, inputs, constants)
    session = session_of(model, optimized=False, **options)
    assert cpu_ops(session) == sorted(left)
    assert_agrees(session, model, inputs, atol)


def recorded(path):
    return json.loads(path.read_text())["problems"]


def codes(dice, dtype, *shape):
    return dice.integers(numpy.iinfo(dtype).min, numpy.iinfo(dtype).max, shape, dtype, endpoint=True)


def floats(dice, *shape):
    return dice.standard_normal(shape, "float32")


# ONNX's node tests

# In these modules' cases, every input is given at run time. In the others', all but the first are constants.
OF_TENSORS = """abs add concat depthtospace div dynamicquantizelinear elu erf exp gelu hardsigmoid hardswish identity
leakyrelu matmul max min mul neg prelu relu reshape shape sigmoid softmax split sqrt sub sum swish tanh"""
WITH_CONSTANTS = """averagepool batch_normalization cast clip conv convtranspose dequantizelinear flatten gemm
globalaveragepool globalmaxpool maxpool qlinearconv qlinearmatmul quantizelinear reducemax reducemean reducesum resize
slice squeeze transpose unsqueeze"""


def node_cases(module):
    importlib.import_module(f"{node_tests.__name__}.{module}")
    cases = [each for each in node_tests._NodeTestCases if len(each.model.graph.node) == 1]
    return [each for each in cases if each.model.graph.node[0].op_type.lower() == module.replace("_", "")]


def loads_on_cpu(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    try:
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    except Exception:  # ONNX Runtime's errors have no narrower base.
        return False
    return True


def as_array(value):
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else numpy.asarray(value)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("module", f"{OF_TENSORS} {WITH_CONSTANTS}".split())
def test_onnxs_node_tests_pass_or_are_left_alone(module):
    if module in ("cast", "dequantizelinear", "quantizelinear", "resize"):
        pytest.importorskip("onnx", minversion="1.24")  # Earlier cases do not load, or expect another align_corners.
    taken = 0
    for case in node_cases(module):
        model, (values, expected) = case.model, case.data_sets[0]
        if not all(each.type.HasField("tensor_type") for each in model.graph.input) or "expanded" in case.name:
            continue
        inputs = {each.name: as_array(value) for each, value in zip(model.graph.input, values, strict=True)}
        while module in WITH_CONSTANTS.split() and len(inputs) > 1:
            name = model.graph.input.pop().name
            model.graph.initializer.append(numpy_helper.from_array(inputs.pop(name), name))
        # ONNX is ahead of ONNX Runtime in its opsets and types.
        model.ir_version = min(model.ir_version, 12)
        model.opset_import[0].version = min(model.opset_import[0].version, 24)
        if not loads_on_cpu(model) or cpu_ops(session := session_of(model, optimized=False)):
            continue
        for actual, wanted in zip(session.run(None, inputs), expected, strict=True):
            numpy.testing.assert_allclose(actual, as_array(wanted), case.rtol, 1e-5, err_msg=case.name, strict=True)
        taken += 1
        if not IS_THOROUGH and module not in ("averagepool", "maxpool", "resize"):
            break
    assert taken > 0


# Quantized layers


def layer_numbers(dice, dtype, weights=(16, 16, 3, 3)):
    scales = dice.uniform(0.002, 0.004, weights[0]).astype("float32")
    return {
        **{f"s{name}": numpy.float32(scale) for name, scale in {"x": 0.02, "m": 0.04, "y": 0.05}.items()},
        **{f"z{name}": codes(dice, dtype) // 4 + 128 * (dtype == "uint8") for name in "xmy"},
        "w": codes(dice, "int8", *weights) // 2,  # Larger ones saturate on some CPUs, in a graph that is not optimized.
        "sw": scales,
        "zw": numpy.zeros(weights[0], "int8"),
        "bias": dice.integers(-9000, 9000, weights[0], "int32"),
        "sbias": numpy.float32(0.02) * scales,
    }


QLINEAR_CONV = node("QLinearConv", "x sx zx w sw zw sm zm bias", "m", pads=[1, 1, 1, 1])
QDQ_CONV = [
    node("DequantizeLinear", "x sx zx", "image"),
    node("DequantizeLinear", "w sw zw", "weights", axis=0),
    node("DequantizeLinear", "bias sbias", "shift", axis=0),
    node("Conv", "image weights shift", "sums", pads=[1, 1, 1, 1]),
    node("QuantizeLinear", "sums sm zm", "m"),
]


@pytest.mark.parametrize("dtype", ["uint8", pytest.param("int8", marks=thorough)])
def test_both_forms_of_a_convolution_have_the_bits_of_qlinear_conv(dice, dtype):
    inputs, constants = {"x": codes(dice, dtype, 2, 16, 6, 5)}, layer_numbers(dice, dtype)
    expected = run(model_of([QLINEAR_CONV], inputs, constants), inputs)["m"]
    assert len(numpy.unique(expected)) > 100
    for nodes in ([QLINEAR_CONV], QDQ_CONV):
        session = session_of(model_of(nodes, inputs, constants))
        assert cpu_ops(session) == []
        numpy.testing.assert_array_equal(session.run(None, inputs)[0], expected)


def test_a_residual_joins_its_layer(dice, tmp_path):
    nodes = [QLINEAR_CONV, node("ms.QLinearAdd", "m sm zm x sx zx sy zy")]
    inputs = {"x": codes(dice, "uint8", 2, 16, 1, 1)}
    check(nodes, inputs, layer_numbers(dice, "uint8"), atol=1, record=tmp_path / "problems.json")
    (problem,) = recorded(tmp_path / "problems.json")
    assert problem.items() >= {"type": "u8", "bias": True, "residual": True, "intermediate": True}.items()


def test_a_large_layer_of_few_channels_runs_on_pairs_of_pixels(dice, tmp_path):
    nodes, constants = [node("QLinearConv", "x sx zx w sw zw sm zm bias")], layer_numbers(dice, "uint8", (8, 16, 1, 1))
    model = model_of(nodes, {"x": codes(dice, "uint8", 1, 16, 2, 64)}, constants)
    model.graph.input[0].type.tensor_type.shape.dim[2].dim_param = "rows"
    session = session_of(model, record=tmp_path / "problems.json")
    for rows in (2, 128):
        assert_agrees(session, model, {"x": codes(dice, "uint8", 1, 16, rows, 64)}, atol=0)
    assert [(each["w"], each["c"], each["k"]) for each in recorded(tmp_path / "problems.json")] == [
        (64, 16, 8),
        (32, 32, 16),
    ]


def test_a_quantized_activation_is_a_table_in_its_layer(dice, tmp_path):
    nodes = [
        QLINEAR_CONV,
        *[node("DequantizeLinear", "m sm zm", name) for name in "ab"],
        node("Sigmoid", "a", "gate"),
        node("QuantizeLinear", "gate unit", "gate_codes"),
        node("DequantizeLinear", "gate_codes unit", "rounded_gate"),
        node("Mul", "b rounded_gate", "silu"),
        node("QuantizeLinear", "silu sy zy"),
    ]
    constants = layer_numbers(dice, "uint8") | {"unit": numpy.float32(1 / 256)}
    check(nodes, {"x": codes(dice, "uint8", 2, 16, 6, 5)}, constants, record=tmp_path / "problems.json")
    assert recorded(tmp_path / "problems.json")[0]["epilogue"].startswith("lookup(")


@pytest.mark.parametrize(("groups", "type"), [(1, "u8"), (16, "f32")])
def test_weights_that_are_not_symmetric_stay_integers_without_groups(dice, groups, type, tmp_path):
    constants = layer_numbers(dice, "uint8", (16, 16 // groups, 3, 3))
    constants |= {"w": codes(dice, "uint8", *constants["w"].shape), "zw": codes(dice, "uint8", 16) // 4 + 96}
    layer = node("QLinearConv", "x sx zx w sw zw sm zm bias", pads=[1, 1, 1, 1], group=groups)
    check([layer], {"x": codes(dice, "uint8", 2, 16, 6, 5)}, constants, atol=1, record=tmp_path / "problems.json")
    assert {each["type"] for each in recorded(tmp_path / "problems.json")} == {type}


@pytest.mark.parametrize(
    ("size", "window"),
    [
        ((2, 2), {"strides": [2, 2]}),
        pytest.param((3, 4), {"strides": [2, 3], "pads": [1, 0, 1, 2], "output_padding": [1, 0]}, marks=thorough),
    ],
)
def test_a_transposed_convolution_stays_in_integers(dice, size, window, tmp_path):
    nodes = [*QDQ_CONV]
    nodes[1] = node("DequantizeLinear", "w sw zw", "weights", axis=1)
    nodes[3] = node("ConvTranspose", "image weights shift", "sums", **window)
    constants = layer_numbers(dice, "uint8", (16, 16, *size))
    check(nodes, {"x": codes(dice, "uint8", 2, 16, 6, 5)}, constants, atol=1, record=tmp_path / "problems.json")
    (problem,) = recorded(tmp_path / "problems.json")
    assert (problem["type"], problem.get("out")) == ("u8", None)


@pytest.mark.parametrize(
    ("op", "dtype", "x", "w"),
    [("MatMulInteger", "int8", (2, 5, 24), (2, 24, 7)), ("ConvInteger", "uint8", (2, 16, 6, 5), (8, 16, 3, 1))],
)
def test_sums_of_codes_are_exact(dice, op, dtype, x, w):
    constants = {"w": codes(dice, dtype, *w), "middle": numpy.array(128 * (dtype == "uint8"), dtype)}
    check([node(op, "x w - middle")], {"x": codes(dice, dtype, *x)}, constants)


def test_a_dynamically_quantized_product_stays_in_integers(dice, tmp_path):
    nodes = [
        node("DynamicQuantizeLinear", "x", "codes scale zero"),
        node("MatMulInteger", "codes w zero", "sums"),
        node("Cast", "sums", "floats", to=onnx.TensorProto.FLOAT),
        node("Mul", "floats scale"),
    ]
    inputs, constants = {"x": floats(dice, 2, 5, 32)}, {"w": codes(dice, "int8", 32, 16) // 2}
    for each in (nodes, [node("ms.DynamicQuantizeMatMul", "x w one")]):
        check(each, inputs, constants | {"one": numpy.float32(1)}, atol=1e-3, record=tmp_path / "problems.json")
    assert {each["type"] for each in recorded(tmp_path / "problems.json")} == {"u8"}


def test_a_layer_takes_in_the_nodes_after_its_views(dice, tmp_path):
    nodes = [
        node("Conv", "x w", "image"),
        node("Transpose", "image", "pixels", perm=[0, 2, 3, 1]),
        node("Reshape", "pixels shape", "rows"),
        node("Add", "rows bias", "shifted"),
        node("Transpose", "z", "skip"),
        node("Add", "shifted skip"),
    ]
    constants = {"w": floats(dice, 8, 4, 1, 1), "bias": floats(dice, 8), "shape": [-1, 8]}
    inputs = {"x": floats(dice, 2, 4, 3, 5), "z": floats(dice, 8, 30)}
    check(nodes, inputs, constants, atol=1e-5, record=tmp_path / "problems.json")
    assert recorded(tmp_path / "problems.json")[0].items() >= {"bias": True, "residual": True}.items()


def test_onnx_runtimes_fused_nodes_agree(dice):
    nodes = [
        node("ms.FusedConv", "x w bias x", "image", activation="Clip", activation_params=[-1.0, 2.0]),
        node("ms.FusedMatMul", "image x", "product", transB=1, alpha=0.5),
        node("ms.BiasGelu", "product bias", "active"),
        node("ms.QuickGelu", "active"),
    ]
    check(nodes, {"x": floats(dice, 2, 4, 4, 8)}, {"w": floats(dice, 4, 4, 1, 1), "bias": floats(dice, 4)}, atol=1e-5)


# Glue


@pytest.mark.parametrize(
    ("glue", "atol"),
    [
        (node("ms.QLinearAdd", "x sx zx gate sm zm sy zy"), 1),
        (node("ms.QLinearMul", "gate sm zm x sx zx sy zy"), 1),
        (node("ms.QLinearConcat", "sx zx x sx zx x sm zm", axis=1), 0),
        (node("ms.QLinearGlobalAveragePool", "x sx zx unit zx"), 1),
        (
            node("ms.QLinearAveragePool", "x sx zx sx zy", kernel_shape=[3, 2], pads=[1, 0, 1, 1], count_include_pad=1),
            1,
        ),
        (node("ms.QLinearSigmoid", "x sx zx unit zy"), 1),
        (node("ms.QLinearLeakyRelu", "x sx zx sy zy", alpha=0.1), 1),
        (node("MaxPool", "x", kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1], ceil_mode=1), 0),
        (node("Resize", "x - factors", mode="nearest"), 0),
        (node("Pad", "x border zx"), 0),
        (node("ms.QLinearSoftmax", "x sx zx unit zy", axis=1, opset=13), 1),
    ],
    ids=lambda each: getattr(each, "op_type", ""),
)
def test_glue_on_codes_agrees(dice, glue, atol):
    inputs = {"x": codes(dice, "uint8", 2, 16, 12, 7), "gate": codes(dice, "uint8", 2, 16, 1, 1)}
    constants = layer_numbers(dice, "uint8") | {"unit": numpy.float32(0.004), "factors": numpy.float32([1, 1, 2, 1.5])}
    constants["border"] = [0, 0, 1, 0, 0, 0, 2, 3]
    check([glue], inputs, constants, atol)


def test_views_keep_their_meaning_between_layouts(dice):
    nodes = [
        node("MaxPool", "x", "pooled", kernel_shape=[2, 2]),
        node("Reshape", "pooled groups", "split"),
        node("Transpose", "split", "swapped", perm=[0, 2, 1, 3, 4]),
        node("Reshape", "swapped image", "shuffled"),
        node("ReduceMean", "shuffled pixels", "means", keepdims=0),
        node("Unsqueeze", "means pixels", "gate"),
        node("Sub", "shuffled gate"),
    ]
    constants = {"groups": [0, 2, 3, 4, -1], "image": [0, 6, 4, 3], "pixels": [-1, -2]}
    check(nodes, {"x": floats(dice, 2, 6, 5, 4)}, constants, atol=1e-6)


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge"])
def test_images_are_padded(dice, mode):
    """ONNX's own cases pad int32, or with a number."""
    check([node("Pad", "x pads", mode=mode)], {"x": floats(dice, 2, 4, 3, 5)}, {"pads": [0, 0, 2, 0, 0, 0, 1, 4]})


@pytest.mark.parametrize("axis", [-1, 1])
def test_a_layer_norm_agrees_in_any_layout(dice, axis):
    """ONNX's own cases also want the mean and the deviation."""
    nodes = [node("Transpose", "x", "rows", perm=[0, 2, 1]), node("LayerNormalization", "rows gain shift", axis=axis)]
    constants = {name: floats(dice, *(2, 5, 40)[axis:]) for name in ("gain", "shift")}
    check(nodes, {"x": floats(dice, 2, 40, 5) + 10}, constants, atol=1e-4)


def test_shapes_that_a_model_computes_need_no_cpu(dice):
    nodes = [
        node("Shape", "x", "sizes"),
        node("Gather", "sizes one", "channels"),
        node("Div", "channels two", "half"),
        node("Slice", "x half channels one", "back"),
        node("Split", "back", "a b", axis=3, num_outputs=2),
        node("Pow", "a square", "squares"),
        node("Sub", "squares b", "difference"),
        node("Gather", "difference last", "row", axis=2),
        node("Concat", "half open", "shape", axis=0),
        node("Reshape", "row shape"),
    ]
    constants = {"one": [1], "two": [2], "open": [-1], "last": -1, "square": numpy.float32(2)}
    model = model_of(nodes, {"x": ["batch", "channels", 3, 4]}, constants)
    session = session_of(model, optimized=False)
    assert cpu_ops(session) == []
    for shape in [(2, 6, 3, 4), (1, 3, 3, 4)]:
        assert_agrees(session, model, {"x": floats(dice, *shape)}, atol=1e-6)


def test_a_shape_may_pass_through_the_cpu(dice):
    nodes = [
        node("Shape", "x", "sizes"),
        node("Max", "sizes least", "shape"),
        node("Relu", "z", "positive"),
        node("Reshape", "positive shape"),
    ]
    check(nodes, {"x": floats(dice, 2, 3), "z": floats(dice, 9)}, {"least": [3]}, left=["Max"])


# Networks


class Network(nn.Module):
    """It has a little of a ResNet, an EfficientNet and a U-Net."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU6())
        self.body = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.SiLU())
        self.gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(16, 16, 1), nn.Hardsigmoid())
        self.mix, self.head = nn.Conv2d(32, 16, 1), nn.Linear(16, 10)

    def forward(self, x):
        x = self.stem(x)
        low = self.body(x)
        high = nn.functional.interpolate(low * self.gate(low), scale_factor=2)
        return self.head((self.mix(torch.cat([x, high], 1)) + x).relu().mean((2, 3), keepdim=True).flatten(1))


@pytest.mark.parametrize(
    ("form", "activations"),
    [("QDQ", "QInt8"), *(pytest.param(*each, marks=thorough) for each in [("QOperator", "QUInt8"), (None, None)])],
)
def test_a_network_runs_whole_at_any_batch_as_the_tool_lists_it(dice, form, activations, tmp_path):
    path = export(Network(), (1, 3, 16, 24), tmp_path / "float.onnx")
    path = quantize(path, floats(dice, 8, 3, 16, 24), form, activations) if form else path
    session = session_of(model := onnx.load(path), record=tmp_path / "problems.json")
    assert cpu_ops(session) == []
    for batch in (3, 2):
        inputs = {"x": floats(dice, batch, 3, 16, 24)}
        largest = abs(run(model, inputs)[model.graph.output[0].name]).max()
        assert_agrees(session, model, inputs, atol=largest * (0.03 if form else 1e-5), optimized=True)
    listed = [each for batch in (3, 2) for each in workload(path, batch=batch)[0]]
    assert as_texts(listed) == as_texts(recorded(tmp_path / "problems.json"))


def test_pretrained_resnet18(dice, tmp_path):
    network = pytest.importorskip("timm").create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True)
    image = floats(dice, 1, 3, 32, 32)
    model = onnx.load(path := quantize(export(network, image.shape, tmp_path / "float.onnx"), image, "QDQ"))
    session = session_of(model, record=tmp_path / "problems.json")
    assert cpu_ops(session) == []
    (actual,), (expected,) = session.run(None, {"x": image}), run(model, {"x": image}).values()
    # A tie that rounds the other way spreads through the later layers.
    assert numpy.corrcoef(actual, expected)[0, 1] > 0.997
    problems = recorded(tmp_path / "problems.json")
    assert {(each["type"], each.get("epilogue")) for each in problems} == {("u8", None)}
    assert set(as_texts(workload(path)[0])) == set(as_texts(problems))


# Sessions

OPEN_SUM = model_of([node("Add", "x z")], {"x": ["batch", "width"], "z": ["rows", "width"]})


def test_a_node_that_it_cannot_run_stays_and_the_log_says_why(dice, capfd):
    nodes = [
        node("Add", "x x", "twice"),
        node("QuantizeLinear", "twice scale", "codes"),
        node("DequantizeLinear", "codes scale", "rounded"),
        node("Softsign", "rounded", "shares"),
        node("MaxPool", "shares", "pooled", kernel_shape=[2, 1], dilations=[2, 1], pads=[1, 0, 1, 0]),
        node("Add", "pooled twice"),
    ]
    left = ["DequantizeLinear", "Softsign", "MaxPool"]
    check(nodes, {"x": floats(dice, 1, 2, 4, 4)}, {"scale": numpy.float32(0.1)}, atol=1e-6, left=left, log_level=1)
    log = capfd.readouterr().err
    assert 'Tilewright leaves Softsign "shares": the provider has no such op' in log
    assert 'Tilewright leaves MaxPool "pooled": its window is dilated' in log


def test_runs_of_several_sizes_go_on_at_once(dice):
    session = session_of(OPEN_SUM)
    feeds = [{"x": floats(dice, batch, 4), "z": floats(dice, batch, 4)} for batch in [0, 1, 5, 70] * 8]
    with ThreadPoolExecutor(4) as pool:
        for inputs, (result,) in zip(feeds, pool.map(lambda each: session.run(None, each), feeds), strict=True):
            numpy.testing.assert_array_equal(result, inputs["x"] + inputs["z"], strict=True)


def test_tensors_bound_in_gpu_memory_replay_a_graph(dice, device):
    session = session_of(OPEN_SUM)
    binding = session.io_binding()
    x, y = (onnxruntime.OrtValue.ortvalue_from_shape_and_type([5, 4], numpy.float32, "cuda", 0) for _ in "xy")
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_input("z", x)
    binding.bind_ortvalue_output("y", y)
    replays = ctypes.CDLL(None).twin_graph_replays if device.type == "cpu" else None
    before = replays and replays()
    for _ in range(3):
        x.update_inplace(values := floats(dice, 5, 4))
        session.run_with_iobinding(binding)
        numpy.testing.assert_array_equal(y.numpy(), 2 * values)
    assert replays is None or replays() - before == 2


def test_bad_sizes_and_options_are_errors_that_name_the_cause(dice):
    with pytest.raises(Exception, match=r'node "y": the sizes \[2, 4\] and \[3, 4\] do not broadcast'):
        session_of(OPEN_SUM, log_level=4).run(None, {"x": floats(dice, 2, 4), "z": floats(dice, 3, 4)})
    with pytest.raises(Exception, match='has no option "cahce"'):
        session_of(OPEN_SUM, cahce="h100.json")
    with pytest.raises(Exception, match="extend_pack needs a `cache` that is a pack"):
        session_of(OPEN_SUM, extend_pack=1)


def test_the_manuals_example_runs(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of([node("GlobalAveragePool", "x")], {"x": ["batch", 3, 224, 224]}), "model.onnx")
    exec((ROOT / "docs/onnx-runtime.md").read_text().split("```python")[1].split("```")[0], names := {})
    assert names["session"].get_providers()[0] == plugin.get_ep_name()
    numpy.testing.assert_array_equal(names["outputs"][0], numpy.zeros((1, 3, 1, 1), "float32"), strict=True)


def in_own_process(code, **environment):
    prelude = """import onnxruntime as ort, onnxruntime_ep_tilewright as tw
ort.register_execution_provider_library("tilewright", tw.get_library_path())
gpus = [each for each in ort.get_ep_devices() if each.ep_name == tw.get_ep_name()]
"""
    environment = os.environ | {"PYTHONPATH": str(BUILD / "python")} | environment
    return subprocess.run([sys.executable, "-c", prelude + code], env=environment, capture_output=True, text=True)


def test_with_no_gpu_it_offers_no_device():
    assert in_own_process("print(len(gpus))", CUDA_VISIBLE_DEVICES="").stdout == "0\n"


def test_a_pack_that_a_session_has_extended_needs_no_nvrtc(tmp_path):
    """The fake driver runs nothing, but the kernels are compiled for its H100."""
    onnx.save(model_of([node("Relu", "x")], {"x": [2, 4]}), tmp_path / "model.onnx")
    (tmp_path / "pack/kernels").mkdir(parents=True)

    def create_session(nvrtc, **options):
        code = f"""options = ort.SessionOptions()
options.add_provider_for_devices(gpus[:1], {options | {"cache": str(tmp_path / "pack")}})
ort.InferenceSession({str(tmp_path / "model.onnx")!r}, options, enable_fallback=False)"""
        return in_own_process(code, LD_LIBRARY_PATH=str(BUILD / "fake_driver"), TILEWRIGHT_NVRTC=nvrtc)

    assert "has no sound glue kernel" in create_session("absent.so").stderr
    assert create_session("", extend_pack="1").returncode == 0
    assert create_session("absent.so").returncode == 0


def test_the_benchmark_prints_its_fields(monkeypatch, capsys, tmp_path):
    model = model_of([node("Add", "x x", "twice"), node("Softsign", "twice")], {"x": ["batch", "width"]})
    onnx.save(model, tmp_path / "small.onnx")
    arguments = [str(tmp_path / "small.onnx"), "--batch", "1,3", "--dim", "width=4", "--runs", "2"]
    monkeypatch.setattr(sys, "argv", ["bench", *arguments])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(str(ROOT / "bench/onnx_provider.py"), run_name="__main__")
    lines = [json.loads(each) for each in capsys.readouterr().out.splitlines()]
    assert [(each["model"], each["batch"], each["cpu_nodes"]) for each in lines] == [("small", 1, 1), ("small", 3, 1)]
    assert all(each["us"] > 0 and each["cosine"] > 0.9999 for each in lines)
