"""From a graph's Conv, Gemm and MatMul nodes to problems."""

import dataclasses
import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy
import onnx_ir as ir

from tilewright import Conv2d, Gemm, InputError, gemm_of, to_json
from tilewright._strides import dense_strides
from tilewright.onnx.epilogue import Epilogue, constant, dequantizer, extend, operand
from tilewright.problems import Type

_TYPES: dict[ir.DataType | None, Type] = {
    ir.DataType.FLOAT16: "f16",
    ir.DataType.BFLOAT16: "bf16",
    ir.DataType.FLOAT: "f32",
    ir.DataType.INT8: "s8",
    ir.DataType.UINT8: "u8",
    ir.DataType.UINT4: "u4",
}
_FLOATS = ("f16", "bf16", "f32")
_LAYERS = ("Conv", "ConvInteger", "Gemm", "MatMul", "MatMulInteger")
_KINDRED = ("Conv", "Gemm", "MatMul", "Einsum", "Attention", "LSTM", "GRU", "RNN")


@dataclass
class Findings:
    problems: list[tuple[str, Gemm | Conv2d]] = field(default_factory=list)
    """One for each layer, with its node's name, in the graph's order."""
    left_out: list[tuple[str, str]] = field(default_factory=list)
    """Nodes that multiply matrices but are no problem of Tilewright's, each with the reason."""
    others: Counter[str] = field(default_factory=Counter)
    """The rest of the nodes that no problem covers, by op."""
    notes: set[str] = field(default_factory=set)


class _UnsupportedError(Exception):
    pass


def find_problems(model: ir.Model, *, floats: Type | None = None, fuse: bool = True) -> Findings:
    """`model` is from `load`. `floats` replaces every float type. `fuse` takes in residuals and activations."""
    findings = Findings()
    taken: set[ir.Node] = set()
    nodes = list(model.graph.all_nodes())
    # Where two layers meet in a sum, the later one has the other's result to add.
    for node in reversed(nodes):
        name = node.name or node.outputs[0].name or node.op_type
        try:
            if node.op_type in _LAYERS and node.domain == "":
                layer = _Layer(node, floats)
                findings.problems.insert(0, (name, layer.problem(fuse, taken)))
                findings.notes |= layer.notes
                taken |= layer.covered
            elif any(word in node.op_type for word in _KINDRED):
                raise _UnsupportedError(f"Tilewright has no {node.op_type}")
        except (_UnsupportedError, InputError) as reason:
            findings.left_out.insert(0, (name, str(reason)))
            taken.add(node)
    findings.others.update(node.op_type for node in nodes if node not in taken and node.op_type != "Constant")
    return findings


def _shape(value: ir.Value | None) -> tuple[int, ...]:
    if value is None or value.shape is None or not value.shape.is_static():
        raise _UnsupportedError("its shapes depend on data, or on an op that ONNX does not define")
    return value.shape.numpy()


def _is_all(value: ir.Value | None, code: int) -> bool:
    """A zero point that is left out is 0."""
    numbers = numpy.zeros(()) if value is None else constant(value)
    return numbers is not None and bool((numbers.astype(int) == code).all())


