"""The package without its PyTorch ops. PyTorch only supplies DLPack tensors and the expected results."""

import dataclasses
import gc
import json
import threading

import numpy
import pytest
import torch

import tilewright
from support import assert_equal, cloud, dense_conv, whole
from tilewright import Conv2d, Gemm, InputError, SparseConv

GEMM = Gemm(type="f16", m=24, n=40, k=32, trans_b=True)


@pytest.fixture(scope="module")
def context():
    return tilewright.Context(workspace_limit_bytes=0)


def scratch(size):
    return torch.empty(size, dtype=torch.uint8)


def test_a_gemm_takes_tensors_their_transposes_and_addresses(context):
    plan = context.plan(GEMM)
    a, b = whole(24, 32), whole(40, 32)
    for given in [(a, b), (a.view(2, 12, 32), b.T), (a.data_ptr(), b.data_ptr())]:
        c = torch.full((24, 40), torch.nan, dtype=torch.float16)
        plan.run(*given, c)
        assert_equal(c, a.double() @ b.double().T)
    assert (plan.problem, plan.source, plan.device, plan.workspace_bytes) == (GEMM, "model", 0, 0)
    assert plan.config in repr(plan)


def test_a_plan_lists_its_operands(context):
    plan = context.plan(dataclasses.replace(GEMM, lda=48, out="f32", bias=True))
    listed = {name: (each.role, each.type, each.shape, each.strides) for name, each in plan.operands.items()}
    assert listed == {
        "a": ("input", "f16", (24, 32), (48, 1)),
        "b": ("weights", "f16", (40, 32), (32, 1)),
        "c": ("output", "f32", (24, 40), (40, 1)),
        "workspace": ("workspace", "u8", (0,), (1,)),
        "bias": ("bias", "f32", (40,), (1,)),
    }
    y = context.plan(Conv2d(type="u4", n=0, h=9, w=7, c=8, k=6, filter=3, stride=2)).operands["y"]
    assert (y.type, y.shape, y.align_bytes) == ("u8", (0, 4, 3, 3), 16)
    assert context.plan(SparseConv(type="f32", c=3, k=5)).operands["y"].shape == (-1, 5)


def test_the_epilogue_and_strides_reach_the_kernel(context):
    plan = context.plan(dataclasses.replace(GEMM, lda=48, bias=True, residual=True, activation="relu"))
    a, b, bias, c = whole(24, 48)[:, :32], whole(40, 32), whole(40), whole(24, 40)
    expected = (2 * a.double() @ b.double().T + bias - c).relu()
    plan.run(a=a, b=b, c=c, bias=bias, residual=c, alpha=2, beta=-1)
    assert_equal(c, expected)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda: {"a": whole(23, 32)}, InputError, r"a is f16 \[23, 32\] .* needs f16 \[24, 32\]"),
        (lambda: {"a": whole(32, 24).T}, InputError, r"a is .* strides \[1, 24\]"),
        (lambda: {"b": whole(32, 40)}, InputError, r"b is f16 \[32, 40\]"),
        (lambda: {"c": whole(24, 40).float()}, InputError, "c is f32"),
        (lambda: {"c": whole(24, 40).double()}, InputError, "c has a dtype that is none of"),
        (lambda: {"a": whole(769)[1:].view(24, 32)}, InputError, "not aligned"),
        (lambda: {"a": numpy.zeros((24, 32), "float16")}, InputError, "a is not in the memory of an NVIDIA GPU"),
        (lambda: {"a": [[1]]}, TypeError, "a must be a DLPack tensor, not list"),
        (lambda: {"bias": whole(40)}, InputError, "does not say bias=true"),
        (lambda: {"stream": "fast"}, TypeError, "stream must be"),
    ],
)
def test_a_wrong_operand_is_refused_and_nothing_is_written(context, change, error, message):
    c = torch.ones(24, 40, dtype=torch.float16)
    with pytest.raises(error, match=message):
        context.plan(GEMM).run(**{"a": whole(24, 32), "b": whole(40, 32), "c": c, **change()})
    assert (c == 1).all()


