"""A convolution with the batch norm, the addition and the activation that follow it, for inference."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tilewright._core import PackedWeights, Plan
from tilewright.problems import SparseConv
from tilewright.spconv import constants
from tilewright.spconv._routes import Route
from tilewright.spconv.conv import SparseConvolution
from tilewright.torch import _device
from tilewright.torch._operands import TYPES, check_input, check_like, math_of
from tilewright.torch._sparse_layer import DTYPES
from tilewright.torch.sparse_map import SparseMap
from tilewright.torch.weights import Packer


class Activation(NamedTuple):
    formula: str
    """As an epilogue spells it, with {} for its argument."""
    function: Callable[[Tensor], Tensor]


class _Prepared(NamedTuple):
    weights: PackedWeights
    columns: tuple[int, int]
    """The addresses of each channel's scale and shift."""
    owners: tuple[Tensor, ...]


class FusedLayer:
    """It prepares its numbers once, and again when it sees that the modules' have changed."""

    def __init__(self, conv: SparseConvolution) -> None:
        self.conv = conv
        self.route = conv._route
        self.norm: Any = None
        self.add: Any = None
        self.activation: Activation | None = None
        self.forget()

    def forget(self) -> None:
        self._prepared: dict[tuple[torch.dtype, bool], Any] = {}
        self._watched: list[Tensor] = []
        self._weight: Tensor | None = None
        self._stamp: Any = None

    def run(self, route: Route | None, x: Tensor, residual: Any = None) -> Tensor:
        self.conv._check_input(x, route)
        if self._current_stamp() != self._stamp:
            self._watch()
        if torch.is_autocast_enabled(_device.TYPE):
            x = x.to(torch.get_autocast_dtype(_device.TYPE))
        elif x.dtype != self._stamp[1] and (route is None or self._stamp[1] != torch.float32):
            raise TypeError(f"{type(self.conv).__name__}: the weight is {self._stamp[1]}, but the input {x.dtype}")
        if route is None:
            y = self._multiply(x)
        elif residual is None or (route.keeps_rows and self._can_add(residual, route.map, x)):
            return route.run(self._convolve, x, residual, self.activation)
        else:
            y = self.add(route.run(self._convolve, x, None, None), residual)
        return y if self.activation is None else self.activation.function(y)

    def _current_stamp(self) -> tuple[Any, ...]:
        weight: Any = self.conv._parameters["weight"]
        return weight.data_ptr(), weight.dtype, [tensor._version for tensor in self._watched]

    def _watch(self) -> None:
        self.forget()
        modules = [module for module in (self.conv, self.norm) if module is not None]
        tensors = [tensor for module in modules for tensor in (*module.parameters(), *module.buffers())]
        self._watched = [tensor for tensor in tensors if not tensor.is_inference()]
        self._weight = self.conv.weight.detach()  # While this lives, no other weight can come to have its address.
        self._stamp = self._current_stamp()

    def _can_add(self, residual: Any, map: SparseMap, x: Tensor) -> bool:
        output = (map.rows, self.conv.out_channels), x.dtype, map.device
        return isinstance(residual, Tensor) and (residual.shape, residual.dtype, residual.device) == output

    def _scale_and_shift(self) -> tuple[Tensor, Tensor]:
        """In float32. They take the layer's sums to the batch norm's output."""
        conv, norm = self.conv, self.norm
        scale = conv.weight.new_ones(conv.out_channels, dtype=torch.float32)
        shift = torch.zeros_like(scale) if conv.bias is None else conv.bias.detach().float()
        if norm is not None:
            scale = (norm.running_var.float() + norm.eps).rsqrt()
            if norm.weight is not None:
                scale = scale * norm.weight.detach()
            shift = (shift - norm.running_mean) * scale
            if norm.bias is not None:
                shift = shift + norm.bias.detach()
        check_like(type(conv).__name__, "the bias or batch norm", shift, scale.dtype, scale.device, [conv.out_channels])
        return scale.float().contiguous(), shift.float().contiguous()

    def _multiply(self, x: Tensor) -> Tensor:
        prepared = self._prepared.get((x.dtype, False))
        if prepared is None:
            scale, shift = self._scale_and_shift()
            weight = self.conv._kernel_weight().detach() * scale
            prepared = self._prepared[x.dtype, False] = weight.to(x.dtype), shift.to(x.dtype)
        weight, shift = prepared
        return torch.addmm(shift, x, weight)

    def _convolve(self, map: SparseMap, x: Tensor, residual: Tensor | None, activation: Activation | None) -> Tensor:
        conv, dtype, tf32 = self.conv, x.dtype, constants.SPCONV_ALLOW_TF32
        formula = "{}" if activation is None else activation.formula
        plan = _plan(
            map._layer, map.device, dtype, conv.in_channels, conv.out_channels, tf32, residual is not None, formula
        )
        prepared = self._prepared.get((dtype, tf32))
        if prepared is None:
            prepared = self._prepared[dtype, tf32] = self._prepare(plan, x)
        x, operands = _aligned(x), prepared.columns
        if residual is not None:
            residual = _aligned(residual)
            operands = (*operands, residual.data_ptr())
        y = x.new_empty((map.rows, conv.out_channels))
        stream = _device.current_stream(plan.device)
        plan.run(x.data_ptr(), prepared.weights, map._core, y.data_ptr(), None, None, stream, 1.0, 1.0, operands)
        return y

    def _prepare(self, plan: Plan, x: Tensor) -> _Prepared:
        conv, packer = self.conv, Packer(plan)
        weight = _aligned(conv._kernel_weight().detach().to(x.dtype))
        shape = conv.out_channels, *conv.kernel_size, conv.in_channels
        check_like(type(conv).__name__, "weight", weight, x.dtype, x.device, shape)
        scale, shift = self._scale_and_shift()
        data, description = packer.pack(weight, "krsc")
        # Most weights are in the kernels' order as they are, and then the model's own memory can serve.
        as_bytes = weight.view(-1).view(torch.uint8)
        if torch.equal(data, as_bytes):
            data = as_bytes
        _device.synchronize(x.device)  # Later calls may be on other streams.
        return _Prepared(packer.view(data, description), (scale.data_ptr(), shift.data_ptr()), (data, scale, shift))


def _aligned(tensor: Tensor) -> Tensor:
    """Contiguous, and at a multiple of 16 bytes."""
    tensor = tensor.contiguous()
    return tensor.clone() if tensor.data_ptr() % 16 else tensor


@_device.memoized
def _plan(
    layer: SparseConv, device: torch.device, dtype: torch.dtype, c: int, k: int, tf32: bool, adds: bool, formula: str
) -> Plan:
    check_input("fold", "the input", torch.empty(0, dtype=dtype, device=device), DTYPES)
    epilogue = formula.format("fma(acc, col(scale, f32), col(shift, f32))" + (" + full(skip)" if adds else ""))
    problem = dataclasses.replace(layer, type=TYPES[dtype], c=c, k=k, math=math_of(dtype, tf32), epilogue=epilogue)
    return _device.context_of(device).plan(problem)
