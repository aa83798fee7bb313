"""Reads a model, and brings it into the form that the execution provider meets, with every shape known."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx_ir.passes import common as passes
from onnxscript import optimizer

from tilewright.onnx.nodes import MICROSOFT, is_op, name_of
from tilewright.onnx.shapes import infer_shapes, is_standard


def load(path: str | os.PathLike[str], dims: Mapping[str, int] | None = None) -> ir.Model:
    """`dims` gives the inputs' open dimensions by name, or as INPUT.AXIS. An open first axis is 1 if left out.

    The result is for `find_problems`, and not to be run.
    Raises ValueError for a file that is no model, or a dimension that is missing or unknown.
    """
    try:
        model = ir.load(path, format="protobuf")
        if not model.graph.outputs:
            raise DecodeError("it has no outputs")
        model = _optimized(path, model)
        optimizer.inline(model)
        passes.RemoveInitializersFromInputsPass()(model)
        _fix_dimensions(model.graph, dims or {})
        infer_shapes(model)
        for node in list(model.graph.all_nodes()):
            _expose_projection(node)
        optimizer.remove_unused_nodes(model)
    # onnx_ir and onnxscript raise the last two for an invalid node.
    except (DecodeError, RuntimeError, TypeError) as error:
        raise ValueError(f"{os.fspath(path)} is not an ONNX model: {error}") from error
    return model


def _optimized(path: str | os.PathLike[str], model: ir.Model) -> ir.Model:
    """After the rewrites that ONNX Runtime makes before it asks a provider, such as folding a batch norm."""
    try:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        if any(each.dtype == ir.DataType.FLOAT16 for each in (*model.graph.inputs, *model.graph.initializers.values())):
            raise ValueError("on a CPU it would widen float16")
        with tempfile.TemporaryDirectory() as folder:
            options.optimized_model_filepath = saved = str(Path(folder) / "optimized.onnx")
            onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"], enable_fallback=False)
            result = ir.load(saved, format="protobuf")
        # Weights that the model keeps in other files stay where they are.
        ir.external_data.set_base_dir(result.graph, Path(path).parent)
        return result
    except Exception as error:  # ONNX Runtime's errors have no narrower base.
        model.meta["notes"] = [
            f"ONNX Runtime has not rewritten the model, so the provider's epilogues may differ: {error}"
        ]
        return model


def _expose_projection(node: ir.Node) -> None:
    """These attention ops begin with one GEMM for queries, keys and values. It becomes nodes that the op reads."""
    x, weights, bias, x_scale, weights_scale, _, x_zero, weights_zero = [*node.inputs, *[None] * 8][:8]
    if node.domain != MICROSOFT or node.graph is None or not (x and x.shape and weights and weights.shape):
        return
    name = f"{name_of(node)}/projection"
    if node.op_type == "QAttention":
        inputs = [x, weights, x_scale, weights_scale, x_zero, weights_zero, bias]
        parts = [ir.node("MatMulIntegerToFloat", inputs, domain=MICROSOFT, name=name)]
    elif node.op_type in ("Attention", "PackedAttention", "DecoderMaskedSelfAttention"):
        parts = [ir.node("MatMul", [x, weights], name=name)]
        parts += [ir.node("Add", [parts[0].outputs[0], bias])] if bias else []
    else:
        return
    for part in parts:
        part.outputs[0].shape, part.outputs[0].type = ir.Shape([*x.shape[:-1], weights.shape[-1]]), (bias or x).type
    node.graph.insert_before(node, parts)
    node.replace_input_with(0, parts[-1].outputs[0])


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

    # What the file says of other shapes may hold for another batch. It is kept only where ONNX cannot infer them.
    for node in graph.all_nodes() if found else ():
        for value in node.outputs:
            if value.shape is None or (is_standard(node) and not is_op(node, "If", "Loop", "Scan")):
                value.shape = None
            else:
                value.shape = ir.Shape([sizes.get(str(size), size) for size in value.shape])
