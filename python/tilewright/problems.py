"""Problems: everything about an operation that decides which kernel is best.

The fields are those of a workload file (docs/workloads.md). The library checks them when it is given the problem.
"""

import json
import os
from dataclasses import dataclass
from typing import ClassVar, Literal, TypeAlias

from tilewright._core import Expression
from tilewright._json import to_text

Type: TypeAlias = Literal["f16", "bf16", "f32", "s8", "s32", "u8", "u4", "e4m3"]
Math: TypeAlias = Literal["native", "tf32", "ffma", "f16"]
Activation: TypeAlias = Literal["none", "relu", "relu6", "gelu", "silu"]
WeightLayout: TypeAlias = Literal["krsc", "kcrs", "vck", "torchsparse"]
Sizes: TypeAlias = int | tuple[int, ...]
"""One number for all axes, or one for each."""


@dataclass(frozen=True, kw_only=True)
class _Operator:
    op: ClassVar[str]
    type: Type
    out: Type | None = None
    math: Math = "native"
    bias: bool = False
    residual: bool = False
    activation: Activation = "none"
    align: int = 16
    epilogue: Expression | str | None = None

    def __post_init__(self) -> None:
        # As text, it compares equal to what a plan gives back.
        if isinstance(self.epilogue, Expression):
            object.__setattr__(self, "epilogue", str(self.epilogue))


@dataclass(frozen=True, kw_only=True)
class Gemm(_Operator):
    """C[m,n] = activation(alpha op(A) op(B) + bias[col] + beta residual), row-major, `batch` times."""

    op = "gemm"
    m: int
    n: int
    k: int
    batch: int = 1
    trans_a: bool = False
    trans_b: bool = False
    lda: int | None = None
    ldb: int | None = None
    ldc: int | None = None
    stride_a: int | None = None
    stride_b: int | None = None
    stride_c: int | None = None
    intermediate: bool = False


@dataclass(frozen=True, kw_only=True)
class Conv2d(_Operator):
    """Cross-correlation of `n` images of h x w x c with `k` filters."""

    op = "conv2d"
    n: int
    h: int
    w: int
    c: int
    k: int
    filter: Sizes = 1
    stride: Sizes = 1
    dilation: Sizes = 1
    pad: Sizes = 0
    groups: int = 1
    layout: Literal["nhwc", "nchw64"] = "nhwc"
    intermediate: bool = False


@dataclass(frozen=True, kw_only=True)
class SparseConv(_Operator):
    """A sparse layer from `c` channels to `k`. It is tuned on `coords`, an .npy file, or on a generated cloud."""

    op = "sparse_conv"
    c: int
    k: int
    filter: Sizes = 3
    stride: Sizes = 1
    pad: Sizes | None = None
    transposed: bool = False
    rows: int = 100_000
    neighbours: float = 0
    coords: str | os.PathLike[str] | None = None
    gradient: Literal["none", "input", "weight"] = "none"


Problem: TypeAlias = Gemm | Conv2d | SparseConv

_OPERATORS = {"gemm": Gemm, "conv2d": Conv2d, "sparse_conv": SparseConv}


def _encode(problem: Problem) -> str:
    if not isinstance(problem, _Operator):
        raise TypeError(f"expected a Gemm, Conv2d or SparseConv, not {type(problem).__name__}")
    fields = {key: value for key, value in vars(problem).items() if value is not None and key != "coords"}
    return to_text({"op": problem.op, **fields})


def _decode(text: str) -> Problem:
    fields = json.loads(text)
    kind = _OPERATORS[fields.pop("op")]
    fields.update({key: tuple(value) for key, value in fields.items() if isinstance(value, list)})
    problem: Problem = kind(**fields)
    return problem
