"""Times fused layers beside PyTorch's, both in CUDA graphs, and prints a JSON line for each layer and each suite.

The suite `gemm-fp8` runs beside torch._scaled_mm, and the dense layers of `epilogues` beside torch.compile.

python bench/torch_fused.py [--cache FILE] [--only gemm-fp8|epilogues]
"""

import argparse
import json
import math
import re
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

import tilewright

WORKLOADS = Path(__file__).resolve().parent.parent / "workloads"
DEVICE = "cuda"
DTYPES = {
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f32": torch.float32,
    "e4m3": torch.float8_e4m3fn,
    "s8": torch.int8,
    "u8": torch.uint8,
}
ROTATED_BYTES = 128 << 20  # Calls take turns on copies of the operands, so that none finds its own in L2.
GRAPH_US = 1500
ROUNDS = 7
INPUT_ZERO = 120  # Of u8 inputs.
CODE_DEVIATION = 74  # Of random bytes.

# The epilogues of epilogues.json, in PyTorch's words.
FORMULAS: dict[str, Callable[..., Tensor]] = {
    "gate": lambda acc, up: F.silu(acc) * up,
    "layer-scale": lambda acc, bias, gamma, skip: (acc + bias) * gamma + skip,
    "f32-stream": lambda acc, bias, gate, skip: (acc + bias) * gate + skip,
    "w8a8": lambda acc, sa, sb, bias: F.gelu(acc * sa[:, None] * sb + bias, approximate="tanh"),
    "soft-cap": lambda acc: 30 * torch.tanh(acc / 30),
    "batch-norm": lambda acc, scale, shift, skip: F.relu(acc * scale + shift + skip),
    "hardswish": lambda acc, bias: F.hardswish(acc + bias),
    "quantized-silu": lambda acc, zero, silu: silu[(acc.round() + zero).clamp(0, 255).long()],
}

Operands = dict[str, Tensor]
"""`x`, `weight`, and the epilogue's by their names. Images are [n, h, w, c], and filters [k, c, r, s]."""

Side = Callable[[int], Tensor]
"""Runs a layer on the copy of its operands that has this number."""


def random(shape: tuple[int, ...], type: str, deviation: float = 1) -> Tensor:
    dtype = DTYPES[type]
    if dtype.is_floating_point:
        return (torch.randn(shape, device=DEVICE) * deviation).to(dtype)
    return torch.randint(torch.iinfo(dtype).min, torch.iinfo(dtype).max + 1, shape, dtype=dtype, device=DEVICE)


