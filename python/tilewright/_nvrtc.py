"""Finds the NVRTC that pip, conda, PyTorch or the CUDA toolkit installed."""

import functools
import os

from cuda import pathfinder


@functools.cache
def load() -> str | None:
    """Loads it into this process, where the library then finds it by name, and gives its path."""
    if os.environ.get("TILEWRIGHT_NVRTC"):
        return None
    try:
        return pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path
    except pathfinder.DynamicLibNotFoundError:
        return None  # A pack needs none. The library says so when something must be compiled.
