"""Sparse maps in PyTorch's memory and on its stream. docs/sparse.md says what they hold.

Coordinates are int32 rows of (batch, x, y, z) or (batch, x, y). With a `count` tensor, only that many rows are used.
`neighbours`, the mean of occupied cells in a row's window, only helps to choose kernels.
"""

import dataclasses
import functools
import json
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright import _core
from tilewright._json import to_text
from tilewright.problems import SparseConv
from tilewright.torch import _device
from tilewright.torch._dispatch import outside_graphs
from tilewright.torch._handles import Handled


class Origin(NamedTuple):
    """All that it takes to make a map again, in forms that an op can take."""

    source: Tensor
    """The coordinates, or the table."""
    row_count: Tensor | None
    kind: str
    """The method of `Context` that makes it."""
    options: str
    """That method's other arguments, as JSON."""
    neighbours: float
    transposed: bool = False


class SparseMap(Handled):
    """Keep it as long as a CUDA graph uses it. A layer's input has `input_rows` rows, and its output has `rows`."""

    def __init__(self, core: _core.SparseMap, origin: Origin, layer: SparseConv) -> None:
        self._core = core
        self._origin = origin
        self._layer = layer  # Its geometry and cloud count; each call fills in the rest.
        self.device = origin.source.device
        self.input_rows = core.input_capacity
        self.rows = core.output_capacity
        self._reverse: SparseMap | None = None
        self._register()

    @property
    def coords(self) -> Tensor:
        """The coordinates of the output rows."""
        return torch.from_dlpack(self._core.coords)

    @property
    def count(self) -> Tensor | None:
        """How many of `rows` are in use, or None if all are."""
        count = self._core.count
        return None if count is None else torch.from_dlpack(count)

    @outside_graphs
    def transposed(self) -> "SparseMap":
        """The map from this one's outputs back to its inputs."""
        return self._transposed()

    def _transposed(self) -> "SparseMap":
        core = self._core.transposed(_stream(self.device))
        return type(self)(core, self._origin._replace(transposed=not self._origin.transposed), _reversed(self._layer))

    def _shared_transpose(self) -> "SparseMap":
        """One for all the layers on this map."""
        if self._reverse is None:
            self._reverse = self._transposed()
        elif self._origin.row_count is not None and not self._origin.transposed:
            self._reverse.rebuild()  # This map may have been.
        return self._reverse

    def _summary(self) -> _core.CloudSummary:
        return self._core.summary(_stream(self.device))

    @outside_graphs
    def table(self) -> Tensor:
        """int32 [rows, volume] input rows, with -1 for an absent one."""
        table = torch.full((self.rows, self._core.volume), -1, dtype=torch.int32, device=self.device)
        self._core.write_table(table, _stream(self.device))
        return table

    @outside_graphs
    def rebuild(self) -> None:
        """Builds it again from what its coordinates and count hold by then. A CUDA graph can capture this."""
        self._core.rebuild(_stream(self.device))

    @outside_graphs
    def check(self) -> int:
        """Waits, and gives the number of rows in use. Raises InputError if the last build met a fault."""
        return self._core.rows(_stream(self.device))


class _FrameMap(SparseMap):
    """No graph is compiled with it, so it takes a handle only if an op comes to need one."""

    def _register(self) -> None:
        pass

    @functools.cached_property
    def handle(self) -> int:  # type: ignore[override]
        super()._register()
        return vars(self)["handle"]


@outside_graphs
def submanifold(
    coords: Tensor,
    filter: int | Sequence[int] = 3,
    *,
    pad: int | Sequence[int] | None = None,
    count: Tensor | None = None,
    neighbours: float = 0,
) -> SparseMap:
    """A map whose outputs are its inputs."""
    return _new("submanifold", coords, count, neighbours, filter=filter, pad=pad)


