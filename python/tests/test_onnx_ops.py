"""The ONNX reader, on graphs of a few nodes: the latest opset, its types, and ONNX Runtime's own ops."""

import copy
import random
import sys

import numpy
import onnx
import pytest
from onnx import TensorProto, helper

from onnx_models import model_of, node, workload

LATEST = onnx.defs.onnx_opset_version()


def full(shape, type, value=0):
    return numpy.full(shape, value, helper.tensor_dtype_to_np_dtype(getattr(TensorProto, type)))


@pytest.fixture
def read(tmp_path):
    def call(nodes, inputs, constants=None, opset=LATEST, **dims):
        onnx.save(model_of(nodes, inputs, constants, opset), tmp_path / "model.onnx")
        return workload(tmp_path / "model.onnx", **dims)

    return call


def gemm(type, m=6, n=48, k=64, **rest):
    return {"op": "gemm", "type": type, "m": m, "n": n, "k": k} | rest


def repacked(**rest):
    """The provider turns constant int8 weights, because tensor cores read them fastest like this."""
    return gemm("s8", trans_b=True, **rest)


def pixels(type, **rest):
    return {"op": "conv2d", "type": type, "n": 6, "h": 1, "w": 1, "c": 64, "k": 48, "filter": 1} | rest


def assert_outcome(found, expected):
    """`expected` is the only problem, or part of the reason why there is none."""
    problems, reasons = found
    if isinstance(expected, str):
        assert problems == []
        assert [expected in why for why in reasons] == [True]
    else:
        assert (problems, reasons) == ([expected], [])


# Quantization


def quantized_matmul(x="INT8", w="INT8", x_scale=(), w_scale=(), x_options=None, w_options=None, after=()):
    """From codes of [6, 64] and [64, 48] to `product`."""
    nodes = [
        node("DequantizeLinear", "x sx", "a", **x_options or {}),
        node("DequantizeLinear", "w sw", "b", **w_options or {}),
        node("MatMul", "a b", "product"),
        *after,
    ]
    scales = {"sx": x_scale, "sw": w_scale, "one": (), "columns": 48}
    constants = {name: full(shape, "FLOAT", 1) for name, shape in scales.items()} | {"w": full((64, 48), w)}
    return nodes, {"x": full((6, 64), x)}, constants


def quantizer(type, scale="one"):
    return [node("QuantizeLinear", f"product {scale}", output_dtype=getattr(TensorProto, type))]


HALF = {"output_dtype": TensorProto.FLOAT16}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"w_scale": 48}, repacked(out="f32")),
        ({"x_options": HALF, "w_options": HALF}, repacked(out="f16")),
        ({"x": "UINT4", "w": "INT4", "after": quantizer("UINT4")}, pixels("u4")),
        ({"after": quantizer("INT8")}, repacked(out="s8")),
        ({"after": quantizer("UINT8")}, pixels("s8", out="u8", activation="relu")),
        # A quantizer that no kernel has stays a node of its own.
        *[({"after": quantizer(type)}, repacked(out="f32")) for type in ("INT16", "INT4", "FLOAT8E4M3FN")],
        ({"after": quantizer("INT8", "columns")}, repacked(out="f32")),
        # One block for each column is a scale for each column.
        ({"w_scale": (1, 48), "w_options": {"axis": 0, "block_size": 64}}, repacked(out="f32")),
        ({"w_scale": (2, 48), "w_options": {"axis": 0, "block_size": 32}}, gemm("f32")),
        ({"w_scale": 64, "w_options": {"axis": 0}}, gemm("f32")),
        ({"x_scale": 6, "x_options": {"axis": 0}}, gemm("f32")),
        ({"x_scale": (6, 2), "x_options": {"block_size": 32}}, gemm("f32")),
        *[({"x": type}, gemm("f32")) for type in ("INT16", "UINT16", "INT4", "FLOAT8E4M3FN", "FLOAT4E2M1")],
        *[({"w": type}, gemm("f32")) for type in ("INT16", "INT4", "FLOAT8E5M2", "FLOAT4E2M1")],
    ],
)
def test_a_quantized_product_is_its_integer_problem_or_else_in_floats(read, options, expected):
    assert_outcome(read(*quantized_matmul(**options)), expected)


