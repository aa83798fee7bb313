"""What convolutions and pools share: their geometry, and finding the route for an input."""

import functools
import operator
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from tilewright.problems import SparseConv
from tilewright.spconv import ops
from tilewright.spconv._cloud import Cloud, IndiceDict
from tilewright.spconv._routes import Route, Strided, Submanifold
from tilewright.spconv.core import SparseConvTensor, check_indices
from tilewright.spconv.modules import SparseModule
from tilewright.torch import sparse_map
from tilewright.torch._handles import would_be_recorded

Sizes: TypeAlias = int | Iterable[int]

_MOST_BATCHES = 2047
_MOST_CELLS = 131072  # Along an axis.
_ROWS_FOR_AN_EMPTY_CLOUD = 65536


class IndiceData(NamedTuple):
    """What a layer leaves under its `indice_key`."""

    route: Route
    cloud: Cloud
    spatial_shape: list[int]
    ksize: list[int]


def along_axes(ndim: int, name: str, sizes: Any, least: int) -> list[int]:
    try:
        values = [operator.index(sizes)] * ndim
    except TypeError:
        values = [operator.index(size) for size in sizes]
    if len(values) != ndim or min(values) < least:
        raise ValueError(f"{name} must be one number or {ndim}, of at least {least}, not {sizes}")
    return values


@functools.cache
def _problem(filter: tuple[int, ...], stride: Any, pad: Any, rows: int) -> SparseConv:
    return SparseConv(type="f16", c=1, k=1, filter=filter, stride=stride, pad=pad, rows=rows)