class _Layer:
    def __init__(self, node: ir.Node, floats: Type | None) -> None:
        self.node, self.floats = node, floats
        self.notes: set[str] = set()
        self.covered = {node}
        self.is_conv = node.op_type.startswith("Conv")
        self.is_integer = node.op_type.endswith("Integer")
        self.inputs = node.inputs[:2]
        self.zero_points = [operand(node, 2), operand(node, 3)]
        sources = [source for each in node.inputs[:2] if (source := dequantizer(each))]
        # With quantized weights alone, the arithmetic is still in floats.
        self.is_quantized = len(sources) == 2
        if self.is_quantized:
            self.inputs = [source.inputs[0] for source in sources]
            self.zero_points = [operand(source, 2) for source in sources]
            self.covered.update(filter(None, map(dequantizer, node.inputs)))

    def problem(self, fuse: bool, taken: set[ir.Node]) -> Gemm | Conv2d:
        a, b = map(_shape, self.inputs)
        type = self._type(self.inputs[0])
        if self.is_integer or self.is_quantized:
            self._check_weights(type)
        sizes = self._conv(type, a, b) if self.is_conv else self._gemm(type, a, b)
        epilogue, out = self._epilogue(sizes, 1 - len(a) if self.is_conv else -1, fuse, taken)
        fields = {name: getattr(epilogue, name) for name in ("bias", "residual", "intermediate", "activation")}
        problem = dataclasses.replace(sizes, out=out, **fields)
        to_json(problem)  # Refuses what the library cannot run.
        self.covered.update(epilogue.nodes)
        return problem

    def _type(self, value: ir.Value | None) -> Type:
        dtype = value and value.dtype
        if dtype not in _TYPES:
            raise _UnsupportedError(f"Tilewright has no type {dtype}")
        return self.floats if self.floats and _TYPES[dtype] in _FLOATS else _TYPES[dtype]

    def _check_weights(self, type: Type) -> None:
        signed, unsigned = (ir.DataType.INT4, None) if type == "u4" else (ir.DataType.INT8, ir.DataType.UINT8)
        dtype = self.inputs[1] and self.inputs[1].dtype
        if dtype not in (signed, unsigned):
            raise _UnsupportedError(f"{type} inputs need {signed} weights, not {dtype}")
        if not _is_all(self.zero_points[1], 0 if dtype == signed else 128):
            raise _UnsupportedError("its second operand is not quantized symmetrically")

    def _conv(self, type: Type, x: tuple[int, ...], weights: tuple[int, ...]) -> Conv2d:
        axes = len(x) - 2
        if axes not in (1, 2) or len(weights) != len(x):
            raise _UnsupportedError(f"it has {axes} spatial axes")
        if type == "f32":
            self.notes.add("f32 convolutions are written as f16, because conv2d takes no f32")
            type = "f16"

        def both(values: Any, fill: int) -> tuple[int, ...]:
            return (*[fill] * (2 - axes), *values)

        attributes = self.node.attributes
        size, filter = both(x[2:], 1), both(weights[2:], 1)
        stride, dilation = (both(attributes.get_ints(name, [1] * axes), 1) for name in ("strides", "dilations"))
        pads = attributes.get_ints("pads", [0] * 2 * axes)
        front, back = both(pads[:axes], 0), both(pads[axes:], 0)
        if (mode := attributes.get_string("auto_pad", "")).startswith("SAME"):
            along = zip(size, filter, stride, dilation, strict=True)
            total = [max((n - 1) // s * s + (f - 1) * d + 1 - n, 0) for n, f, s, d in along]
            less, more = tuple(each // 2 for each in total), tuple((each + 1) // 2 for each in total)
            front, back = (less, more) if mode == "SAME_UPPER" else (more, less)
        window = {"filter": filter, "stride": stride, "dilation": dilation, "pad": front + back}
        groups = attributes.get_int("group", 1)
        return Conv2d(type=type, n=x[0], h=size[0], w=size[1], c=x[1], k=weights[0], groups=groups, **window)  # type: ignore[arg-type]

    def _gemm(self, type: Type, a: tuple[int, ...], b: tuple[int, ...]) -> Gemm | Conv2d:
        a, b = (1, *a)[-max(len(a), 2) :], (*b, 1)[: max(len(b), 2)]

        def matrices(shape: tuple[int, ...], flag: str) -> Any:
            order = -1 if self.node.attributes.get_int(flag) else 1
            return type if type in _FLOATS else "s8", shape[::order], dense_strides(shape)[::order]

        gemm = gemm_of(matrices(a, "transA"), matrices(b, "transB"))
        if gemm is None:
            batch = numpy.broadcast_shapes(a[:-2], b[:-2])
            gemm = gemm_of(matrices(batch + a[-2:], "transA"), matrices(batch + b[-2:], "transB"))
        assert gemm is not None
        if gemm.type == type:
            return gemm
        if gemm.batch != 1 or gemm.trans_a:
            raise _UnsupportedError(f"a batched or transposed GEMM takes s8 inputs, not {type}")
        self.notes.add("GEMMs of unsigned inputs are written as 1 x 1 convolutions")
        return Conv2d(type=type, n=gemm.m, h=1, w=1, c=gemm.k, k=gemm.n)

    def _epilogue(
        self, sizes: Gemm | Conv2d, column_axis: int, fuse: bool, taken: set[ir.Node]
    ) -> tuple[Epilogue, Type]:
        own = Epilogue((self.node,))
        if self.is_integer:
            if _is_all(self.zero_points[0], 0):
                return own, "s32"
            if cast := own.then("Cast"):
                return cast, self._type(cast.result)
            raise _UnsupportedError("an s32 output takes no zero point")
        if addend := operand(self.node, 2):
            has_rows = not self.is_conv and math.prod(_shape(addend)[:-1]) > 1
            own = Epilogue(own.nodes, bias=not has_rows, residual=has_rows)
        if fuse:
            own = extend(own, column_axis, self.is_quantized, taken)
        elif self.is_quantized:
            own = own.then("QuantizeLinear") or own
        return own, self._type(own.result) if self.is_quantized else sizes.type
