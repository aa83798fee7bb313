"""As much of `cumm.tensorview` as it takes to feed the voxelizer and to read its results."""

from typing import Any


class Tensor:
    """A NumPy array."""

    def __init__(self, array: Any) -> None:
        self._array = array

    @property
    def shape(self) -> list[int]:
        return list(self._array.shape)

    def numpy(self) -> Any:
        return self._array.copy()

    def numpy_view(self) -> Any:
        return self._array


def from_numpy(array: Any) -> Tensor:
    return Tensor(array)
