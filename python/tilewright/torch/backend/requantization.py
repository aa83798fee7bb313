"""A quantized layer in short spellings, which take half the instructions of the same epilogue as an expression."""

import dataclasses
from typing import Any

from torch.fx import Node

from tilewright.problems import Activation
from tilewright.torch._operands import TYPES
from tilewright.torch.backend.nodes import aten, frozen_value, is_view, value_of
from tilewright.torch.backend.pointwise import Fused, Operand
from tilewright.torch.backend.quantized import DEQUANTIZE, QUANTIZE

# By each node's target and its arguments after the first.
_ACTIVATIONS: dict[tuple[Any, ...], Activation] = {
    (): "none",
    ((aten.relu.default,),): "relu",
    ((aten.clamp_min.default, 0), (aten.clamp_max.default, 6)): "relu6",
}


def _is_frozen_column(node: Node, fused: Fused) -> bool:
    columns = value_of(fused.product.node).shape[fused.product.column_axis]
    return frozen_value(node) is not None and value_of(node).shape == (columns,)


def _residual_of(step: Node, fused: Fused) -> Any:
    """The dequantize node that the step adds, if its codes have the output's type and shape."""
    others = [each for each in step.args if each not in fused.nodes]
    if step.target is not aten.add.Tensor or step.kwargs or len(others) != 1:
        return None
    other: Any = others[0]
    if (
        getattr(other, "target", None) is not DEQUANTIZE
        or value_of(other.args[0]).dtype != value_of(fused.nodes[-1]).dtype
    ):
        return None
    return other if any(operand.kind == "full" for terms in fused.operands for _, operand in terms) else None


def in_short_spellings(fused: Fused) -> Fused:
    """If its nodes are: layer, [add of dequantized codes], [relu or relu6], quantize. Otherwise it stays as it is."""
    product = fused.product
    steps: list[Any] = [node for node in fused.nodes[1:] if not is_view(node)]
    if not product.codes or not steps or steps[-1].target is not QUANTIZE:
        return fused
    _, scale, zero_point, low, high, dtype = steps.pop().args
    residual = _residual_of(steps[0], fused) if steps else None
    activation = _ACTIVATIONS.get(tuple((step.target, *step.args[1:]) for step in steps[bool(residual) :]))
    columns = {"weight_scales": product.codes.weight_scale, "float_bias": product.addend}
    tensors = {name: each for name, each in columns.items() if isinstance(each, Node)}
    is_plain = product.alpha in (None, 1) and product.beta in (None, 1) and TYPES[dtype] == product.problem.type
    if activation is None or not is_plain or not all(_is_frozen_column(each, fused) for each in tensors.values()):
        return fused

    numbers = {"input": product.codes.input, "output": (scale, zero_point), "low": low, "high": high}
    if residual:
        numbers["residual"] = residual.args[1:3]
    if "weight_scales" not in tensors:
        numbers["weight_scales"] = product.codes.weight_scale
    lists = [[("add", Operand(each, "col", value_of(each).shape, [1]))] for each in tensors.values()]
    fulls = [terms for terms in fused.operands if terms[0][1].kind == "full"]
    fields: dict[str, Any] = {"bias": "float_bias" in tensors, "residual": bool(residual), "activation": activation}
    problem = dataclasses.replace(fused.problem, epilogue=product.problem.epilogue, **fields)
    return dataclasses.replace(fused, problem=problem, operands=lists + fulls, numbers=numbers, lists=tuple(tensors))
