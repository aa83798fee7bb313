"""sparse_conv, its ops and its backward."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright.problems import Activation, SparseConv, WeightLayout
from tilewright.torch import _activations, _autocast, _device
from tilewright.torch._dispatch import Gradient, Op, is_autocast, needs_dispatcher, outside_graphs
from tilewright.torch._handles import would_be_recorded
from tilewright.torch._operands import check_input, check_like
from tilewright.torch._sparse_layer import DTYPES, SparseLayer, channels, check, layer_for, problem_of
from tilewright.torch.sparse_map import Origin, SparseMap, build
from tilewright.torch.weights import PackedWeight, Packer, split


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
    """From [map.input_rows, c] features to [map.rows, k]. `layout` is that of a weight that is not packed.

    A float32 weight serves features of any dtype. It is rounded as it is read, and its gradient is float32.
    """
    if not isinstance(map, SparseMap):
        raise TypeError("sparse_conv: map must be a tilewright.torch.SparseMap")
    weight, packed = split(weight)
    tensors = x, weight, bias, residual
    settings = ("vck" if packed else layout, activation, tf32, packed)
    if would_be_recorded():
        source, count, *description = map._origin
        return _op_with_origin.call((*tensors, source, count), map.rows, *settings, *description)
    if x is None or needs_dispatcher(tensors):
        return _op.call(tensors, map.handle, map.rows, *settings)
    if is_autocast() and torch.is_autocast_enabled(_device.TYPE):
        dtype = torch.get_autocast_dtype(_device.TYPE)
        if residual is not None and residual.dtype != dtype:
            return _op.call(tensors, map.handle, map.rows, *settings)
        x, bias = _autocast.cast(x, dtype), _autocast.cast(bias, dtype)
        if weight.dtype != torch.float32:
            weight = _autocast.cast(weight, dtype)
    layer = layer_for(x, weight, bias, residual is not None, map, *settings)
    if torch.is_grad_enabled() and torch._C._any_requires_grad(x, weight, bias, residual):
        return _record(x, weight, bias, residual, (layer, map, settings))
    return layer.forward(x, weight, bias, residual, map)


@outside_graphs
def pack_sparse_conv(
    weight: Tensor, filter: Sequence[int], *, layout: WeightLayout = "krsc", tf32: bool = False
) -> PackedWeight:
    """Packs a weight once, for maps of that `filter`, which has a size for each axis."""
    check_input("pack_sparse_conv", "weight", weight, DTYPES)
    k, c, sizes = channels(weight.shape, layout)
    problem = problem_of(SparseConv(type="f16", c=1, k=1, filter=tuple(filter)), weight.dtype, k, c, sizes, tf32)
    packer = Packer(_device.context_of(weight.device).plan(problem))
    data, (key, *_) = packer.pack(weight.detach().resolve_neg().contiguous(), layout)
    return PackedWeight(data, (key, *sizes, c, k))


def _save(ctx: Any, tensors: Sequence[Tensor | None], y: Tensor, activation: str) -> None:
    ctx.activation = activation
    if activation in _activations.NEED_THEIR_INPUT:
        ctx.save_for_backward(*tensors)
    else:
        ctx.save_for_backward(*tensors[:2], None if activation == "none" else y)


def _backward(ctx: Any, dy: Tensor, handle: int, layer: SparseLayer | None) -> tuple[Tensor | None, ...]:
    """The gradients of x, the weight, the bias and the residual. Without a `layer`, they go through the ops."""
    saved = ctx.saved_tensors  # Checkpointing gives them only once.
    x, weight = saved[:2]
    layout, _, tf32, packed = ctx.settings
    needed = ctx.needs_input_grad
    if ctx.activation in _activations.NEED_THEIR_INPUT:
        sums = _op.call(saved, handle, dy.shape[0], layout, "none", tf32, packed)
        dy = _activations.gradient_before(ctx.activation, dy, sums)
    elif ctx.activation != "none":
        dy = _activations.gradient_before(ctx.activation, dy, saved[2])
    dy = dy.contiguous()
    if layer is None:
        dx = _gradient_op.call((dy, x, weight), handle, "input", layout, tf32, packed) if needed[0] else None
        dw = _gradient_op.call((dy, x, weight), handle, "weight", layout, tf32, packed) if needed[1] else None
    else:
        dx = layer.input_gradient(dy, weight, ctx.map) if needed[0] else None
        dw = layer.weight_gradient(x, dy, weight, ctx.map) if needed[1] else None
    return dx, dw, dy.sum(0) if needed[2] else None, dy if needed[3] else None


class _SparseConv(torch.autograd.Function):
    """For a call that needs no dispatcher. Its backward finds the plans in `ctx`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Any, residual: Any, others: tuple[Any, ...]) -> Tensor:
        layer: SparseLayer
        layer, map, _ = ctx.layer, ctx.map, ctx.settings = others
        y = layer.forward(x, weight, bias, residual, map)
        _save(ctx, (x, weight, bias, residual), y, layer.activation)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        is_direct = not (torch.is_grad_enabled() or needs_dispatcher((dy,)))
        return *_backward(ctx, dy, ctx.map.handle, ctx.layer if is_direct else None), None


