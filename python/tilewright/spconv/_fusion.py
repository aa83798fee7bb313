"""Which nodes of a traced graph join the convolution before them.

A node joins only if it is the one user of the result so far, so nothing can miss a value that is no longer made.
"""

import functools
import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch import fx, nn

from tilewright.spconv._fused import Activation, FusedLayer
from tilewright.spconv._trace import Trace

_NORMS = (nn.BatchNorm1d, nn.SyncBatchNorm)
_ADDITIONS = (operator.add, operator.iadd, torch.add)
_FORMULAS: dict[Any, str] = {
    F.relu: "relu({})",
    torch.relu: "relu({})",
    torch.relu_: "relu({})",
    torch.Tensor.relu: "relu({})",
    torch.Tensor.relu_: "relu({})",
    F.relu6: "relu6({})",
    F.hardtanh: "clamp({}, {min_val}, {max_val})",
    F.leaky_relu: "leaky_relu({}, {negative_slope})",
    F.gelu: "gelu({})",
    F.silu: "silu({})",
    F.hardswish: "hardswish({})",
}


def fuse(module: nn.Module, trace: Trace) -> list[FusedLayer]:
    """Takes those nodes out of the graph, and gives the layers that it is to be called with."""
    layers = {node: FusedLayer(module.get_submodule(name)) for node, name in trace.convs.items()}  # type: ignore[arg-type]
    for node, layer in layers.items():
        _join_norm(node, layer, module)
    for node, layer in layers.items():
        _join_addition(node, layer)
        _join_activation(node, layer)
    return list(layers.values())


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _absorb(node: fx.Node, user: fx.Node) -> None:
    user.replace_all_uses_with(node)
    node.graph.erase_node(user)


def _join_norm(node: fx.Node, layer: FusedLayer, module: nn.Module) -> None:
    user = _only_user(node)
    if user is None or user.op != "call_module":
        return
    norm: Any = module.get_submodule(str(user.target))
    if type(norm) in _NORMS and norm.running_mean is not None:
        layer.norm = norm
        _absorb(node, user)


def _join_addition(node: fx.Node, layer: FusedLayer) -> None:
    user = _only_user(node)
    if layer.conv.conv1x1 or user is None or user.target not in _ADDITIONS or len(user.args) != 2 or user.kwargs:
        return
    first, second = user.args
    residual = second if first is node else first
    if residual is node or not isinstance(residual, fx.Node) or (user.target is operator.iadd and first is not node):
        return
    # The convolution moves down to the addition, so nothing on the way may change its input.
    between = node.next
    while between is not user:
        if not between.meta.get("pure"):
            return
        between = between.next
    user.prepend(node)
    layer.add = user.target
    _absorb(node, user)
    node.args = (*node.args, residual)


def _join_activation(node: fx.Node, layer: FusedLayer) -> None:
    user = _only_user(node)
    if user is None or user.args != (node,) or user.all_input_nodes != [node] or user.op == "call_module":
        return
    function: Any = getattr(torch.Tensor, str(user.target), None) if user.op == "call_method" else user.target
    formula = "gelu_tanh({})" if user.kwargs.get("approximate") == "tanh" else _FORMULAS.get(function)
    if function in _FORMULAS and formula is not None:
        layer.activation = Activation(formula.format("{}", **user.kwargs), functools.partial(function, **user.kwargs))
        _absorb(node, user)