def test_pytorch_exports_a_tensor_while_its_gpu_is_current(context, monkeypatch):
    """PyTorch's current device starts as another one than the tensor's, and must end so."""

    class Guarded(torch.Tensor):
        def get_device(self):
            return 0

        def __dlpack__(self, stream):
            if current != [0]:
                raise BufferError("Can't export tensors on a different CUDA device index")
            return self.as_subclass(torch.Tensor).__dlpack__(stream=stream)

    def exchange(device):
        current.append(device)
        return current.pop(0)

    current, a, b, c = [1], whole(24, 32), whole(40, 32), whole(24, 40)
    with monkeypatch.context() as patch:
        patch.setattr(torch.cuda, "_exchange_device", exchange)
        patch.setattr(torch.cuda, "_maybe_exchange_device", exchange)
        context.plan(GEMM).run(a.as_subclass(Guarded), b.data_ptr(), c.data_ptr())
    assert current == [1]
    assert_equal(c, a.double() @ b.double().T)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_plan_runs_on_a_gpu_that_is_not_current():
    a, b, c = (whole(*shape).to("cuda:1") for shape in [(24, 32), (40, 32), (24, 40)])
    tilewright.Context(device=1, workspace_limit_bytes=0).plan(GEMM).run(a, b, c)
    assert torch.cuda.current_device() == 0
    assert_equal(c, a.double() @ b.double().T)


def test_a_workspace_must_be_large_enough():
    plan = tilewright.Context().plan(Gemm(type="s8", m=16, n=32, k=64, out="s8"))
    a, b, c = (whole(*shape, dtype=torch.int8) for shape in [(16, 64), (64, 32), (16, 32)])
    numbers = plan.upload(tilewright.Quantization(input=(1.0, 1)))
    with pytest.raises(InputError, match=f"workspace has 16 bytes, but needs {plan.workspace_bytes}"):
        plan.run(a, b, c, workspace=scratch(16), quantization=numbers)
    plan.run(a, b, c, workspace=scratch(plan.workspace_bytes), quantization=numbers)
    assert_equal(c, ((a.double() - 1) @ b.double()).clamp(-128, 127))


def test_a_quantization_serves_its_own_layer_only(context):
    def run(filter, c, numbers=None, n=1):
        plan = context.plan(Conv2d(type="s8", n=n, h=2, w=2, c=c, k=16, filter=filter))
        numbers = numbers or plan.upload(tilewright.Quantization())
        x, weight = whole(n, 2, 2, c, dtype=torch.int8), whole(16, filter, filter, c, dtype=torch.int8)
        y = torch.empty(n, 3 - filter, 3 - filter, 16, dtype=torch.int8)
        plan.run(x, plan.pack(weight, "krsc", scratch(plan.packed_weights_bytes)), y, quantization=numbers)
        return numbers

    numbers = run(1, 64)
    run(1, 64, numbers, n=2)
    # These have the same columns and depth.
    with pytest.raises(InputError, match="uploaded for another operator or filter"):
        run(2, 16, numbers)
    a, b, c = (whole(*shape, dtype=torch.int8) for shape in [(4, 64), (64, 16), (4, 16)])
    with pytest.raises(InputError, match="uploaded for another operator or filter"):
        context.plan(Gemm(type="s8", m=4, n=16, k=64, out="s8")).run(a, b, c, quantization=numbers)


def test_a_u4_convolution_takes_its_values_as_bytes(context):
    problem = Conv2d(type="u4", n=1, h=4, w=5, c=64, k=8, filter=3, pad=1, out="f32")
    plan = context.plan(problem)
    x, weight = torch.randint(0, 16, (1, 4, 5, 64)), torch.randint(-8, 8, (8, 3, 3, 64))
    x_bytes, weight_bytes = ((each[..., ::2] & 15 | each[..., 1::2] << 4).to(torch.uint8) for each in (x, weight))
    packed = plan.pack(weight_bytes, "krsc", scratch(plan.packed_weights_bytes))
    gc.collect()  # The packed weights keep their tensor.
    y = torch.empty(1, *tilewright.output_size(problem), 8)
    plan.run(x_bytes, packed, y, quantization=plan.upload(tilewright.Quantization(input=(0.5, 3))))
    expected = torch.conv2d((x - 3).double().movedim(-1, 1), weight.double().movedim(-1, 1), padding=1) / 2
    assert_equal(y, expected.movedim(1, -1))
    with pytest.raises(InputError, match="weights that its plan has packed"):
        plan.run(x_bytes, weight_bytes, y)
    with pytest.raises(InputError, match="weight_scales has 2 values"):
        plan.upload(tilewright.Quantization(weight_scales=[1, 2]))
    with pytest.raises(InputError, match="int_bias must be a flat list of int32"):
        plan.upload(tilewright.Quantization(int_bias=[2**40] * 8))


