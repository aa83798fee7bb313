"""A fused layer as a node of Inductor's, which gives it operands with the right strides and allocates its output."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import sympy
import torch
from torch._inductor import ir
from torch._inductor.codegen.wrapper import pexpr
from torch._inductor.lowering import lowerings, to_dtype
from torch._inductor.utils import convert_shape_to_inductor
from torch._inductor.virtualized import V
from torch.fx import Node

from tilewright import Conv2d, to_json
from tilewright.problems import WeightLayout
from tilewright.torch._multiply import arrange
from tilewright.torch.backend.calls import LayerCall
from tilewright.torch.backend.nodes import aten, examples, strides_with_last, value_of
from tilewright.torch.backend.pointwise import Fused, Operand, is_folded
from tilewright.torch.backend.products import Product, kind_at
from tilewright.torch.backend.settings import Effort

_ARITHMETIC = {"add": aten.add, "subtract": aten.sub, "multiply": aten.mul, "divide": aten.div}


def _with_strides(tensor: Any, strides: Sequence[Any]) -> Any:
    return ir.ExternKernel.realize_input(ir.ExternKernel.require_exact_strides(tensor, strides))


def _dense(tensor: Any) -> Any:
    return _with_strides(tensor, ir.FlexibleLayout.contiguous_strides(tensor.get_size()))


def _as_it_is(tensor: Any) -> Any:
    """In memory, with strides that will not change."""
    tensor = ir.ExternKernel.realize_input(tensor)
    return _dense(tensor) if isinstance(tensor.get_layout(), ir.FlexibleLayout) else tensor


def _flat(tensor: Any, operand: Operand) -> Any:
    """A row, a col or a scalar, as one axis."""
    shape = convert_shape_to_inductor(operand.shape)
    order = sorted(range(len(shape)), key=examples(operand.strides).__getitem__, reverse=True)
    ordered = lowerings[aten.permute](lowerings[aten.expand](tensor, shape), order)
    return lowerings[aten.reshape](ordered, [math.prod(shape)])


def _epilogue_operand(terms: Sequence[tuple[str, Operand]], tensors: dict[Any, Any], device: torch.device) -> Any:
    first, operand = terms[0]
    if not isinstance(operand.node, Node):
        return ir.ExternKernel.realize_input(ir.Constant(value=operand.node, dtype=torch.float32, device=device))
    if operand.kind == "full":
        tensor = lowerings[aten.expand](tensors[operand.node], convert_shape_to_inductor(operand.shape))
        return _with_strides(tensor, convert_shape_to_inductor(operand.strides))
    if not is_folded(terms):
        return _dense(_flat(tensors[operand.node], operand))
    value = 0.0 if first in ("add", "subtract") else 1.0
    for operation, operand in terms:
        term = to_dtype(_flat(tensors[operand.node], operand), torch.float32)
        value = lowerings[_ARITHMETIC[operation]](value, term)
    return _dense(value)


def _strided_operands(product: Product, a: Any, b: Any) -> tuple[Any, Any, dict[str, Any]]:
    a, b = _as_it_is(a), _as_it_is(b)
    hints = V.graph.sizevars.optimization_hints
    left, right = (kind_at(hints(each.get_size()), hints(each.get_stride()), value_of(product.x)) for each in (a, b))
    _, copy_a, copy_b = arrange(left, right, transposed=False)
    a, b = _dense(a) if copy_a else a, _dense(b) if copy_b else b
    return a, b, {name: (list(each.get_size()), list(each.get_stride())) for name, each in (("a", a), ("b", b))}


def _filters(weight: Any) -> tuple[Any, WeightLayout]:
    weight = _as_it_is(weight)
    shape = weight.get_size()
    if ir.significant_strides_equal(weight.get_stride(), strides_with_last(shape, 1), shape):
        return weight, "krsc"
    return _dense(weight), "kcrs"


def _source_of(value: Any, symbols: set[sympy.Symbol]) -> str:
    """Python for sizes in lists and dicts. It adds the symbols that it meets to the set."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key!r}: {_source_of(each, symbols)}" for key, each in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(_source_of(each, symbols) for each in value) + "]"
    size = V.graph.sizevars.simplify(sympy.sympify(value))
    symbols |= size.free_symbols
    return pexpr(size)


def _erase_unread(node: Node) -> None:
    """And then the nodes that only it read."""
    inputs = node.all_input_nodes
    node.graph.erase_node(node)
    for each in inputs:
        if each.op == "call_function" and not each.users and not each._erased and not each.is_impure():
            _erase_unread(each)


@dataclasses.dataclass(frozen=True)
class Lowering:
    fused: Fused
    packed_bytes: int
    effort: Effort | None

    def replace_nodes(self) -> None:
        product, last = self.fused.product, self.fused.nodes[-1]
        nodes = (operand.node for terms in self.fused.operands for _, operand in terms)
        sources = list(dict.fromkeys(each for each in nodes if isinstance(each, Node)))

        def tilewright_layer(x: Any, weight: Any, *operands: Any) -> Any:
            return self._lower(x, weight, dict(zip(sources, operands, strict=True)))

        # The node keeps the strides that it had in eager mode, which is what Inductor restores where they matter.
        result = last.meta["val"]
        vars(tilewright_layer).update(
            _inductor_lowering_function=True, _inductor_lowering_output_metadata_fn=lambda *_: result
        )
        with last.graph.inserting_before(last):
            node = last.graph.call_function(tilewright_layer, (product.x, product.weight, *sources))
        node.meta.update(last.meta)
        last.replace_all_uses_with(node)
        _erase_unread(last)

    def _lower(self, x: Any, weight: Any, tensors: dict[Node, Any]) -> Any:
        fused, product = self.fused, self.fused.product
        result = value_of(fused.nodes[-1])
        layout = None
        for op, argument in product.codes.views if product.codes else ():
            x = lowerings[op](x, convert_shape_to_inductor(argument) if op is aten.reshape else argument)
        if product.is_strided:
            x, weight, fields = _strided_operands(product, x, weight)
        else:
            x = _with_strides(x, strides_with_last(x.get_size(), product.column_axis))
            weight, layout = _filters(weight)
            fields = product.size_fields(x.get_size())
        inputs = [x, weight, *(_epilogue_operand(terms, tensors, result.device) for terms in fused.operands)]

        settings = {
            "problem": to_json(fused.problem),
            "device": str(result.device),
            "flag": product.flag,
            "layout": layout if isinstance(fused.problem, Conv2d) else None,
            "frozen_bytes": self.packed_bytes if product.is_frozen else 0,
            "effort": self.effort,
            "numbers": fused.numbers,
            "lists": fused.lists,
        }
        found: set[sympy.Symbol] = set()
        sizes = _source_of(fields, found)
        symbols = tuple(sorted(found, key=str))
        shape, strides = map(convert_shape_to_inductor, fused.placement[:2])
        call = LayerCall(ir.FixedLayout(result.device, result.dtype, shape, strides), inputs, kwargs={"sizes": symbols})
        call.symbols = symbols
        call.packs_always = isinstance(fused.problem, Conv2d) and not product.is_frozen
        function = f"lambda {', '.join(map(str, symbols))}: {sizes}"
        call.definition = f"tilewright_runtime.Layer(tilewright_graph, {function}, **{settings!r})"
        return ir.TensorBox.create(call)
