"""What the tests share."""

import os

import pytest
import torch

IS_THOROUGH = torch.cuda.is_available() or bool(os.environ.get("TILEWRIGHT_THOROUGH"))
"""Otherwise the tests that are slow on the twin take a sample."""

thorough = pytest.mark.skipif(not IS_THOROUGH, reason="slow on the twin; set TILEWRIGHT_THOROUGH=1")


def whole(*shape, dtype=torch.float16):
    """Small whole numbers. Their sums are exact, so that results can be compared for equality."""
    return torch.randint(0 if dtype == torch.uint8 else -3, 4, shape).to(dtype)


def assert_equal(actual, expected):
    """`expected` may be more precise, and on the host."""
    torch.testing.assert_close(actual, expected.to(actual), rtol=0, atol=0)


def cloud(rows, side=6, axes=3):
    """Distinct cells of two small grids."""
    cells = torch.cartesian_prod(torch.arange(2), *[torch.arange(side)] * axes)
    return cells[torch.randperm(len(cells))[:rows]].int()


def dense_conv(x, coords, weight, at, side=6, transposed=False, **window):
    """A sparse convolution by PyTorch's dense one, read at the cells `at`. `weight` is [k, *filter, c]."""
    axes = coords.shape[1] - 1
    grid = torch.zeros(2, *[side] * axes, x.shape[1], dtype=torch.float64)
    grid[tuple(coords.long().T)] = x.double()
    weight = weight.double().movedim(-1, 0 if transposed else 1)
    conv = getattr(torch.nn.functional, f"conv{'_transpose' * transposed}{axes}d")
    return conv(grid.movedim(-1, 1), weight, **window).movedim(1, -1)[tuple(at.long().T)]
