"""Questions about a graph's nodes and values."""

import onnx_ir as ir

MICROSOFT = "com.microsoft"
"""The domain of ONNX Runtime's own ops. Their names may also be those of standard ones."""

NO_SHAPE = "tilewright.no_shape"
"""The key in `Node.meta` of why ONNX Runtime gave no shapes for the node's results."""


def name_of(node: ir.Node) -> str:
    return node.name or next((each.name for each in node.outputs if each.name), node.op_type)


def is_op(node: ir.Node | None, *ops: str) -> bool:
    """Whether it is one of these standard ops."""
    return node is not None and node.domain == "" and node.op_type in ops


def has_shape(value: ir.Value) -> bool:
    return value.shape is not None and value.shape.is_static()


def why_no_shape(value: ir.Value) -> str | None:
    """Names the first node whose result has no known shape, unless every size of `value` is known."""
    if has_shape(value):
        return None
    seen = set()
    while (node := value.producer()) is not None:
        seen.add(node)
        earlier = [each for each in node.inputs if each and not has_shape(each) and each.producer() not in seen]
        if not earlier:
            detail = f": {node.meta[NO_SHAPE]}" if NO_SHAPE in node.meta else ""
            return f"its shapes depend on {node.op_type} {name_of(node)!r}, whose result has no known shape{detail}"
        value = earlier[0]
    return f"its shapes depend on {value.name!r}, which has no known shape"
