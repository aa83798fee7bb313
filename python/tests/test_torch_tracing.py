"""What torch.compile, torch.export and make_fx make of the ops."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch._dynamo.utils import counters
from torch.fx.experimental.proxy_tensor import make_fx

import tilewright
import tilewright.torch as tw
from support import assert_equal, cloud, thorough, whole


class Dense(torch.nn.Module):
    """Two layers, whose numbers `step` decides."""

    def __init__(self, step):
        super().__init__()
        self.register_buffer("codes", whole(16, 16, 3, 3, dtype=torch.int8))
        self.numbers = tw.Quantization(input=(0.25, step), weight_scales=torch.rand(16), int_bias=[step] * 16)
        self.packed = tw.pack_conv2d(whole(24, 16, 3, 3))

    def forward(self, x):
        features = tw.quantized_conv2d(x, self.codes, self.numbers, padding=1, out_dtype=torch.float16)
        return tw.conv2d(features, self.packed, padding=(0, 1, 2, 0))

    @staticmethod
    def sample(batch=2):
        return whole(batch, 16, 5, 5, dtype=torch.int8)


class Sparse(torch.nn.Module):
    def __init__(self, _step):
        super().__init__()
        self.map = tw.submanifold(cloud(40))
        self.packed = tw.pack_sparse_conv(whole(16, 3, 3, 3, 8), (3, 3, 3))

    def forward(self, x):
        return tw.sparse_conv(x, self.packed, self.map)

    @staticmethod
    def sample():
        return whole(40, 8)


class DownAndUp(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.down = tw.downsample(cloud(30, axes=2), (2, 2), 2, count=torch.tensor([30], dtype=torch.int32))
        self.up = self.down.transposed()
        self.register_buffer("weight", whole(8, 2, 2, 8, dtype=torch.float32))

    def forward(self, x):
        return tw.sparse_conv(tw.sparse_conv(x, self.weight, self.down), self.weight, self.up)

    @staticmethod
    def sample():
        return whole(30, 8, dtype=torch.float32)


@pytest.mark.parametrize("kind", [Dense, Sparse])
@pytest.mark.parametrize("dynamic", [None, False])
def test_layers_that_differ_only_in_their_numbers_share_a_graph(kind, dynamic):
    x = kind.sample()
    for step in range(3):
        layer = kind(step)
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            assert_equal(torch.compile(layer, fullgraph=True, dynamic=dynamic)(x), layer(x))


@pytest.mark.parametrize("kind", [Dense, Sparse])
@pytest.mark.parametrize("freezing", [False, True])
def test_inductors_cache_serves_another_layer_with_its_own_numbers(kind, freezing):
    x = kind.sample()
    for step in range(2):
        torch.compiler.reset()
        counters.clear()
        layer = kind(step)
        with torch.no_grad(), torch._inductor.config.patch(freezing=freezing):
            assert_equal(torch.compile(layer, fullgraph=True)(x), layer(x))
    assert counters["inductor"]["fxgraph_cache_hit"] == 1


def test_a_graph_traced_with_one_quantization_twice_tells_two_apart():
    def both(first, second):
        return [tw.quantized_conv2d(x, codes, each, padding=1, out_dtype=torch.float16) for each in (first, second)]

    x, codes = Dense.sample(), whole(16, 16, 3, 3, dtype=torch.int8)
    one, other = (tw.Quantization(int_bias=[step] * 16) for step in range(2))
    compiled = torch.compile(both, fullgraph=True, backend="aot_eager")
    for pair in ((one, one), (one, other)):
        assert_equal(torch.stack(compiled(*pair)), torch.stack(both(*pair)))


def test_a_compiled_function_can_make_its_own_quantization():
    def layer(x, scale):
        numbers = tw.Quantization(weight_scales=scale, int_bias=[1] * 16)
        return tw.quantized_conv2d(x, codes, numbers, padding=1, out_dtype=torch.float16) + 1

    x, codes = Dense.sample(), whole(16, 16, 3, 3, dtype=torch.int8)
    compiled = torch.compile(layer, backend="aot_eager")
    for scale in torch.tensor([0.5, 0.25]):
        assert_equal(compiled(x, scale), layer(x, scale))


@pytest.mark.parametrize("kind", [Dense, Sparse])
@pytest.mark.parametrize(
    "trace",
    [
        pytest.param(lambda layer, x: torch.export.export(layer, (x,), strict=True).module(), id="strict export"),
        pytest.param(lambda layer, x: make_fx(layer)(x), id="make_fx"),
    ],
)
def test_a_traced_program_outlives_its_module(kind, trace):
    layer, x = kind(1), kind.sample()
    expected, program = layer(x), trace(layer, kind.sample())
    vars(layer).update(numbers=None, map=None)
    gc.collect()
    assert_equal(program(x), expected)


LOADER = """
import sys
import torch
import conftest
if not conftest.HAS_GPU:
    conftest.use_twin()
