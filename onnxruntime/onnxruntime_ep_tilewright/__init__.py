"""Tilewright as a plugin execution provider of ONNX Runtime."""

from pathlib import Path

from onnxruntime_ep_tilewright import _nvrtc

__all__ = ["get_ep_name", "get_ep_names", "get_library_path"]


def get_library_path() -> str:
    """For `onnxruntime.register_execution_provider_library`. It also loads NVRTC, where the library then finds it."""
    _nvrtc.load()
    return str(Path(__file__).with_name("libonnxruntime_ep_tilewright.so"))


def get_ep_name() -> str:
    """The `ep_name` of the devices that it offers."""
    return "TilewrightExecutionProvider"


def get_ep_names() -> list[str]:
    return [get_ep_name()]
