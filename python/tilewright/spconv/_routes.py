"""A route leads from one cloud's rows to another's: a map, and the little that has to be done around it.

A cloud keeps the routes that start from it, so layers on the same coordinates share them whatever their keys.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tilewright.problems import SparseConv
from tilewright.spconv._cloud import Cloud
from tilewright.spconv._duplicates import Duplicates
from tilewright.torch import sparse_map
from tilewright.torch.sparse_map import SparseMap


class Route:
    keeps_rows = True
    """Whether the map's output rows are the layer's, so that its kernel can add a residual to them."""

    def __init__(self, map: SparseMap) -> None:
        self.map = map

    def run(self, layer: Callable[..., Tensor], x: Tensor, *arguments: Any) -> Tensor:
        """`layer(map, x, *arguments)` computes the map's output rows from its input rows."""
        return layer(self.map, x, *arguments)


class Submanifold(Route):
    def __init__(self, cloud: Cloud, problem: SparseConv, dilation: tuple[int, ...]) -> None:
        indices = cloud.indices if max(dilation) == 1 else _undilated(cloud.indices, problem, dilation)
        super().__init__(sparse_map.for_one_frame(indices, problem))
        self._repeats = cloud.repeats

    def run(self, layer: Callable[..., Tensor], x: Tensor, *arguments: Any) -> Tensor:
        # Only the input gradient has to know of duplicates, so inference never waits to learn of them.
        duplicates = self._repeats.find(self.map) if x.requires_grad and torch.is_grad_enabled() else None
        if duplicates is None:
            return layer(self.map, x, *arguments)
        y = layer(self.map, duplicates.without_gradient(x), *arguments)
        duplicates.merge_gradient(y)
        return y


class Strided(Route):
    """`indices` are the cloud's, unless the layer has spread them out."""

    def __init__(self, cloud: Cloud, indices: Tensor, problem: SparseConv, grid: tuple[int, ...]) -> None:
        super().__init__(sparse_map.for_one_frame(indices, problem, grid))
        self._repeats = cloud.repeats
        self._repeats.learn(self.map)
        self._order: Tensor | None = None
        with torch.inference_mode(False):
            outputs = self.map.coords
            if not self.map._summary().batches_ascend:
                self._order = outputs[:, 0].argsort(stable=True)
                self.keeps_rows, outputs = False, outputs[self._order]
        self.outputs = Cloud(outputs, is_distinct=True)

    def run(self, layer: Callable[..., Tensor], x: Tensor, *arguments: Any) -> Tensor:
        y = layer(self.map, x, *arguments)
        return y if self._order is None else y.index_select(0, self._order)

    @functools.cached_property
    def inverse(self) -> "Inverse":
        with torch.inference_mode(False):
            order = None if self._order is None else self._order.argsort()
        return Inverse(self.map._shared_transpose(), order, self._repeats.find(self.map))


class Inverse(Route):
    def __init__(self, map: SparseMap, order: Tensor | None, duplicates: Duplicates | None) -> None:
        super().__init__(map)
        self._order = order
        self._duplicates = duplicates
        self.keeps_rows = duplicates is None

    def run(self, layer: Callable[..., Tensor], x: Tensor, *arguments: Any) -> Tensor:
        y = layer(self.map, x if self._order is None else x.index_select(0, self._order), *arguments)
        if self._duplicates is not None:
            self._duplicates.copy_outputs(y)
            self._duplicates.merge_gradient(y)
        return y


def _undilated(indices: Tensor, problem: SparseConv, dilation: tuple[int, ...]) -> Tensor:
    """A dilated filter joins only cells with the same remainders. This lays those lattices side by side, with gaps."""
    assert isinstance(problem.filter, tuple)
    if not len(indices):
        return indices
    columns = [indices[:, 0]]
    for column, size, gap in zip(indices.unbind(1)[1:], problem.filter, dilation, strict=True):
        quotients = (column - column.min()) // gap
        columns.append(quotients + (column - column.min()) % gap * (quotients.max() + size))
    return torch.stack(columns, 1)
