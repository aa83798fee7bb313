"""conv2d and quantized_conv2d. Images are [n, c, h, w] or [c, h, w]; only channels_last is read in place."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

import tilewright
from tilewright._core import Plan
from tilewright.problems import Activation
from tilewright.torch import _device
from tilewright.torch._dispatch import Op, outside_graphs
from tilewright.torch._handles import would_be_recorded
from tilewright.torch._operands import (
    TYPES,
    Described,
    address,
    alignment,
    check_input,
    check_like,
    contiguous,
    kind_of,
    kinds,
    known,
    math_of,
)
from tilewright.torch.quantization import Quantization
from tilewright.torch.weights import PackedWeight, Packer, checked_shape, split

_FLOATS = (torch.float16, torch.bfloat16, torch.float32)
_CODES = (torch.int8, torch.uint8)


def conv2d(
    x: Tensor,
    weight: Tensor | PackedWeight,
    bias: Tensor | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    residual: Tensor | None = None,
    activation: Activation = "none",
    tf32: bool = False,
) -> Tensor:
    """activation(torch.nn.functional.conv2d(...) + residual), in channels_last.

    `padding` may also be (top, left, bottom, right). float32 is multiplied in full precision unless `tf32`.
    """
    weight, packed = split(weight)
    rest = (*_window(packed or weight.shape, stride, padding, dilation), groups, activation, packed, tf32)
    return _call(_conv2d_op, x, (weight, bias), residual, rest)


def quantized_conv2d(
    x: Tensor,
    weight: Tensor | PackedWeight,
    quantization: Quantization,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    residual: Tensor | None = None,
    activation: Activation = "none",
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """ONNX's QLinearConv on int8 or uint8 codes with int8 weights, with a fused residual and activation."""
    if not isinstance(quantization, Quantization):
        raise TypeError("quantized_conv2d: quantization must be a tilewright.torch.Quantization")
    weight, packed = split(weight)
    handle, numbers = (0, quantization._json) if would_be_recorded() else (quantization.handle, "")
    window = _window(packed or weight.shape, stride, padding, dilation)
    rest = (*window, groups, activation, packed, handle, out_dtype, numbers)
    return _call(_quantized_conv2d_op, x, (weight,), residual, rest)


def _call(op: Op, x: Tensor, parameters: tuple[Tensor | None, ...], residual: Tensor | None, rest: Any) -> Tensor:
    """The ops themselves take only batches."""
    if isinstance(x, Tensor) and x.dim() == 3:
        return op.call((x[None], *parameters, None if residual is None else residual[None]), *rest)[0]
    return op.call((x, *parameters, residual), *rest)


@outside_graphs
def pack_conv2d(
    weight: Tensor, *, dilation: int | Sequence[int] = 1, groups: int = 1, input_dtype: torch.dtype | None = None
) -> PackedWeight:
    """Packs a [k, c / groups, h, w] weight once. The ops pack one that is given as a tensor on every call."""
    check_input("pack_conv2d", "weight", weight, (*_FLOATS, torch.int8))
    if weight.dim() != 4:
        raise ValueError(f"pack_conv2d: weight has the shape {list(weight.shape)}, but needs 4 dimensions")
    if input_dtype not in (None, *(_CODES if weight.dtype == torch.int8 else [weight.dtype])):
        raise TypeError(f"pack_conv2d: an input of {input_dtype} cannot meet a weight of {weight.dtype}")
    k, c, *filter = weight.shape
    steps = _expanded("dilation", dilation, 2)
    h, w = (size * step for size, step in zip(filter, steps, strict=True))
    # With no images there is no kernel to compile.
    layer = tilewright.Conv2d(
        type=TYPES[input_dtype or weight.dtype],
        n=0,
        h=h,
        w=w,
        c=c * groups,
        k=k,
        filter=tuple(filter),
        dilation=steps,
        groups=groups,
    )
    return _pack(Packer(_device.context_of(weight.device).plan(layer)), weight.detach().resolve_neg())


