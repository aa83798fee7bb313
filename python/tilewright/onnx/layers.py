"""Hands a model to the execution provider's own matching, which gives the problems that it would run."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir

from tilewright import Conv2d, Gemm, _core
from tilewright.onnx.nodes import is_op, name_of, why_no_shape
from tilewright.problems import Type

_FLOAT_TYPES = ("f16", "bf16", "f32")
# An op with one of these in its name multiplies matrices.
_KINDRED = ("Conv", "Gemm", "MatMul", "Einsum", "Attention", "MoE", "LSTM", "GRU", "RNN")
_PLAIN_ATTRIBUTES = [ir.AttributeType[name] for name in ("INT", "INTS", "FLOAT", "FLOATS", "STRING")]
_NIBBLES = (ir.DataType.INT4, ir.DataType.UINT4)


@dataclass
class Findings:
    problems: list[tuple[str, Gemm | Conv2d]] = field(default_factory=list)
    """One for each layer, with its node's name."""
    left_out: list[tuple[str, str]] = field(default_factory=list)
    """Nodes that multiply matrices but are no problem of Tilewright's, each with the reason."""
    others: Counter[str] = field(default_factory=Counter)
    """The rest of the nodes that no problem covers, by op."""
    notes: set[str] = field(default_factory=set)


def find_problems(model: ir.Model, *, floats: Type | None = None, fuse: bool = True) -> Findings:
    """`model` is from `load`. `floats` replaces every float type. `fuse` takes in residuals and activations."""
    nodes = [node for node in model.graph.all_nodes() if not is_op(node, "Constant")]
    names = _distinct_names(value for node in nodes for value in (*node.inputs, *node.outputs) if value)
    problems, reasons, covered = _core.list_onnx(
        [_node(each, model, names) for each in nodes],
        {name: _value(value) for value, name in names.items()},
        [name for value, name in names.items() if value.is_graph_output()],
        fuse,
    )
    findings = Findings([(name, _with_floats(problem, floats)) for name, problem in problems])
    findings.notes.update(model.meta.get("notes", ()))
    for node, reason in zip(nodes, reasons, strict=True):
        if reason and any(word in node.op_type for word in _KINDRED):
            findings.left_out.append((name_of(node), reason))
        elif reason or not (name_of(node) in covered or node.op_type == "DequantizeLinear"):
            findings.others[node.op_type] += 1
    return findings


def _distinct_names(values: Iterable[ir.Value]) -> dict[ir.Value, str]:
    """The bodies of an If may use the same names. A result that is left out has none."""
    names, uses = {}, Counter[str]()
    for value in dict.fromkeys(values):
        if name := value.name:
            names[value] = name + "'" * uses[name]
            uses[name] += 1
    return names


def _value(value: ir.Value) -> tuple[int, list[int] | None, bytes | None]:
    """Its type, its sizes, and a constant's elements, in which a 4-bit code has a byte to itself."""
    if (tensor := ir.convenience.get_const_tensor(value)) is None or tensor.dtype == ir.DataType.STRING:
        sizes = None if value.shape is None else [size if isinstance(size, int) else -1 for size in value.shape]
        return value.dtype or 0, sizes, None
    try:
        elements = tensor.numpy().astype("int8").tobytes() if tensor.dtype in _NIBBLES else tensor.tobytes()
    except OSError:  # A model can be listed without the file that has its weights.
        elements = None
    return tensor.dtype, list(tensor.shape.numpy()), elements


def _node(node: ir.Node, model: ir.Model, names: Mapping[Any, str]) -> Any:
    op = f"{node.domain}.{node.op_type}".removeprefix(".")
    inputs, outputs = ([names.get(each, "") for each in values] for values in (node.inputs, node.outputs))
    attributes = {
        name: each.value if each.type in _PLAIN_ATTRIBUTES else None for name, each in node.attributes.items()
    }
    unavailable = next(filter(None, map(why_no_shape, filter(None, node.inputs))), None)
    return name_of(node), op, model.opset_imports.get(node.domain, 1), inputs, outputs, attributes, unavailable


def _with_floats(problem: Gemm | Conv2d, floats: Type | None) -> Gemm | Conv2d:
    changes: dict[str, Any] = {name: floats for name in ("type", "out") if getattr(problem, name) in _FLOAT_TYPES}
    return dataclasses.replace(problem, **changes) if floats else problem