# Function.apply() would first look for the transforms that needs_dispatcher() has ruled out.
_record: Callable[..., Tensor] = super(torch.autograd.Function, _SparseConv).apply


def _remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.handle, _rows, *ctx.settings = inputs[4:]
    # A compiled graph has only the handle, so there the caller has to keep the map.
    ctx.map = SparseMap._live.get(ctx.handle) if isinstance(ctx.handle, int) else None
    _save(ctx, inputs[:4], output, str(ctx.settings[1]).lower())


def _backward_of_op(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(ctx, dy, ctx.handle, None), *(None for _ in ctx.needs_input_grad[4:])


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
    check_input("sparse_conv", "x", x, DTYPES)
    layer = layer_for(x, weight, bias, residual is not None, found, layout, activation, tf32, tuple(packed))
    if rows != found.rows:
        raise ValueError(f"sparse_conv: the graph has {rows} output rows, but the map has {found.rows}")
    return layer.forward(x, weight, bias, residual, found)


def _sparse_conv_gradient(
    dy: Tensor, x: Tensor, weight: Tensor, map: int, of: str, layout: str, tf32: bool, packed: Sequence[int]
) -> Tensor:
    """`of` is "input" or "weight"."""
    found: SparseMap = SparseMap.find(map)
    layer = layer_for(x, weight, None, False, found, layout, "none", tf32, tuple(packed))
    check_like("sparse_conv", "the gradient", dy, x.dtype, x.device, (found.rows, layer.k))
    dy = dy.contiguous()
    return layer.input_gradient(dy, weight, found) if of == "input" else layer.weight_gradient(x, dy, weight, found)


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
    k, _, _ = check(x, weight, bias, layout, packed)
    check_like("sparse_conv", "residual", residual, x.dtype, x.device, (rows, k))
    return x.new_empty((rows, k))


def _fake_gradient(dy: Tensor, x: Tensor, weight: Tensor, map: int, of: str, *rest: Any) -> Tensor:
    return x.new_empty(x.shape) if of == "input" else weight.new_empty(weight.shape)


def _fake_with_origin(x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, *rest: Any) -> Tensor:
    _source, _count, *layer, _kind, _options, _neighbours, _transposed = rest
    return _fake(x, weight, bias, residual, None, *layer)


_op = Op("sparse_conv", _sparse_conv, _fake, Gradient(_remember, _backward_of_op))
_gradient_op = Op("sparse_conv_gradient", _sparse_conv_gradient, _fake_gradient, autocasts=False)
_op_with_origin = Op("sparse_conv_with_origin", _sparse_conv_with_origin, _fake_with_origin)
