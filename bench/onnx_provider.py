"""Times ONNX models on the execution provider, and prints a line of JSON for each model and batch.

    python bench/onnx_provider.py resnet50-int8.onnx bert.onnx --batch 1,64 --dim sequence=128 --cache h100.json

us         the median time of a whole Run, with inputs and outputs in GPU memory
cpu_nodes  the nodes that stayed with ONNX Runtime
cosine     the lowest similarity of an output to that of the CPU provider
session_s  the time to create the session and to run it once, which includes planning and compiling
"""

import argparse
import functools
import json
import statistics
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy
import onnxruntime

import onnxruntime_ep_tilewright as plugin

DTYPES = {"float": "float32", "double": "float64"}


@functools.cache
def first_gpu() -> Any:
    onnxruntime.register_execution_provider_library("benchmark", plugin.get_library_path())
    devices = [each for each in onnxruntime.get_ep_devices() if each.ep_name == plugin.get_ep_name()]
    return devices[0] if devices else sys.exit("the provider found no GPU")


def random_input(declared: Any, batch: int, dims: Mapping[str, int]) -> Any:
    """An open first axis is the batch. Integers of more than 8 bits are 1, which suits tokens and masks alike."""
    sizes = [size if isinstance(size, int) else dims.get(size) for size in declared.shape]
    if sizes and sizes[0] is None:
        sizes[0] = batch
    if None in sizes:
        raise ValueError(f"{declared.name} is {declared.shape}, so give its open sizes as --dim NAME=SIZE")
    name = declared.type.removeprefix("tensor(").removesuffix(")")
    dtype, shape = numpy.dtype(DTYPES.get(name, name)), [size or 0 for size in sizes]
    dice = numpy.random.default_rng(0)
    if dtype.kind == "f":
        return numpy.asarray(dice.standard_normal(shape), dtype)
    return dice.integers(0, 256, shape).astype(dtype) if dtype.itemsize == 1 else numpy.ones(shape, dtype)


def cosine(a: Any, b: Any) -> float:
    if a.shape != b.shape:
        return 0.0
    a, b = a.ravel().astype(float), b.ravel().astype(float)
    return 1.0 if numpy.array_equal(a, b) else float(a @ b / (numpy.linalg.norm(a) * numpy.linalg.norm(b) or 1))


def cpu_session(model: Path) -> Any:
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    # Without VNNI, the CPU's fast u8 x s8 kernels saturate in 16 bits.
    options.add_session_config_entry("session.x64quantprecision", "1")
    try:
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    except onnxruntime.capi.onnxruntime_pybind11_state.Fail:
        # That option fails on some int8 models. Unfused, their QDQ layers are computed in floats.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)


def measure(model: Path, batch: int, dims: Mapping[str, int], provider: Mapping[str, str], runs: int) -> dict[str, Any]:
    oracle = cpu_session(model)
    inputs = {each.name: random_input(each, batch, dims) for each in oracle.get_inputs()}
    expected = oracle.run(None, inputs)
    del oracle  # Its threads would spin beside the runs that are timed.

    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
    options.add_provider_for_devices([first_gpu()], dict(provider))
    start = time.perf_counter()
    session = onnxruntime.InferenceSession(model, options, enable_fallback=False)
    results = session.run(None, inputs)
    session_s = time.perf_counter() - start

    device = int(first_gpu().ep_metadata["device_id"])
    binding = session.io_binding()
    tensors = [onnxruntime.OrtValue.ortvalue_from_numpy(each, "cuda", device) for each in inputs.values()]
    for name, tensor in zip(inputs, tensors, strict=True):
        binding.bind_ortvalue_input(name, tensor)
    for declared, result in zip(session.get_outputs(), results, strict=True):
        tensors.append(onnxruntime.OrtValue.ortvalue_from_numpy(numpy.zeros_like(result), "cuda", device))
        binding.bind_ortvalue_output(declared.name, tensors[-1])
    times = []
    for _ in range(2 + runs):  # The second run makes the CUDA graph.
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        times.append(time.perf_counter() - start)

    pieces = session.get_provider_graph_assignment_info()
    return {
        "model": model.stem,
        "batch": next((len(each) for each in inputs.values() if each.ndim), batch),
        "us": round(statistics.median(times[2:]) * 1e6, 1),
        "cpu_nodes": sum(len(each.get_nodes()) for each in pieces if each.ep_name != plugin.get_ep_name()),
        "cosine": min(map(cosine, binding.copy_outputs_to_cpu(), expected)),
        "session_s": round(session_s, 3),
    }


def dimension(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    return name, int(size)


def sizes(text: str) -> list[int]:
    return [int(each) for each in text.split(",")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument("--batch", type=sizes, default=[1, 64], help="for an open first axis (default: 1,64)")
    parser.add_argument("--dim", type=dimension, action="append", default=[], metavar="NAME=SIZE")
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--cache", help="a cache file or a pack")
    parser.add_argument("--record", help="a workload file that gains the problems, for `tilewright tune`")
    options = parser.parse_args()
    provider = {name: value for name in ("cache", "record") if (value := getattr(options, name))}
    failures = 0
    for model in options.models:
        for batch in options.batch:
            try:
                line = measure(model, batch, dict(options.dim), provider, options.runs)
            except Exception as error:  # ONNX Runtime's errors have no narrower base.
                print(f"{model}, batch {batch}: {error}", file=sys.stderr)
                failures += 1
                continue
            print(json.dumps(line), flush=True)
            if line["batch"] != batch:
                break  # The model's batch is fixed.
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
