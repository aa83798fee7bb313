"""fold(): a copy of a model in which blocks run their fused graphs."""

import copy
import operator
from typing import Any, TypeVar

import torch
from torch import nn

from tilewright.spconv._fused import FusedLayer
from tilewright.spconv._fusion import fuse
from tilewright.spconv._trace import trace
from tilewright.spconv.conv import SparseConvolution
from tilewright.spconv.core import SparseConvTensor

_Model = TypeVar("_Model", bound=nn.Module)
_is_training = operator.attrgetter("training")


def fold(model: _Model) -> _Model:
    """A copy for inference, whose convolutions also compute the batch norms, additions and activations after them.

    It has the model's modules and state dict, is in eval mode, and its parameters require no gradient.
    """
    with torch.inference_mode(False):
        model = copy.deepcopy(model).eval().requires_grad_(False)
    for module in model.modules():
        owns_a_conv = any(isinstance(child, SparseConvolution) for child in module.children())
        if owns_a_conv and "forward" not in vars(module):
            forward = FoldedForward(module)
            if forward.prepare():
                vars(module)["forward"] = forward
                module.register_load_state_dict_post_hook(_forget)
    return model


def _forget(module: Any, _incompatible_keys: Any) -> None:
    module.forward.forget()


class FoldedForward:
    """Stands in for a module's forward. It calls that wherever the graph would not do the same."""

    def __init__(self, module: nn.Module) -> None:
        self._module = module
        self._function: Any = None
        self._layers: list[FusedLayer] = []
        self._modules: list[nn.Module] = []
        self._hooks: list[dict[int, Any]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy traces the module again when it is first called."""
        return FoldedForward, (None,), {"_module": self._module}

    def prepare(self) -> bool:
        traced = trace(self._module)
        if traced is None:
            return False
        self._layers = fuse(self._module, traced)
        for node in traced.graph.nodes:
            node.type = None  # The generated code would have to name it.
        code = traced.graph.python_code("self")
        exec(code.src, code.globals)
        self._function = code.globals["forward"]
        self._modules = list(self._module.modules())
        self._hooks = [hooks for each in self._modules[1:] for hooks in (each._forward_hooks, each._forward_pre_hooks)]
        return True

    def forget(self) -> None:
        for layer in self._layers:
            layer.forget()

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if not torch.compiler.is_compiling() and len(arguments) == 1 and not named and self._serves(arguments[0]):
            return self._function(self._module, arguments[0], self._layers)
        return type(self._module).forward(self._module, *arguments, **named)

    def _serves(self, x: Any) -> bool:
        if type(x) is not SparseConvTensor:
            return False
        if self._function is None and (any(map(_is_training, self._module.modules())) or not self.prepare()):
            return False
        if any(map(_is_training, self._modules)) or (torch.is_grad_enabled() and self._needs_gradient(x)):
            self.forget()  # An optimizer may be about to change the weights, and the fused ones do not count that.
            return False
        return not any(self._hooks)

    def _needs_gradient(self, x: SparseConvTensor) -> bool:
        return x.features.requires_grad or any(each.requires_grad for each in self._module.parameters())
