"""The nodes after a convolution or a GEMM that its kernel can do as well."""

import dataclasses
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import onnx_ir as ir

from tilewright.problems import Activation


def constant(value: ir.Value | None) -> Any:
    """As a NumPy array, or None if it is no constant."""
    tensor = None if value is None else ir.convenience.get_const_tensor(value)
    return None if tensor is None else tensor.numpy()


def operand(node: ir.Node, index: int) -> ir.Value | None:
    return node.inputs[index] if index < len(node.inputs) else None


def dequantizer(value: ir.Value | None) -> ir.Node | None:
    node = None if value is None else value.producer()
    return node if node is not None and node.op_type == "DequantizeLinear" else None


@dataclass(frozen=True)
class Epilogue:
    """The nodes so far, and what they come to."""

    nodes: tuple[ir.Node, ...]
    bias: bool = False
    residual: bool = False
    intermediate: bool = False
    activation: Activation = "none"

    @property
    def result(self) -> ir.Value:
        return self.nodes[-1].outputs[0]

    def then(self, op: str, suits: Callable[[ir.Node], Any] = lambda _: True, **changes: Any) -> "Epilogue | None":
        """With one more node, if that alone reads the result."""
        readers = self.result.consumers()
        if len(readers) != 1 or self.result.is_graph_output() or readers[0].op_type != op or not suits(readers[0]):
            return None
        return dataclasses.replace(self, nodes=(*self.nodes, readers[0]), **changes)

    def addend(self, node: ir.Node) -> ir.Value | None:
        others = [each for each in node.inputs if each is not self.result]
        return others[0] if others else None


def extend(start: Epilogue, column_axis: int, quantized: bool, taken: Collection[ir.Node]) -> Epilogue:
    """`column_axis` counts from the end. Nodes in `taken` belong to other layers."""
    if column_axis != -1 and not quantized:
        start = start.then("BatchNormalization", bias=True) or start
    start = _with_bias(start, column_axis, taken)
    if not quantized:
        return _with_activation(_with_residual(start, taken) or start, floats=True)

    # A quantized layer fuses a residual or an activation only where its result has the codes of the residual.
    codes = start.then("QuantizeLinear")
    again = codes and codes.then("DequantizeLinear")
    for front in filter(None, (again and dataclasses.replace(again, intermediate=True), start)):
        summed = _with_residual(front, taken)
        result = summed and _with_activation(summed, floats=False).then("QuantizeLinear")
        if summed and result:
            source = dequantizer(front.addend(summed.nodes[-1]))
            types = [source and source.inputs[0], result.result, (codes and codes.result) or result.result]
            if len({each and each.dtype for each in types}) == 1:
                return result
    return _with_activation(start, floats=False).then("QuantizeLinear") or _with_activation(start, floats=True)


def _with_bias(start: Epilogue, column_axis: int, taken: Collection[ir.Node]) -> Epilogue:
    def adds_columns(node: ir.Node) -> bool:
        other, own = start.addend(node), start.result.shape
        if other is None or other.shape is None or own is None or node in taken:
            return False
        source = dequantizer(other)
        wanted = [own[column_axis], *[1] * (-1 - column_axis)]
        per_column = list(other.shape) == [1] * (len(other.shape) - len(wanted)) + wanted
        return per_column and constant(source.inputs[0] if source else other) is not None

    return start.then("Add", adds_columns, bias=True) or start


def _with_residual(start: Epilogue, taken: Collection[ir.Node]) -> Epilogue | None:
    def adds_a_tensor(node: ir.Node) -> bool:
        other = start.addend(node)
        return other is not None and other.shape == start.result.shape and node not in taken and not start.residual

    return start.then("Add", adds_a_tensor, residual=True)


def _with_activation(start: Epilogue, floats: bool) -> Epilogue:
    def is_relu6(node: ir.Node) -> bool:
        ends = [node.attributes.get_float(name, constant(operand(node, i))) for i, name in ((1, "min"), (2, "max"))]
        return ends == [0, 6]

    def is_exact(node: ir.Node) -> bool:
        return floats and node.attributes.get_string("approximate", "none") == "none"

    return (
        start.then("Relu", activation="relu")
        or start.then("Clip", is_relu6, activation="relu6")
        or start.then("Gelu", is_exact, activation="gelu")
        or start
    )
