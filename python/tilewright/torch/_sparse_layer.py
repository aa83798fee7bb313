"""A sparse layer's plans, and the launches of its forward and its gradients.

The host decides the speed of a sparse network, so all that can be is checked and worked out once for each layer.
"""

import dataclasses
import math
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright._core import Plan
from tilewright.problems import SparseConv
from tilewright.torch import _device
from tilewright.torch._operands import TYPES, alignment, check_input, check_like, math_of
from tilewright.torch.sparse_map import SparseMap
from tilewright.torch.weights import Packer, checked_shape

DTYPES = (torch.float16, torch.bfloat16, torch.float32)

# Where k, c and the filter's sizes are in a weight's shape.
_AXES = {
    "krsc": (0, -1, slice(1, -1)),
    "kcrs": (0, 1, slice(2, None)),
    "vck": (-1, -2, slice(-2)),
    "torchsparse": (-1, -2, slice(-2)),
}


def channels(shape: Sequence[int], layout: str) -> tuple[int, int, tuple[int, ...]]:
    """Gives k, c and the filter's sizes."""
    if layout not in _AXES or len(shape) < 3:
        raise ValueError(f"a weight of {list(shape)} is not in the layout {layout!r}, one of {', '.join(_AXES)}")
    k, c, sizes = _AXES[layout]
    return shape[k], shape[c], tuple(shape[sizes])


def check(
    x: Tensor, weight: Tensor, bias: Tensor | None, layout: str, packed: Sequence[int]
) -> tuple[int, int, tuple[int, ...]]:
    """Gives the weight's channels()."""
    check_input("sparse_conv", "x", x, DTYPES)
    dtype = torch.float32 if weight.dtype == torch.float32 else x.dtype
    k, c, sizes = channels(checked_shape("sparse_conv", weight, packed, dtype, x.device), layout)
    if x.dim() != 2 or x.shape[1] != c:
        raise ValueError(f"sparse_conv: x has the shape {list(x.shape)}, but a weight in {layout} needs [rows, {c}]")
    check_like("sparse_conv", "bias", bias, x.dtype, x.device, (k,))
    return k, c, sizes


def problem_of(
    cloud: SparseConv, dtype: torch.dtype, k: int, c: int, sizes: tuple[int, ...], tf32: bool, **epilogue: Any
) -> SparseConv:
    """`cloud` has the geometry and the size of a map."""
    assert isinstance(cloud.filter, tuple)
    if sizes not in (cloud.filter, (math.prod(cloud.filter),)):
        raise ValueError(f"the weight is for a filter of {list(sizes)}, but the map's is {list(cloud.filter)}")
    return dataclasses.replace(cloud, type=TYPES[dtype], c=c, k=k, math=math_of(dtype, tf32), **epilogue)


