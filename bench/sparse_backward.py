"""Times the backward of sparse layers beside a library with spconv's API, and prints a JSON line for each layer.

Both sides compute the gradients of the features and of the weight through autograd, in CUDA graphs, on maps that are
already built. Ours includes packing the weight. The workload's layers are submanifold, and each names its `coords`.

python bench/sparse_backward.py WORKLOAD [--cache FILE] [--library spconv.pytorch]
"""

import argparse
import importlib
import json
import math
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_fused import DEVICE, ROTATED_BYTES, random, relative_error, times_us

import tilewright
import tilewright.torch as tw


def backward_of(layer: Callable[[Tensor], Tensor], weight: Tensor, copies: list[tuple[Tensor, Tensor]]) -> Any:
    """Runs the forward on each copy of (x, dy), and gives a function that runs one's backward."""
    outputs = [layer(x) for x, _ in copies]

    def backward(copy: int) -> tuple[Tensor, ...]:
        x, dy = copies[copy]
        return torch.autograd.grad(outputs[copy], (x, weight), dy, retain_graph=True)

    return backward


def compare(fields: dict[str, Any], folder: Path, library: Any) -> dict[str, Any]:
    type, c, k, filter = (fields[key] for key in ("type", "c", "k", "filter"))
    path = folder / fields["coords"]
    coords = torch.from_numpy(np.load(path)).int().to(DEVICE)
    coords -= coords.amin(0)  # The peer's grid starts at 0.
    batches, *grid = (coords.amax(0) + 1).tolist()
    rows = len(coords)

    problem = tilewright.SparseConv(type=type, c=c, k=k, filter=filter, coords=path)
    sparse_map = tw.submanifold(coords, filter, neighbours=json.loads(tilewright.to_json(problem))["neighbours"])
    x, dy = random((rows, c), type), random((rows, k), type, 1 / 16)
    count = min(max(math.ceil(ROTATED_BYTES / (2 * x.nbytes + dy.nbytes)), 2), 16)
    copies = [(x.clone().requires_grad_(), dy.clone()) for _ in range(count)]

    module = library.SubMConv3d(c, k, filter, bias=False, indice_key="shared").to(DEVICE, x.dtype)
    with_map = module(library.SparseConvTensor(x, coords, grid, batches))
    ours = backward_of(lambda x: tw.sparse_conv(x, module.weight, sparse_map), module.weight, copies)
    theirs = backward_of(lambda x: module(with_map.replace_feature(x)).features, module.weight, copies)
    differences = [relative_error(got, wanted.double()) for got, wanted in zip(ours(0), theirs(0), strict=True)]
    us, peer_us = times_us([ours, theirs], count)
    times = {"us": round(us, 2), "peer_us": round(peer_us, 2), "speedup": round(peer_us / us, 3)}
    return {"name": fields["name"], **times, "dx_difference": differences[0], "dw_difference": differences[1]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", type=Path)
    parser.add_argument("--cache")
    parser.add_argument("--library", default="spconv.pytorch")
    options = parser.parse_args()
    library = importlib.import_module(options.library)
    torch.manual_seed(0)
    tw.configure(options.cache)
    speedups = []
    # A backward runs on the stream of its forward, so all work is on one that can be captured.
    with torch.cuda.stream(torch.cuda.Stream()):
        for fields in json.loads(options.workload.read_text())["problems"]:
            row = compare(fields, options.workload.parent, library)
            speedups.append(row["speedup"])
            print(json.dumps(row), flush=True)
    summary = {"geomean": round(statistics.geometric_mean(speedups), 3), "worst": min(speedups)}
    print(json.dumps({"layers": len(speedups), **summary}), flush=True)


if __name__ == "__main__":
    main()
