"""SparseConvTensor."""

import enum
import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from tilewright.spconv._cloud import IndiceDict
from tilewright.spconv._dense import to_dense


class ConvAlgo(enum.Enum):
    """Layers accept these and ignore them: Tilewright chooses its own kernels."""

    Native = 0
    MaskImplicitGemm = 1
    MaskSplitImplicitGemm = 2


class SparseConvTensor:
    """[rows, channels] features, at int32 `indices` of (batch, axes...) in a grid of `spatial_shape`."""

    # Programs copy these of spconv's from one tensor to another. Nothing here reads them.
    benchmark_record: Any = None
    thrust_allocator: Any = None
    int8_scale: Any = None
    _timer: Any = None

    def __init__(
        self,
        features: Tensor,
        indices: Tensor,
        spatial_shape: Iterable[Any],
        batch_size: int,
        grid: Tensor | None = None,
        voxel_num: Tensor | None = None,
        indice_dict: dict[Any, Any] | None = None,
        benchmark: bool = False,
        permanent_thrust_allocator: bool = False,
        enable_timer: bool = False,
        force_algo: ConvAlgo | None = None,
    ) -> None:
        if not isinstance(features, Tensor) or features.dim() != 2:
            raise TypeError("features must be a tensor of [rows, channels]")
        self._features = features
        self.indices = indices
        sizes = spatial_shape.tolist() if isinstance(spatial_shape, Tensor) else spatial_shape
        self.spatial_shape = [int(size) for size in sizes]
        self.batch_size = batch_size
        self.indice_dict = IndiceDict() if indice_dict is None else indice_dict
        self.grid = grid
        self.voxel_num = voxel_num
        self.benchmark = benchmark
        self.force_algo = force_algo
        check_indices(self)

    @property
    def features(self) -> Tensor:
        return self._features

    @features.setter
    def features(self, features: Tensor) -> None:
        self._features = features

    @property
    def spatial_size(self) -> int:
        return math.prod(self.spatial_shape)

    def replace_feature(self, feature: Tensor) -> "SparseConvTensor":
        """A tensor with the same coordinates and maps."""
        other = object.__new__(type(self))
        vars(other).update(self.__dict__, _features=feature)
        return other

    def shadow_copy(self) -> "SparseConvTensor":
        return self.replace_feature(self._features)

    def find_indice_pair(self, key: Any) -> Any:
        return self.indice_dict.get(key)

    def dense(self, channels_first: bool = True) -> Tensor:
        """A contiguous [batch, channels, *spatial_shape], or [batch, *spatial_shape, channels]."""
        indices, grid = self.indices, [int(self.batch_size), *self.spatial_shape]
        if self._features.shape[0] != indices.shape[0]:
            raise ValueError(f"there are {len(self._features)} rows of features, but {len(indices)} of indices")
        cloud = getattr(self.indice_dict, "cloud", None)
        is_distinct = cloud is not None and cloud.describes(indices) and cloud.repeats.exist is False
        channel_axis = 1 if channels_first else len(grid)
        return to_dense(self._features, indices.to(self._features.device), grid, channel_axis, is_distinct)

    def __add__(self, other: "SparseConvTensor | Tensor") -> "SparseConvTensor":
        """Row by row, whatever the other's coordinates are."""
        return self.replace_feature(
            self._features + (other._features if isinstance(other, SparseConvTensor) else other)
        )

    __radd__ = __add__

    def __repr__(self) -> str:
        return f"SparseConvTensor(features={list(self._features.shape)}, spatial_shape={self.spatial_shape})"


def check_indices(x: SparseConvTensor) -> None:
    """Programs assign to `indices` and `spatial_shape`, so this runs again before a map is made."""
    indices, axes = x.indices, len(x.spatial_shape)
    if not isinstance(indices, Tensor) or indices.dtype != torch.int32:
        raise TypeError(f"indices must be a tensor of int32, not {getattr(indices, 'dtype', type(indices).__name__)}")
    if indices.dim() != 2 or indices.shape[1] != 1 + axes:
        raise ValueError(f"indices has the shape {list(indices.shape)}, but {axes} axes need [rows, {1 + axes}]")