@pytest.mark.parametrize("type", ["INT4", "UINT4", "FLOAT8E4M3FN", "FLOAT4E2M1", "INT16"])
def test_quantized_weights_alone_leave_the_arithmetic_in_floats(read, type):
    nodes = [node("DequantizeLinear", "w scales", "b", axis=0, block_size=32), node("MatMul", "x b")]
    constants = {"w": full((64, 48), type), "scales": full((2, 48), "FLOAT16", 1)}
    assert_outcome(read(nodes, {"x": full((6, 64), "FLOAT16")}, constants), gemm("f16"))


@pytest.mark.parametrize(
    ("stored", "axis", "move", "expected"),
    [
        ((48, 64), 0, node("Transpose", "stored", "b"), repacked(out="f32")),
        ((48, 64), 1, node("Transpose", "stored", "b"), gemm("f32")),
        ((8, 8, 48), -1, node("Reshape", "stored shape", "b"), repacked(out="f32")),
        ((48, 64), 0, node("Reshape", "stored shape", "b"), gemm("f32")),
    ],
)
def test_the_axis_of_the_weights_scales_is_followed_to_the_layer(read, stored, axis, move, expected):
    nodes = [
        node("DequantizeLinear", "x one", "rows"),
        node("Flatten", "rows", "a", axis=2),
        node("DequantizeLinear", "w scales", "stored", axis=axis),
        move,
        node("MatMul", "a b"),
    ]
    constants = {"one": full((), "FLOAT", 1), "w": full(stored, "INT8"), "scales": full(stored[axis], "FLOAT", 1)}
    assert_outcome(read(nodes, {"x": full((2, 3, 64), "INT8")}, constants | {"shape": [64, 48]}), expected)


def test_onnx_runtimes_own_quantizers_count_in_any_opset(read):
    nodes, inputs, constants = quantized_matmul(after=[node("ms.QuantizeLinear", "product one zero")])
    for each in nodes[:2]:
        each.domain = "com.microsoft"
    assert_outcome(read(nodes, inputs, constants | {"zero": full((), "INT8")}, opset=11), repacked(out="s8"))


@pytest.mark.parametrize(
    ("zero_point", "to", "expected"),
    [((), "FLOAT", repacked(out="f32")), ((), "INT8", "takes no zero point"), (6, "FLOAT", gemm("f32"))],
)
def test_an_integer_product_takes_one_zero_point_and_a_cast_to_floats(read, zero_point, to, expected):
    nodes = [node("MatMulInteger", "x w zero", "sums"), node("Cast", "sums", to=getattr(TensorProto, to))]
    constants = {"w": full((64, 48), "INT8"), "zero": full(zero_point, "INT8", 3).cumsum(dtype="int8")}
    assert_outcome(read(nodes, {"x": full((6, 64), "INT8")}, constants), expected)


def test_layers_that_the_provider_leaves_are_listed_if_the_library_has_their_problems(read):
    codes = {"x": full((2, 4, 9, 7), "UINT8"), "k": full((48, 4, 3, 1), "INT8"), "zero": full((), "UINT8")}
    sizes = {"op": "conv2d", "type": "u8", "n": 2, "h": 9, "w": 7, "c": 4, "k": 48, "filter": [3, 1]}
    assert_outcome(read([node("ConvInteger", "x k")], codes), sizes | {"out": "s32"})
    nodes = [node("ConvInteger", "x k zero", "sums"), node("Cast", "sums", to=TensorProto.FLOAT)]
    assert_outcome(read(nodes, codes), sizes | {"out": "f32"})
    assert_outcome(
        read([node("MatMul", "x w")], {"x": full((6, 64), "BFLOAT16"), "w": full((64, 48), "BFLOAT16")}), gemm("bf16")
    )


# Float layers

PRODUCT = node("MatMul", "x w", "product")
ROWS = {"x": [6, 64]}
WEIGHTS = {"w": full((64, 48), "FLOAT"), "bias": full(48, "FLOAT"), "next": full((48, 5), "FLOAT")}


