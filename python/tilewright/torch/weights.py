"""The weights of a convolution, dense or sparse, in the order that its kernels read."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tilewright._core import PackedWeights, Plan
from tilewright.problems import WeightLayout
from tilewright.torch import _device
from tilewright.torch._operands import Described, check_like


class PackedWeight(NamedTuple):
    """What `pack_conv2d` or `pack_sparse_conv` gives. It is a copy: later changes to the weight do not reach it."""

    data: Tensor
    description: tuple[int, ...]
    """The layout's key, and then the shape before packing."""


def split(weight: Tensor | PackedWeight) -> tuple[Tensor, tuple[int, ...]]:
    """As an op takes it. A weight that is not packed has no description."""
    if isinstance(weight, PackedWeight):
        return weight
    if not torch.overrides.is_tensor_like(weight):
        raise TypeError(f"weight must be a tensor or a PackedWeight, not {type(weight).__name__}")
    return weight, ()


def checked_shape(
    op: str, weight: Described, description: Sequence[int], dtype: torch.dtype, device: torch.device
) -> tuple[int, ...]:
    check_like(op, "weight", weight, torch.uint8 if description else dtype, device)
    return tuple(description[1:] if description else weight.shape)


class Packer:
    """Packs weights for one plan."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._bytes = plan.packed_weights_bytes

    def pack(self, weight: Tensor, layout: WeightLayout) -> PackedWeight:
        """`weight` is dense in that layout, and has been checked."""
        data = weight.new_empty(self._bytes, dtype=torch.uint8)
        packed = self._plan.pack(weight.data_ptr(), layout, data.data_ptr(), _device.current_stream(self._plan.device))
        return PackedWeight(data, (packed.layout, *weight.shape))

    def view(self, data: Tensor, description: Sequence[int]) -> PackedWeights:
        if data.numel() != self._bytes or not data.is_contiguous():
            raise ValueError("the weight was packed for another layer")
        return PackedWeights(data.data_ptr(), description[0], self._plan.device)
