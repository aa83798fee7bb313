"""torch.compile(backend="tilewright") on small models: what joins an epilogue, and that results are eager PyTorch's."""

import json
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch._dynamo.utils import counters
from torch._inductor.custom_graph_pass import CustomGraphPass
from torch._inductor.utils import run_and_get_code

import tilewright
import tilewright.torch as tw
from compiling import EVERY_LAYER, Compiled, assert_near, freezing
from tilewright.torch import _device
from tilewright.torch.backend import rule, timing


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield
    tw.configure()


def image(*shape, dtype=torch.float16):
    return torch.randn(shape, dtype=dtype).contiguous(memory_format=torch.channels_last)


def lifelike(norm):
    for each in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
        each.detach().uniform_(0.5, 1.5)
    return norm


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList([nn.Conv2d(16, 16, 3, padding=1), nn.Conv2d(16, 16, 1, bias=False)])
        self.norms = nn.ModuleList(lifelike(nn.BatchNorm2d(16)) for _ in range(2))
        self.eval().half()

    def forward(self, x):
        y = F.relu(self.norms[0](self.convs[0](x)))
        return F.relu(self.norms[1](self.convs[1](y)) + x)


class Residual(nn.Module):
    """All of it joins one convolution, so Inductor has no kernel of its own to compile."""

    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(16, 16, 3, padding=1, dtype=torch.float16)

    def forward(self, x):
        return F.relu(x + self.conv(x))


def test_a_batch_norm_joins_as_a_scale_and_a_shift_and_changes_are_seen():
    model, x = Block(), torch.randn(2, 16, 5, 6).half()
    compiled = Compiled(model, fullgraph=True)
    for _ in range(2):
        y, expected = compiled(x), model(x)
        assert_near(y, expected)
        assert y.stride() == expected.stride()
        model.load_state_dict(Block().state_dict())
    affine = "fma(acc, col(scale, f32), col(shift, f32))"
    assert compiled.epilogues == [f"relu({affine})", f"relu({affine} + full(residual))"]
    assert [(each.name, each.problem.op) for each in compiled.layers] == [("convs.0", "conv2d"), ("convs.1", "gemm")]


def test_frozen_layers_are_the_usual_problems_and_stay_in_channels_last(monkeypatch):
    model, x = Block(), image(2, 16, 5, 6)
    compiled = Compiled(model)
    with freezing():
        y, (code,) = run_and_get_code(compiled, x)
        assert_near(y, model(x))
        monkeypatch.delattr(tilewright.Plan, "pack")
        assert torch.equal(compiled(x), y)
    assert compiled.epilogues == ["relu(acc + col(bias))", "relu(acc + col(bias) + full(residual))"]
    assert "_fused" not in code  # As Inductor names its own kernels, copies among them.


def test_layers_that_follow_each_other_share_a_call_whatever_their_addresses():
    def model(x, weight):
        return (x @ weight @ weight @ weight).sin() @ weight @ weight

    compiled, weight = Compiled(model), torch.randn(16, 16).half() / 4
    inputs = torch.randn(3, 8, 16).half()
    _, (code,) = run_and_get_code(compiled, inputs[0], weight)
    results = [compiled(x, weight) for x in inputs]
    for x, y in zip(inputs, results, strict=True):
        assert_near(y, model(x, weight))
    assert (code.count("tilewright_runtime.Layer("), code.count("(tilewright_tensors, ")) == (5, 2)


def test_a_weight_that_a_layer_computes_is_packed_after_it():
    def model(x, a, b):
        return F.conv2d(x, (a @ b).view(16, 3, 3, 16).permute(0, 3, 1, 2))

    compiled, x = Compiled(model), image(2, 16, 5, 6)
    for _ in range(2):
        a, b = torch.randn(16, 8).half(), torch.randn(8, 144).half()
        assert_near(compiled(x, a, b), model(x, a, b))
    assert len(compiled.epilogues) == 2


