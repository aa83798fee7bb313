"""Translates the FX nodes after a layer into formulas. The library's `fuse` decides which of them join its epilogue.

A node that cannot be translated raises InputError, and ends the list.
"""

import contextlib
import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch._inductor.pattern_matcher import is_mutation_op
from torch._subclasses.fake_impls import _compute_stride
from torch.fx import Node

from tilewright import Expression, InputError, Problem, expr
from tilewright._core import erf, fuse
from tilewright.torch._operands import TYPES
from tilewright.torch.backend.nodes import (
    CONVERT,
    FLOATS,
    aten,
    is_view,
    same_size,
    strides_with_last,
    value_of,
)
from tilewright.torch.backend.products import LAYERS, Product
from tilewright.torch.backend.quantized import CODES, DEQUANTIZE, QUANTIZE

_MOST_NODES = 64


def _scaled(value: Expression, factor: Expression | None) -> Expression:
    return value if factor is None or factor == Expression(1) else value * factor


def _clamp(x: Expression, min: Expression | None = None, max: Expression | None = None) -> Expression:
    x = x if min is None else expr.max(x, min)
    return x if max is None else expr.min(x, max)


def _power(x: Expression, exponent: Expression) -> Expression:
    if exponent not in (Expression(2), Expression(3)):
        raise InputError("an epilogue has only squares and cubes")
    return x * x if exponent == Expression(2) else x * x * x


# Each takes its op's arguments. Inductor has already spelled out the other activations, which `fuse` finds again.
_FORMULAS: dict[Any, Callable[..., Expression]] = {
    aten.add.Tensor: lambda a, b, alpha=None: a + _scaled(b, alpha),
    aten.sub.Tensor: lambda a, b, alpha=None: a - _scaled(b, alpha),
    aten.mul.Tensor: operator.mul,
    aten.div.Tensor: operator.truediv,
    aten.add.Scalar: lambda a, b, alpha=None: a + _scaled(b, alpha),
    aten.sub.Scalar: lambda a, b, alpha=None: a - _scaled(b, alpha),
    aten.mul.Scalar: operator.mul,
    aten.div.Scalar: operator.truediv,
    aten.neg.default: operator.neg,
    aten.reciprocal.default: lambda x: 1 / x,
    aten.pow.Tensor_Scalar: _power,
    aten.abs.default: expr.abs,
    aten.exp.default: expr.exp,
    aten.erf.default: erf,
    aten.tanh.default: expr.tanh,
    aten.sigmoid.default: expr.sigmoid,
    aten.relu.default: expr.relu,
    aten.minimum.default: expr.min,
    aten.maximum.default: expr.max,
    aten.clamp.default: _clamp,
    aten.clamp_min.default: expr.max,
    aten.clamp_max.default: expr.min,
}


class Placement(NamedTuple):
    """Where a node's elements are in the layer's output."""

    shape: Sequence[Any]
    strides: Sequence[Any]
    column_strides: Sequence[Any]
    """The strides of a tensor that has one value for each column, so 0 along the rows."""

    def viewed_by(self, node: Node) -> "Placement":
        if node.target is aten.permute.default:
            order: Any = node.args[1]
            return Placement(*([each[axis] for axis in order] for each in self))
        shape = value_of(node).shape
        strides, column_strides = (_compute_stride(self.shape, each, shape) for each in self[1:])
        if strides is None or column_strides is None:
            raise InputError("it mixes rows with columns, or needs a copy")
        return Placement(shape, strides, column_strides)


class Operand(NamedTuple):
    """A tensor that the epilogue reads. Broadcast to `shape`, it is needed in the order of `strides`."""

    node: Node | float
    """A number is a scalar that is not compiled in."""
    kind: Literal["scalar", "row", "col", "full"]
    shape: Sequence[Any]
    strides: Sequence[Any]


def _operand_at(node: Node, placement: Placement) -> Operand:
    own = value_of(node).shape
    aligned = (1,) * (len(placement.shape) - len(own)) + tuple(own)
    wide = {axis for axis, size in enumerate(placement.shape) if not same_size(size, 1)}
    varying = {axis for axis, size in enumerate(aligned) if not same_size(size, 1)}
    columns = {axis for axis in wide if not same_size(placement.column_strides[axis], 0)}

    def along(kind: Any, axes: set[int]) -> Operand:
        shape = [size if axis in axes else 1 for axis, size in enumerate(placement.shape)]
        return Operand(node, kind, shape, placement.strides)

    if all(same_size(aligned[axis], placement.shape[axis]) for axis in varying):
        if varying == wide and len(own) == len(aligned):
            return along("full", wide)
        for kind, axes in (("scalar", set()), ("col", columns), ("row", wide - columns), ("full", wide)):
            if varying == axes or (varying < axes and kind != "full"):
                return along(kind, axes)
    raise InputError("an operand is broadcast along only some of the rows")


