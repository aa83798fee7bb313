"""torch.compile(model, backend="tilewright"): Inductor with one more pass. See docs/torch-compile.md.

    rewrite.py         the pass, which replaces a layer and the pointwise nodes after it by one node
    products.py        a convolution or a matrix product in an FX graph, as a problem
    quantized.py       the 8-bit operands behind such a node
    pointwise.py       the nodes after it, as formulas. The library decides which of them join
    requantization.py  the usual ones after a quantized layer, in a faster form
    rule.py            whether Tilewright would be faster, and timing.py measures that
    lowering.py        the new node, as Inductor sees it
    calls.py           its lines in Inductor's generated code, which bypass the dispatcher
    runtime.py         what that code calls

Inductor's caches skip the pass, and serve one graph to every checkpoint of a model. So the generated code holds
only problems. Plans and packed weights are made when it first runs.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._inductor import config
from torch._inductor.compile_fx import compile_fx, compile_fx_inner

from tilewright import Error
from tilewright.torch import _device
from tilewright.torch.backend import quantized, rule
from tilewright.torch.backend.hooks import add_pass
from tilewright.torch.backend.rewrite import Rewrite
from tilewright.torch.backend.settings import Settings
from tilewright.torch.explanation import LayerReport


def _compile_inner(module: torch.fx.GraphModule, *arguments: Any, **keywords: Any) -> Any:
    """Inductor calls it after freezing, and before it looks in its cache."""
    quantized.show_zero_points(module)
    return compile_fx_inner(module, *arguments, **keywords)


def _takes_unaligned(inputs: Sequence[Any]) -> bool:
    devices = {each.device for each in inputs if isinstance(each, torch.Tensor) and each.device.type == _device.TYPE}
    try:
        return bool(devices) and all(rule.takes_unaligned(_device.context_of(each).architecture) for each in devices)
    except Error:
        return False  # The pass gives it as each layer's reason.


class Backend:
    """`on_layer` is told about each layer of a graph that is compiled, and not of one that a cache serves."""

    __name__ = "tilewright"

    def __init__(self, on_layer: Callable[[LayerReport], None] | None = None) -> None:
        self._on_layer = on_layer

    def __call__(
        self,
        graph: torch.fx.GraphModule,
        inputs: Sequence[Any],
        *,
        mode: str | None = None,
        options: dict[str, Any] | None = None,
        name: str | None = None,
    ) -> Any:
        settings, inductor_options = Settings.take_from(options or {})
        patches = torch._TorchCompileInductorWrapper(mode, inductor_options, None).config
        rewrite = Rewrite(settings, self._on_layer)
        add_pass(patches, "post_grad_custom_pre_pass", rewrite, rewrite.state())
        if patches.get("freezing", config.freezing):
            add_pass(patches, "joint_custom_post_pass", quantized.hide_from_onednn)

        if _takes_unaligned(inputs):
            patches.setdefault("shape_padding", False)
        naming: dict[str, Any] = {"compile_region_name": name} if name else {}  # PyTorch 2.11 has no names.
        return compile_fx(graph, inputs, _compile_inner, config_patches=patches, **naming)

    def reset(self) -> None:
        """torch.compiler.reset() calls it."""
        if trees := sys.modules.get("torch._inductor.cudagraph_trees"):
            trees.reset_cudagraph_trees()


backend = Backend()
