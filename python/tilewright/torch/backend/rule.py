"""Whether a layer is faster with Tilewright than with Inductor. All that decides it is here.

Inductor runs a library's kernel, and perhaps a pass over the result for the pointwise work. Tilewright runs one kernel,
and first prepares whatever depends on weights that may change. Where nothing has been timed, each figure is the least
favourable one that docs/performance.md has for that kind of layer.
"""

from typing import NamedTuple

from tilewright import Conv2d, Estimate, Gemm, Problem

_MEASURED_ARCHITECTURE = 90
_UNMEASURED_SPEED_UP = 0.6  # The kernels that other GPUs get reach 468 TFLOP/s on an H100, where the best reach 771.
_SAVED_LAUNCH_US = 1.0  # The roofline's shortest launch.
_OVERLAPPED_US = 1.0  # What dependent launch saves in a network, beside a kernel of PyTorch's libraries.
_CACHED_US = 16.0  # L2 may hide one move of a result that it holds, which on an H100 would take so long from DRAM.
_ADDED_LAUNCH_US = 2.0  # About the shortest kernel that has been timed.


class Work(NamedTuple):
    """What differs besides the two main kernels."""

    saves_pass: bool
    packs: bool
    folds: bool


class Times(NamedTuple):
    tilewright_us: float
    inductor_us: float

    @property
    def favour_tilewright(self) -> bool:
        return self.tilewright_us <= self.inductor_us


def takes_unaligned(architecture: int) -> bool:
    """If so, Inductor need not copy a GEMM's operands to align them."""
    return architecture == _MEASURED_ARCHITECTURE


def _is_aligned(gemm: Gemm) -> bool:
    lda = gemm.lda or (gemm.m if gemm.trans_a else gemm.k)
    ldb = gemm.ldb or (gemm.k if gemm.trans_b else gemm.n)
    return all(each % (4 if gemm.type == "f32" else 8) == 0 for each in (lda, ldb, gemm.n))


def _least_speed_up(problem: Problem, config: str, architecture: int) -> float:
    """Of the main kernel, over that of cuBLASLt or cuDNN."""
    if architecture != _MEASURED_ARCHITECTURE:
        return _UNMEASURED_SPEED_UP
    if isinstance(problem, Gemm):
        if problem.type == "f32" and problem.math != "tf32":
            return 0.79 if config.startswith("warp-ffma") else 1.0  # `dlrm-bottom`, untuned.
        return 0.85 if _is_aligned(problem) else 1.0  # `phi3-mini-qkv`, at the cost model's 94%; `speech-35`.
    assert isinstance(problem, Conv2d)
    is_dense_or_depthwise = problem.groups == 1 or problem.groups == problem.c == problem.k
    if problem.type == "f32":
        on_tensor_cores = problem.groups == 1 and config.startswith("warpgroup")
        return 0.85 if on_tensor_cores else _UNMEASURED_SPEED_UP  # `l4-3x3-b64` in tf32, at the model's worst.
    return 1.0 if is_dense_or_depthwise else _UNMEASURED_SPEED_UP


def with_other_work(kernels: Times, estimate: Estimate, work: Work, architecture: int) -> Times:
    """Adds the passes to the times of the main kernels, each by itself. The saved pass moves the result twice."""
    overlapped_us = _OVERLAPPED_US if architecture == _MEASURED_ARCHITECTURE else 0
    saved_us = _SAVED_LAUNCH_US + 2 * estimate.output_us - min(estimate.output_us, _CACHED_US)
    packing_us = 2 * (_ADDED_LAUNCH_US + estimate.weights_us)
    return Times(
        kernels.tilewright_us + work.packs * packing_us + work.folds * _ADDED_LAUNCH_US,
        kernels.inductor_us + overlapped_us + work.saves_pass * saved_us,
    )


def estimated_kernels(problem: Problem, estimate: Estimate, architecture: int) -> Times:
    return Times(estimate.time_us, estimate.time_us * _least_speed_up(problem, estimate.config, architecture))
