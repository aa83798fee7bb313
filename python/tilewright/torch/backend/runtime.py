"""What Inductor's generated code calls. A module of that code has one Graph, and its Layers are in Groups."""

import contextlib
import dataclasses
import functools
import inspect
import math
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from tilewright import (
    Context,
    DeviceQuantization,
    InputError,
    PackedWeights,
    Plan,
    Problem,
    Quantization,
    gemm_of,
    to_json,
    tune,
)
from tilewright._core import _bind, _BoundPlan, _Sequence
from tilewright.problems import Math, WeightLayout, _decode
from tilewright.torch import _device
from tilewright.torch.backend.settings import Effort

_precision_of = torch._C._get_fp32_precision_getter


def math_for(flag: str | None) -> Math:
    """`flag` is PyTorch's setting that governs a float32 layer: "conv" or "matmul"."""
    return "tf32" if flag and _precision_of("cuda", flag) == "tf32" else "native"


def ensure_tuned(context: Context, problem: Problem, effort: Effort) -> None:
    if context.estimate(problem).source == "tuned":
        return
    print(f"tilewright: tuning {to_json(problem)}", file=sys.stderr, flush=True)
    result = tune(context, problem, effort=effort)
    print(f"tilewright: {result.time_us:.1f} us, the best of {len(result.trials)}", file=sys.stderr, flush=True)


class Graph:
    """Plans its layers together, so that their kernels compile on all cores."""

    def __init__(self) -> None:
        self.layers: list[Layer] = []
        self.prepare = functools.lru_cache(maxsize=16)(self._prepare)

    def _prepare(self, context: Context, symbols: tuple[tuple[str, int], ...]) -> None:
        """Plans the layers whose sizes follow from these values of the graph's symbols."""
        known = dict(symbols)
        wanted: dict[tuple[Problem, WeightLayout | None], None] = {}
        # A layer in a branch that is not taken may make no sense at these sizes. Any other reports its own error.
        with contextlib.suppress(InputError):
            for layer in self.layers:
                follows = known.keys() >= set(layer.symbols) and bool(layer.symbols) == bool(known)
                if follows and _device.context_of(layer.device) is context:
                    wanted[layer.problem_at(tuple(known[name] for name in layer.symbols)), layer.layout] = None
            context.plan_all([problem for problem, _ in wanted], [layout for _, layout in wanted])


class _Step(NamedTuple):
    plan: Plan
    scratch_bytes: int


class Layer:
    """`fields` gives the problem's sizes from the graph's symbols, which are its parameters. For a GEMM on strided
    operands, it gives `a` and `b` instead, as `gemm_of` takes them. A convolution's weight has a `layout`, and is
    packed once if there are `frozen_bytes` for that. With an `effort`, the first sizes that it meets are tuned. A
    quantized layer has the `numbers` of its Quantization, but for the `lists` that are the tensors after its weight.
    """

    def __init__(
        self,
        graph: Graph,
        fields: Callable[..., dict[str, Any]],
        *,
        problem: str,
        device: str,
        flag: str | None,
        layout: WeightLayout | None,
        frozen_bytes: int,
        effort: Effort | None,
        numbers: dict[str, Any] | None = None,
        lists: tuple[str, ...] = (),
    ) -> None:
        graph.layers.append(self)
        self.symbols = tuple(inspect.signature(fields).parameters)
        self.device = torch.device(device)
        self.layout = layout
        self.flag = flag
        self._graph = graph
        self._fields = fields
        self._problem = _decode(problem)
        self._effort = effort
        self._step = functools.lru_cache(maxsize=1024)(self._make_step)
        self._numbers = numbers
        self._lists = lists
        self._quantization: DeviceQuantization | None = None
        self._packed: PackedWeights | None = None
        # A call must not allocate what outlives it, because Inductor's CUDA graphs own all memory that it gets.
        with _disable_current_modes():
            self._frozen = torch.empty(frozen_bytes, dtype=torch.uint8, device=device) if frozen_bytes else None

    def problem_at(self, sizes: tuple[int, ...]) -> Problem:
        fields = self._fields(*sizes)
        if "a" in fields:
            gemm = gemm_of(*((self._problem.type, shape, strides) for shape, strides in (fields["a"], fields["b"])))
            if gemm is None:
                raise InputError(f"a compiled GEMM cannot read operands with these shapes and strides: {fields}")
            names = ("m", "n", "k", "batch", "trans_a", "trans_b", "lda", "ldb", "stride_a", "stride_b")
            fields = {name: getattr(gemm, name) for name in names}
        return dataclasses.replace(self._problem, **fields, math=math_for(self.flag))

    def _make_step(self, context: Context, sizes: tuple[int, ...], align: int, _math: Math) -> _Step:
        problem = dataclasses.replace(self.problem_at(sizes), align=align)
        effort, self._effort = self._effort, None
        if effort and not _device.is_capturing():
            ensure_tuned(context, problem, effort)  # The pass has done it, unless a cache served the graph.
        self._graph.prepare(context, tuple(zip(self.symbols, sizes, strict=True)))
        plan = context.plan(problem)
        if self._numbers and self._quantization is None:
            self._quantization = plan.upload(Quantization(**self._numbers))
        # No convolution has a workspace.
        packs_always = self.layout and self._frozen is None
        return _Step(plan, plan.packed_weights_bytes if packs_always else plan.workspace_bytes)

    def _pack(self, plan: Plan, weight: int, scratch: int, stream: int) -> PackedWeights:
        assert self.layout
        if self._frozen is None:
            return plan.pack(weight, self.layout, scratch, stream)
        packed = plan.pack(weight, self.layout, self._frozen.data_ptr(), stream)
        # Captured work has not run yet, and the next call may be on another stream.
        if not _device.is_capturing():
            _device.synchronize(self.device)
            self._packed = packed
        return packed

    def read_lists(self, tensors: Sequence[Tensor]) -> None:
        if self._numbers:
            self._numbers |= {name: each.tolist() for name, each in zip(self._lists, tensors[2:], strict=False)}

    def step(self, context: Context, sizes: tuple[int, ...], addresses: Sequence[int]) -> _Step:
        return self._step(context, sizes, math.gcd(16, *addresses), math_for(self.flag))

    @property
    def must_pack(self) -> bool:
        return bool(self.layout) and self._packed is None

    def bind(self, plan: Plan, addresses: Sequence[int], scratch: int, stream: int) -> _BoundPlan:
        """It queues the packing of the weight, if it must pack."""
        x, weight, *operands, y = addresses
        weights = self._pack(plan, weight, scratch, stream) if self.must_pack else self._packed or weight
        return _bind(plan, x, weights, y, scratch, self._quantization, operands[len(self._lists) :])


