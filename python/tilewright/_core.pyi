import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol, TypeAlias, overload

from tilewright.problems import Conv2d, Gemm, Problem, Sizes, Type, WeightLayout
from tilewright.quantization import Quantization

__version__: str

class _Tensor(Protocol):
    def __dlpack__(self, *, stream: Any = ...) -> Any: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

class _CudaStream(Protocol):
    def __cuda_stream__(self) -> tuple[int, int]: ...

_Operand: TypeAlias = _Tensor | int
_Epilogue: TypeAlias = dict[str, Any] | list[Any] | tuple[_Operand, ...] | None
_Stream: TypeAlias = _CudaStream | int | None
_Memory: TypeAlias = _Tensor | tuple[int, Any]
_Allocate: TypeAlias = Callable[[int], _Memory] | None
_Strided: TypeAlias = tuple[Type, Sequence[int], Sequence[int]]

class Error(RuntimeError): ...
class InputError(Error, ValueError): ...
class DeviceQuantization: ...

class Expression:
    def __init__(self, text_or_number: str | float, /) -> None: ...
    @staticmethod
    def _make(operation: str, arguments: Sequence[Expression], name: str, type: Type | None) -> Expression: ...
    def __add__(self, other: Expression | float) -> Expression: ...
    def __radd__(self, other: float) -> Expression: ...
    def __sub__(self, other: Expression | float) -> Expression: ...
    def __rsub__(self, other: float) -> Expression: ...
    def __mul__(self, other: Expression | float) -> Expression: ...
    def __rmul__(self, other: float) -> Expression: ...
    def __truediv__(self, other: Expression | float) -> Expression: ...
    def __rtruediv__(self, other: float) -> Expression: ...
    def __neg__(self) -> Expression: ...
    def __abs__(self) -> Expression: ...

class PackedWeights:
    def __init__(self, address: int, layout: int, device: int) -> None: ...
    @property
    def layout(self) -> int: ...

class CloudSummary:
    @property
    def has_duplicates(self) -> bool: ...
    @property
    def batches_ascend(self) -> bool: ...

class SparseMap:
    def transposed(self, stream: _Stream = None) -> SparseMap: ...
    def rebuild(self, stream: _Stream = None) -> None: ...
    def rows(self, stream: _Stream = None) -> int: ...
    def summary(self, stream: _Stream = None) -> CloudSummary: ...
    def write_table(self, table: _Tensor, stream: _Stream = None) -> None: ...
    @property
    def volume(self) -> int: ...
    @property
    def input_capacity(self) -> int: ...
    @property
    def output_capacity(self) -> int: ...
    @property
    def coords(self) -> _Tensor: ...
    @property
    def count(self) -> _Tensor | None: ...

class OperandInfo:
    @property
    def name(self) -> str: ...
    @property
    def role(
        self,
    ) -> Literal["input", "weights", "output", "bias", "residual", "workspace", "quantization", "map", "epilogue"]: ...
    @property
    def type(self) -> Type: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def align_bytes(self) -> int: ...

class Plan:
    @overload
    def run(
        self,
        x: _Operand,
        weights: PackedWeights,
        y: _Operand,
        bias: _Operand | None = None,
        residual: _Operand | None = None,
        workspace: _Operand | None = None,
        stream: _Stream = None,
        alpha: float = 1,
        beta: float = 1,
        quantization: DeviceQuantization | None = None,
        epilogue: _Epilogue = None,
    ) -> None: ...
    @overload
    def run(
        self,
        x: _Operand,
        weights: PackedWeights,
        map: SparseMap,
        y: _Operand,
        bias: _Operand | None = None,
        residual: _Operand | None = None,
        stream: _Stream = None,
        alpha: float = 1,
        beta: float = 1,
        epilogue: _Epilogue = None,
    ) -> None: ...
    @overload
    def run(
        self,
        a: _Operand,
        b: _Operand,
        c: _Operand,
        bias: _Operand | None = None,
        residual: _Operand | None = None,
        workspace: _Operand | None = None,
        stream: _Stream = None,
        alpha: float = 1,
        beta: float = 1,
        quantization: DeviceQuantization | None = None,
        epilogue: _Epilogue = None,
    ) -> None: ...
    def run_weight_gradient(
        self,
        x: _Operand,
        dy: _Operand,
        map: SparseMap,
        dw: _Operand,
        workspace: _Operand | None = None,
        stream: _Stream = None,
        alpha: float = 1,
    ) -> None: ...
    def pack(
        self,
        weights: _Operand,
        layout: WeightLayout,
        packed: _Operand,
        stream: _Stream = None,
        type: Type | None = None,
    ) -> PackedWeights: ...
    def upload(self, quantization: Quantization) -> DeviceQuantization: ...
    @property
    def operands(self) -> dict[str, OperandInfo]: ...
    @property
    def epilogue_names(self) -> list[str]: ...
    @property
    def packed_weights_bytes(self) -> int: ...
    @property
    def workspace_bytes(self) -> int: ...
    @property
    def config(self) -> str: ...
    @property
    def device(self) -> int: ...
    @property
    def source(self) -> Literal["tuned", "stale", "nearest", "model"]: ...
    @property
    def problem(self) -> Problem: ...

