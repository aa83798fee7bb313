"""Rows with the same coordinates. Their cell has the features of the first, and each of them gets the cell's output.

The kernels' gradients are those of the first rows alone. The hooks here touch only the later rows, and run only for a
cloud that has some.
"""

from typing import Any

import torch
from torch import Tensor


def first_rows(indices: Tensor) -> Tensor:
    """For each row, the first with its coordinates. It does not wait for the GPU."""
    if not len(indices):
        return indices.new_empty(0, dtype=torch.int64)
    places = indices.long() - indices.amin(0)
    sizes = places.amax(0) + 1
    keys = (places * (sizes.cumprod(0) // sizes)).sum(1)
    ascending, rows = keys.sort(stable=True)
    return rows[torch.searchsorted(ascending, keys)]


def is_later(first: Tensor) -> Tensor:
    return first != torch.arange(len(first), device=first.device)


class Duplicates:
    """The later rows of a cloud's cells."""

    def __init__(self, indices: Tensor) -> None:
        first = first_rows(indices)
        self._later = is_later(first).nonzero()[:, 0]
        self._first = first[self._later]

    def copy_outputs(self, y: Tensor) -> None:
        """In place, for a layer that has given only the first rows their outputs."""
        y = y.detach()
        y.index_copy_(0, self._later, y.index_select(0, self._first))

    def merge_gradient(self, y: Tensor) -> None:
        """Makes the layer that gave `y` see each cell's whole gradient in its first row."""
        if y.grad_fn is not None:
            y.grad_fn.register_prehook(lambda gradients: (self._merged(gradients[0]),))

    def without_gradient(self, x: Tensor) -> Tensor:
        """An alias of `x`, through which no gradient reaches the later rows."""
        x = x.view_as(x)
        x.register_hook(self._cleared)
        return x

    def _cleared(self, gradient: Any) -> Any:
        return None if gradient is None else gradient.index_fill(0, self._later, 0)

    def _merged(self, gradient: Any) -> Any:
        if gradient is None:
            return None
        # On a GPU this adds in a fixed order, where index_add_() would use atomics.
        return self._cleared(gradient).index_put_(
            (self._first,), gradient.index_select(0, self._later), accumulate=True
        )