@pytest.mark.parametrize(
    ("nodes", "epilogue"),
    [
        ([PRODUCT, node("Swish", "product")], {"activation": "silu"}),
        ([PRODUCT, node("Swish", "product", alpha=2.0)], {"epilogue": "acc * sigmoid(acc * 2)"}),
        ([PRODUCT, node("Gelu", "product", approximate="tanh")], {"epilogue": "gelu_tanh(acc)"}),
        ([PRODUCT, node("ms.QuickGelu", "product")], {"epilogue": "acc * sigmoid(acc * 1.702)"}),
        ([PRODUCT, node("ms.FastGelu", "product bias")], {"epilogue": "gelu_tanh(acc + col(bias))"}),
        ([PRODUCT, node("ms.Gelu", "product")], {"activation": "gelu"}),
        ([PRODUCT, node("ms.BiasAdd", "product bias skip")], {"bias": True, "residual": True}),
        ([PRODUCT, node("other.Relu", "product")], {}),
        ([node("Gemm", "x w bias", beta=0.0)], {}),
        ([node("ms.GemmFastGelu", "x w bias")], {"epilogue": "gelu_tanh(acc + col(bias))"}),
        (
            [node("ms.FusedGemm", "x w bias", activation="LeakyRelu", activation_alpha=0.1)],
            {"epilogue": "leaky_relu(acc + col(bias), 0.1)"},
        ),
        ([node("ms.FusedMatMulActivation", "x w", activation="Relu", alpha=0.5)], {"epilogue": "relu(acc * 0.5)"}),
    ],
)
def test_a_layer_takes_in_only_what_its_kernel_computes(read, nodes, epilogue):
    assert_outcome(read(nodes, ROWS | {"skip": [6, 48]}, WEIGHTS), gemm("f32", **epilogue))


@pytest.mark.parametrize(
    ("nodes", "inputs", "expected"),
    [
        ([node("ms.FusedMatMul", "x w", transA=1)], {"x": [2, 64, 6]}, gemm("f32", batch=2, trans_a=True, stride_b=0)),
        ([node("ms.FusedMatMul", "x w", transA=1)], {"x": [64]}, gemm("f32", m=1)),
        ([node("ms.FusedMatMul", "x k", transB=1)], {"x": [2, 6, 64], "k": [2, 48, 64]}, {"batch": 2, "trans_b": True}),
        (
            [node("ms.FusedMatMul", "x k", transBatchA=1)],
            {"x": [6, 2, 64], "k": [2, 64, 48]},
            {"batch": 2, "lda": 128, "stride_a": 64},
        ),
        # These 48 numbers are one for each row of a single column, so they are no bias.
        (
            [node("MatMul", "x v", "product"), node("Add", "product bias")],
            {"x": [48, 64], "v": [64]},
            {"m": 48, "n": 1, "trans_b": True},
        ),
        (
            [node("MatMul", "v v", "product"), node("Add", "product bias")],
            {"v": [64]},
            {"m": 1, "n": 1, "trans_b": True},
        ),
    ],
)
def test_operands_of_any_rank_are_arranged_as_their_op_says(read, nodes, inputs, expected):
    assert_outcome(read(nodes, inputs, WEIGHTS), gemm("f32") | expected)


RELU6 = {"activation": "Clip", "activation_params": [0.0, 6.0]}
NCHW, NHWC, KCRS = [2, 4, 9, 7], [2, 9, 7, 4], [48, 4, 3, 1]


@pytest.mark.parametrize(
    ("layer", "inputs", "epilogue"),
    [
        (node("ms.FusedConv", "x k - z", **RELU6), {"x": NCHW, "z": [2, 48, 7, 7]}, {"residual", "activation"}),
        (node("ms.NhwcFusedConv", "x k bias z"), {"x": NHWC, "z": [2, 7, 7, 48]}, {"bias", "residual"}),
        (node("ms.NhwcConv", "x k bias"), {"x": NHWC, "k": [48, 3, 1, 4]}, {"bias"}),
        (node("com.ms.internal.nhwc.Conv", "x k", **RELU6), {"x": NHWC}, {"activation"}),
    ],
)
def test_every_layout_of_a_fused_convolution_gives_the_same_sizes(read, layer, inputs, epilogue):
    sizes = {"op": "conv2d", "type": "f32", "n": 2, "h": 9, "w": 7, "c": 4, "k": 48, "filter": [3, 1]}
    fields = {key: "relu6" if key == "activation" else True for key in epilogue}
    assert_outcome(read([layer], {"k": KCRS} | inputs, WEIGHTS), sizes | fields)


# Shapes