@pytest.mark.parametrize("frozen", [False, True], ids=["unfrozen", "frozen"])
def test_two_checkpoints_share_a_warm_cache_and_are_recorded(frozen, tmp_path, monkeypatch):
    x = image(2, 16, 5, 6)
    models, compiled = [Residual(), Residual()], []
    with torch._inductor.config.patch(freezing=frozen):
        for number, model in enumerate(models):
            monkeypatch.setenv("TILEWRIGHT_RECORD", str(tmp_path / f"{number}.json"))
            tw.configure()
            torch.compiler.reset()
            counters.clear()
            compiled.append(torch.compile(model, backend="tilewright", options=EVERY_LAYER))
            assert_near(compiled[-1](x), model(x))
            (problem,) = json.loads((tmp_path / f"{number}.json").read_text())["problems"]
            assert (problem["op"], problem["residual"], problem["activation"]) == ("conv2d", True, "relu")
        assert counters["inductor"]["fxgraph_cache_hit"] == 1
        for model, each in zip(models, compiled, strict=True):
            assert_near(each(x), model(x))
        (layer,) = tw.explain(models[1], x, options=EVERY_LAYER)
    assert (layer.name, layer.taken) == ("conv", True)


def gelu_of_gpt2(x):
    return 0.5 * x * (1.0 + torch.tanh(math.sqrt(2.0 / math.pi) * (x + 0.044715 * torch.pow(x, 3.0))))


def test_activations_and_operands_join():
    x, weight = torch.randn(2, 5, 16).bfloat16(), torch.randn(24, 16).bfloat16() / 4
    column, rows, skip = torch.randn(24).bfloat16(), torch.rand(2, 5, 1), torch.randn(2, 5, 24).bfloat16()
    cases = {
        "gelu(acc)": F.gelu,
        "gelu_tanh(acc)": lambda y: F.gelu(y, approximate="tanh"),
        "gelu_tanh(acc + col(bias))": lambda y: gelu_of_gpt2(column + y),
        "silu(acc) * full(x)": lambda y: F.silu(y) * skip,
        "relu6(hardsigmoid(hardswish(acc)) * 9)": lambda y: F.relu6(F.hardsigmoid(F.hardswish(y)) * 9),
        "leaky_relu(acc * row(scale, f32), 0.2)": lambda y: F.leaky_relu(y.float() * rows, 0.2).bfloat16(),
    }

    def model(x, weights):
        return [after(F.linear(x, weight)) for after, weight in zip(cases.values(), weights, strict=True)]

    x[0, 0, 0] = math.nan
    weights = [weight.clone() for _ in cases]
    compiled = Compiled(model, fullgraph=True)
    torch.testing.assert_close(compiled(x, weights), model(x, weights), rtol=0.03, atol=0.03, equal_nan=True)
    assert compiled.epilogues == list(cases)


def test_what_cannot_join_stays_right():
    def model(a, b, mask, bias):
        shared = torch.addmm(bias, a[0], b[0], alpha=0.5, beta=2)
        square = a[1] @ b[1]
        return (
            shared.relu(),
            shared,
            square + square.T,
            a @ b + mask,
            (a[2, :, 1:] @ b[2, 1:]).flatten() + bias.repeat(8),
            torch.addmm(bias * math.nan, a[3, :, ::2], b[3, ::2], beta=0).T.as_strided((4, 4), (3, 1)),
        )

    inputs = torch.randn(4, 8, 16), torch.randn(4, 16, 8), torch.randn(4, 1, 8), torch.randn(8)
    compiled = Compiled(model, fullgraph=True)
    torch.testing.assert_close(compiled(*inputs), model(*inputs))
    assert sorted(compiled.epilogues) == [*["acc"] * 4, "acc * 0.5 + col(scale) * 2"]


def test_a_layer_does_not_move_past_a_write_to_its_input():
    def model(a, b):
        y = a @ b
        a.copy_(y)
        return y.relu()

    a, b = torch.randn(8, 8), torch.randn(8, 8)
    changed = a.clone()
    torch.testing.assert_close((Compiled(model)(changed, b), changed), (model(a, b), a))


