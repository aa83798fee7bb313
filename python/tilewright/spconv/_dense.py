"""Writing rows into a dense grid."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright.spconv._duplicates import first_rows, is_later


def to_dense(features: Tensor, indices: Tensor, grid: Sequence[int], channel_axis: int, is_distinct: bool) -> Tensor:
    """`grid` starts with the batch. The channels are put in at `channel_axis`, and the result is contiguous."""
    first = None if is_distinct else first_rows(indices)
    return _Scatter.apply(features, indices.long(), first, grid, channel_axis)


class _Scatter(torch.autograd.Function):
    """Assigning to a permuted view is the same, but autograd would then copy the whole grid."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, cells: Tensor, first: Tensor | None, grid: Any, axis: int) -> Tensor:
        dense = features.new_zeros(*grid[:axis], features.shape[1], *grid[axis:])
        # All rows of a cell write the same, so it does not matter which comes last.
        dense.movedim(axis, -1).index_put_(cells.unbind(1), features if first is None else features[first])
        ctx.save_for_backward(cells, first)
        ctx.axis = axis
        return dense

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        cells, first = ctx.saved_tensors
        rows = gradient.movedim(ctx.axis, -1)[cells.unbind(1)]
        return rows if first is None else rows.masked_fill(is_later(first)[:, None], 0), None, None, None, None
