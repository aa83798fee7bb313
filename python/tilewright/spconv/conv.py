"""The convolutions. Their arguments, attributes and parameters are those of spconv's."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from tilewright.spconv import constants
from tilewright.spconv._layer import Sizes, WindowModule, along_axes
from tilewright.spconv._routes import Route
from tilewright.spconv.core import ConvAlgo, SparseConvTensor
from tilewright.torch._dispatch import outside_graphs
from tilewright.torch.sparse import sparse_conv
from tilewright.torch.sparse_map import SparseMap

_is_compiling = torch.compiler.is_compiling


class SparseConvolution(WindowModule):
    """`weight` is [out_channels, *kernel_size, in_channels]. `algo` and the three after it have no effect."""

    def __init__(
        self,
        ndim: int,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes = 3,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        subm: bool = False,
        output_padding: Sizes = 0,
        transposed: bool = False,
        inverse: bool = False,
        indice_key: Any = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        record_voxel_count: bool = False,
        large_kernel_fast_algo: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(ndim, kernel_size, stride, padding, dilation, indice_key, name)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.subm, self.transposed, self.inverse = subm, transposed, inverse
        self.output_padding = along_axes(ndim, "output_padding", output_padding, 0)
        self.algo = algo or ConvAlgo.MaskImplicitGemm
        self.fp32_accum = fp32_accum
        self.conv1x1 = max(self.kernel_size) == 1 and (subm or max(self.stride) == 1)
        self._check_arguments()
        self.weight = nn.Parameter(torch.empty(out_channels, *self.kernel_size, in_channels))
        self.bias = nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def _check_arguments(self) -> None:
        name = type(self).__name__
        if self.groups != 1:
            raise NotImplementedError(f"{name}: groups must be 1")
        if self.in_channels < 1 or self.out_channels < 1:
            raise ValueError(f"{name}: in_channels and out_channels must be positive")
        if self.subm:
            if any(size % 2 == 0 for size in self.kernel_size):
                raise ValueError(f"{name} is centred, so its kernel_size must be odd, not {self.kernel_size}")
            return
        self._refuse_dilation()
        reaches_past = any(pad >= size for pad, size in zip(self.padding, self.kernel_size, strict=True))
        if reaches_past and (self.conv1x1 or self.transposed):
            raise ValueError(f"{name}: padding {self.padding} must be less than kernel_size {self.kernel_size}")

    def reset_parameters(self) -> None:
        """As nn.Conv3d does."""
        bound = 1 / math.sqrt(self.in_channels * math.prod(self.kernel_size))
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                nn.init.uniform_(parameter, -bound, bound)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, {super().extra_repr()}, bias={self.bias is not None}"

    def forward(self, input: SparseConvTensor, add_input: SparseConvTensor | None = None) -> SparseConvTensor:
        if _is_compiling():
            return _forward_outside_graphs(self, input, add_input)
        if not isinstance(input, SparseConvTensor):
            raise TypeError(f"{type(self).__name__} takes a SparseConvTensor, not {type(input).__name__}")
        route, output = self._route(input)
        x, weight, bias = input._features, self._kernel_weight(), self.bias
        self._check_input(x, route)
        if route is not None:
            y = route.run(_convolve, x, weight, bias)
        else:
            y = x @ weight if bias is None else torch.addmm(bias, x, weight)
        return output.replace_feature(y if add_input is None else y + add_input.features)

    def _route(self, x: SparseConvTensor) -> tuple[Route | None, SparseConvTensor]:
        """A 1 x 1 x 1 layer is a matrix product, and has none."""
        if self.conv1x1:
            return None, x
        if self.subm:
            return self._submanifold(x)
        if self.inverse:
            return self._inverse(x)
        return self._upsampled(x, self.output_padding) if self.transposed else self._strided(x)

    def _kernel_weight(self) -> Tensor:
        if self.conv1x1:
            # spconv reads its memory so, whatever its shape says, and checkpoints were trained that way.
            return self.weight.reshape(self.in_channels, self.out_channels)
        return self.weight.flip(list(range(1, 1 + self.ndim))) if self.transposed else self.weight

    def _check_input(self, x: Tensor, route: Route | None) -> None:
        if x.shape[-1] != self.in_channels:
            raise ValueError(f"{type(self).__name__} has {self.in_channels} in_channels, but its input {x.shape[-1]}")
        if route is not None:
            self._check_features(x, route)


_forward_outside_graphs = outside_graphs(SparseConvolution.forward)


def _convolve(map: SparseMap, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return sparse_conv(x, weight, map, bias, tf32=constants.SPCONV_ALLOW_TF32)


class _Layer(SparseConvolution):
    """The arguments of all but the inverse layers."""

    _AXES: ClassVar[int]
    _KIND: ClassVar[dict[str, Any]] = {}

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        indice_key: Any = None,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        **others: Any,
    ) -> None:
        geometry = kernel_size, stride, padding, dilation
        others.update(self._KIND, indice_key=indice_key, algo=algo, fp32_accum=fp32_accum)
        super().__init__(self._AXES, in_channels, out_channels, *geometry, groups, bias, **others)


class _InverseLayer(SparseConvolution):
    _AXES: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        indice_key: Any,
        bias: bool = True,
        algo: ConvAlgo | None = None,
        fp32_accum: bool | None = None,
        **others: Any,
    ) -> None:
        others.update(bias=bias, inverse=True, indice_key=indice_key, algo=algo, fp32_accum=fp32_accum)
        super().__init__(self._AXES, in_channels, out_channels, kernel_size, **others)


class SubMConv2d(_Layer):
    _AXES, _KIND = 2, {"subm": True}


class SubMConv3d(_Layer):
    """Its output rows are its input's. It is always centred, and ignores `stride` and `padding`."""

    _AXES, _KIND = 3, {"subm": True}


class SubMConv4d(_Layer):
    """It can be imported, but not constructed."""

    _AXES, _KIND = 4, {"subm": True}


class SparseConv2d(_Layer):
    _AXES = 2


class SparseConv3d(_Layer):
    """It has a row wherever a dense convolution's window holds an input."""

    _AXES = 3


class SparseConv4d(_Layer):
    """It can be imported, but not constructed."""

    _AXES = 4


class SparseConvTranspose2d(_Layer):
    _AXES, _KIND = 2, {"transposed": True}


class SparseConvTranspose3d(_Layer):
    """It has a row wherever an input reaches in a dense transposed convolution."""

    _AXES, _KIND = 3, {"transposed": True}


class SparseInverseConv2d(_InverseLayer):
    _AXES = 2


class SparseInverseConv3d(_InverseLayer):
    """It leads back to the input rows of the strided layer that has its `indice_key`."""

    _AXES = 3