class _BoundPlan: ...

def _bind(
    plan: Plan,
    x: int,
    weights: PackedWeights | int,
    y: int,
    workspace: int,
    quantization: DeviceQuantization | None,
    epilogue: Sequence[int],
    /,
) -> _BoundPlan: ...

class _Sequence:
    def __init__(self, steps: Sequence[_BoundPlan], /) -> None: ...
    def run(self, stream: int, /) -> None: ...

class Estimate:
    @property
    def config(self) -> str: ...
    @property
    def source(self) -> Literal["tuned", "stale", "nearest", "model"]: ...
    @property
    def time_us(self) -> float: ...
    @property
    def output_us(self) -> float: ...
    @property
    def weights_us(self) -> float: ...
    @property
    def packed_weights_bytes(self) -> int: ...

class Context:
    def __init__(
        self,
        cache: str | os.PathLike[str] | None,
        device: int | None,
        workspace_limit_bytes: int | None,
        dependent_launch: bool,
        on_warning: Callable[[str], None],
    ) -> None: ...
    def plan(self, problem: Problem) -> Plan: ...
    def plan_all(self, problems: Sequence[Problem], layouts: Sequence[WeightLayout | None] = ()) -> list[Plan]: ...
    def estimate(self, problem: Problem) -> Estimate: ...
    @property
    def architecture(self) -> int: ...
    def submanifold(
        self,
        coords: _Memory,
        *,
        filter: Sizes = 3,
        pad: Sizes | None = None,
        count: _Tensor | None = None,
        allocate: _Allocate = None,
        allocate_scratch: _Allocate = None,
        wait: bool = True,
        allow_duplicates: bool = False,
        stream: _Stream = None,
    ) -> SparseMap: ...
    def downsample(
        self,
        coords: _Memory,
        *,
        filter: Sizes,
        stride: Sizes,
        pad: Sizes | None = None,
        grid: Sizes | None = None,
        count: _Tensor | None = None,
        capacity: int | None = None,
        allocate: _Allocate = None,
        allocate_scratch: _Allocate = None,
        wait: bool = True,
        allow_duplicates: bool = False,
        stream: _Stream = None,
    ) -> SparseMap: ...
    def map_from_table(
        self,
        table: _Tensor,
        input_rows: int,
        *,
        filter: Sizes = 3,
        torchsparse_order: bool = False,
        count: _Tensor | None = None,
        allocate: _Allocate = None,
        stream: _Stream = None,
    ) -> SparseMap: ...
    @property
    def device(self) -> int: ...

class Trial:
    @property
    def config(self) -> str: ...
    @property
    def time_us(self) -> float: ...

class TuneResult:
    @property
    def plan(self) -> Plan: ...
    @property
    def time_us(self) -> float: ...
    @property
    def trials(self) -> list[Trial]: ...
    @property
    def failures(self) -> list[str]: ...

def tune(
    context: Context,
    problem: Problem,
    *,
    effort: Literal["quick", "normal", "exhaustive"] = "normal",
    warmup: int = 1,
    on_progress: Callable[[int, int], None] | None = None,
) -> TuneResult: ...
def erf(x: Expression) -> Expression: ...
def list_onnx(
    nodes: Sequence[tuple[str, str, int, list[str], list[str], dict[str, Any], str | None]],
    values: Mapping[str, tuple[int, list[int] | None, bytes | None]],
    outputs: Sequence[str],
    fuse: bool,
) -> tuple[list[tuple[str, Gemm | Conv2d]], list[str | None], set[str]]: ...
def fuse(
    layer: Problem, nodes: Sequence[tuple[str, Expression, Type | None, int | None]], fold_columns: bool
) -> tuple[int, Problem, list[list[tuple[str, str]]]]: ...
def gemm_of(a: _Strided, b: _Strided) -> Gemm | None: ...
def to_json(problem: Problem) -> str: ...
def output_size(conv: Conv2d) -> tuple[int, int]: ...
