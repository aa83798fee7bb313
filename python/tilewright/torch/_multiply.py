"""The kernels of matmul and linear: which operands are read in place, and the launch."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright._core import Plan, gemm_of
from tilewright._strides import dense_strides
from tilewright.problems import Gemm, Type
from tilewright.torch import _device
from tilewright.torch._operands import (
    TYPES,
    Described,
    Kind,
    alignment,
    check_input,
    check_like,
    contiguous,
    kind_of,
    kinds,
    known,
    math_of,
)

_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float8_e4m3fn, torch.int8)
_TYPES: dict[torch.dtype, Type] = {**TYPES, torch.float8_e4m3fn: "e4m3"}
_WIDER_RESULTS = {torch.int8: torch.int32, torch.float8_e4m3fn: torch.bfloat16}


def _broadcast(left: Sequence[int], right: Sequence[int]) -> torch.Size | None:
    try:
        return torch.broadcast_shapes(left, right)
    except RuntimeError:
        return None


def _result(
    op: str, a: Described, b: Described, bias: Described | None, residual: Described | None
) -> tuple[tuple[int, ...], torch.dtype]:
    """Checks the operands, and gives the result's shape and dtype."""
    names = ("a", "b") if op == "matmul" else ("x", "weight")
    check_input(op, names[0], a, _DTYPES)
    check_input(op, names[1], b, _DTYPES)
    check_like(op, names[1], b, a.dtype, a.device)
    left, right = tuple(a.shape), tuple(b.shape if op == "matmul" else b.shape[::-1])
    is_matrix = len(right) == 2 if op == "linear" else len(right) > 0
    batch = _broadcast(left[:-2], right[:-2])
    if not left or not is_matrix or known(left[-1] != right[-2:][0]) or batch is None:
        raise ValueError(f"{op}: cannot multiply {names[0]} of {list(a.shape)} by {names[1]} of {list(b.shape)}")
    shape = (*batch, *left[-2:-1], *right[1:][-1:])
    dtype = _WIDER_RESULTS.get(a.dtype, a.dtype)
    check_like(op, "bias", bias, dtype, a.device, shape[-1:])
    check_like(op, "residual", residual, dtype, a.device, shape)
    return shape, dtype


class _Form(NamedTuple):
    """An operand as matrices: where it is, or in a dense copy of this shape."""

    shape: Sequence[int]
    strides: Sequence[int]
    copy: tuple[int, ...] | None = None

    @property
    def cost(self) -> int:
        return 0 if self.copy is None else math.prod(self.copy)


def _forms(operand: Kind, batch: Sequence[int], vector_axis: int, transposed: bool) -> list[_Form]:
    def form(shape: Sequence[int], strides: Sequence[int], copy: tuple[int, ...] | None) -> _Form:
        sizes, steps = list(shape), list(strides)
        if len(sizes) == 1:
            sizes.insert(vector_axis, 1)
            steps.insert(vector_axis, 0)
        return _Form(sizes[::-1], steps[::-1], copy) if transposed else _Form(sizes, steps, copy)

    own = tuple(operand.shape)
    copies = [own, (*batch, *own[-2:])] if len(own) > 2 else [own]
    dense = [form(each, dense_strides(each), each) for each in copies]
    return [form(own, operand.strides, None), *dense]


def arrange(a: Kind, b: Kind, transposed: bool) -> tuple[Gemm, tuple[int, ...] | None, tuple[int, ...] | None]:
    """The GEMM of a @ b, or of a @ b.T, that copies least, and the shape of each operand's copy if it needs one."""
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    pairs = itertools.product(_forms(a, batch, 0, False), _forms(b, batch, 1, transposed))
    for left, right in sorted(pairs, key=lambda pair: pair[0].cost + pair[1].cost):
        if gemm := gemm_of((_TYPES[a.dtype], left.shape, left.strides), (_TYPES[a.dtype], right.shape, right.strides)):
            break
    assert gemm, "dense copies always serve"
    return gemm, left.copy, right.copy


class _Step(NamedTuple):
    plan: Plan
    device: torch.device
    ordinal: int
    shape: tuple[int, ...]
    strides: list[int]
    dtype: torch.dtype
    workspace_bytes: int
    copy_a: tuple[int, ...] | None
    copy_b: tuple[int, ...] | None


@_device.memoized
def _step(op: str, activation: Any, tf32: bool, *fields: Any) -> _Step:
    a, b, bias, residual = kinds(*fields)
    shape, dtype = _result(op, a, b, bias, residual)
    gemm, copy_a, copy_b = arrange(a, b, transposed=op == "linear")
    in_place = (None if copy_a else a, None if copy_b else b, bias, residual)
    problem = dataclasses.replace(
        gemm,
        math=math_of(dtype, tf32),
        bias=bias is not None,
        residual=residual is not None,
        activation=activation,
        align=alignment(*(each.misalignment for each in in_place if each)),
    )
    plan = _device.context_of(a.device).plan(problem)
    return _Step(plan, a.device, plan.device, shape, dense_strides(shape), dtype, plan.workspace_bytes, copy_a, copy_b)


def _multiply(
    op: str, a: Tensor, b: Tensor, bias: Tensor | None, residual: Tensor | None, activation: str, tf32: bool
) -> Tensor:
    # Every line here counts against the launch.
    plan, device, ordinal, shape, strides, dtype, workspace_bytes, copy_a, copy_b = _step(
        op,
        activation,
        tf32,
        kind_of(a),
        kind_of(b),
        None if bias is None else kind_of(bias),
        None if residual is None else kind_of(residual),
    )
    if copy_a:
        a = a.expand(copy_a).contiguous()
    if copy_b:
        b = b.expand(copy_b).contiguous()
    c = torch.empty_strided(shape, strides, dtype=dtype, device=device)
    stream = _device.current_stream(ordinal)
    workspace = _device.allocate(ordinal, stream, workspace_bytes) if workspace_bytes else None
    try:
        plan.run(
            a.data_ptr(),
            b.data_ptr(),
            c.data_ptr(),
            None if bias is None else bias.data_ptr(),
            None if residual is None else residual.data_ptr(),
            workspace,
            stream,
        )
    finally:
        if workspace is not None:
            _device.free(workspace)
    return c


def matmul_kernel(a: Tensor, b: Tensor, tf32: bool) -> Tensor:
    return _multiply("matmul", a, b, None, None, "none", tf32)


def linear_kernel(
    x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, activation: str, tf32: bool
) -> Tensor:
    return _multiply("linear", x, weight, contiguous(bias), contiguous(residual), activation, tf32)


def matmul_fake(a: Tensor, b: Tensor, tf32: bool) -> Tensor:
    shape, dtype = _result("matmul", a, b, None, None)
    return a.new_empty(shape, dtype=dtype)


def linear_fake(x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor | None, *_: Any) -> Tensor:
    shape, dtype = _result("linear", x, weight, bias, residual)
    return x.new_empty(shape, dtype=dtype)