class WindowModule(SparseModule):
    """A module that slides a window over a cloud."""

    def __init__(
        self,
        ndim: int,
        kernel_size: Sizes,
        stride: Sizes,
        padding: Sizes,
        dilation: Sizes,
        indice_key: Any,
        name: str | None,
    ) -> None:
        super().__init__(name)
        if ndim not in (2, 3):
            raise NotImplementedError(f"{type(self).__name__}: Tilewright has layers of 2 and 3 axes, not {ndim}")
        self.ndim = ndim
        self.kernel_size = along_axes(ndim, "kernel_size", kernel_size, 1)
        self.stride = along_axes(ndim, "stride", stride, 1)
        self.padding = along_axes(ndim, "padding", padding, 0)
        self.dilation = along_axes(ndim, "dilation", dilation, 1)
        self.indice_key = indice_key
        self._planned: dict[str, int] = {}  # DataParallel's copies of the layer share it.

    def extra_repr(self) -> str:
        names = ("kernel_size", "stride", "padding", "dilation", "indice_key")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)

    def _refuse_dilation(self) -> None:
        if max(self.dilation) > 1:
            raise NotImplementedError(f"{type(self).__name__}: only submanifold layers can have a dilation")

    def _check_features(self, features: Tensor, route: Route) -> None:
        map = route.map
        if features.dim() != 2 or features.shape[0] != map.input_rows or features.device != map.device:
            raise ValueError(
                f"{type(self).__name__}: the features are {list(features.shape)} on {features.device}, but the "
                f"indices have {map.input_rows} rows on {map.device}"
            )

    # These give the route, and a tensor with the output's coordinates and keys. They do not look at features.

    def _submanifold(self, x: SparseConvTensor) -> tuple[Route, SparseConvTensor]:
        cloud = self._cloud_of(x)
        geometry = tuple(self.kernel_size), tuple(self.dilation)
        route = cloud.routes.get(geometry)
        if route is None:
            filter, dilation = geometry
            route = cloud.routes[geometry] = Submanifold(cloud, self._problem_for(x, filter, 1, None), dilation)
        key = self.indice_key
        is_new = key is not None and key not in x.indice_dict
        if is_new or cloud.indices is not x.indices:
            entry = {key: IndiceData(route, cloud, x.spatial_shape, self.kernel_size)} if is_new else {}
            x = _moved(x, cloud, x.spatial_shape, entry)
        return route, x

    def _strided(self, x: SparseConvTensor) -> tuple[Route, SparseConvTensor]:
        cloud, grid = self._cloud_of(x), tuple(map(int, x.spatial_shape))
        geometry = tuple(self.kernel_size), tuple(self.stride), tuple(self.padding)
        route = cloud.routes.get((*geometry, grid))
        if route is None or not route.outputs.describes(route.outputs.indices):
            route = cloud.routes[(*geometry, grid)] = Strided(
                cloud, cloud.indices, self._problem_for(x, *geometry), grid
            )
        shape = ops.get_conv_output_size(grid, *geometry, self.dilation)
        return route, _moved(x, route.outputs, shape, self._new_entry(x, route, cloud))

    def _inverse(self, x: SparseConvTensor) -> tuple[Route, SparseConvTensor]:
        name, key = type(self).__name__, self.indice_key
        entry = x.indice_dict.get(key)
        if entry is None or not isinstance(entry.route, Strided):
            raise ValueError(f"{name}: no strided layer before it has the indice_key {key!r}")
        if entry.ksize != self.kernel_size:
            raise ValueError(f"{name}: its kernel_size is {self.kernel_size}, but that of {key!r} is {entry.ksize}")
        return entry.route.inverse, _moved(x, entry.cloud, entry.spatial_shape, {})

    def _upsampled(self, x: SparseConvTensor, output_padding: list[int]) -> tuple[Route, SparseConvTensor]:
        """As a layer of stride 1 on cells that lie `stride` apart. Its filter has to be reversed."""
        cloud, filter = self._cloud_of(x), tuple(self.kernel_size)
        shape = ops.get_deconv_output_size(
            x.spatial_shape, filter, self.stride, self.padding, self.dilation, output_padding
        )
        pad = tuple(size - 1 - own for size, own in zip(filter, self.padding, strict=True))
        grid = tuple(cells + size - 1 - 2 * own for cells, size, own in zip(shape, filter, pad, strict=True))
        problem = self._problem_for(x, filter, 1, pad)
        route = Strided(cloud, cloud.indices * cloud.indices.new_tensor([1, *self.stride]), problem, grid)
        return route, _moved(x, route.outputs, shape, self._new_entry(x, route, cloud))

    def _new_entry(self, x: SparseConvTensor, route: Route, cloud: Cloud) -> dict[Any, IndiceData]:
        key = self.indice_key
        if key is not None and key in x.indice_dict:
            raise ValueError(f"{type(self).__name__}: an earlier layer has the indice_key {key!r} too")
        return {} if key is None else {key: IndiceData(route, cloud, x.spatial_shape, self.kernel_size)}

    def _cloud_of(self, x: SparseConvTensor) -> Cloud:
        cloud = getattr(x.indice_dict, "cloud", None)
        if cloud is None or not cloud.describes(x.indices):
            check_indices(x)
            if not isinstance(x.indice_dict, IndiceDict):
                x.indice_dict = IndiceDict(x.indice_dict)
            cloud = x.indice_dict.cloud = Cloud(x.indices)
        return cloud

    def _problem_for(self, x: SparseConvTensor, filter: tuple[int, ...], stride: Any, pad: Any) -> SparseConv:
        """Checks that `x` can have a map. Kernels are chosen for the first cloud's size, and serve all later ones."""
        name, indices = type(self).__name__, x.indices
        if would_be_recorded():
            raise NotImplementedError(f"{name} cannot be exported or traced: its rows depend on its input's values")
        if indices.shape[1] != 1 + self.ndim or len(x.spatial_shape) != self.ndim:
            raise ValueError(f"{name} has {self.ndim} axes, but its input's spatial_shape is {x.spatial_shape}")
        if max(x.spatial_shape) > _MOST_CELLS or (not torch.is_tensor(x.batch_size) and x.batch_size > _MOST_BATCHES):
            raise ValueError(
                f"{name}: batch_size is {x.batch_size} and spatial_shape {x.spatial_shape}, but the limits are "
                f"{_MOST_BATCHES} and {_MOST_CELLS} along each axis"
            )
        if not self._planned:
            self._planned["rows"] = sparse_map.rounded(indices.shape[0] or _ROWS_FOR_AN_EMPTY_CLOUD)
        return _problem(filter, stride, pad, self._planned["rows"])


def _moved(x: SparseConvTensor, cloud: Cloud, shape: list[int], entry: dict[Any, IndiceData]) -> SparseConvTensor:
    """Keys reach only the tensors that derive from the one that they were added to."""
    moved, keys = x.shadow_copy(), IndiceDict(x.indice_dict)
    keys.update(entry)
    keys.cloud = cloud
    moved.indices, moved.spatial_shape, moved.indice_dict = cloud.indices, shape, keys
    return moved
