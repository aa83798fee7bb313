"""Times tilewright.torch.matmul beside torch.matmul, both eager: the host's time for a call, and a workload's GEMMs.

python bench/torch_matmul.py workloads/gemm-unaligned.json [--cache FILE]
"""

import argparse
import functools
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import tilewright.torch

DTYPES = {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32}
MULTIPLIERS: list[Callable[[torch.Tensor, torch.Tensor], torch.Tensor]] = [tilewright.torch.matmul, torch.matmul]
CALLS = 100  # Too few to fill the driver's queue, which would make the host wait.


def times_us(call: Callable[[], Any]) -> tuple[float, float]:
    """Of one call: until the host goes on, and until the GPU is done. Each is the median of 15 rounds."""
    call()
    rounds = []
    for _ in range(15):
        torch.cuda.synchronize()
        time.sleep(0.04)  # Lets the GPU's clock recover.
        start = time.perf_counter()
        for _ in range(CALLS):
            call()
        queued = time.perf_counter()
        torch.cuda.synchronize()
        rounds.append((queued - start, time.perf_counter() - start))
    host, total = (statistics.median(each) * 1e6 / CALLS for each in zip(*rounds, strict=True))
    return host, total


def operand(problem: dict[str, Any], rows: str, cols: str, flag: str) -> torch.Tensor:
    batch = [problem["batch"]] if "batch" in problem else []
    shape = [problem[rows], problem[cols]][:: -1 if problem.get(flag) else 1]
    stored = torch.randn(*batch, *shape, dtype=DTYPES[problem["type"]], device="cuda")
    return stored.mT if problem.get(flag) else stored


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Path, help="dense float GEMMs, without lists or epilogues")
    parser.add_argument("--cache")
    options = parser.parse_args()
    tilewright.torch.configure(options.cache)
    tiny = {"name": "tiny", "type": "f16", "m": 64, "n": 64, "k": 64}
    print(f"{'':24}{'host us':>10}{'torch':>10}{'ratio':>8}{'total us':>12}{'torch':>10}{'speed-up':>10}")
    for problem in [tiny, *json.loads(options.workload.read_text())["problems"]]:
        a, b = operand(problem, "m", "k", "trans_a"), operand(problem, "k", "n", "trans_b")
        (host, total), (their_host, theirs) = (times_us(functools.partial(each, a, b)) for each in MULTIPLIERS)
        print(
            f"{problem['name']:24}{host:10.1f}{their_host:10.1f}{host / their_host:8.2f}"
            f"{total:12.1f}{theirs:10.1f}{theirs / total:10.2f}"
        )


if __name__ == "__main__":
    main()