def _is_centred(problem: SparseConv) -> bool:
    """Whether the filter has no stride, and reaches equally far to both sides."""
    filter: Any = problem.filter

    def along_axes(value: Any) -> tuple[int, ...]:
        return value if isinstance(value, tuple) else (value,) * len(filter)

    pads = [(size - 1) // 2 for size in filter] if problem.pad is None else along_axes(problem.pad)
    return set(along_axes(problem.stride)) == {1} and filter == tuple(2 * pad + 1 for pad in pads)


class SparseLayer:
    """Its methods take a map of the kind that it was made for, and tensors like those that `layer_for` has checked."""

    def __init__(
        self, problem: SparseConv, device: torch.device, weight: Tensor, layout: Any, packed: Sequence[int]
    ) -> None:
        self.activation = str(problem.activation).lower()  # As the library reads it.
        self.k = problem.k
        self._problem = problem
        self._device = device
        self._layout = layout
        self._packed = packed
        self._stored = None if packed else TYPES[weight.dtype]
        self._is_centred = _is_centred(problem)
        self._plans: dict[tuple[str, int], tuple[Plan, int, int]] = {}

    def forward(
        self, x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, map: SparseMap
    ) -> Tensor:
        x = x.contiguous()
        y = x.new_empty((map.rows, self.k))
        bias_at = residual_at = None
        if bias is not None:
            bias = bias.contiguous()
            bias_at = bias.data_ptr()
        if residual is not None:
            check_like("sparse_conv", "residual", residual, x.dtype, x.device, y.shape)
            residual = residual.contiguous()
            residual_at = residual.data_ptr()
        self._convolve("none", x, weight, map, y, bias_at, residual_at)
        return y

    def input_gradient(self, dy: Tensor, weight: Tensor, map: SparseMap) -> Tensor:
        """`dy` is contiguous, here and below."""
        origin = map._origin
        if self._packed or origin.kind == "map_from_table":
            cause = "a packed weight" if self._packed else "a map from a table"
            raise NotImplementedError(f"tilewright.torch.sparse_conv has no gradient of x with {cause}")
        shape = map.input_rows, self._problem.c
        # Rows beyond a count are not written, and earlier layers would add them to the gradient of their bias.
        dx = dy.new_empty(shape) if origin.row_count is None else dy.new_zeros(shape)
        if not self._is_centred:
            self._convolve("input", dy, weight, map._shared_transpose(), dx)
        elif origin.kind == "submanifold":
            self._convolve("input", dy, weight, map, dx)
        else:
            self._convolve("reversed", dy, weight.transpose(*_AXES[self._layout][:2]), map._shared_transpose(), dx)
        return dx

    def weight_gradient(self, x: Tensor, dy: Tensor, weight: Tensor, map: SparseMap) -> Tensor:
        problem: Any = self._problem
        x = x.contiguous()
        dw = weight.new_empty(weight.shape if self._layout == "krsc" else (problem.k, *problem.filter, problem.c))
        x_at, dy_at = x.data_ptr(), dy.data_ptr()
        plan, device, workspace_bytes = self._plan("weight", x_at | dy_at)
        stream = _device.current_stream(device)
        workspace = _device.allocate(device, stream, workspace_bytes) if workspace_bytes else None
        try:
            plan.run_weight_gradient(x_at, dy_at, map._core, dw.data_ptr(), workspace, stream)
        finally:
            if workspace is not None:
                _device.free(workspace)
        return dw if self._layout == "krsc" else self._from_krsc(dw).reshape(weight.shape).contiguous()

    def _from_krsc(self, dw: Tensor) -> Tensor:
        if self._layout == "kcrs":
            return dw.movedim(-1, 1)
        axes = range(1, dw.dim() - 1)
        is_reversed = self._layout == "torchsparse" and math.prod(dw.shape[1:-1]) % 2 == 1
        return dw.permute(*(reversed(axes) if is_reversed else axes), -1, 0)

    def _convolve(
        self,
        step: str,
        x: Tensor,
        weight: Tensor,
        map: SparseMap,
        y: Tensor,
        bias_at: int | None = None,
        residual_at: int | None = None,
    ) -> None:
        x_at = x.data_ptr()
        plan, device, packed_bytes = self._plan(step, x_at | (bias_at or 0) | (residual_at or 0))
        stream = _device.current_stream(device)
        if self._packed:
            weights = Packer(plan).view(weight, self._packed)
            plan.run(x_at, weights, map._core, y.data_ptr(), bias_at, residual_at, stream)
            return
        weight = weight.contiguous()
        scratch = _device.allocate(device, stream, packed_bytes)
        try:
            weights = plan.pack(weight.data_ptr(), self._layout, scratch, stream, self._stored)
            plan.run(x_at, weights, map._core, y.data_ptr(), bias_at, residual_at, stream)
        finally:
            _device.free(scratch)

    def _plan(self, step: str, address_bits: int) -> tuple[Plan, int, int]:
        """Gives the plan, its GPU, and the bytes of scratch that a run takes."""
        key = step, address_bits & 15
        found = self._plans.get(key)
        if found is None:
            problem = dataclasses.replace(self._problem_for(step), align=alignment(key[1]))
            plan = _device.context_of(self._device).plan(problem)
            scratch_bytes = plan.workspace_bytes if step == "weight" else plan.packed_weights_bytes
            found = self._plans[key] = plan, plan.device, scratch_bytes
        return found

    def _problem_for(self, step: Any) -> SparseConv:
        """`step` is a problem's `gradient`, or "reversed" for the layer that leads from k channels back to c."""
        if step == "none":
            return self._problem
        sums = dataclasses.replace(self._problem, bias=False, residual=False, activation="none")
        if step == "reversed":
            return dataclasses.replace(sums, c=sums.k, k=sums.c, transposed=not sums.transposed)
        return dataclasses.replace(sums, gradient=step, out=self._stored if step == "weight" else None)


@_device.memoized
def _layers_by_cloud(cloud: SparseConv) -> dict[Any, SparseLayer]:
    return {}


@_device.memoized
def _layers_by_map() -> "weakref.WeakKeyDictionary[SparseMap, dict[Any, SparseLayer]]":
    """Hashing a map's problem would take as long as a launch, so it is done once for each map."""
    return weakref.WeakKeyDictionary()


def layer_for(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    has_residual: bool,
    map: SparseMap,
    layout: str,
    activation: str,
    tf32: bool,
    packed: tuple[int, ...],
) -> SparseLayer:
    """Checks the arguments of a call, all but its residual."""
    shape, device = x.shape, x.device
    weight_kind = weight.shape, weight.dtype, weight.device, layout, packed
    bias_kind = None if bias is None else (bias.shape, bias.dtype, bias.device)
    key = shape[1:], x.dtype, device, weight_kind, bias_kind, has_residual, activation, tf32
    known = _layers_by_map().get(map)
    if known is None:
        known = _layers_by_map()[map] = _layers_by_cloud(map._layer)
    layer = known.get(key)
    if layer is None:
        k, c, sizes = check(x, weight, bias, layout, packed)
        epilogue = {"bias": bias is not None, "residual": has_residual, "activation": activation}
        problem = problem_of(map._layer, x.dtype, k, c, sizes, tf32, **epilogue)
        layer = known[key] = SparseLayer(problem, device, weight, layout, packed)
    if shape[0] != map.input_rows or device != map.device:
        raise ValueError(
            f"sparse_conv: x has {shape[0]} rows on {device}, but the map reads {map.input_rows} on {map.device}"
        )
    return layer