class _Run:
    """A group's plans for certain sizes and addresses. They share one piece of scratch memory."""

    def __init__(self, steps: list[tuple[Layer, _Step, Sequence[int]]]) -> None:
        self.ordinal = steps[0][1].plan.device
        self.scratch_bytes = max(step.scratch_bytes for _, step, _ in steps)
        self._steps = steps
        self._latest: dict[int, _Sequence] = {}  # By the scratch memory's address.

    def queue(self, scratch: int, stream: int) -> None:
        sequence = self._latest.get(scratch)
        if sequence is None:
            sequence = _Sequence([layer.bind(step.plan, at, scratch, stream) for layer, step, at in self._steps])
            if not any(layer.must_pack for layer, _, _ in self._steps):
                self._latest = {scratch: sequence}
        sequence.run(stream)


class Group:
    """Layers that one native call runs. PyTorch's allocator mostly repeats its addresses, so the call is seldom new."""

    def __init__(self) -> None:
        self._layers: list[tuple[Layer, slice]] = []
        self._flags: set[str] = set()
        self._has_read_lists = False
        self._run = functools.lru_cache(maxsize=32)(self._make_run)

    def add(self, layer: Layer, tensors: int) -> None:
        """Of each call's tensors, the layer takes so many: its input, its weight, its epilogue's and its output."""
        first = self._layers[-1][1].stop if self._layers else 0
        self._layers.append((layer, slice(first, first + tensors)))
        self._device = layer.device
        if layer.flag:
            self._flags.add(layer.flag)

    def _make_run(self, context: Context, sizes: tuple[int, ...], addresses: tuple[int, ...], *_maths: Math) -> _Run:
        shares = [(layer, addresses[share]) for layer, share in self._layers]
        return _Run([(layer, layer.step(context, sizes, share), share) for layer, share in shares])

    def __call__(self, tensors: Sequence[Tensor], sizes: tuple[int, ...]) -> None:
        if not self._has_read_lists:
            for layer, share in self._layers:
                layer.read_lists(tensors[share])
            self._has_read_lists = True
        # Every line here counts against the launch.
        addresses = tuple(map(Tensor.data_ptr, tensors))
        run = self._run(_device.context_of(self._device), sizes, addresses, *map(math_for, self._flags))
        stream = _device.current_stream(run.ordinal)
        scratch = _device.allocate(run.ordinal, stream, run.scratch_bytes) if run.scratch_bytes else 0
        try:
            run.queue(scratch, stream)
        finally:
            if scratch:
                _device.free(scratch)