def test_one_graph_serves_every_size_and_plans_its_layers_together(monkeypatch):
    model = nn.Sequential(Residual(), nn.Conv2d(16, 8, 1, dtype=torch.float16))
    planned = []
    plan_all = tilewright.Context.plan_all
    monkeypatch.setattr(tilewright.Context, "plan_all", lambda *given: planned.append(given[1]) or plan_all(*given))
    compiled = Compiled(model, dynamic=True, fullgraph=True)
    for x in (image(2, 16, 5, 6), image(3, 16, 5, 6), image(2, 16, 7, 4), image(2, 16, 5, 6)):
        assert_near(compiled(x), model(x))
    assert len(compiled.epilogues) == 2
    assert [(conv.n, conv.h, gemm.m) for conv, gemm in planned] == [(2, 5, 60), (3, 5, 90), (2, 7, 56)]


def test_dynamic_matrices_and_graph_breaks():
    def model(q, k):
        scores = q @ k.mT * 0.25
        torch._dynamo.graph_break()
        return scores @ k

    compiled = Compiled(model, dynamic=True)
    for batch, length in ((3, 8), (2, 24)):
        q, k = torch.randn(2, batch, length, 16).half().unbind()
        assert_near(compiled(q, k), model(q, k))
    assert compiled.epilogues == ["acc * 0.25", "acc"]


def test_layers_in_branches():
    def model(x, weight):
        return torch.cond(x.shape[0] > 6, lambda: F.linear(x, weight).relu(), lambda: F.gelu(F.linear(x, weight)))

    weight = torch.randn(40, 32).half()
    compiled = Compiled(model, dynamic=True, fullgraph=True)
    for x in (torch.randn(9, 32).half(), torch.randn(4, 32).half()):
        y = F.linear(x, weight)
        assert_near(compiled(x, weight), y.relu() if len(x) > 6 else F.gelu(y))
    assert sorted(compiled.epilogues) == ["gelu(acc)", "relu(acc)"]


def test_training_under_autocast(device):
    model = nn.Sequential(nn.Conv1d(8, 16, 3), nn.ReLU(), nn.Linear(8, 8))
    x = torch.randn(2, 8, 10, requires_grad=True)
    compiled = Compiled(model)

    def results(run):
        with torch.enable_grad():
            with torch.autocast(device.type, torch.bfloat16):
                y = run(x)
            return y, *torch.autograd.grad(y, [x, *model.parameters()], torch.ones_like(y))

    for actual, expected in zip(results(compiled), results(model), strict=True):
        assert_near(actual, expected, 0.02)
    layers = [(each.problem.op, each.problem.type) for each in compiled.layers if each.taken]
    assert layers == [("conv2d", "bf16"), *[("gemm", "bf16")] * 3]


@pytest.fixture
def tf32_flags():
    flags = {"conv": torch.backends.cudnn.conv, "matmul": torch.backends.cuda.matmul}
    before = {name: flag.fp32_precision for name, flag in flags.items()}
    yield flags
    for name, flag in flags.items():
        flag.fp32_precision = before[name]


@pytest.mark.parametrize("op", ["conv", "matmul"])
def test_tf32_follows_the_flag_of_each_op(op, tf32_flags, monkeypatch):
    planned = []
    plan = tilewright.Context.plan
    monkeypatch.setattr(tilewright.Context, "plan", lambda *given: planned.append(given[1].math) or plan(*given))
    x, weight = torch.full((1, 16, 3, 3), 1 + 2**-14), torch.ones(16, 16, 1, 1)
    x = x.contiguous(memory_format=torch.channels_last)
    compiled = Compiled(F.conv2d if op == "conv" else lambda x, weight: x.movedim(1, -1) @ weight[..., 0, 0].T)
    for allowed in (None, "conv", "matmul"):
        for name, flag in tf32_flags.items():
            flag.fp32_precision = "tf32" if name == allowed else "ieee"
        # Where tf32 is allowed, the cost model may still prefer an exact kernel.
        assert compiled(x, weight).unique().item() in ({16, 16 + 2**-10} if allowed == op else {16 + 2**-10})
        assert allowed != op or planned[-1] == "tf32"


def test_explain_says_why_a_layer_is_left():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.up = nn.ConvTranspose1d(4, 4, 2)
            self.head = nn.Conv1d(4, 4, 3, bias=False)  # Packing its weight costs more than it could gain.
            self.exact = nn.Linear(8, 8, dtype=torch.float64)

        def forward(self, x, precise):
            return self.up(x), self.head(x), self.exact(precise)

    explanation = tw.explain(Model(), torch.randn(2, 4, 8), torch.randn(2, 8).double())
    assert [(each.name, each.taken) for each in explanation] == [("up", False), ("head", False), ("exact", False)]
    text = str(explanation)
    assert "up: left: Tilewright has no transposed convolution" in text
    assert "head: left: estimated at" in text
    assert "exact: left: it is in torch.float64" in text
    assert text.endswith("0 of 3 layers were taken")


