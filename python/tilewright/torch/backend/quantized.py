"""The layers of a model that PT2E has quantized: float layers whose input and weight come from dequantize nodes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch._inductor.inductor_prims
import torch.ao.quantization.fx._decomposed  # It defines the ops.
from torch.fx import Graph, GraphModule, Node

from tilewright import InputError
from tilewright.torch import _device
from tilewright.torch.backend.nodes import aten, frozen_value, is_reshape, is_view, value_of

QUANTIZE = torch.ops.quantized_decomposed.quantize_per_tensor.default
DEQUANTIZE = torch.ops.quantized_decomposed.dequantize_per_tensor.default
_DEQUANTIZE_CHANNELS = torch.ops.quantized_decomposed.dequantize_per_channel.default
_MAX_POOLS = (aten.max_pool2d_with_indices.default, torch.ops.prims._low_memory_max_pool_with_offsets.default)
CODES = (torch.int8, torch.uint8)


class Codes(NamedTuple):
    """A layer's operands before they were dequantized."""

    x: Node
    views: Sequence[tuple[Any, Sequence[Any]]]
    """What leads from x to the layer's input: permute with an order, or reshape with a shape."""
    input: tuple[float, int]
    weight: Node
    """Its first axis is that of the output's columns."""
    weight_scale: Node | float


def _input_of(node: Any) -> tuple[Any, list[tuple[Any, Sequence[Any]]]]:
    if not is_view(node):
        return node, []
    source, views = _input_of(node.args[0])
    view = (aten.reshape, value_of(node).shape) if is_reshape(node) else (aten.permute, node.args[1])
    return source, [*views, view]


def _weight_of(node: Any, is_convolution: bool) -> Any:
    if not is_convolution:
        # A linear layer's is transposed, and may be broadcast over a batch.
        node = node.args[0] if node.target is aten.expand.default else node
        if node.target is not aten.permute.default or list(node.args[1]) != [1, 0]:
            return None
        node = node.args[0]
    while node.target in (aten.alias.default, aten.clone.default):  # Freezing adds a copy in channels_last.
        node = node.args[0]
    return node if node.target in (DEQUANTIZE, _DEQUANTIZE_CHANNELS) else None


def codes_of(x: Node, weight: Node, is_convolution: bool) -> Codes | None:
    """None for a layer that is not quantized statically in 8 bits."""
    (source, views), dequantized = _input_of(x), _weight_of(weight, is_convolution)
    if source.target is not DEQUANTIZE or dequantized is None:
        return None
    codes, scale, zero_point = source.args[:3]
    weight, weight_scale, weight_zero, axis = dequantized.args[:4]
    if value_of(codes).dtype not in CODES or value_of(weight).dtype != torch.int8:
        return None
    if frozen_value(weight) is None:
        raise InputError("a quantized layer needs Inductor's freezing")
    if dequantized.target is DEQUANTIZE:
        is_symmetric = weight_zero == 0
    else:
        is_zero = weight_zero is None or (weight_zero.target is aten.full.default and weight_zero.args[1] == 0)
        is_symmetric = is_zero and axis == 0
    if not is_symmetric:
        raise InputError("its weight is not quantized symmetrically, as a whole or for each output channel")
    return Codes(codes, views, (scale, zero_point), weight, weight_scale)


def hide_from_onednn(graph: Graph) -> None:
    """Once torchao's x86 quantizer is imported, freezing gives linear layers to oneDNN. An alias stops that."""
    for node in graph.find_nodes(op="call_function", target=_DEQUANTIZE_CHANNELS):
        if value_of(node).device.type == _device.TYPE:
            with graph.inserting_after(node):
                alias = graph.call_function(aten.alias.default, (node,))
            alias.meta.update(node.meta)
            node.replace_all_uses_with(alias)
            alias.args = (node,)


def keep_pooling_in_floats(graph: Graph) -> None:
    """Inductor gives max pooling between quantizers to a kernel that only a CPU has. A factor of 1 stops that."""
    for pool in [node for node in graph.nodes if node.target in _MAX_POOLS]:
        source = pool.all_input_nodes[0]
        if source.target is DEQUANTIZE and value_of(source).device.type == _device.TYPE:
            with graph.inserting_before(pool):
                same = graph.call_function(aten.mul.Tensor, (source, 1.0))
            same.meta.update(source.meta)
            pool.update_arg(0, same)


def show_zero_points(module: GraphModule) -> None:
    """Spells out each frozen tensor of zero points that are all 0. The keys of Inductor's caches ignore its values."""
    nodes = module.graph.find_nodes(op="call_function", target=_DEQUANTIZE_CHANNELS)
    for node in nodes:
        value = frozen_value(node.args[2]) if node.args[2] else None
        with torch.utils._python_dispatch._disable_current_modes():
            if value is None or value.any():
                continue
        with module.graph.inserting_before(node):
            options: dict[str, Any] = {"dtype": value.dtype, "device": value.device}
            zeros = module.graph.call_function(aten.full.default, (list(value.shape), 0), options)
        zeros.meta.update(node.args[2].meta)
        node.update_arg(2, zeros)
    if nodes:
        module.recompile()
