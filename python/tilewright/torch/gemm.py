"""matmul and linear. Their backward calls them again, so it has a backward too."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tilewright.problems import Activation
from tilewright.torch._activations import NEED_THEIR_INPUT, gradient_before
from tilewright.torch._dispatch import Gradient, Op
from tilewright.torch._multiply import linear_fake, linear_kernel, matmul_fake, matmul_kernel
from tilewright.torch._operands import known


def matmul(a: Tensor, b: Tensor, *, tf32: bool = False) -> Tensor:
    """Like `torch.matmul`. int8 inputs give int32, and float8_e4m3fn ones bfloat16.

    float32 is multiplied in full precision unless `tf32`.
    """
    return _matmul.call((a, b), tf32)


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    residual: Tensor | None = None,
    activation: Activation = "none",
    tf32: bool = False,
) -> Tensor:
    """activation(x @ weight.T + bias + residual), rounded once."""
    if isinstance(weight, Tensor) and weight.dim() == 1:
        # A vector is the weight of one output, which then has no axis.
        bias, residual = (None if each is None else each[..., None] for each in (bias, residual))
        return _linear.call((x, weight[None], bias, residual), activation, tf32).squeeze(-1)
    return _linear.call((x, weight, bias, residual), activation, tf32)


def _as_matrix(tensor: Tensor) -> Tensor:
    return tensor.reshape(math.prod(tensor.shape[:-1]), tensor.shape[-1])


def _sum_to(gradient: Tensor, shape: Sequence[int]) -> Tensor:
    """Like `sum_to_size`, which does not compile if the data decides a batch size."""
    sizes = (1,) * (gradient.dim() - len(shape)) + tuple(shape)
    axes = [i for i, size in enumerate(sizes) if known(size == 1) and not known(gradient.shape[i] == 1)]
    return (gradient.sum(axes, keepdim=True) if axes else gradient).reshape(shape)


def _summed_product(left: Tensor, right: Tensor, shape: torch.Size, tf32: bool) -> Tensor:
    """left.mT @ right, summed over the batches that `shape` was broadcast to."""
    if len(shape) == 2:
        left, right = _as_matrix(left), _as_matrix(right)
    return _sum_to(matmul(left.mT, right, tf32=tf32), shape)


def _widened(operands: Sequence[Tensor | None], gradient: Tensor) -> list[Any]:
    """Only float8 operands differ from their result, whose dtype holds them exactly."""
    return [None if each is None else each.to(gradient.dtype) for each in operands]


def _remember_matmul(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, ctx.tf32 = inputs
    ctx.shapes = a.shape, b.shape
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)


def _matmul_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    a, b = _widened(ctx.saved_tensors, gradient)
    shape_a, shape_b = matrices = ctx.shapes
    if len(shape_b) == 1:
        gradient, b, shape_b = gradient.unsqueeze(-1), None if b is None else b.unsqueeze(-1), (*shape_b, 1)
    if len(shape_a) == 1:
        gradient, a, shape_a = gradient.unsqueeze(-2), None if a is None else a.unsqueeze(-2), (1, *shape_a)
    of_a = of_b = None
    if ctx.needs_input_grad[0]:
        of_a = _sum_to(matmul(gradient, b.mT, tf32=ctx.tf32), shape_a).reshape(matrices[0])
    if ctx.needs_input_grad[1]:
        of_b = _summed_product(a, gradient, shape_b, ctx.tf32).reshape(matrices[1])
    return of_a, of_b, None


def _remember_linear(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, bias, residual, activation, ctx.tf32 = inputs
    ctx.activation = str(activation).lower()  # As the library reads it.
    if ctx.activation in NEED_THEIR_INPUT:
        ctx.save_for_backward(x, weight, bias, residual)
    else:
        ctx.save_for_backward(x, weight, None if ctx.activation == "none" else output)


def _before_activation(ctx: Any, saved: tuple[Tensor, ...], gradient: Tensor) -> Tensor:
    if ctx.activation == "none":
        return gradient
    needs_input = ctx.activation in NEED_THEIR_INPUT
    return gradient_before(ctx.activation, gradient, _linear.call(saved, "none", ctx.tf32) if needs_input else saved[2])


def _linear_backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    saved = ctx.saved_tensors  # Checkpointing gives them only once.
    x, weight = _widened(saved[:2], gradient)
    needed = ctx.needs_input_grad
    gradient = _before_activation(ctx, saved, gradient)
    return (
        matmul(gradient, weight, tf32=ctx.tf32) if needed[0] else None,
        _summed_product(gradient, x, weight.shape, ctx.tf32) if needed[1] else None,
        _as_matrix(gradient).sum(0) if needed[2] else None,
        gradient if needed[3] else None,
        None,
        None,
    )


_matmul = Op("matmul", matmul_kernel, matmul_fake, Gradient(_remember_matmul, _matmul_backward))
_linear = Op("linear", linear_kernel, linear_fake, Gradient(_remember_linear, _linear_backward))