@dataclasses.dataclass(frozen=True)
class Fused:
    """A layer with the nodes that joined it."""

    product: Product
    nodes: list[Node]
    problem: Problem
    placement: Placement
    """That of the last node."""
    operands: list[list[tuple[str, Operand]]]
    """For each name in the epilogue, its terms. See FusedOperand in tilewright/fusion.hpp."""
    numbers: dict[str, Any] | None
    """The fields of a quantized layer's Quantization that the graph states."""
    lists: tuple[str, ...] = ()
    """Its other fields. They are frozen tensors, which come first in `operands`."""


def is_folded(terms: Sequence[tuple[str, Operand]]) -> bool:
    return len(terms) > 1 or terms[0][0] != "add"


class _Translation:
    def __init__(self, product: Product) -> None:
        self.formulas: dict[Node, Expression] = {}
        self.placements: dict[Node, Placement] = {}
        self.operands: dict[str, Operand] = {}
        self._device = value_of(product.node).device
        self._add_layer(product)

    def _add_layer(self, product: Product) -> None:
        shape, axis = value_of(product.node).shape, product.column_axis
        placement = Placement(shape, strides_with_last(shape, axis), [int(each == axis) for each in range(len(shape))])
        columns = Placement([shape[axis]], [1], [1])
        formula = expr.acc
        if product.codes:
            scale = product.codes.weight_scale
            factor = self._tensor(scale, columns, "col") if isinstance(scale, Node) else self._number(scale)
            formula = expr.dequantize(formula) * factor
        formula = _scaled(formula, self._argument(product.alpha, placement))
        if product.addend is not None:
            # A convolution's bias does not broadcast as other tensors do.
            place = (columns, "col") if product.is_convolution else (placement, None)
            addend = self._tensor(product.addend, *place)
            formula += _scaled(addend, self._argument(product.beta, placement))
        self.formulas[product.node], self.placements[product.node] = formula, placement

    def name_of(self, node: Node) -> str:
        return f"node{list(self.formulas).index(node)}"

    def _tensor(self, node: Any, placement: Placement, kind: Any = None) -> Expression:
        if value_of(node).dtype not in FLOATS or value_of(node).device != self._device:
            raise InputError("an operand is no float, or is on another device")
        if node in self.formulas:
            return expr.full(self.name_of(node))
        if node.target is DEQUANTIZE and value_of(node.args[0]).dtype in CODES:
            return self._dequantized(self._leaf(_operand_at(node.args[0], placement)), node)
        # The epilogue widens its operands itself.
        if node.target is CONVERT and value_of(node).dtype == torch.float32 and value_of(node.args[0]).dtype in FLOATS:
            node = node.args[0]
        operand = _operand_at(node, placement)
        return self._leaf(operand._replace(kind=kind or operand.kind))

    def _number(self, value: float) -> Expression:
        """As an operand, so that layers that differ only in their quantizers are one problem."""
        name = f"operand{len(self.operands)}"
        self.operands[name] = Operand(float(value), "scalar", (), ())
        return expr.scalar(name, "f32")

    def _dequantized(self, codes: Expression, node: Any) -> Expression:
        return expr.dequantize(codes, self._number(node.args[1]), self._number(node.args[2]))

    def _quantized(self, x: Expression, node: Any) -> Expression:
        _, scale, zero_point, low, high, dtype = node.args
        x *= self._number(1 / scale)  # As PyTorch rounds it.
        if (low, high) != (torch.iinfo(dtype).min, torch.iinfo(dtype).max):
            x = expr.clamp(x, low - zero_point, high - zero_point)
        return expr.quantize(x, 1, self._number(zero_point), TYPES[dtype])

    def _leaf(self, operand: Operand) -> Expression:
        # Sizes are compared as text, because comparing symbolic ones would add guards to the graph.
        name = next((name for name, each in self.operands.items() if str(each) == str(operand)), None)
        name = name or f"operand{len(self.operands)}"
        self.operands[name] = operand
        return getattr(expr, operand.kind)(name, TYPES[value_of(operand.node).dtype])

    def _argument(self, value: Any, placement: Placement) -> Any:
        if value is None:
            return None
        return Expression(float(value)) if isinstance(value, int | float) else self._tensor(value, placement)

    def _placement_of(self, node: Node) -> Placement:
        first, *others = (self.placements[each] for each in node.all_input_nodes if each in self.placements)
        if is_view(node):
            return first.viewed_by(node)
        shape = value_of(node).shape
        if len(shape) != len(first.shape) or not all(map(same_size, shape, first.shape)):
            raise InputError("it broadcasts the layer's result")
        if any(str(each) != str(first) for each in others):
            raise InputError("it combines different elements of the layer's result")
        return first

    def _formula_of(self, node: Node, placement: Placement) -> Expression:
        arguments: Any = node.args
        translate = functools.partial(self._argument, placement=placement)
        if is_view(node) or node.target is CONVERT or _is_sign_test(node):
            return translate(arguments[0])
        if node.target is QUANTIZE:
            return self._quantized(translate(arguments[0]), node)
        if node.target is DEQUANTIZE:
            return self._dequantized(expr.full(self.name_of(arguments[0])), node)
        if (slope := _slope_of(node)) is not None:
            return expr.leaky_relu(translate(arguments[1]), translate(slope))
        if node.target not in _FORMULAS:
            raise InputError(f"an epilogue has no {node.target}")
        keywords = {key: translate(value) for key, value in node.kwargs.items()}
        return _FORMULAS[node.target](*map(translate, arguments), **keywords)

    def add(self, node: Node) -> None:
        dtypes = CODES if node.target is QUANTIZE else (torch.bool,) if _is_sign_test(node) else FLOATS
        if node.op != "call_function" or value_of(node).dtype not in dtypes:
            raise InputError("its result is no float")
        placement = self._placement_of(node)
        self.formulas[node], self.placements[node] = self._formula_of(node, placement), placement


