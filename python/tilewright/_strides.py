"""Strides, in elements, as `gemm_of` takes them."""

import math
from collections.abc import Sequence


def dense_strides(shape: Sequence[int]) -> list[int]:
    """As PyTorch does, it counts an empty dimension as 1."""
    return [math.prod(max(size, 1) for size in shape[i + 1 :]) for i in range(len(shape))]
