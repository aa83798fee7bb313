"""python -m tilewright.onnx"""

import json
import sys

import numpy
import onnx
import pytest
import torch
from onnx.helper import make_node
from torch import nn

from onnx_models import export, model_of, quantize
from tilewright.onnx.__main__ import main


@pytest.fixture
def tool(monkeypatch, capsys, tmp_path):
    """Gives the problems without their names, and the report."""

    def call(model, *options):
        if isinstance(model, onnx.ModelProto):
            onnx.save(model, tmp_path / "model.onnx")
            model = tmp_path / "model.onnx"
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["tool", str(model), *options])
        main()
        out, report = capsys.readouterr()
        return [{k: v for k, v in each.items() if k != "name"} for each in json.loads(out)["problems"]], report

    return call


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU6())
        self.skip, self.body = nn.Conv2d(8, 16, 1), nn.Conv2d(8, 16, 3, padding=1, groups=2)
        self.head = nn.Linear(16, 10)

    def forward(self, x):
        x = self.stem(x)
        x = (self.skip(x) + self.body(x)).relu()
        return self.head(nn.functional.adaptive_avg_pool2d(x, 1).flatten(1))


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    torch.manual_seed(0)
    return export(Network(), (1, 3, 12, 10), tmp_path_factory.mktemp("onnx") / "float.onnx")


def convolutions(type, stem=None, body=None, n=1):
    common = {"op": "conv2d", "type": type, "n": n, "bias": True}
    inner = common | {"h": 6, "w": 5, "c": 8, "k": 16}
    return [
        common | {"h": 12, "w": 10, "c": 3, "k": 8, "filter": 3, "stride": 2, "pad": 1} | (stem or {}),
        inner | {"filter": 1},
        inner | {"filter": 3, "pad": 1, "groups": 2} | (body or {}),
    ]


def head(type, m=1):
    return {"op": "gemm", "type": type, "m": m, "n": 10, "k": 16, "trans_b": True, "bias": True}


def test_a_float_model_gives_fused_problems(tool, network):
    problems, report = tool(network)
    fused = {"activation": "relu6"}, {"residual": True, "activation": "relu"}
    assert problems == [*convolutions("f32", *fused), head("f32")]
    assert "other nodes left out: 1 GlobalAveragePool, 1 Flatten" in report


def test_options_choose_batches_types_and_fusion(tool, network):
    problems, _ = tool(network, "--dim", "batch=2,7", "--float", "BF16", "--no-fuse")
    assert problems == [each for n in (2, 7) for each in [*convolutions("bf16", n=n), head("bf16", n)]]


@pytest.mark.parametrize("form", ["QDQ", "QOperator"])
def test_both_quantized_forms_give_the_same_problems(tool, network, form):
    image = numpy.random.default_rng(0).standard_normal((1, 3, 12, 10), "float32")
    # The quantizer folds the activations into the outputs' ranges, which then start at zero.
    expected = convolutions(
        "u8", {"activation": "relu"}, {"residual": True, "intermediate": True, "activation": "relu"}
    )
    as_conv = {"op": "conv2d", "type": "u8", "n": 1, "h": 1, "w": 1, "c": 16, "k": 10, "filter": 1, "bias": True}
    # The later of two layers takes their sum, and ONNX Runtime decides their order.
    stem, skip, body = expected
    summed = {name: body[name] for name in ("residual", "intermediate", "activation")}
    swapped = [stem, convolutions("u8")[2], skip | summed]
    assert tool(quantize(network, image, form))[0] in ([*expected, as_conv], [*swapped, as_conv])
    assert tool(quantize(network, image, form, "QInt8"))[0][-1] == head("s8") | {"out": "s8"}


@pytest.mark.parametrize(
    ("node", "inputs", "expected"),
    [
        (make_node("MatMul", "ab", "y"), {"a": [2, 3, 5], "b": [5]}, {"m": 6, "n": 1, "k": 5}),
        (make_node("MatMul", "ab", "y"), {"a": [2, 1, 3, 5], "b": [4, 5, 7]}, {"m": 3, "n": 7, "batch": 8}),
        (make_node("Gemm", "abc", "y", transA=1), {"a": [5, 3], "b": [5, 7], "c": [3, 7]}, {"m": 3, "residual": True}),
        (make_node("MatMulInteger", "ab", "y"), dict.fromkeys("ab", numpy.zeros((4, 4), "int8")), {"type": "s8"}),
        (
            make_node("Conv", "ab", "y", auto_pad="SAME_UPPER", strides=[2]),
            {"a": [1, 4, 10], "b": [8, 4, 3]},
            {"h": 1, "w": 10, "filter": [1, 3], "stride": [1, 2], "pad": [0, 0, 0, 1]},
        ),
    ],
)
def test_a_node_gives_its_problem(tool, node, inputs, expected):
    (problem,), _ = tool(model_of([node], inputs))
    assert problem.items() >= expected.items()


@pytest.mark.parametrize(
    ("nodes", "inputs", "reason"),
    [
        ([make_node("Conv", "ab", "y")], {"a": [1, 2, 4, 4, 4], "b": [2, 2, 1, 1, 1]}, "it has 3 spatial axes"),
        ([make_node("Einsum", "ab", "y", equation="i,i")], {"a": [2], "b": [2]}, "Tilewright has no Einsum"),
        ([make_node("MatMul", "ab", "y")], dict.fromkeys("ab", numpy.zeros((2, 2))), "Tilewright has no type DOUBLE"),
        (
            [make_node("Compress", "ak", "b", axis=1), make_node("MatMul", "ab", "y")],
            {"a": [2, 2]},
            "its shapes depend",
        ),
        (
            [make_node("MatMulInteger", ["a", "b", "", "z"], "y")],
            dict.fromkeys("ab", numpy.zeros((2, 2), "int8")),
            "its second operand is not quantized symmetrically",
        ),
    ],
)
def test_a_node_that_is_left_out_is_named_with_the_reason(tool, nodes, inputs, reason):
    problems, report = tool(model_of(nodes, inputs, {"z": numpy.int8(3), "k": [True, False]}))
    assert problems == []
    assert f"left out 'y': {reason}" in report


def test_bad_input_is_an_error_that_names_the_cause(tool, capsys, tmp_path, network):
    open_length = model_of([make_node("MatMul", "ab", "y")], {"a": [1, "length", 4], "b": [4, 4]})
    (tmp_path / "text.onnx").write_text("not a model")
    (tmp_path / "empty.onnx").touch()
    for arguments, message in [
        ([open_length], "--dim NAME=SIZE: ['length']"),
        ([open_length, "--dim", "lenght=3"], "no open dimension 'lenght'; it has ['length']"),
        ([open_length, "--dim", "length=0"], "with positive sizes"),
        ([tmp_path / "text.onnx"], "text.onnx is not an ONNX model"),
        ([tmp_path / "empty.onnx"], "empty.onnx is not an ONNX model"),
        ([tmp_path / "absent.onnx"], "No such file"),
        ([network, "-o", str(network)], "would overwrite the model"),
    ]:
        with pytest.raises(SystemExit, match="2"):
            tool(*arguments)
        assert message in capsys.readouterr().err
