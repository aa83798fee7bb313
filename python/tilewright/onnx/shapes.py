"""Gives every value its shape, in one walk over the graph.

onnxscript infers the shapes of standard ops, and folds those that the graph computes. ONNX Runtime is asked about
its own ops.
"""

from typing import Any

import onnx
import onnx_ir as ir
from onnxscript.optimizer import constant_folding

from tilewright.onnx.nodes import MICROSOFT, NO_SHAPE, has_shape, is_op

_ONNX_RUNTIME_DOMAINS = ("", MICROSOFT, "com.microsoft.nchwc", "com.ms.internal.nhwc")
# Constants that decide a shape are no larger than this.
_MOST_SHAPE_ELEMENTS = 64


def infer_shapes(model: ir.Model) -> None:
    _Walk(
        shape_inference=True,
        input_size_limit=constant_folding.DEFAULT_CONSTANT_FOLD_INPUT_SIZE_LIMIT,
        output_size_limit=constant_folding.DEFAULT_CONSTANT_FOLD_OUTPUT_SIZE_LIMIT,
        should_fold=_may_fold,
    )(model)


def is_standard(node: ir.Node) -> bool:
    """ONNX Runtime has a few ops, such as SimplifiedLayerNormalization, in the standard's domain."""
    return bool(onnx.defs.has(node.op_type, node.domain))


def _may_fold(node: ir.Node) -> bool | None:
    """Weights stay as they are. None leaves it to the optimizer's limits on size."""
    if is_op(node, "ConstantOfShape", "Transpose"):
        return node.outputs[0].dtype == ir.DataType.INT64
    return False if is_op(node, "QuantizeLinear", "DequantizeLinear") else None


class _Walk(constant_folding.FoldConstantsPass):
    def process_node(self, node: ir.Node, is_function: bool) -> Any:
        if not is_standard(node) and node.domain in _ONNX_RUNTIME_DOMAINS:
            _infer_by_onnx_runtime(node)
        return super().process_node(node, is_function)


def _alone(node: ir.Node) -> Any:
    """A ModelProto of that one node, without its weights. Its outputs are named by their positions."""

    def stand_in(index: int, value: ir.Value) -> ir.Value:
        tensor = ir.convenience.get_const_tensor(value)
        decides_shapes = tensor is not None and tensor.size <= _MOST_SHAPE_ELEMENTS and tensor.dtype.is_integer()
        numbers = ir.tensor(tensor.numpy()) if tensor is not None and decides_shapes else None
        return ir.Value(name=f"input{index}", type=value.type, shape=value.shape, const_value=numbers)

    inputs = [value and stand_in(index, value) for index, value in enumerate(node.inputs)]
    outputs = [ir.Value(name="" if value.name == "" else str(index)) for index, value in enumerate(node.outputs)]
    graph = ir.Graph(
        [each for each in inputs if each and each.const_value is None],
        [each for each in outputs if each.name],
        nodes=[ir.node(node.op_type, inputs, node.attributes, domain=node.domain, outputs=outputs)],
        initializers=[each for each in inputs if each and each.const_value is not None],
        opset_imports={node.domain: node.graph.opset_imports.get(node.domain, 1) if node.graph else 1, "": 21},
        name="alone",
    )
    return ir.to_proto(ir.Model(graph, ir_version=10))


def _infer_by_onnx_runtime(node: ir.Node) -> None:
    if not all(has_shape(each) for each in node.inputs if each):
        return
    try:
        # Users have it under several package names, so it is no dependency.
        import onnxruntime
        from onnxruntime.capi import onnxruntime_pybind11_state as native

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        # Unlike the public class, this only loads the model. So an op needs no kernel on this machine.
        session = native.InferenceSession(options, _alone(node).SerializeToString(), False, False)
    except Exception as error:  # ONNX Runtime's errors have no narrower base.
        node.meta[NO_SHAPE] = str(error).strip()
        return
    for output in session.outputs_meta:
        dtype = ir.DataType.__members__.get(output.type.removeprefix("tensor(").removesuffix(")").upper())
        _adopt(node.outputs[int(output.name)], dtype, ir.Shape(output.shape) if output.shape else None)


def _adopt(value: ir.Value, dtype: ir.DataType | None, shape: ir.Shape | None) -> None:
    """What inference leaves open stays as the file has it."""
    if dtype:
        value.dtype = dtype
    if shape is not None and (shape.is_static() or value.shape is None):
        value.shape = shape
