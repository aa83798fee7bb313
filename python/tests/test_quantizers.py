"""Real quantizers' numbers, in the tensors that they come in, for a layer whose channels have decayed."""

import numpy
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnx import numpy_helper

import tilewright.torch as tw
from compiling import quantized
from onnx_models import export, quantize
from support import assert_equal, whole

SHAPE = (2, 32, 6, 6)


@pytest.fixture
def layer():
    """On the host. The first channels have weights from zero through subnormal to small, beside ordinary biases."""
    conv = torch.nn.Conv2d(32, 16, 3, device="cpu").requires_grad_(False).eval()
    conv.weight[:8] *= torch.tensor([0, 1e-42, 1e-36, 1e-20, 1e-9, 1e-6, 1e-4, 0], device="cpu").view(-1, 1, 1, 1)
    conv.bias[:8] = torch.tensor([0.5, -0.5] * 3 + [0.5, 0], device="cpu")
    return conv


def real(codes, scale, zero_point=0):
    """`scale` is one number, or one for each index of the first axis."""
    codes, scale = torch.as_tensor(codes).double().cpu(), torch.as_tensor(scale).double().cpu()
    return (codes - int(zero_point)) * scale.view(-1, *[1] * (codes.dim() - 1))


def check(device, x, weight, numbers, bias):
    """Each code must be the nearest to the exact result, but for the errors of f32. `bias` is real."""
    x, weight = torch.as_tensor(x), torch.as_tensor(weight)
    y = tw.quantized_conv2d(x.to(device), weight.to(device), numbers)
    scale, zero_point = numbers.output
    exact = F.conv2d(real(x, *numbers.input), real(weight, numbers.weight_scales), bias.double()) / scale + zero_point
    limits = torch.iinfo(x.dtype)
    torch.testing.assert_close(y.cpu().double(), exact.clamp(limits.min, limits.max), rtol=0, atol=0.501)
    assert len(y.unique()) > 50


def test_onnx_runtime(layer, device, tmp_path):
    image = numpy.random.default_rng(0).standard_normal(SHAPE, "float32")
    graph = onnx.load(quantize(export(layer, SHAPE, tmp_path / "float.onnx"), image, "QOperator")).graph
    values = {each.name: numpy_helper.to_array(each).copy() for each in graph.initializer}
    (node,) = (node for node in graph.node if node.op_type == "QLinearConv")
    sx, zx, weight, sw, _, sy, zy, bias = (values[name] for name in node.input[1:])
    assert abs(bias.astype("int64")).max() > 2**31 - 2**22
    numbers = tw.Quantization(input=(sx, zx), weight_scales=sw, output=(sy, zy), int_bias=bias)
    x = ((image / sx).round() + zx).clip(0, 255).astype("uint8")
    check(device, x, weight, numbers, real(bias, sw.astype("float64") * sx))


def test_pt2e(layer, device):
    with torch.device("cpu"):
        image = torch.randn(SHAPE)
        # An output is quantized only for the layer that reads it.
        model = quantized(torch.nn.Sequential(layer, torch.nn.Conv2d(16, 16, 1)), image)
    conv = next(node for node in model.graph.nodes if node.target is torch.ops.aten.conv2d.default)
    (after,) = conv.users
    before, weights = conv.args[:2]
    weight, scales = (getattr(model, node.target) for node in weights.args[:2])
    numbers = tw.Quantization(
        input=before.args[1:3], weight_scales=scales, output=after.args[1:3], float_bias=layer.bias
    )
    x = torch.ops.quantized_decomposed.quantize_per_tensor(image, *before.args[1:])
    check(device, x, weight, numbers, layer.bias)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_torchao(layer, device, dtype):
    def quantized(tensor, block, mapping):
        options = {"scale_dtype": dtype, "zero_point_dtype": dtype, "keepdim": True}
        numbers = quant_primitives.choose_qparams_affine(tensor, mapping, block, torch.int8, **options)
        return quant_primitives.quantize_affine(tensor, block, *numbers, torch.int8), numbers

    quant_primitives = pytest.importorskip("torchao.quantization.quant_primitives")
    kinds = quant_primitives.MappingType
    with torch.device("cpu"):
        image = torch.randn(SHAPE)
        result = layer(image)
        x, of_x = quantized(image, SHAPE, kinds.ASYMMETRIC)
        weight, (scales, _) = quantized(layer.weight, (1, 32, 3, 3), kinds.SYMMETRIC)
        _, of_y = quantized(result, result.shape, kinds.ASYMMETRIC)
    bias = layer.bias.to(dtype)
    check(device, x, weight, tw.Quantization(input=of_x, weight_scales=scales, output=of_y, float_bias=bias), bias)


@pytest.mark.parametrize("bias", [2**31 - 1, 2**31 - 214_000, -(2**31)])
def test_no_int32_bias_wraps(bias):
    x, weight = torch.randint(-128, 128, SHAPE, dtype=torch.int8), whole(16, 32, 3, 3, dtype=torch.int8)
    y = tw.quantized_conv2d(x, weight, tw.Quantization(weight_scales=2.0**-26, int_bias=[bias] * 16))
    assert_equal(y, torch.full_like(y, round(bias / 2**26)))


def test_an_input_of_zeros_may_have_no_scale():
    x, weight = torch.zeros(SHAPE, dtype=torch.int8), whole(16, 32, 3, 3, dtype=torch.int8)
    y = tw.quantized_conv2d(x, weight, tw.Quantization(input=(0.0, None), float_bias=torch.arange(16), int_bias=None))
    assert_equal(y, torch.arange(16).view(-1, 1, 1).expand_as(y))


@pytest.mark.parametrize(
    ("numbers", "message"),
    [
        ({"input": (1.0, 0.5)}, "whole zero point"),
        ({"int_bias": [0.5] * 16}, "int_bias must be a flat list of int32"),
        ({"weight_scales": torch.ones(16, 2, device="cpu")}, "weight_scales must be one number, or a flat list"),
        ({"output": (0.0, 0)}, "output.scale is 0"),
    ],
)
def test_numbers_with_no_defined_result_are_refused(numbers, message):
    x, weight = whole(*SHAPE, dtype=torch.int8), whole(16, 32, 3, 3, dtype=torch.int8)
    with pytest.raises(ValueError, match=message):
        tw.quantized_conv2d(x, weight, tw.Quantization(**numbers))
