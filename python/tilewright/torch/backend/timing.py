"""Times a layer's kernel beside PyTorch's own, both by Inductor's benchmarker, on random operands."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._inductor.runtime.benchmarking import benchmarker
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._python_dispatch import _disable_current_modes

from tilewright import Estimate, Plan, to_json
from tilewright.torch import _device
from tilewright.torch._operands import TYPES
from tilewright.torch.backend.nodes import examples, strides_with_last, value_of
from tilewright.torch.backend.pointwise import Fused
from tilewright.torch.backend.rule import Times
from tilewright.torch.backend.runtime import Graph, Group, Layer

_DTYPES = {type: dtype for dtype, type in TYPES.items()}


def _random(shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    # A generator of its own leaves the program's random numbers alone.
    memory = torch.randn(span, dtype=dtype, device=device, generator=torch.Generator(device))
    return memory.as_strided(shape, strides)


def _call_of_pytorch(fused: Fused) -> Callable[[], Any]:
    product = fused.product

    def example(node: Node) -> Tensor:
        value = value_of(node)
        shape = examples(value.shape)
        is_image = product.is_convolution and node is not product.addend
        strides = strides_with_last(shape, 1) if is_image else examples(value.stride())
        return _random(shape, strides, value.dtype, value.device)

    arguments = list(map_arg(product.node.args, example))
    if product.is_convolution:
        arguments[2] = None  # Inductor adds the bias in its pointwise pass.
    op: Any = product.node.target
    return functools.partial(op, *arguments, **product.node.kwargs)


def _call_of_tilewright(fused: Fused, plan: Plan, estimate: Estimate, device: torch.device) -> Callable[[], Any]:
    def examples_of(*roles: str) -> list[Tensor]:
        operands = (each for each in plan.operands.values() if each.role in roles)
        return [_random(each.shape, each.strides, _DTYPES[each.type], device) for each in operands]

    # The packed weights have at least the size of the weights, and are packed once: the rule adds that work.
    packed_bytes = estimate.packed_weights_bytes
    layer = Layer(
        Graph(),
        lambda: {},
        problem=to_json(fused.problem),
        device=str(device),
        flag=fused.product.flag,
        layout="krsc" if packed_bytes else None,
        frozen_bytes=packed_bytes,
        effort=None,
    )
    tensors = [
        *examples_of("input"),
        *examples_of("weights"),
        *examples_of("bias", "residual", "epilogue"),
        *examples_of("output"),
    ]
    group = Group()
    group.add(layer, len(tensors))
    return functools.partial(group, tensors, sizes=())


def time_us(call: Callable[[], Any], device: torch.device) -> float:
    call()
    return benchmarker.benchmark(call, device=device) * 1e3


def timed_kernels(fused: Fused, estimate: Estimate) -> Times:
    device = value_of(fused.product.node).device
    plan = _device.context_of(device).plan(fused.problem)
    with _disable_current_modes(), torch.no_grad(), torch.accelerator.device_index(device.index):
        calls = _call_of_tilewright(fused, plan, estimate, device), _call_of_pytorch(fused)
        return Times(*(time_us(call, device) for call in calls))