def _is_sign_test(node: Any) -> bool:
    return isinstance(node, Node) and node.target is aten.gt.Scalar and node.args[1:] == (0,)


def _slope_of(node: Node) -> Any:
    """Of where(x > 0, x, x * slope), which is how leaky_relu and prelu are spelled."""
    if node.target is not aten.where.self:
        return None
    arguments: Any = node.args
    test, x, product = arguments
    if not _is_sign_test(test) or test.args[0] is not x or product.target is not aten.mul.Tensor:
        return None
    return next((other for one, other in (product.args, product.args[::-1]) if one is x), None)


def _is_for_another_layer(node: Node) -> bool:
    """Codes that meet another layer's floats are better left to that layer, which then stores no floats."""
    partners = (each for user in node.users for each in user.all_input_nodes)
    return node.target is DEQUANTIZE and any(each.target in LAYERS for each in partners)


def _translate_readers(translation: _Translation, layer: Node) -> None:
    """Adds the nodes that depend on the layer, in the graph's order."""
    waiting = set(layer.users)
    node = layer
    while waiting and len(translation.formulas) < _MOST_NODES:
        node = node.next
        # The layer will run where its last node is now, so it must not pass a write to its inputs.
        if is_mutation_op(node):
            return
        if node in waiting:
            if node.meta.get("custom") != layer.meta.get("custom"):  # Such as the stream that it is to run on.
                return
            if _is_for_another_layer(node):
                return
            translation.add(node)
            waiting = (waiting - {node}) | set(node.users)


def fuse_with_readers(product: Product, *, alone: bool = False) -> Fused:
    translation = _Translation(product)
    if not alone:
        with contextlib.suppress(InputError):
            _translate_readers(translation, product.node)
    nodes = list(translation.formulas)

    def last_reader(node: Node) -> int | None:
        is_read_within = node.users and all(user in translation.formulas for user in node.users)
        return max(map(nodes.index, node.users)) if is_read_within else None

    stated = [
        (translation.name_of(node), formula, TYPES.get(value_of(node).dtype), last_reader(node))
        for node, formula in translation.formulas.items()
    ]
    # Inductor would compute a folded operand on every call, even from constants.
    count, problem, terms = fuse(product.problem, stated, fold_columns=not product.is_frozen)
    operands = [[(operation, translation.operands[name]) for operation, name in each] for each in terms]
    numbers = {"input": product.codes.input} if product.codes else None
    return Fused(product, nodes[:count], problem, translation.placements[nodes[count - 1]], operands, numbers)
