"""An ONNX model's convolutions and GEMMs as problems. `python -m tilewright.onnx` writes them as a workload."""

from tilewright.onnx.graph import load
from tilewright.onnx.layers import Findings, find_problems

__all__ = ["Findings", "find_problems", "load"]
