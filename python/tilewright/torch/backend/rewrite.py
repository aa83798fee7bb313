"""The pass. It runs on forward, backward and inference graphs alike, after autograd, so it needs no derivative."""

import re
from collections.abc import Callable

from torch._inductor import config
from torch._inductor.lowering import needs_realized_inputs
from torch.fx import Graph, Node

from tilewright import Conv2d, Error, Estimate, InputError, Problem
from tilewright.torch import _device
from tilewright.torch.backend import rule, timing
from tilewright.torch.backend.lowering import Lowering
from tilewright.torch.backend.nodes import CONVERT, is_view, value_of
from tilewright.torch.backend.pointwise import Fused, fuse_with_readers, is_folded
from tilewright.torch.backend.products import LAYERS, product_of
from tilewright.torch.backend.quantized import keep_pooling_in_floats
from tilewright.torch.backend.requantization import in_short_spellings
from tilewright.torch.backend.runtime import ensure_tuned, math_for
from tilewright.torch.backend.settings import Settings
from tilewright.torch.explanation import LayerReport


def _name_of(node: Node) -> str:
    """Its module's name, as `named_modules` has it, or else its own."""
    stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    path = next((path for path, _ in reversed(stack.values())), "")
    words = re.findall(r"\w+", re.sub(r"^[LG]\['(self|fn)'\]|^[LG](?=\[)|\._modules\b", "", path))
    return ".".join(words) or node.name


def _is_needed_in_memory(node: Node) -> bool:
    """Otherwise Inductor would compute it inside the kernel that reads it."""
    return any(
        _is_needed_in_memory(user)
        if is_view(user)
        else user.op == "output"
        or user.target in LAYERS
        or user.target in needs_realized_inputs
        or hasattr(user.target, "_inductor_lowering_function")
        for user in node.users
    )


def _work_of(fused: Fused) -> rule.Work:
    product = fused.product
    # cuBLASLt adds a bias itself.
    is_pointwise = [not is_view(node) and node.target is not CONVERT for node in fused.nodes[1:]]
    has_pointwise = any(is_pointwise) or (product.is_convolution and product.addend is not None)
    # Inductor would either store such a sum, or read both of its terms again for each reader.
    has_full_operand = any(operand.kind == "full" for terms in fused.operands for _, operand in terms)
    is_shared_sum = has_full_operand and len(fused.nodes[-1].users) > 1
    return rule.Work(
        saves_pass=has_pointwise and (is_shared_sum or _is_needed_in_memory(fused.nodes[-1])),
        packs=isinstance(fused.problem, Conv2d) and not product.is_frozen,
        folds=any(map(is_folded, fused.operands)),
    )


class Rewrite:
    def __init__(self, settings: Settings, on_layer: Callable[[LayerReport], None] | None) -> None:
        self._settings = settings
        self._on_layer = on_layer

    def state(self) -> str:
        return repr((self._settings, _device.options(), math_for("conv"), math_for("matmul")))

    def __call__(self, graph: Graph) -> None:
        timed: dict[Problem, rule.Times] = {}
        # From the end, so that the sum of two layers joins the later one, for which the other is ready.
        reports = [self._visit(node, timed) for node in reversed(list(graph.nodes)) if node.target in LAYERS]
        keep_pooling_in_floats(graph)
        if self._on_layer:
            for report in reversed(reports):
                self._on_layer(report)

    def _visit(self, node: Node, timed: dict[Problem, rule.Times]) -> LayerReport:
        name = _name_of(node)
        try:
            if config.cpp_wrapper or config.fx_wrapper:
                raise InputError("only Inductor's Python wrapper can call Tilewright")
            fused = fuse_with_readers(product_of(node), alone=config.emulate_precision_casts)
            fused = in_short_spellings(fused)
            context = _device.context_of(value_of(node).device)
            estimate = context.estimate(fused.problem)
        except Error as error:  # The GPU may be too old, too.
            return LayerReport(name, False, str(error))

        effort = self._settings.effort if config.max_autotune or config.max_autotune_gemm else None
        if effort:
            ensure_tuned(context, fused.problem, effort)
            estimate = context.estimate(fused.problem)
        taken, reason = self._decide(fused, estimate, timed if effort else None)
        if taken:
            Lowering(fused, estimate.packed_weights_bytes, effort).replace_nodes()
        return LayerReport(name, taken, reason, fused.problem, estimate.config, estimate.source)

    def _decide(self, fused: Fused, estimate: Estimate, timed: dict[Problem, rule.Times] | None) -> tuple[bool, str]:
        if self._settings.take == "all":
            return True, "tilewright.take is all"
        if fused.product.codes:
            return True, "Inductor would run it in floats"
        architecture = _device.context_of(value_of(fused.product.node).device).architecture
        if timed is None:
            kernels = rule.estimated_kernels(fused.problem, estimate, architecture)
        else:
            kernels = timed.get(fused.problem) or timed.setdefault(fused.problem, timing.timed_kernels(fused, estimate))
        work = _work_of(fused)
        times = rule.with_other_work(kernels, estimate, work, architecture)
        reason = (
            f"{'estimated' if timed is None else 'timed'} at {times.tilewright_us:.1f} us"
            f"{', with packing its weight,' if work.packs else ''} against {times.inductor_us:.1f} us for Inductor"
        )
        return times.favour_tilewright, reason
