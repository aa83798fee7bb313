"""What is known of one tensor of coordinates. It travels with the sparse tensors that have them."""

from typing import Any

import torch
from torch import Tensor

from tilewright.spconv._duplicates import Duplicates
from tilewright.torch.sparse_map import SparseMap


class Repeats:
    """Whether a cloud has duplicates, which any of its maps can tell. Routes keep this and not the cloud, which keeps
    them: in a cycle, their memory would have to wait for the garbage collector."""

    def __init__(self, indices: Tensor, is_distinct: bool) -> None:
        self.exist = False if is_distinct else None
        self._indices = indices
        self._found: Duplicates | None = None

    def learn(self, map: SparseMap) -> None:
        if self.exist is None:
            self.exist = map._summary().has_duplicates

    def find(self, map: SparseMap) -> Duplicates | None:
        self.learn(map)
        if self.exist and self._found is None:
            with torch.inference_mode(False):
                self._found = Duplicates(self._indices)
        return self._found


class Cloud:
    def __init__(self, indices: Tensor, is_distinct: bool = False) -> None:
        if indices.is_inference():
            # Such a tensor does not count its changes, so its maps could go stale unseen. A plain copy counts them.
            with torch.inference_mode(False):
                indices = indices.clone()
        self.indices = indices
        self.repeats = Repeats(indices, is_distinct)
        self.routes: dict[tuple[Any, ...], Any] = {}
        self._version = indices._version

    def describes(self, indices: Tensor) -> bool:
        return indices is self.indices and indices._version == self._version


class IndiceDict(dict[Any, Any]):
    """A tensor's `indice_dict`. Programs that build a tensor from another's parts pass it on, and with it the cloud."""

    cloud: Cloud | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Maps cannot be copied or saved, so a deep copy or a pickle starts without them."""
        return IndiceDict, ()
