"""How a call reaches its kernel.

PyTorch's dispatcher takes several times as long as a launch to reach a kernel written in Python. So a call goes
through it only if something there would act on it: a compiler, a tracer, a mode or a tensor subclass.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

from tilewright.torch import _autocast, _device

_Function = TypeVar("_Function", bound=Callable[..., Any])
_LIBRARY = torch.library.Library("tilewright", "FRAGMENT")
_PLAIN = (Tensor, torch.nn.Parameter)
_AUTOCAST_KEYS = torch.DispatchKeySet(torch.DispatchKey.AutocastCUDA).add(torch.DispatchKey.AutocastCPU)
_is_compiling = torch.compiler.is_compiling
_has_torch_function = torch.overrides.has_torch_function
_dispatch_modes = torch._C._len_torch_dispatch_stack
_is_transformed = torch._C._are_functorch_transforms_active
_is_tracing = torch._C._is_tracing
is_autocast = torch._C._is_any_autocast_enabled


def needs_dispatcher(tensors: tuple[Tensor | None, ...]) -> bool:
    if (
        _is_compiling()
        or _has_torch_function(tensors)
        or _dispatch_modes()
        or _is_transformed()
        or _is_tracing()
        or forward_ad._current_level >= 0
    ):
        return True
    for tensor in tensors:
        if tensor is not None and (type(tensor) not in _PLAIN or tensor.is_meta or tensor.is_neg()):
            return True
    return False


class Gradient(NamedTuple):
    """As `torch.library.register_autograd` takes them."""

    remember: Callable[..., None]
    backward: Callable[..., Any]


class Op:
    """torch.ops.tilewright.NAME. Its schema is `kernel`'s signature, in which the tensors come first."""

    def __init__(
        self,
        name: str,
        kernel: Callable[..., Tensor],
        fake: Callable[..., Tensor],
        gradient: Gradient | None = None,
        autocasts: bool = True,
    ) -> None:
        remember, backward = gradient or _refusal(name)
        _LIBRARY.define(name + torch.library.infer_schema(kernel, mutates_args=()), tags=torch.Tag.pt2_compliant_tag)
        _LIBRARY.impl(name, kernel, "CompositeExplicitAutograd")
        torch.library.register_fake(f"tilewright::{name}", fake, lib=_LIBRARY)
        torch.library.register_autograd(f"tilewright::{name}", backward, setup_context=remember, lib=_LIBRARY)

        def forward(ctx: Any, *inputs: Any) -> Tensor:
            output = kernel(*inputs)
            remember(ctx, inputs, output)
            return output

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        self._name = name
        self._autocasts = autocasts
        self._parameters = tuple(inspect.signature(kernel).parameters)
        self._kernel = kernel
        self._recorded = cast(Any, type(f"tilewright_{name}", (torch.autograd.Function,), methods)).apply
        self._registered = getattr(torch.ops.tilewright, name).default
        if autocasts:
            for key in ("AutocastCUDA", "AutocastCPU"):
                _LIBRARY.impl(name, self._autocast_kernel, key)

    def call(self, tensors: tuple[Tensor | None, ...], *others: Any) -> Tensor:
        if is_autocast() and self._autocasts:
            count = len(tensors)
            return self._with_autocast(lambda *cast: self._call(cast[:count], cast[count:]), (*tensors, *others))
        return self._call(tensors, others)

    def _autocast_kernel(self, *arguments: Any) -> Tensor:
        """For a call that starts at the dispatcher, as those of an exported program do."""

        def run(*cast: Any) -> Tensor:
            with torch._C._ExcludeDispatchKeyGuard(_AUTOCAST_KEYS):
                return self._registered(*cast)

        return self._with_autocast(run, arguments)

    def _with_autocast(self, run: Callable[..., Tensor], arguments: tuple[Any, ...]) -> Tensor:
        if not torch.is_autocast_enabled(_device.TYPE):
            return run(*arguments)
        return _autocast.call(self._name, run, dict(zip(self._parameters, arguments, strict=True)))

    def _call(self, tensors: tuple[Tensor | None, ...], others: tuple[Any, ...]) -> Tensor:
        if needs_dispatcher(tensors):
            return self._dispatch(tensors, others)
        is_recorded = torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors)
        return (self._recorded if is_recorded else self._kernel)(*tensors, *others)

    def _dispatch(self, tensors: tuple[Tensor | None, ...], others: tuple[Any, ...]) -> Tensor:
        for tensor in tensors:
            if tensor is None:
                continue
            if not torch.overrides.is_tensor_like(tensor):
                raise TypeError(f"{self._name}: expected a tensor, not {type(tensor).__name__}")
            # PyTorch would take the tangent of the result for zero.
            if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
                raise NotImplementedError(f"tilewright.torch.{self._name} has no forward-mode derivative")
        return self._registered(*tensors, *others)


def outside_graphs(function: _Function) -> _Function:
    """Like torch.compiler.disable, but it imports the compiler, which takes seconds, only when it is called."""
    return cast(_Function, torch._disable_dynamo(function))


@torch.library.custom_op("tilewright::no_backward", mutates_args=())
def _no_backward(gradient: Tensor, shape: list[int], dtype: torch.dtype, op: str) -> Tensor:
    raise NotImplementedError(f"tilewright.torch.{op} has no backward; call it under torch.no_grad(), or detach()")


@_no_backward.register_fake
def _(gradient: Tensor, shape: list[int], dtype: torch.dtype, op: str) -> Tensor:
    return gradient.new_empty(shape, dtype=dtype)


def _refusal(name: str) -> Gradient:
    """The refusal is an op too, because torch.compile traces a backward even if nobody will run it."""

    def remember(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.kinds = [(each.shape, each.dtype) if isinstance(each, Tensor) else None for each in inputs]

    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        pairs = zip(ctx.kinds, ctx.needs_input_grad, strict=False)
        return tuple(_no_backward(gradient, *kind, name) if kind and needed else None for kind, needed in pairs)

    return Gradient(remember, backward)
