"""Hands a model to the execution provider's own matching, which gives the problems that it would run."""

import dataclasses
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from tilewright import Conv2d, Gemm, _core
from tilewright.onnx.nodes import is_op, name_of, why_no_shape
from tilewright.problems import Type

_FLOAT_TYPES = ("f16", "bf16", "f32")
# An op with one of these in its name multiplies matrices.
_KINDRED = ("Conv", "Gemm", "MatMul", "Einsum", "Attention", "MoE", "LSTM", "GRU", "RNN")
_PLAIN_ATTRIBUTES = (ir.AttributeType.INT, ir.AttributeType.FLOAT, ir.AttributeType.STRING, ir.AttributeType.INTS)


@dataclass
class Findings:
    problems: list[tuple[str, Gemm | Conv2d]] = field(default_factory=list)
    """One for each layer, with its node's name."""
    left_out: list[tuple[str, str]] = field(default_factory=list)
    """Nodes that multiply matrices but that the provider leaves to ONNX Runtime, each with the reason."""
    others: Counter[str] = field(default_factory=Counter)
    """The rest of the nodes that it leaves, by op."""
    notes: set[str] = field(default_factory=set)


def find_problems(model: ir.Model, *, floats: Type | None = None, fuse: bool = True) -> Findings:
    """`model` is from `load`. `floats` replaces every float type. `fuse` takes in residuals and activations.

    Raises ValueError for sizes that do not fit their nodes.
    """
    nodes = [node for node in model.graph if not is_op(node, "Constant")]
    values = {each.name: _value(each) for node in nodes for each in (*node.inputs, *node.outputs) if each and each.name}
    outputs = [each.name or "" for each in model.graph.outputs]
    problems, reasons = _core.list_onnx([_node(each, model) for each in nodes], values, outputs, fuse)
    findings = Findings([(name, _with_floats(problem, floats)) for name, problem in problems])
    findings.notes.update(model.meta.get("notes", ()))
    for node, reason in zip(nodes, reasons, strict=True):
        if reason and any(word in node.op_type for word in _KINDRED):
            findings.left_out.append((name_of(node), reason))
        elif reason:
            findings.others[node.op_type] += 1
    return findings


def _value(value: ir.Value) -> tuple[int, list[int] | None, bytes | None]:
    if (tensor := ir.convenience.get_const_tensor(value)) is not None and tensor.dtype != ir.DataType.STRING:
        return tensor.dtype, list(tensor.shape.numpy()), tensor.tobytes()
    sizes = None if value.shape is None else [size if isinstance(size, int) else -1 for size in value.shape]
    return value.dtype or 0, sizes, None


def _node(node: ir.Node, model: ir.Model) -> Any:
    op = f"{node.domain}.{node.op_type}".removeprefix(".")
    inputs, outputs = ([each.name or "" if each else "" for each in names] for names in (node.inputs, node.outputs))
    attributes = {
        name: each.value if each.type in _PLAIN_ATTRIBUTES else None for name, each in node.attributes.items()
    }
    unavailable = next(filter(None, map(why_no_shape, filter(None, node.inputs))), None)
    return name_of(node), op, model.opset_imports.get(node.domain, 1), inputs, outputs, attributes, unavailable


def _with_floats(problem: Gemm | Conv2d, floats: Type | None) -> Gemm | Conv2d:
    changes: dict[str, Any] = {name: floats for name in ("type", "out") if getattr(problem, name) in _FLOAT_TYPES}
    return dataclasses.replace(problem, **changes) if floats else problem
