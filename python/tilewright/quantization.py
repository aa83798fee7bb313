"""A model's quantization numbers. docs/arithmetic.md has the formula."""

from dataclasses import dataclass
from typing import Any, TypeAlias

Quantized: TypeAlias = tuple[float, int]
"""(scale, zero_point), where real = scale * (code - zero_point)."""


def _plain(value: Any) -> Any:
    """Copies numbers out of tensors, arrays and lists."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


@dataclass(frozen=True, kw_only=True)
class Quantization:
    """`weight_scales` has one value, or one for each output column. Lists may be given as arrays or tensors."""

    input: Quantized = (1.0, 0)
    weight_scales: Any = 1.0
    output: Quantized = (1.0, 0)
    int_bias: Any = ()
    float_bias: Any = ()
    residual: Quantized = (1.0, 0)
    intermediate: Quantized | None = None
    low: int | None = None
    high: int | None = None

    def __post_init__(self) -> None:
        fields = vars(self)
        fields.update({name: _plain(value) for name, value in fields.items()})
        if not isinstance(self.weight_scales, tuple):
            fields["weight_scales"] = (self.weight_scales,)
