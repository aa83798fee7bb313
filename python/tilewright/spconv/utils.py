"""The voxelizer. It uses no GPU, so a data loader's processes can run it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tilewright.spconv.tensorview import Tensor


class Point2VoxelCPU3d:
    """Groups points by voxel. Voxels come in the order of their first points, and the first to come are kept."""

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
    ) -> None:
        # Which voxel a point on a border falls in depends on these being float32.
        self._size = np.asarray(vsize_xyz, np.float32)
        bounds = np.asarray(coors_range_xyz, np.float32)
        if self._size.shape != (3,) or not (self._size > 0).all():
            raise ValueError(f"vsize_xyz must be three positive sizes, not {vsize_xyz}")
        if bounds.shape != (6,) or not (bounds[:3] < bounds[3:]).all() or not np.isfinite(bounds).all():
            raise ValueError(
                f"coors_range_xyz must be the lowest x, y and z and then the highest, not {coors_range_xyz}"
            )
        if num_point_features < 3 or max_num_voxels < 1 or max_num_points_per_voxel < 1:
            raise ValueError("a point needs at least 3 features, and the limits on voxels and points must be positive")
        self._origin = bounds[:3]
        self.grid_size = [int(float(cells) + 0.5) for cells in (bounds[3:] - self._origin) / self._size][::-1]
        self._features = num_point_features
        self._max_voxels = max_num_voxels
        self._max_points = max_num_points_per_voxel

    def point_to_voxel(self, points: Any, clear_voxels: bool = True) -> tuple[Tensor, Tensor, Tensor]:
        """From [points, features] that start with x, y and z, in an array or a tensorview.

        Gives the voxels' points, padded with zeros; their (z, y, x); and their numbers of points.
        """
        points = points.numpy_view() if hasattr(points, "numpy_view") else np.asarray(points)
        if points.ndim != 2 or points.shape[1] != self._features:
            raise ValueError(f"points has the shape {list(points.shape)}, but needs [points, {self._features}]")
        cells = np.floor((points[:, :3] - self._origin) / self._size)[:, ::-1]
        inside = np.flatnonzero(((cells >= 0) & (cells < self.grid_size)).all(axis=1))
        cells = cells[inside].astype(np.int32)

        keys = np.ravel_multi_index(tuple(cells.T), self.grid_size)
        by_cell = np.argsort(keys, kind="stable")
        starts = np.flatnonzero(np.diff(keys[by_cell], prepend=-1))
        kept = np.argsort(by_cell[starts])[: self._max_voxels]
        counts = np.minimum(np.diff(starts, append=len(keys))[kept], self._max_points)

        voxel, slot = np.nonzero(np.arange(self._max_points) < counts[:, None])
        voxels = np.zeros((len(kept), self._max_points, self._features), np.float32)
        voxels[voxel, slot] = points[inside[by_cell[starts[kept][voxel] + slot]]]
        return Tensor(voxels), Tensor(cells[by_cell[starts[kept]]]), Tensor(counts.astype(np.int32))
