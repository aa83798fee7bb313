"""The ONNX reader, on what PyTorch's exporters and ONNX Runtime's optimizers and quantizers write."""

import numpy
import onnx
import pytest
import torch
import torch.nn.functional as F
from onnxruntime import quantization
from onnxruntime.transformers.optimizer import optimize_model
from torch import nn

from onnx_models import as_texts, export, optimize, quantize, workload

IMAGE, TOKENS = (1, 3, 16, 16), (1, 6, 32)


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, 2, 1), nn.BatchNorm2d(16), nn.ReLU6(), nn.MaxPool2d(2))
        self.body = nn.Sequential(nn.Conv2d(16, 24, 1), nn.SiLU(), nn.Conv2d(24, 16, 3, padding="same"))
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, 10), nn.ReLU())

    def forward(self, x):
        x = self.stem(x)
        return self.head((x + self.body(x)).relu())


class Encoder(nn.Module):
    """A layer of BERT."""

    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(32) for _ in range(3))
        self.query, self.key, self.value, self.mix = (nn.Linear(32, 32) for _ in range(4))
        self.feed_forward = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32))
        self.head = nn.Linear(32, 5)

    def forward(self, x):
        x, rows = self.norms[0](x), (x.size(0), x.size(1))
        q, k, v = (layer(x).view(*rows, 4, 8).transpose(1, 2) for layer in (self.query, self.key, self.value))
        heads = (q @ k.transpose(-1, -2) / 8**0.5).softmax(-1) @ v
        x = self.norms[1](self.mix(heads.transpose(1, 2).reshape(*rows, 32)) + x)
        return self.head(self.norms[2](self.feed_forward(x) + x))


