"""A context plans problems for one GPU, from a cache file where it can."""

import os
import warnings
from collections.abc import Callable

from tilewright import _core, _nvrtc


def _warn(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=2)


class Context(_core.Context):
    """Thread-safe. `cache` is a cache file or a pack; left out, it is the file that `tilewright tune` writes by
    default, and after that the H100 cache in the library. Raises Error if there is no driver or no such GPU.
    """

    def __init__(
        self,
        cache: str | os.PathLike[str] | None = None,
        *,
        device: int | None = None,
        workspace_limit_bytes: int | None = None,
        dependent_launch: bool = True,
        on_warning: Callable[[str], None] = _warn,
    ) -> None:
        _nvrtc.load()
        super().__init__(cache, device, workspace_limit_bytes, dependent_launch, on_warning)
