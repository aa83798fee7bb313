"""The backend on models that PT2E has quantized."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from compiling import Compiled, assert_near, freezing, quantized

DECOMPOSED = torch.ops.quantized_decomposed


@pytest.fixture(autouse=True)
def inference():
    with torch.no_grad():
        yield


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Conv2d(16, 16, 3, padding=1)
        self.norm = nn.BatchNorm2d(16)
        self.second = nn.Conv2d(16, 16, 1)
        self.third = nn.Conv2d(16, 16, 1)
        self.head = nn.Linear(16, 24)

    def forward(self, x):
        y = F.relu(self.norm(self.first(x)))
        y = F.relu(self.third(F.max_pool2d(F.relu(self.second(y)), 3, 1, 1)) + y)
        return self.head(y.flatten(2).mT)


def test_a_network_runs_in_int8(monkeypatch):
    generated = []
    monkeypatch.setattr("torch._inductor.graph.GraphLowering.save_output_code", generated.append)
    x = torch.randn(2, 16, 4, 5)
    model = quantized(Network().eval(), x)
    compiled = Compiled(model, options={}, fullgraph=True)
    with freezing():
        y, expected = compiled(x), model(x)
    assert "torch.ops.quantized." not in generated[0]  # Those ops run only on a CPU.
    # A value near a tie may get the next code.
    assert torch.isclose(y, expected, atol=1e-5).float().mean() > 0.8
    torch.testing.assert_close(y, expected, rtol=0, atol=0.01 * expected.abs().max().item())

    usual = "relu(acc + col(bias))"
    real = "dequantize(acc) * col(scale) + col(bias)"
    assert compiled.epilogues == [usual, usual, "relu(acc + col(bias) + full(residual))", real]
    assert [(each.name, each.problem.type, each.problem.out) for each in compiled.layers] == [
        ("first", "u8", None),
        ("second", "u8", None),
        ("third", "u8", None),
        ("head", "u8", "f32"),
    ]


def test_a_shortcut_with_a_layer_stays_in_8_bits():
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.main, self.shortcut, self.last = (nn.Conv2d(16, 16, 1) for _ in range(3))

        def forward(self, x):
            return self.last(F.relu(self.main(x) + self.shortcut(x)))

    x = torch.randn(2, 16, 4, 5)
    model = quantized(Block().eval(), x)
    compiled = Compiled(model, options={}, fullgraph=True)
    with freezing():
        assert_near(compiled(x), model(x), 0.01)
    assert [each.problem.out for each in compiled.layers] == [None, None, "f32"]


@pytest.mark.parametrize(
    ("activation", "spelling"), [(F.relu6, "relu6(acc + col(bias))"), (lambda y: y.clamp(0, 1), "quantize(")]
)
def test_activations_between_quantizers(activation, spelling):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = nn.Conv2d(16, 16, 1), nn.Conv2d(16, 16, 1)

        def forward(self, x):
            return self.last(activation(self.first(x)))

    x = 8 * torch.randn(2, 16, 4, 5)
    model = quantized(Block().eval(), x)
    compiled = Compiled(model, options={}, fullgraph=True)
    with freezing():
        assert_near(compiled(x), model(x), 0.01)
    assert compiled.epilogues[0].startswith(spelling)


class Linear(nn.Module):
    """Its scales are powers of two, so that eager PyTorch is exact too."""

    def __init__(self, zero_point=0):
        super().__init__()
        self.register_buffer("weight", torch.randint(-100, 100, (16, 32), dtype=torch.int8))
        self.register_buffer("scales", 2.0 ** torch.randint(-9, -6, (16,)))
        self.register_buffer("zero_points", torch.full([16], zero_point))

    def forward(self, x):
        x = DECOMPOSED.dequantize_per_tensor.default(x, 0.25, -3, -128, 127, torch.int8)
        weight = DECOMPOSED.dequantize_per_channel.default(
            self.weight, self.scales, self.zero_points, 0, -128, 127, torch.int8
        )
        return DECOMPOSED.quantize_per_tensor.default(F.linear(x, weight), 0.5, 5, -64, 63, torch.int8)


def test_checkpoints_on_one_cache_keep_their_scales_and_zero_points():
    x = torch.randint(-128, 128, (5, 32), dtype=torch.int8)
    for model in (Linear(), Linear(), Linear(zero_point=7)):
        torch.compiler.reset()
        with freezing():
            assert torch.equal(torch.compile(model, backend="tilewright")(x), model(x))


@pytest.mark.parametrize(
    ("frozen", "zero_point", "reason"),
    [(True, 0, "run it in floats"), (False, 0, "needs Inductor's freezing"), (True, 7, "not quantized symmetrically")],
)
def test_only_frozen_symmetric_weights_are_taken(frozen, zero_point, reason):
    model, x = Linear(zero_point), torch.randint(-128, 128, (5, 32), dtype=torch.int8)
    compiled = Compiled(model, options={})
    with torch._inductor.config.patch(freezing=frozen):
        assert torch.equal(compiled(x), model(x))
    (layer,) = compiled.layers
    assert layer.taken == (frozen and zero_point == 0)
    assert reason in layer.reason
