"""sparse_conv."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright._core import Plan
from tilewright.problems import Activation, SparseConv, WeightLayout
from tilewright.torch import _device
from tilewright.torch._dispatch import Op, outside_graphs
from tilewright.torch._handles import would_be_recorded
from tilewright.torch._operands import TYPES, address, alignment, check_input, check_like, contiguous, math_of
from tilewright.torch.sparse_map import Origin, SparseMap, build
from tilewright.torch.weights import PackedWeight, Packer, checked_shape, split

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)

# Where k, c and the filter's sizes are in a weight's shape.
_AXES = {
    "krsc": (0, -1, slice(1, -1)),
    "kcrs": (0, 1, slice(2, None)),
    "vck": (-1, -2, slice(-2)),
    "torchsparse": (-1, -2, slice(-2)),
}


def sparse_conv(
    x: Tensor,
    weight: Tensor | PackedWeight,
    map: SparseMap,
    bias: Tensor | None = None,
    *,
    layout: WeightLayout = "krsc",
    residual: Tensor | None = None,
    activation: Activation = "none",
    tf32: bool = False,
) -> Tensor:
    """From [map.input_rows, c] features to [map.rows, k]. `layout` is that of a weight that is not packed."""
    if not isinstance(map, SparseMap):
        raise TypeError("sparse_conv: map must be a tilewright.torch.SparseMap")
    weight, packed = split(weight)
    tensors = x, weight, bias, residual
    rest = (map.rows, "vck" if packed else layout, activation, tf32, packed)
    if would_be_recorded():
        source, count, *description = map._origin
        return _op_with_origin.call((*tensors, source, count), *rest, *description)
    return _op.call(tensors, map.handle, *rest)


@outside_graphs
def pack_sparse_conv(
    weight: Tensor, filter: Sequence[int], *, layout: WeightLayout = "krsc", tf32: bool = False
) -> PackedWeight:
    """Packs a weight once, for maps of that `filter`, which has a size for each axis."""
    check_input("pack_sparse_conv", "weight", weight, _DTYPES)
    k, c, sizes = _channels(weight.shape, layout)
    layer = SparseConv(type="f16", c=1, k=1, filter=tuple(filter))
    _, packer, _ = _step(layer, weight.device, weight.dtype, k, c, sizes, False, False, "none", tf32, 16)
    data, (key, *_) = packer.pack(weight.detach().resolve_neg().contiguous(), layout)
    return PackedWeight(data, (key, *sizes, c, k))


def _channels(shape: Sequence[int], layout: str) -> tuple[int, int, tuple[int, ...]]:
    if layout not in _AXES or len(shape) < 3:
        raise ValueError(f"a weight of {list(shape)} is not in the layout {layout!r}, one of {', '.join(_AXES)}")
    k, c, sizes = _AXES[layout]
    return shape[k], shape[c], tuple(shape[sizes])


def _check(
    x: Tensor, weight: Tensor, bias: Tensor | None, layout: str, packed: Sequence[int]
) -> tuple[int, int, tuple[int, ...]]:
    """Gives k, c and the filter's sizes."""
    check_input("sparse_conv", "x", x, _DTYPES)
    k, c, sizes = _channels(checked_shape("sparse_conv", weight, packed, x.dtype, x.device), layout)
    if x.dim() != 2 or x.shape[1] != c:
        raise ValueError(f"sparse_conv: x has the shape {list(x.shape)}, but a weight in {layout} needs [rows, {c}]")
    check_like("sparse_conv", "bias", bias, x.dtype, x.device, (k,))
    return k, c, sizes


def _output(x: Tensor, residual: Tensor | None, shape: tuple[int, ...]) -> Tensor:
    check_like("sparse_conv", "residual", residual, x.dtype, x.device, shape)
    return x.new_empty(shape)


@_device.memoized
def _step(
    layer: SparseConv,
    device: torch.device,
    dtype: torch.dtype,
    k: int,
    c: int,
    sizes: tuple[int, ...],
    bias: bool,
    residual: bool,
    activation: Any,
    tf32: bool,
    align: int,
) -> tuple[Plan, Packer, tuple[int, ...]]:
    """The last is the shape of an output row."""
    assert isinstance(layer.filter, tuple)
    if sizes not in (layer.filter, (math.prod(layer.filter),)):
        raise ValueError(f"the weight is for a filter of {list(sizes)}, but the map's is {list(layer.filter)}")
    problem = dataclasses.replace(
        layer,
        type=TYPES[dtype],
        c=c,
        k=k,
        math=math_of(dtype, tf32),
        bias=bias,
        residual=residual,
        activation=activation,
        align=align,
    )
    plan = _device.context_of(device).plan(problem)
    return plan, Packer(plan), plan.operands["y"].shape[1:]


def _sparse_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    map: int,
    rows: int,
    layout: str,
    activation: str,
    tf32: bool,
    packed: Sequence[int],
) -> Tensor:
    found: SparseMap = SparseMap.find(map)
    k, c, sizes = _check(x, weight, bias, layout, packed)
    if (len(x), rows, x.device) != (found.input_rows, found.rows, found.device):
        raise ValueError(
            f"sparse_conv: x has {len(x)} rows on {x.device}, but the map reads {found.input_rows} on {found.device}"
        )
    x, bias, residual = x.contiguous(), contiguous(bias), contiguous(residual)
    pointers = address(bias), address(residual)
    epilogue = bias is not None, residual is not None, activation
    align = alignment(x.data_ptr(), *pointers)
    plan, packer, row_shape = _step(found._layer, x.device, x.dtype, k, c, sizes, *epilogue, tf32, align)
    y = _output(x, residual, (found.rows, *row_shape))
    weights = (weight, packed) if packed else packer.pack(weight.contiguous(), layout)  # type: ignore[arg-type]
    stream = _device.current_stream(plan.device)
    plan.run(x.data_ptr(), packer.view(*weights), found._core, y.data_ptr(), *pointers, stream)
    return y


def _sparse_conv_with_origin(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    source: Tensor,
    count: Tensor | None,
    rows: int,
    layout: str,
    activation: str,
    tf32: bool,
    packed: Sequence[int],
    kind: str,
    options: str,
    neighbours: float,
    transposed: bool,
) -> Tensor:
    """The op of a recorded graph, which has no map and so makes its own."""
    map = build(Origin(source, count, kind, options, neighbours, transposed))
    return _sparse_conv(x, weight, bias, residual, map.handle, rows, layout, activation, tf32, packed)


def _fake(x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, *rest: Any) -> Tensor:
    _map, rows, layout, *_, packed = rest
    k, _, _ = _check(x, weight, bias, layout, packed)
    return _output(x, residual, (rows, k))


def _fake_with_origin(x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, *rest: Any) -> Tensor:
    _source, _count, *layer, _kind, _options, _neighbours, _transposed = rest
    return _fake(x, weight, bias, residual, None, *layer)


_op = Op("sparse_conv", _sparse_conv, _fake)
_op_with_origin = Op("sparse_conv_with_origin", _sparse_conv_with_origin, _fake_with_origin)
