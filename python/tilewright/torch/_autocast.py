"""What an op does under autocast: what PyTorch's own layer, addition and activation would do, one after another."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tilewright.torch import _device
from tilewright.torch._operands import check_like

_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda value: value,
    "relu": F.relu,
    "relu6": F.relu6,
    "gelu": F.gelu,
    "silu": F.silu,
}


def call(op: str, run: Callable[..., Tensor], arguments: dict[str, Any]) -> Tensor:
    """`run` takes the arguments in their order."""
    if any(isinstance(each, Tensor) and each.dtype == torch.float8_e4m3fn for each in arguments.values()):
        return run(*arguments.values())  # Its bias and residual are bfloat16 in any case.
    dtype = torch.get_autocast_dtype(_device.TYPE)
    lowered = {name: value if name == "residual" else cast(value, dtype) for name, value in arguments.items()}
    residual: Any = arguments.get("residual")
    if not _is_eligible(residual) or residual.dtype == dtype:
        return run(*lowered.values())

    # A kernel would round the residual to the layer's dtype, where PyTorch's addition gives float32.
    activation = str(arguments["activation"]).lower()
    if activation not in _ACTIVATIONS:
        raise ValueError(f"{op}: the activation {activation!r} is none of {', '.join(_ACTIVATIONS)}")
    lowered.update(residual=None, activation="none")
    product = run(*lowered.values())
    check_like(op, "residual", residual, residual.dtype, product.device, product.shape)
    return _ACTIVATIONS[activation](product + residual)


def _is_eligible(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in _DTYPES and value.device.type == _device.TYPE


def cast(value: Any, dtype: torch.dtype) -> Any:
    if not _is_eligible(value) or value.dtype == dtype:
        return value
    if value.requires_grad and not torch.compiler.is_compiling():
        # Autocast keeps one copy of each parameter for a whole region, but only its own ops can reach that cache.
        # This one gives a view of the copy.
        value = torch.einsum("...->...", value)
    return value.to(dtype)