class Layer:
    """A problem's plan, and copies of random operands for it."""

    def __init__(self, context: tilewright.Context, fields: dict[str, Any]) -> None:
        self.name, self.fields = fields["name"], fields
        self.is_conv = fields["op"] == "conv2d"
        kind: Any = tilewright.Conv2d if self.is_conv else tilewright.Gemm
        self.plan = context.plan(kind(**{key: value for key, value in fields.items() if key not in ("name", "op")}))
        self.output = self.plan.operands["y" if self.is_conv else "c"]
        self.workspace = torch.empty(self.plan.workspace_bytes, dtype=torch.uint8, device=DEVICE)
        first = self._random_operands()
        count = math.ceil(ROTATED_BYTES / sum(each.nbytes for each in first.values()))
        self.copies = [{name: each.clone() for name, each in first.items()} for _ in range(max(count, 2))]
        self.weights: list[Any] = [self._prepared(each["weight"]) for each in self.copies]
        self.quantization = None
        # It spreads the sums of codes over about half of the output's codes.
        self.weight_scale = 32 / CODE_DEVIATION**2 / math.sqrt(first["weight"][0].numel())
        if "dequantize(acc)" in fields["epilogue"]:
            numbers = tilewright.Quantization(input=(1, INPUT_ZERO), weight_scales=self.weight_scale)
            self.quantization = self.plan.upload(numbers)

    def _random_operands(self) -> Operands:
        fields, type = self.fields, self.fields["type"]
        weight: tuple[int, ...]
        if self.is_conv:
            x = tuple(fields[size] for size in "nhwc")
            weight = (fields["k"], fields["c"] // fields.get("groups", 1), fields["filter"], fields["filter"])
        else:
            x, weight = (fields["m"], fields["k"]), (fields["n"], fields["k"])
        root = math.sqrt(math.prod(weight[1:]))
        # A quantizer scales fp8 values up to the range of their type.
        deviations = (64, 64) if type == "e4m3" else (1, 1 / root)
        operands = {
            "x": random(x, type, deviations[0]),
            "weight": random(weight, "s8" if type == "u8" else type, deviations[1]),
        }
        named = (each for each in self.plan.operands.values() if each.role == "epilogue")
        for name, operand in zip(self.plan.epilogue_names, named, strict=True):
            # Two scales together undo the size of the sums of 8-bit products.
            deviation = 1 / CODE_DEVIATION / math.sqrt(root) if name in ("sa", "sb") else 1
            operands[name] = random(operand.shape, operand.type, deviation)
        if "silu" in operands:
            operands["zero"].fill_(128)
            operands["silu"].copy_((32 * F.silu(torch.arange(-128, 128) / 32)).round() + 16)
        return operands

    def _prepared(self, weight: Tensor) -> Any:
        if not self.is_conv:
            return weight.data_ptr()
        room = torch.empty(self.plan.packed_weights_bytes, dtype=torch.uint8, device=DEVICE)
        return self.plan.pack(weight, "kcrs", room, stream=torch.cuda.current_stream().cuda_stream)

    def run(self, copy: int) -> Tensor:
        operands = self.copies[copy]
        result = torch.empty(self.output.shape, dtype=DTYPES[self.output.type], device=DEVICE)
        self.plan.run(
            operands["x"].data_ptr(),
            self.weights[copy],
            result.data_ptr(),
            workspace=self.workspace.data_ptr(),
            stream=torch.cuda.current_stream().cuda_stream,
            quantization=self.quantization,
            epilogue=[operands[name].data_ptr() for name in self.plan.epilogue_names],
        )
        return result


def replay_us(graph: torch.cuda.CUDAGraph, times: int) -> float:
    """Of one replay. An untimed one goes first, so that the GPU never waits for the host."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    graph.replay()
    start.record()
    for _ in range(times):
        graph.replay()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) * 1000 / times


def capture(side: Side, copies: int, calls: int) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    results = {}  # They stay alive for a whole turn, so that outputs rotate too.
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        for call in range(calls):
            results[call % copies] = side(call % copies)
    return graph


def times_us(sides: list[Side], copies: int) -> list[float]:
    """Of one call of each side: the median of rounds in which they take turns."""
    calls = copies * math.ceil(8 / copies) if copies > 2 else 4
    graphs = [capture(side, copies, calls) for side in sides]
    times = math.ceil(GRAPH_US / replay_us(graphs[0], 1))
    rounds: list[list[float]] = [[] for _ in sides]
    for _ in range(ROUNDS):
        for graph, measured in zip(graphs, rounds, strict=True):
            time.sleep(0.02)  # Lets the GPU's clock recover.
            measured.append(replay_us(graph, times) / calls)
    return [statistics.median(each) for each in rounds]


def relative_error(result: Tensor, wanted: Tensor) -> float:
    return float(f"{float((result.double() - wanted).norm() / wanted.norm()):.4g}")


def beside_scaled_mm(layer: Layer) -> tuple[Side, dict[str, float]]:
    def theirs(copy: int) -> Tensor:
        x, weight, sa, sb = (layer.copies[copy][name] for name in ("x", "weight", "sa", "sb"))
        scales = sa.view(-1, 1), sb.view(1, -1)
        return torch._scaled_mm(x, weight.T, *scales, out_dtype=torch.bfloat16, use_fast_accum=False)

    rows, first = 256, layer.copies[0]
    x, weight = (each.float().double() for each in (first["x"][:rows], first["weight"]))
    exact = x @ weight.T * first["sa"][:rows, None] * first["sb"]
    accuracy = {}
    for prefix, side in (("", layer.run), ("torch_", theirs)):
        result = side(0)[:rows]
        accuracy[prefix + "error"] = relative_error(result, exact)
        # Most of that error is the rounding to bf16. This share of the results shows the error of the sums alone.
        accuracy[prefix + "misrounded"] = round(float((result != exact.to(result.dtype)).float().mean()), 4)
    return theirs, accuracy


def beside_compile(layer: Layer) -> tuple[Side, dict[str, float]]:
    """PyTorch has no integer convolution on a GPU, so it runs that layer in f16, with the scale in its weights."""
    formula, dtype, is_conv = FORMULAS[layer.name], DTYPES[layer.output.type], layer.is_conv
    padding, groups = layer.fields.get("pad", 0), layer.fields.get("groups", 1)

    def whole(x: Tensor, weight: Tensor, **named: Tensor) -> Tensor:
        if is_conv:
            x = x.half() - INPUT_ZERO if x.dtype == torch.uint8 else x
            acc = F.conv2d(x.permute(0, 3, 1, 2), weight, padding=padding, groups=groups).permute(0, 2, 3, 1)
        else:
            acc = torch._int_mm(x, weight.T) if x.dtype == torch.int8 else x @ weight.T
        return formula(acc.float(), **named).to(dtype)

    def prepared(weight: Tensor) -> Tensor:
        if not is_conv:
            return weight
        floats = weight if weight.is_floating_point() else (weight * layer.weight_scale).half()
        return floats.contiguous(memory_format=torch.channels_last)

    torch.compiler.reset()
    compiled = torch.compile(whole, dynamic=False, fullgraph=True)
    copies = [{**each, "weight": prepared(each["weight"])} for each in layer.copies]

    def theirs(copy: int) -> Tensor:
        return compiled(**copies[copy])

    return theirs, {"difference": relative_error(layer.run(0), theirs(0).double())}


SUITES = {"gemm-fp8": beside_scaled_mm, "epilogues": beside_compile}


def run_suite(context: tilewright.Context, suite: str) -> None:
    text = re.sub(r"^\s*//.*", "", (WORKLOADS / f"{suite}.json").read_text(), flags=re.MULTILINE)
    speedups = []
    for fields in json.loads(text)["problems"]:
        if fields["op"] == "sparse_conv":
            continue
        layer = Layer(context, fields)
        theirs, accuracy = SUITES[suite](layer)
        us, torch_us = times_us([layer.run, theirs], len(layer.copies))
        speedups.append(torch_us / us)
        times = {"us": round(us, 2), "torch_us": round(torch_us, 2), "speedup": round(speedups[-1], 3)}
        chosen = {"config": layer.plan.config, "source": layer.plan.source}
        print(json.dumps({"suite": suite, "name": layer.name, **times, **accuracy, **chosen}), flush=True)
    summary = {"geomean": round(statistics.geometric_mean(speedups), 3), "worst": round(min(speedups), 3)}
    print(json.dumps({"suite": suite, "layers": len(speedups), **summary}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache")
    parser.add_argument("--only", choices=SUITES)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    context = tilewright.Context(options.cache)
    # A first call sets libraries up for its stream, so all work is on one that can be captured.
    with torch.no_grad(), torch.cuda.stream(torch.cuda.Stream()):
        for suite in [options.only] if options.only else SUITES:
            run_suite(context, suite)


if __name__ == "__main__":
    main()