def test_an_activation_between_two_layers_counts_as_a_pass_saved(monkeypatch):
    works, with_other_work = [], rule.with_other_work
    monkeypatch.setattr(rule, "with_other_work", lambda *given: works.append(given[2]) or with_other_work(*given))
    monkeypatch.setattr(rule.Times, "favour_tilewright", False)
    tw.explain(nn.Sequential(nn.Linear(8, 16), nn.GELU(), nn.Linear(16, 8)), torch.randn(4, 8))
    assert [each.saves_pass for each in reversed(works)] == [True, False]


def test_the_untuned_rule():
    class Estimate:
        config, time_us, output_us, weights_us = "warpgroup-128x128-w2", 20, 4, 2

    def takes(problem, architecture=90, **work):
        work = rule.Work(**{"saves_pass": False, "packs": False, "folds": False, **work})
        kernels = rule.estimated_kernels(problem, Estimate, architecture)
        return rule.with_other_work(kernels, Estimate, work, architecture).favour_tilewright

    conv = tilewright.Conv2d(type="f16", n=8, h=56, w=56, c=64, k=64, filter=3)
    aligned, odd = (tilewright.Gemm(type="f16", m=512, n=n, k=768, trans_b=True) for n in (768, 50257))
    assert [takes(each) for each in (conv, odd, aligned)] == [True, True, False]
    assert takes(aligned, saves_pass=True)
    assert not takes(conv, saves_pass=True, packs=True)
    assert not any(takes(each, architecture=80, saves_pass=True) for each in (conv, odd, aligned))
    assert takes(tilewright.Gemm(type="f32", m=512, n=768, k=768))
    Estimate.time_us = 4  # Beside a short kernel, an overlapped launch outweighs the rest.
    assert takes(aligned)


@pytest.mark.filterwarnings("ignore:.*going on without it")
def test_max_autotune_tunes_records_and_times_both(tmp_path, monkeypatch, capsys, device):
    cache = tmp_path / "cache.json"
    tw.configure(cache)
    a, b = torch.randn(24, 32).half(), torch.randn(40, 32).half()
    options = {"max_autotune": True, "max_autotune_gemm_backends": "ATEN", "tilewright.effort": "Quick"}
    for times, taken in (([3.0, 4.0], True), ([5.0, 3.0], False)):
        torch.compiler.reset()
        monkeypatch.setattr(timing.benchmarker, "benchmark", lambda *_, times=times, **__: times.pop(0) / 1e3)
        compiled = Compiled(F.linear, options)
        assert_near(compiled(a, b), F.linear(a, b))
        (layer,) = compiled.layers
        assert (layer.taken, layer.source, layer.reason[:8]) == (taken, "tuned", "timed at")
    assert capsys.readouterr().err.count("tilewright: tuning") == 1
    assert tilewright.Context(cache).plan(layer.problem).config == layer.config
    assert _device.context_of(device).plan(layer.problem).source == "tuned"


def test_the_users_own_pass_still_runs():
    class Negate(CustomGraphPass):
        def __call__(self, graph):
            for node in graph.find_nodes(op="call_function", target=torch.ops.aten.relu.default):
                node.target = torch.ops.aten.neg.default

        def uuid(self):
            return "negate"

    a = torch.randn(8, 8)
    compiled = Compiled(lambda a: (a @ a).relu(), {**EVERY_LAYER, "post_grad_custom_pre_pass": Negate()})
    torch.testing.assert_close(compiled(a), -(a @ a))
    assert compiled.epilogues == ["-acc"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tilewright.take": "some"}, "must be one of faster, all"),
        ({"tilewright.speed": 1}, "there are tilewright.take, tilewright.effort"),
        ({"no_such_option": 1}, "Unexpected optimization option"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(Exception, match=message):
        torch.compile(torch.mm, backend="tilewright", options=options)(torch.ones(2, 2), torch.ones(2, 2))