@pytest.mark.parametrize("low", [-9, 4])
def test_a_range_narrower_than_the_relus_holds(context, low):
    plan = context.plan(Conv2d(type="s8", n=1, h=4, w=5, c=32, k=256, filter=1, activation="relu"))
    x, weight, y = (whole(*shape, dtype=torch.int8) for shape in [(1, 4, 5, 32), (256, 1, 1, 32), (1, 4, 5, 256)])
    numbers = plan.upload(tilewright.Quantization(output=(2, -3), low=low, high=11))
    plan.run(x, plan.pack(weight, "krsc", scratch(plan.packed_weights_bytes)), y, quantization=numbers)
    assert_equal(y, ((x.double() @ weight.double().flatten(1).T / 2).round() - 3).clamp(max(low, -3), 11))


def test_a_sparse_map_is_rebuilt_from_its_own_tensors(context):
    coords, count = cloud(50), torch.tensor([50], dtype=torch.int32)
    sparse_map = context.submanifold(coords, count=count, allocate=scratch)
    plan = context.plan(SparseConv(type="f16", c=8, k=16))
    x, weight, y = whole(50, 8), whole(16, 3, 3, 3, 8), whole(50, 16)
    packed = plan.pack(weight, "krsc", scratch(plan.packed_weights_bytes))
    coords.copy_(cloud(50))
    count.fill_(30)
    sparse_map.rebuild()
    plan.run(x, packed, sparse_map, y)
    assert sparse_map.rows() == torch.from_dlpack(sparse_map.count).item() == 30
    assert_equal(y[:30], dense_conv(x[:30], coords[:30], weight, coords[:30], padding=1))
    with pytest.raises(InputError, match=r"y is f16 \[30, 16\] .* needs f16 \[50, 16\]"):
        plan.run(x, packed, sparse_map, y[:30])
    with pytest.raises(InputError, match="needs a map"):
        plan.run(x, packed, y)
    with pytest.raises(InputError, match="coords must be a matrix of int32"):
        context.submanifold(coords.long())
    with pytest.raises(InputError, match="one column for each offset"):
        context.map_from_table(coords, 50)


@pytest.mark.parametrize("rows", [0, 50])
def test_a_map_with_its_scratch_apart_is_the_same_but_smaller(context, rows):
    def made(**options):
        sizes = []
        options["allocate"] = lambda size: sizes.append(size) or scratch(size)
        down = context.downsample(coords, filter=2, stride=2, **options)
        results = [torch.from_dlpack(down.coords)]
        for each in (down, down.transposed()):
            results.append(torch.empty(each.output_capacity, each.volume, dtype=torch.int32))
            each.write_table(results[-1])
        return results, sum(sizes)

    coords = cloud(rows)
    (whole_maps, whole_bytes), (lean_maps, lean_bytes) = made(), made(allocate_scratch=scratch, wait=False)
    torch.testing.assert_close(lean_maps, whole_maps, rtol=0, atol=0)
    assert lean_bytes < whole_bytes / 2
    with pytest.raises(InputError, match="takes no allocate_scratch"):
        context.submanifold(coords, count=torch.tensor([0], dtype=torch.int32), allocate_scratch=scratch)


def test_a_map_takes_duplicates_only_if_it_is_allowed_to(context):
    coords = torch.tensor([[1, 0, 0, 0], [0, 0, 0, 1], [0, 0, 0, 0], [0, 0, 0, 1]], dtype=torch.int32)
    unchecked = context.submanifold(coords, wait=False)
    with pytest.raises(InputError, match="row 1 has the same coordinates"):
        unchecked.summary()
    allowed = context.submanifold(coords, allow_duplicates=True)
    assert (allowed.summary().has_duplicates, allowed.summary().batches_ascend) == (True, False)
    table = torch.empty(4, 27, dtype=torch.int32)
    allowed.write_table(table)
    assert table[:, 12:15].tolist() == [[-1, 0, -1], [2, 1, -1], [-1, 2, 1], [2, 1, -1]]
    plain = context.submanifold(coords[1:3]).summary()
    assert (plain.has_duplicates, plain.batches_ascend) == (False, True)