def _pack(packer: Packer, weight: Tensor) -> PackedWeight:
    if weight.is_contiguous(memory_format=torch.channels_last):
        return packer.pack(weight, "krsc")
    return packer.pack(weight.contiguous(), "kcrs")


def _expanded(name: str, value: int | Sequence[int], count: int) -> tuple[int, ...]:
    given = tuple(value) if isinstance(value, tuple | list) else (value,)
    if len(given) not in (1, 2, count):
        raise ValueError(f"{name} must be a number{', a pair or four' if count == 4 else ' or a pair'}, not {value}")
    return given * (count // len(given))


def _window(
    weight_shape: Sequence[int], stride: Any, padding: Any, dilation: Any
) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
    """The stride and the dilation as two numbers, and the padding as four."""
    stride, dilation = _expanded("stride", stride, 2), _expanded("dilation", dilation, 2)
    if padding == "same" and stride == (1, 1):
        totals = [(size - 1) * step for size, step in zip(weight_shape[-2:], dilation, strict=False)]
        padding = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    elif isinstance(padding, str) and padding != "valid":
        raise ValueError(f"padding={padding!r} is neither 'valid' nor, with a stride of 1, 'same'")
    return stride, _expanded("padding", 0 if padding == "valid" else padding, 4), dilation


class _Layer(NamedTuple):
    """All of a call but its tensors."""

    op: str
    out_dtype: torch.dtype | None
    stride: Sequence[int]
    padding: Sequence[int]
    dilation: Sequence[int]
    groups: int
    activation: Any
    packed: Sequence[int]
    tf32: bool = False

    def result(
        self, x: Described, weight: Described, bias: Described | None, residual: Described | None
    ) -> tuple[tuple[int, ...], torch.dtype, tuple[int, ...]]:
        """Checks the operands, and gives the result's shape and dtype, and the filter's size."""
        op, quantized = self.op, self.op != "conv2d"
        check_input(op, "x", x, _CODES if quantized else _FLOATS)
        filters = checked_shape(op, weight, self.packed, torch.int8 if quantized else x.dtype, x.device)
        if len(x.shape) != 4 or len(filters) != 4 or known(x.shape[1] != filters[1] * self.groups):
            raise ValueError(
                f"{op}: x must be [n, c, h, w] or [c, h, w] and weight [k, c / groups, r, s], but they are "
                f"{list(x.shape)} and {list(filters)}, with groups={self.groups}"
            )
        shape = (x.shape[0], filters[0], *self._output_size(x.shape[2:], filters[2:]))
        dtype = self.out_dtype or x.dtype
        if dtype not in (*_CODES, *_FLOATS):
            raise TypeError(f"{op}: out_dtype is {dtype}, but must be int8, uint8, float16, bfloat16 or float32")
        check_like(op, "bias", bias, dtype, x.device, filters[:1])
        check_like(op, "residual", residual, dtype, x.device, shape)
        return shape, dtype, filters[2:]

    def _output_size(self, image: Sequence[int], filter: tuple[int, ...]) -> Sequence[int]:
        window = self.window(filter)
        if all(isinstance(each, int) for each in itertools.chain(image, *window.values())):
            return tilewright.output_size(tilewright.Conv2d(type="s8", n=0, h=image[0], w=image[1], c=1, k=1, **window))
        # The library cannot take the symbols of a graph that is traced for any size.
        sizes = []
        for i in range(2):
            room = image[i] + self.padding[i] + self.padding[2 + i] - (filter[i] - 1) * self.dilation[i] - 1
            if known(room < 0) or self.stride[i] < 1:
                raise ValueError(f"{self.op}: the filter must fit the padded image, and the stride must be positive")
            sizes.append(room // self.stride[i] + 1)
        return sizes

    def window(self, filter: tuple[int, ...]) -> dict[str, Any]:
        """As a Conv2d takes it."""
        return {
            "filter": filter,
            "stride": tuple(self.stride),
            "dilation": tuple(self.dilation),
            "pad": tuple(self.padding),
        }

    def fake(self, x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None) -> Tensor:
        shape, dtype, _ = self.result(x, weight, bias, residual)
        return torch.empty(shape, dtype=dtype, device=x.device, memory_format=torch.channels_last)


class _Step(NamedTuple):
    plan: Plan
    packer: Packer
    shape: tuple[int, ...]
    dtype: torch.dtype
    upload_key: tuple[Any, ...]


@_device.memoized
def _step(layer: _Layer, has_bias: bool, intermediate: bool, *fields: Any) -> _Step:
    x, weight, bias, residual = kinds(*fields)
    shape, dtype, filter = layer.result(x, weight, bias, residual)
    n, c, h, w = x.shape
    problem = tilewright.Conv2d(
        type=TYPES[x.dtype],
        n=n,
        h=h,
        w=w,
        c=c,
        k=shape[1],
        **layer.window(filter),
        groups=layer.groups,
        out=TYPES[dtype],
        math=math_of(x.dtype, layer.tf32),
        bias=has_bias,
        residual=residual is not None,
        activation=layer.activation,
        intermediate=intermediate,
        align=alignment(*(each.misalignment for each in (x, bias, residual) if each)),
    )
    plan = _device.context_of(x.device).plan(problem)
    upload_key = (x.device, x.dtype, dtype, shape[1], c // layer.groups, filter, problem.residual, layer.activation)
    return _Step(plan, Packer(plan), shape, dtype, upload_key)


def _convolve(
    layer: _Layer, x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, numbers: Quantization | None
) -> Tensor:
    x, bias, residual = _channels_last(x), contiguous(bias), _channels_last(residual)
    has_bias = bool(numbers.int_bias or numbers.float_bias) if numbers else bias is not None
    intermediate = numbers is not None and numbers.intermediate is not None
    plan, packer, shape, dtype, key = _step(layer, has_bias, intermediate, *map(kind_of, (x, weight, bias, residual)))
    uploaded = None if numbers is None else numbers._on_gpu(plan, key)
    packed = (weight, layer.packed) if layer.packed else _pack(packer, weight)
    y = torch.empty(shape, dtype=dtype, device=x.device, memory_format=torch.channels_last)
    stream = _device.current_stream(plan.device)
    pointers = address(bias), address(residual), None  # No convolution has a workspace.
    plan.run(x.data_ptr(), packer.view(*packed), y.data_ptr(), *pointers, stream, 1.0, 1.0, uploaded)
    return y


def _channels_last(image: Any) -> Any:
    return image if image is None or image.dim() != 4 else image.contiguous(memory_format=torch.channels_last)


def _conv2d(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    activation: str,
    packed: Sequence[int],
    tf32: bool = False,
) -> Tensor:
    window = tuple(stride), tuple(padding), tuple(dilation)
    layer = _Layer("conv2d", None, *window, groups, activation, tuple(packed), tf32)
    return _convolve(layer, x, weight, bias, residual, None)


def _quantized_conv2d(
    x: Tensor,
    weight: Tensor,
    residual: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    activation: str,
    packed: Sequence[int],
    quantization: int,
    out_dtype: torch.dtype | None,
    numbers: str = "",
) -> Tensor:
    """`quantization` is a handle. In a recorded graph, `numbers` takes its place."""
    window = tuple(stride), tuple(padding), tuple(dilation)
    layer = _Layer("quantized_conv2d", out_dtype, *window, groups, activation, tuple(packed))
    found = Quantization._from_json(numbers) if numbers else Quantization.find(quantization)
    return _convolve(layer, x, weight, None, residual, found)


def _conv2d_fake(x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, *rest: Any) -> Tensor:
    return _Layer("conv2d", None, *rest).fake(x, weight, bias, residual)


def _quantized_conv2d_fake(x: Tensor, weight: Tensor, residual: Tensor | None, *rest: Any) -> Tensor:
    *window, _handle, out_dtype = rest[:8]
    return _Layer("quantized_conv2d", out_dtype, *window).fake(x, weight, None, residual)


_conv2d_op = Op("conv2d", _conv2d, _conv2d_fake)
_quantized_conv2d_op = Op("quantized_conv2d", _quantized_conv2d, _quantized_conv2d_fake, autocasts=False)
