"""The gradient of an activation that a kernel has fused."""

import math

import torch
from torch import Tensor

NEED_THEIR_INPUT = ("gelu", "silu")
"""These cannot be inverted, and the fused kernel never stored their input."""


def gradient_before(activation: str, gradient: Tensor, known: Tensor) -> Tensor:
    """`known` is the input of an activation that needs it, and the output of any other."""
    if activation in NEED_THEIR_INPUT:
        derivative = torch.ops.aten.gelu_backward if activation == "gelu" else torch.ops.aten.silu_backward
        return derivative(gradient, known)
    return torch.ops.aten.hardtanh_backward(gradient, known, 0, 6 if activation == "relu6" else math.inf)