def test_problems_have_one_spelling_and_clear_errors():
    spelled = dataclasses.replace(GEMM, m=numpy.int64(24), lda=32, type="F16")
    assert tilewright.to_json(spelled) == tilewright.to_json(GEMM)
    with pytest.raises(ValueError, match="m=-1 is negative"):
        tilewright.to_json(dataclasses.replace(GEMM, m=-1))
    with pytest.raises(tilewright.Error, match="key 'activation': 'tanh' is none of"):
        tilewright.to_json(dataclasses.replace(GEMM, activation="tanh"))
    with pytest.raises(InputError, match=r"key 'type': 'torch\.float16' is none of"):
        tilewright.to_json(dataclasses.replace(GEMM, type=torch.float16))
    with pytest.raises(TypeError, match="expected a Gemm"):
        tilewright.to_json("gemm")


def test_a_sparse_problem_measures_the_cloud_in_its_file(tmp_path):
    numpy.save(tmp_path / "line.npy", numpy.array([[0, 0, i] for i in range(80)]))
    stated = json.loads(tilewright.to_json(SparseConv(type="f16", c=8, k=8, coords=tmp_path / "line.npy")))
    assert (stated["rows"], stated["neighbours"], stated["filter"]) == (80, 3, [3, 3])


def test_a_cache_that_cannot_be_used_is_a_warning(tmp_path):
    (tmp_path / "cache.json").write_text("{")
    with pytest.warns(RuntimeWarning, match="going on without it"):
        assert tilewright.Context(tmp_path / "cache.json").plan(GEMM).source == "model"


def test_tuning_records_its_winner_and_can_be_interrupted(tmp_path):
    def interrupt(done, total):
        raise KeyboardInterrupt

    cache, progress, warnings = tmp_path / "cache.json", [], []
    context = tilewright.Context(cache, on_warning=warnings.append)
    with pytest.raises(KeyboardInterrupt):
        tilewright.tune(context, GEMM, effort="quick", on_progress=interrupt)
    assert not cache.exists()
    result = tilewright.tune(context, GEMM, effort="quick", on_progress=lambda done, total: progress.append(done))
    assert result.failures == []
    assert all("going on without it" in each for each in warnings)  # It would also warn if it had no worker process.
    assert len(result.trials) == progress[-1] > 1
    reopened = tilewright.Context(cache).plan(GEMM)
    assert (reopened.source, reopened.config) == ("tuned", result.plan.config)

    # An entry that is not legal draws a warning each time that a config is chosen for its problem.
    document, warnings = json.loads(cache.read_text()), []
    document["entries"][0]["config"]["split_k"] = 64
    cache.write_text(json.dumps(document))
    context = tilewright.Context(cache, on_warning=warnings.append)
    plans = [*context.plan_all([GEMM, GEMM]), *context.plan_all([GEMM]), context.plan(GEMM)]
    assert [each.source for each in plans] == ["model"] * 4
    assert ["skipping the entry for" in each for each in warnings] == [True]


def test_an_estimate_and_planning_together_agree_with_plan(context):
    conv = tilewright.Conv2d(type="f16", n=1, h=5, w=5, c=16, k=16, filter=3)
    estimates = [context.estimate(each) for each in (GEMM, conv)]
    plans = context.plan_all([GEMM, conv], [None, "kcrs"])
    assert [(each.config, each.source) for each in estimates] == [(each.config, each.source) for each in plans]
    assert [each.packed_weights_bytes for each in estimates] == [0, plans[1].packed_weights_bytes]
    assert all(each.time_us > each.output_us > 0 for each in estimates)
    with pytest.raises(tilewright.InputError, match="1 layouts for 2 problems"):
        context.plan_all([GEMM, conv], ["kcrs"])


def test_threads_share_a_context(context):
    a, b = whole(24, 32), whole(40, 32)
    outputs = [whole(24, 40) for _ in range(4)]
    threads = [threading.Thread(target=lambda c=c: context.plan(GEMM).run(a, b, c)) for c in outputs]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_equal(torch.stack(outputs), (a.double() @ b.double().T).expand(4, -1, -1))
