"""fp8 inputs against PyTorch in float64, and the values of `math`."""

import pytest
import torch

import tilewright
from support import assert_equal, whole
from tilewright import Gemm
from tilewright.torch import configure, linear, matmul

FP8 = torch.float8_e4m3fn


@pytest.fixture
def context(monkeypatch):
    """For a GPU that has fp8, as the ops' own context then is too."""
    if torch.cuda.is_available() and torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs sm_89")
    monkeypatch.setenv("TWIN_HAS_FP8", "1")
    configure()
    yield tilewright.Context(workspace_limit_bytes=0)
    configure()


def test_every_fp8_code_means_what_it_does_in_pytorch(context):
    codes = torch.zeros(256, 16, dtype=torch.uint8)
    codes[:, 0] = torch.arange(256)
    product = linear(codes.view(FP8), torch.ones(16, 16).to(FP8))
    torch.testing.assert_close(
        product, codes.view(FP8)[:, :1].bfloat16().expand(-1, 16), rtol=0, atol=0, equal_nan=True
    )


def test_deep_fp8_sums_are_promoted_and_scaled(context):
    m, n, k = 8, 16, 16384
    epilogue = "acc * row(a, f32) * col(b, f32) * scalar(c, f32)"
    plan = context.plan(Gemm(type="e4m3", out="f32", m=m, n=n, k=k, trans_b=True, epilogue=epilogue))
    x, weight = (torch.rand(rows, k).to(FP8) for rows in (m, n))
    a, b, c, y = torch.rand(m, 1), torch.rand(n), torch.tensor(3.0), torch.empty(m, n)
    plan.run(x, weight, y, epilogue=[a, b, c])
    # Truncation only lowers such sums. Without promotion they would lose a hundredth and more.
    torch.testing.assert_close(y.double(), x.double() @ weight.double().T * a * b * c, rtol=2e-3, atol=0)


def test_fp8_gives_bfloat16_even_under_autocast_and_has_gradients(context, device):
    x, weight = (whole(16, 16, dtype=FP8).requires_grad_() for _ in range(2))
    bias = whole(16, dtype=torch.bfloat16)
    with torch.autocast(device.type, torch.float16):
        y = linear(x, weight, bias)
    assert y.dtype == torch.bfloat16
    assert_equal(y, x.double() @ weight.double().T + bias)
    for product in (y, matmul(x, weight.T)):
        of_x, of_weight = torch.autograd.grad(product, (x, weight), torch.eye(16, dtype=torch.bfloat16))
        assert_equal(of_x.float(), weight.float())
        assert_equal(of_weight.float(), x.float())


def test_each_math_is_kept_or_refused():
    for type, math in [("f32", "ffma"), ("f16", "f16")]:
        assert f'"math":"{math}"' in tilewright.to_json(Gemm(type=type, math=math, m=8, n=8, k=8)).replace(" ", "")
    with pytest.raises(tilewright.InputError, match="math=f16 is for gemm only, not for conv2d"):
        tilewright.Context().plan(tilewright.Conv2d(type="f16", math="f16", n=1, h=4, w=4, c=8, k=8))