for name in sys.argv[1:]:
    x, expected = torch.load(name + ".pt")
    assert torch.equal(torch.export.load(name + ".pt2").module()(x), expected), name
"""


@thorough
def test_a_saved_program_runs_in_another_process(tmp_path):
    any_batch = [{0: torch.export.Dim.DYNAMIC}]
    cases = {
        "dense": (Dense(1), any_batch, Dense.sample(3)),
        "sparse": (Sparse(1), None, Sparse.sample()),
        "down_and_up": (DownAndUp(), None, DownAndUp.sample()),
    }
    for name, (layer, sizes, x) in cases.items():
        program = torch.export.export(layer, (layer.sample(),), dynamic_shapes=sizes)
        torch.export.save(program, tmp_path / f"{name}.pt2")
        torch.save((x, layer(x)), tmp_path / f"{name}.pt")
    path = os.pathsep.join(map(str, [Path(tilewright.__file__).parents[1], Path(__file__).parent]))
    environment = os.environ | {"PYTHONPATH": path}
    subprocess.run([sys.executable, "-c", LOADER, *cases], cwd=tmp_path, env=environment, check=True)


@pytest.mark.parametrize(
    ("shapes", "ours", "theirs"),
    [
        ([(12, 4, 32), (1, 32, 16)], lambda x, w, at: tw.matmul(x[at], w), lambda x, w, at: x[at] @ w),
        ([(12, 4, 32), (12, 32, 16)], lambda x, w, at: tw.matmul(x[at], w[at]), lambda x, w, at: x[at] @ w[at]),
        ([(12, 32), (12, 16)], lambda x, w, at: tw.matmul(x[at].T, w[at]), lambda x, w, at: x[at].T @ w[at]),
        (
            [(12, 32), (32, 32)],
            lambda x, w, at: tw.linear(x[at], w, residual=x[at]),
            lambda x, w, at: F.linear(x[at], w) + x[at],
        ),
    ],
    ids=["batch of one side", "batch of both", "depth", "rows"],
)
def test_the_data_may_decide_a_gemms_sizes(shapes, ours, theirs):
    inputs = [whole(*shape, dtype=torch.float32).requires_grad_() for shape in shapes]
    compiled = torch.compile(ours, backend="aot_eager", fullgraph=True)
    for step in (3, 12):
        chosen = torch.arange(12) % step == 0
        with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
            result, expected = compiled(*inputs, chosen), theirs(*inputs, chosen)
        assert_equal(result, expected)
        torch.testing.assert_close(*(torch.autograd.grad(each.sum(), inputs) for each in (result, expected)))


def test_the_data_may_decide_a_convolutions_batch():
    layer, x, chosen = Dense(1), Dense.sample(6), torch.arange(6) % 3 == 0
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=True):
        assert_equal(torch.compile(lambda: layer(x[chosen]), backend="aot_eager", fullgraph=True)(), layer(x[chosen]))