class FakeQuantized(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.rows, self.head = nn.Conv2d(3, 8, 3), nn.Linear(14, 12), nn.Linear(8 * 14 * 12, 10)

    def forward(self, x):
        def apply(function, layer, x):
            zeros = torch.zeros(len(layer.weight), dtype=torch.int32)
            weight = torch.fake_quantize_per_channel_affine(layer.weight, zeros + 0.01, zeros, 0, -128, 127)
            return function(torch.fake_quantize_per_tensor_affine(x, 0.1, 0, -128, 127), weight, layer.bias)

        x = apply(F.linear, self.rows, apply(F.conv2d, self.conv, x).relu())
        return apply(F.linear, self.head, x.flatten(1))


def conv(type, size, c, k, filter=1, n=1, **rest):
    return {"op": "conv2d", "type": type, "n": n, "h": size, "w": size, "c": c, "k": k, "filter": filter} | rest


def gemm(m, n, k, type="f32", **rest):
    return {"op": "gemm", "type": type, "m": m, "n": n, "k": k} | rest


FLOAT_CONVOLUTIONS = [
    conv("f32", 16, 3, 16, 3, stride=2, pad=1, bias=True, activation="relu6"),
    conv("f32", 4, 16, 24, bias=True, activation="silu"),
    conv("f32", 4, 24, 16, 3, pad=1, bias=True, residual=True, activation="relu"),
    gemm(1, 10, 16, trans_b=True, bias=True, activation="relu"),
]
FEED_FORWARD = gemm(6, 64, 32, bias=True, activation="gelu")


def domain_ops(path):
    return {node.op_type for node in onnx.load(path).graph.node if node.domain == "com.microsoft"}


@pytest.fixture(scope="module")
def convolutions(tmp_path_factory):
    torch.manual_seed(0)
    return export(Convolutions(), IMAGE, tmp_path_factory.mktemp("onnx") / "convolutions.onnx")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    torch.manual_seed(0)
    return export(Encoder(), TOKENS, tmp_path_factory.mktemp("onnx") / "encoder.onnx", opset=17)


# PyTorch


@pytest.mark.parametrize("dynamo", [False, True])
def test_an_exported_cnn_has_its_activations(dynamo, tmp_path):
    assert workload(export(Convolutions(), IMAGE, tmp_path / "model.onnx", dynamo)) == (FLOAT_CONVOLUTIONS, [])


@pytest.mark.parametrize(("dynamo", "opset"), [(False, 17), (True, 18)])
def test_an_exported_encoder_has_the_gelu_that_its_opset_lacks(dynamo, opset, tmp_path):
    problems, _ = workload(export(Encoder(), TOKENS, tmp_path / "model.onnx", dynamo, opset))
    expected = [
        *[gemm(6, 32, 32, bias=True)] * 3,
        gemm(6, 6, 8, batch=4, trans_b=True, lda=32, ldb=32, stride_a=8, stride_b=8, epilogue="acc / 2.828427"),
        gemm(6, 8, 6, batch=4, ldb=32, stride_b=8),
        gemm(6, 32, 32, bias=True, residual=True),
        FEED_FORWARD,
        gemm(6, 32, 64, bias=True, residual=True),
        gemm(6, 5, 32, bias=True),
    ]
    assert as_texts(problems) == as_texts(expected)


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_fake_quantized_model_stays_in_int8(dynamo, tmp_path):
    problems, _ = workload(export(FakeQuantized(), IMAGE, tmp_path / "model.onnx", dynamo))
    assert problems == [
        conv("s8", 16, 3, 8, 3, bias=True, activation="relu"),
        gemm(112, 12, 14, "s8", trans_b=True, out="s8", bias=True),
        gemm(1, 10, 1344, "s8", trans_b=True, out="f32", bias=True),
    ]


# ONNX Runtime


def test_the_graph_optimizer_changes_no_problem_of_a_cnn(convolutions):
    fused = optimize(convolutions, "EXTENDED")
    assert domain_ops(fused) >= {"FusedConv", "FusedGemm", "QuickGelu"}
    assert workload(fused) == (FLOAT_CONVOLUTIONS, [])


def test_convolutions_in_a_cpus_blocked_layout_are_not_taken_for_the_models_own(convolutions):
    problems, reasons = workload(optimize(convolutions, "ALL"))
    # Which convolutions are blocked depends on the CPU.
    assert all(each in FLOAT_CONVOLUTIONS for each in problems)
    assert problems[-1] == FLOAT_CONVOLUTIONS[-1]
    assert len(problems) + sum("ORT_ENABLE_EXTENDED" in why for why in reasons) == len(FLOAT_CONVOLUTIONS)


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_a_quantized_cnn_has_the_same_problems_in_channels_last(convolutions, form):
    plain = quantize(convolutions, numpy.random.default_rng(0).standard_normal(IMAGE, "float32"), form)
    fused = optimize(plain, "ALL")
    assert domain_ops(fused) >= {"QLinearConv", "QLinearAdd", "NhwcMaxPool", "QGemm"}
    expected = [
        conv("u8", 16, 3, 16, 3, stride=2, pad=1, bias=True, activation="relu"),
        conv("u8", 4, 16, 24, epilogue="lookup(x, quantize(dequantize(acc), 1, scalar(x2)))"),
        conv("u8", 4, 24, 16, 3, pad=1, bias=True, residual=True, intermediate=True, activation="relu"),
        conv("u8", 1, 16, 10, bias=True, activation="relu"),
    ]
    assert workload(plain) == workload(fused) == (expected, [])


def test_the_graph_optimizer_hides_no_gemm_of_an_encoder(encoder):
    def sizes(path):
        return sorted([each.get(key, 1) for key in ("m", "n", "k", "batch")] for each in workload(path, batch=3)[0])

    fused = optimize(encoder, "EXTENDED")
    assert domain_ops(fused) >= {"FusedMatMul", "BiasGelu"}
    assert sizes(fused) == sizes(encoder)
    assert FEED_FORWARD in workload(fused)[0]


def test_a_fused_attention_gives_its_projection_in_floats_and_in_int8(encoder, tmp_path):
    fused, quantized = tmp_path / "fused.onnx", tmp_path / "quantized.onnx"
    optimize_model(str(encoder), "bert", num_heads=4, hidden_size=32, opt_level=0).save_model_to_file(str(fused))
    assert domain_ops(fused) == {"Attention", "BiasGelu", "SkipLayerNormalization"}
    # SkipLayerNormalization has taken the biases and residuals.
    expected = [gemm(6, 96, 32, bias=True), gemm(6, 32, 32), FEED_FORWARD, gemm(6, 32, 64), gemm(6, 5, 32, bias=True)]
    assert workload(fused) == (expected, ["Tilewright has no Attention"])

    quantization.quantize_dynamic(fused, quantized, extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT})
    quantized = optimize(quantized, "EXTENDED")
    assert domain_ops(quantized) >= {"QAttention", "DynamicQuantizeMatMul"}
    problems, reasons = workload(quantized)
    # Their zero points and scales are known only to a run, so they are operands.
    assert all("fma(scalar(x, u8), col(x2), dequantize(acc))" in each.pop("epilogue") for each in problems)
    assert problems == [conv("u8", 1, each["k"], each["n"], n=6, out="f32") for each in expected]
    assert reasons == ["Tilewright has no QAttention"]
