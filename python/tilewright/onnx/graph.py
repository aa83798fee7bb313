"""Brings a model into one form: quantized ops between DequantizeLinear and QuantizeLinear, and every shape known."""

import os
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnxscript import optimizer


class _Fused(NamedTuple):
    """A QLinear op. Each input is followed by its scale and zero point; `output` is where the result's are."""

    op: str
    inputs: slice
    output: int
    bias: int | None = None


_ONE, _TWO = slice(0, 1), slice(0, 4, 3)
_FUSED = {
    "QLinearConv": _Fused("Conv", _TWO, 6, bias=8),
    "QLinearMatMul": _Fused("MatMul", _TWO, 6),
    "QGemm": _Fused("Gemm", _TWO, 7, bias=6),
    "QLinearConcat": _Fused("Concat", slice(2, None, 3), 0),
    **{f"QLinear{op}": _Fused(op, _TWO, 6) for op in ("Add", "Mul")},
    **{
        f"QLinear{op}": _Fused(op, _ONE, 3)
        for op in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
}


def load(path: str | os.PathLike[str], dims: Mapping[str, int] | None = None) -> ir.Model:
    """`dims` gives the inputs' open dimensions by name, or as INPUT.AXIS. An open first axis is 1 if left out.

    Raises ValueError for a file that is no model, or a dimension that is missing or unknown.
    """
    try:
        model = ir.load(path, format="protobuf")
    except DecodeError as error:
        raise ValueError(f"{os.fspath(path)} is not an ONNX model: {error}") from error
    if not model.graph.outputs:
        raise ValueError(f"{os.fspath(path)} is not an ONNX model: it has no outputs")
    optimizer.inline(model)
    for node in list(model.graph.all_nodes()):
        if node.op_type in _FUSED and not node.attributes.get_int("channels_last"):
            _unfuse(node, _FUSED[node.op_type])
    _fix_dimensions(model.graph, dims or {})
    # Shapes that the graph computes become constants on the way. Weights stay as they are.
    optimizer.fold_constants(model, onnx_shape_inference=True, should_fold=_may_fold)
    optimizer.remove_unused_nodes(model)
    return model


def _may_fold(node: ir.Node) -> bool | None:
    """None leaves it to the optimizer's limits on size."""
    if node.op_type in ("ConstantOfShape", "Transpose"):
        return node.outputs[0].dtype == ir.DataType.INT64
    return False if node.op_type in ("QuantizeLinear", "DequantizeLinear") else None


def _unfuse(node: ir.Node, fused: _Fused) -> None:
    inputs = [*node.inputs, *[None] * 9]
    nodes = [ir.node("DequantizeLinear", inputs[i : i + 3]) for i in range(len(node.inputs))[fused.inputs]]
    if fused.bias and inputs[fused.bias]:
        nodes.append(ir.node("DequantizeLinear", [inputs[fused.bias], inputs[1]]))
    attributes = {name: each for name, each in node.attributes.items() if name not in ("channels_last", "opset")}
    nodes.append(ir.node(fused.op, [each.outputs[0] for each in nodes], attributes, name=node.name))
    if inputs[fused.output]:
        nodes.append(ir.node("QuantizeLinear", [nodes[-1].outputs[0], *inputs[fused.output : fused.output + 2]]))
    assert node.graph is not None
    ir.convenience.replace_nodes_and_values(node.graph, node, [node], nodes, node.outputs, nodes[-1].outputs)


def _open_dimensions(graph: ir.Graph) -> Iterator[tuple[ir.Value, int, str]]:
    for value in graph.inputs:
        for axis, size in enumerate(value.shape or ()):
            if not isinstance(size, int) or size < 0:
                yield value, axis, getattr(size, "value", None) or f"{value.name}.{axis}"


def _fix_dimensions(graph: ir.Graph, dims: Mapping[str, int]) -> None:
    found = list(_open_dimensions(graph))
    names = sorted({name for _, _, name in found})
    if unknown := [name for name in dims if name not in names]:
        raise ValueError(f"the model has no open dimension {unknown[0]!r}; it has {names}")
    sizes = {name: 1 for _, axis, name in found if axis == 0} | dict(dims)
    if missing := [name for name in names if name not in sizes]:
        raise ValueError(f"these dimensions are open, so give each as --dim NAME=SIZE: {missing}")
    for value, axis, name in found:
        assert value.shape is not None
        value.shape = ir.Shape([sizes[name] if i == axis else size for i, size in enumerate(value.shape)])
    # What the file says of other shapes may hold for another batch, or have names that now mean nothing.
    for node in graph if found else ():
        for value in node.outputs if node.domain == "" else ():
            value.shape = None