@outside_graphs
def downsample(
    coords: Tensor,
    filter: int | Sequence[int],
    stride: int | Sequence[int],
    *,
    pad: int | Sequence[int] | None = None,
    grid: int | Sequence[int] | None = None,
    count: Tensor | None = None,
    capacity: int | None = None,
    neighbours: float = 0,
) -> SparseMap:
    """A map with an output wherever output * stride - pad + offset is an input.

    With the `grid` of the inputs, it drops the outputs that a dense convolution lacks, as other libraries do.
    """
    options = {"filter": filter, "stride": stride, "pad": pad, "grid": grid, "capacity": capacity}
    return _new("downsample", coords, count, neighbours, **options)


@outside_graphs
def map_from_table(
    table: Tensor,
    input_rows: int,
    filter: int | Sequence[int] = 3,
    *,
    torchsparse_order: bool = False,
    count: Tensor | None = None,
    neighbours: float = 0,
) -> SparseMap:
    """A map from int32 [rows, volume] input rows, with -1 for an absent one.

    The tables of TorchSparse and of Paddle need `torchsparse_order`. It says nothing of the weight's layout.
    """
    options = {"input_rows": input_rows, "filter": filter, "torchsparse_order": torchsparse_order}
    return _new("map_from_table", table, count, neighbours, **options)


def for_one_frame(coords: Tensor, layer: SparseConv, grid: Sequence[int] | None = None) -> SparseMap:
    """For tilewright.spconv: a downsampling of `grid` with the `layer`'s geometry, or with no grid a submanifold map.

    It takes `coords` on trust, allows duplicates, keeps no scratch, and waits only for a number of rows.
    """
    device, coords = coords.device, coords.contiguous()
    context, allocate = _device.context_of(device), _allocator(device)
    kind = "submanifold" if grid is None else "downsample"
    strided = {} if grid is None else {"stride": layer.stride, "grid": grid}
    core = getattr(context, kind)(
        (coords.data_ptr(), coords),
        filter=layer.filter,
        pad=layer.pad,
        allocate=allocate,
        allocate_scratch=allocate,
        wait=False,
        allow_duplicates=True,
        stream=_stream(device),
        **strided,
    )
    return _FrameMap(core, Origin(coords, None, kind, "", 0.0), layer)


def rounded(rows: int) -> int:
    """Frames of about one size share their plans."""
    return 2 ** round(math.log2(max(rows, 1)))


@functools.cache
def _allocator(device: torch.device) -> Callable[[int], tuple[int, Tensor]]:
    def allocate(size: int) -> tuple[int, Tensor]:
        memory = torch.empty(size, dtype=torch.uint8, device=device)
        return memory.data_ptr(), memory

    return allocate


@functools.lru_cache(maxsize=4096)
def _reversed(layer: SparseConv) -> SparseConv:
    return dataclasses.replace(layer, transposed=not layer.transposed)


def _stream(device: torch.device) -> int:
    return _device.current_stream(device.index)


def _new(kind: str, source: Tensor, count: Tensor | None, neighbours: float, **options: Any) -> SparseMap:
    return build(Origin(source, count, kind, to_text(options), float(neighbours)))


def build(origin: Origin) -> SparseMap:
    """Makes a map from what the origin's tensors hold now."""
    device, options = origin.source.device, json.loads(origin.options)
    make = getattr(_device.context_of(device), origin.kind)
    # A map with a count is rebuilt from the caller's own tensor, so a copy would not do.
    source = origin.source.contiguous() if origin.row_count is None else origin.source
    core = make(source.detach(), count=origin.row_count, allocate=_allocator(device), stream=_stream(device), **options)
    made = SparseMap(core, origin._replace(source=source, transposed=False), _layer(origin, options))
    return made.transposed() if origin.transposed else made


def _layer(origin: Origin, options: dict[str, Any]) -> SparseConv:
    rows, columns = origin.source.shape
    axes = 3 if origin.kind == "map_from_table" else columns - 1
    geometry = {name: tuple(value) if isinstance(value, list) else value for name, value in options.items()}
    filter: Any = geometry["filter"]
    return SparseConv(
        type="f16",
        c=1,
        k=1,
        filter=filter if isinstance(filter, tuple) else (filter,) * axes,
        stride=geometry.get("stride", 1),
        pad=geometry.get("pad"),
        rows=rounded(rows),
        neighbours=origin.neighbours,
    )
