"""Max pooling, by PyTorch's own kernels on a map's table."""

from typing import Any, ClassVar

import torch
from torch import Tensor

from tilewright.spconv._layer import Sizes, WindowModule
from tilewright.spconv.core import ConvAlgo, SparseConvTensor
from tilewright.torch._dispatch import outside_graphs
from tilewright.torch.sparse_map import SparseMap


class SparseMaxPool(WindowModule):
    """The maximum of each window. Empty cells do not count, and the first of equal rows gets the gradient."""

    _AXES: ClassVar[int]

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        indice_key: Any = None,
        algo: ConvAlgo | None = None,
        record_voxel_count: bool = False,
        name: str | None = None,
    ) -> None:
        stride = kernel_size if stride is None else stride
        super().__init__(self._AXES, kernel_size, stride, padding, dilation, indice_key, name)
        self._refuse_dilation()

    def forward(self, input: SparseConvTensor) -> SparseConvTensor:
        return (_pool_outside_graphs if torch.compiler.is_compiling() else _pool)(self, input)


class SparseMaxPool2d(SparseMaxPool):
    _AXES = 2


class SparseMaxPool3d(SparseMaxPool):
    _AXES = 3


def _pool(layer: SparseMaxPool, input: SparseConvTensor) -> SparseConvTensor:
    route, output = layer._strided(input)
    layer._check_features(input.features, route)
    return output.replace_feature(route.run(_Maximum.apply, input.features))


_pool_outside_graphs = outside_graphs(_pool)


class _Maximum(torch.autograd.Function):
    """Both directions gather, one offset at a time. That takes no atomics, and little memory."""

    @staticmethod
    def forward(ctx: Any, map: SparseMap, x: Tensor) -> Tensor:
        y = x.new_full((map.rows, x.shape[1]), -torch.inf)
        winners = torch.zeros_like(y, dtype=torch.uint8)
        for offset, rows in enumerate(map.table().unbind(1)):
            candidates = x[rows]
            wins = (rows >= 0)[:, None] & ((candidates > y) | candidates.isnan())
            y = torch.where(wins, candidates, y)
            winners.masked_fill_(wins, offset)
        ctx.map = map
        ctx.save_for_backward(winners)
        return y

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[None, Tensor]:
        (winners,) = ctx.saved_tensors
        dx = dy.new_zeros(ctx.map.input_rows, dy.shape[1])
        if len(dy):
            for offset, rows in enumerate(ctx.map._shared_transpose().table().unbind(1)):
                dx += torch.where((rows >= 0)[:, None] & (winners[rows] == offset), dy[rows], 0)
        return None, dx