@pytest.mark.parametrize(
    ("before", "left_out"),
    [
        (node("Attention", "x x x", "a", q_num_heads=4, kv_num_heads=4), ["Attention"]),
        (node("RMSNormalization", "x bias", "a"), []),
        (node("SimplifiedLayerNormalization", "x bias", "a"), []),
        (node("ms.SkipLayerNormalization", "x x bias bias", "a"), []),
        (node("ms.SkipSimplifiedLayerNormalization", "x x bias", "normal - - a"), []),
        (node("ms.MultiHeadAttention", "x x x", "a", num_heads=4), ["MultiHeadAttention"]),
        (node("ms.MatMulNBits", "x packed bias", "a", K=48, N=48, bits=4, block_size=64), ["MatMulNBits"]),
    ],
)
def test_a_layer_has_its_shapes_after_any_known_op(read, before, left_out):
    constants = WEIGHTS | {"packed": full((48, 1, 32), "UINT8")}
    found = read([before, node("MatMul", "a next")], {"x": ["batch", 6, 48]}, constants, batch=3)
    assert found == ([gemm("f32", 18, 5, 48)], [f"Tilewright has no {op}" for op in left_out])


def test_an_unknown_op_has_the_shape_that_the_file_gives_it(tmp_path):
    model = model_of([node("other.Op", "x", "a"), node("MatMul", "a w")], {"x": ["batch", 64]}, WEIGHTS)
    onnx.save(model, tmp_path / "bare.onnx")
    assert_outcome(workload(tmp_path / "bare.onnx"), "depend on Op 'a', whose result has no known shape")
    model.graph.value_info.append(helper.make_tensor_value_info("a", TensorProto.FLOAT, ["batch", 64]))
    onnx.save(model, tmp_path / "described.onnx")
    assert_outcome(workload(tmp_path / "described.onnx", batch=6), gemm("f32"))


def test_without_onnx_runtime_the_reason_names_it(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    nodes = [node("ms.SkipLayerNormalization", "x x bias", "a"), node("MatMul", "a next")]
    assert_outcome(read(nodes, {"x": [1, 6, 48]}, WEIGHTS), "onnxruntime")


# Invalid graphs


def test_weights_that_do_not_fit_the_input_are_no_problem(read):
    assert_outcome(read([node("Conv", "x k")], {"x": NCHW, "k": [8, 3, 1, 1]}), "read 3 channels, but its input has 4")
    assert_outcome(read([node("MatMul", "x next")], ROWS, WEIGHTS), "48")


def damage(graph, dice):
    victim = dice.choice(graph.node)
    names = ["", *(each.name for each in graph.initializer), *(name for each in graph.node for name in each.output)]
    attribute = dice.choice(["axis", "perm", "strides", "pads", "transB", "group", "activation", "channels_last"])
    match dice.randrange(5):
        case 0:
            del victim.input[dice.randrange(len(victim.input) + 1) :]
        case 1:
            victim.input[:1] = [dice.choice(names)]
        case 2:
            victim.input[-1:] = [dice.choice(names)]
        case 3:
            victim.attribute.append(helper.make_attribute(attribute, dice.choice([0, -7, 9, [0], [5, 0], "x", 1.5])))
        case 4:
            del victim.output[:]


def test_a_damaged_graph_gives_findings_or_a_value_error(tmp_path):
    nodes, inputs, constants = quantized_matmul(after=[node("Add", "product bias", "sum")])
    nodes += [
        node("Transpose", "sum", "columns_first"),
        node("ms.FusedMatMul", "columns_first sum", "square", transB=1),
        node("ms.NhwcFusedConv", "image k bias", "features", **RELU6),
        node("QuantizeLinear", "features one", "codes"),
        node("ms.QLinearAdd", "codes one - codes one - one", "twice"),
        node("Sum", "square twice"),
    ]
    intact = model_of(nodes, inputs | {"image": NHWC, "k": KCRS}, WEIGHTS | constants)
    dice, problems, errors = random.Random(0), 0, []
    for _ in range(150):
        model = copy.deepcopy(intact)
        damage(model.graph, dice)
        onnx.save(model, tmp_path / "model.onnx")
        try:
            problems += len(workload(tmp_path / "model.onnx")[0])
        except ValueError as error:
            errors.append(str(error))
    assert all("model.onnx is not an ONNX model" in each for each in errors)
    assert problems > 150
