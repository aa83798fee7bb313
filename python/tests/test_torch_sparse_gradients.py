"""The gradients of sparse_conv against those of PyTorch's dense convolution. Whole numbers make them exact."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint

import tilewright
import tilewright.torch as tw
from support import IS_THOROUGH, assert_equal, cloud, dense_conv, whole

C, K = 8, 16
TYPES = [(torch.float16, False), (torch.float32, True), (torch.bfloat16, False), (torch.float32, False)]


def leaves(*tensors):
    return [each.requires_grad_() for each in tensors]


def assert_same_gradients(actual, expected, inputs):
    dy = whole(*actual.shape, dtype=actual.dtype)
    assert_equal(actual, expected)
    pairs = zip(torch.autograd.grad(actual, inputs, dy), torch.autograd.grad(expected, inputs, dy), strict=True)
    for got, wanted in pairs:
        assert_equal(got, wanted)


@pytest.mark.parametrize(("dtype", "tf32"), TYPES if IS_THOROUGH else TYPES[:2])
def test_a_submanifold_layer_in_every_type(dtype, tf32):
    coords = cloud(150)
    x, weight = inputs = leaves(whole(150, C, dtype=dtype), whole(K, 3, 3, 3, C, dtype=dtype))
    y = tw.sparse_conv(x, weight, tw.submanifold(coords), tf32=tf32)
    assert_same_gradients(y, dense_conv(x, coords, weight, coords, padding=1), inputs)


def test_strided_and_transposed_layers():
    coords = cloud(60)
    down = tw.downsample(coords, 2, 2)
    x, weight = inputs = leaves(whole(60, C), whole(K, 2, 2, 2, C))
    assert_same_gradients(tw.sparse_conv(x, weight, down), dense_conv(x, coords, weight, down.coords, stride=2), inputs)
    z, weight = inputs = leaves(whole(down.rows, K), whole(C, 2, 2, 2, K))
    expected = dense_conv(z, down.coords, weight, coords, side=3, transposed=True, stride=2)
    assert_same_gradients(tw.sparse_conv(z, weight, down.transposed()), expected, inputs)


def test_layers_with_no_stride_whose_map_is_not_its_own_mirror_image():
    coords = cloud(20, axes=2)
    x, weight = inputs = leaves(whole(20, C), whole(K, 3, 3, C))
    spread = tw.downsample(coords, 3, 1, grid=6)
    expected = dense_conv(x, coords, weight, spread.coords, padding=1)
    assert_same_gradients(tw.sparse_conv(x, weight, spread), expected, inputs)
    expected = dense_conv(x, coords, weight, coords, side=8)
    assert_same_gradients(tw.sparse_conv(x, weight, tw.submanifold(coords, pad=0)), expected, inputs)


@pytest.mark.parametrize("layout", ["kcrs", "vck", "torchsparse"])
def test_the_gradient_has_the_layout_of_the_weight(layout):
    coords = cloud(40)
    x, weight = inputs = leaves(whole(40, C), whole(K, 3, 3, 3, C))
    given = {
        "kcrs": weight.movedim(-1, 1),
        "vck": weight.movedim(0, -1),
        "torchsparse": weight.permute(3, 2, 1, 4, 0).reshape(27, C, K),
    }
    y = tw.sparse_conv(x, given[layout], tw.submanifold(coords), layout=layout)
    assert_same_gradients(y, dense_conv(x, coords, weight, coords, padding=1), inputs)


@pytest.mark.parametrize("how", ["eager", "compiled", "checkpointed"])
def test_bias_residual_and_relu(how):
    def layer(x, weight, bias, residual):
        return tw.sparse_conv(x, weight, sparse_map, bias, residual=residual, activation="relu")

    coords = cloud(40)
    sparse_map = tw.submanifold(coords)
    x, weight, bias, residual = inputs = leaves(whole(40, C), whole(K, 3, 3, 3, C), whole(K), whole(40, K))
    if how == "checkpointed":
        y = checkpoint(layer, *inputs, use_reentrant=False)
    else:
        y = (torch.compile(layer, fullgraph=True, backend="aot_eager") if how == "compiled" else layer)(*inputs)
    assert_same_gradients(y, F.relu(dense_conv(x, coords, weight, coords, padding=1) + bias + residual), inputs)


def test_gradcheck_with_an_activation_that_is_run_again():
    coords = cloud(12, side=3, axes=2)
    sparse_map = tw.submanifold(coords)
    inputs = leaves(torch.randn(12, 3), torch.randn(2, 3, 3, 3) / 4, torch.randn(2))
    with pytest.warns(UserWarning, match="double precision"):
        torch.autograd.gradcheck(
            lambda x, weight, bias: tw.sparse_conv(x, weight, sparse_map, bias, activation="silu"),
            inputs,
            eps=1e-2,
            atol=1e-3,
            fast_mode=True,
        )


def test_under_autocast_a_float32_weight_is_not_copied_and_its_gradient_is_not_rounded(device):
    coords = cloud(150)
    x, weight = leaves(whole(150, C, dtype=torch.float32) * 37, whole(K, 3, 3, 3, C, dtype=torch.float32))
    with torch.autocast(device.type, torch.float16):
        y = tw.sparse_conv(x, weight, tw.submanifold(coords))
    assert y.dtype == torch.float16
    assert y.grad_fn.saved_tensors[1].data_ptr() == weight.data_ptr()
    assert_same_gradients(y, dense_conv(x, coords, weight, coords, padding=1).half(), [weight])


def test_rows_beyond_a_count_have_no_gradient_and_a_rebuilt_map_has_a_new_reverse():
    coords, count = cloud(60), torch.tensor([0], dtype=torch.int32)
    down = tw.downsample(coords, 2, 2, count=count)
    x, weight = inputs = leaves(whole(60, C), whole(K, 2, 2, 2, C))
    for rows in (50, 20, 0):
        count.fill_(rows)
        down.rebuild()
        outputs = down.check()
        expected = dense_conv(x[:rows], coords[:rows], weight, down.coords[:outputs], stride=2)
        assert_same_gradients(tw.sparse_conv(x, weight, down)[:outputs], expected, inputs)


def test_an_empty_cloud_has_a_weight_gradient_of_zeros():
    x, weight = leaves(whole(0, C), whole(K, 3, 3, 3, C))
    tw.sparse_conv(x, weight, tw.submanifold(cloud(0))).sum().backward()
    assert x.grad.shape == (0, C)
    assert_equal(weight.grad, torch.zeros_like(weight))


def test_a_table_has_a_weight_gradient_and_what_has_none_says_so():
    table = torch.randint(-1, 25, (40, 27), dtype=torch.int32)
    x, (weight,) = whole(25, C), leaves(whole(K, 27, C))
    from_table = tw.map_from_table(table, 25)
    expected = torch.einsum("ivc,kvc->ik", F.pad(x.double(), (0, 0, 0, 1))[table], weight.double())
    assert_same_gradients(tw.sparse_conv(x, weight, from_table), expected, [weight])

    x.requires_grad_()
    sparse_map = tw.submanifold(cloud(25))
    with pytest.raises(NotImplementedError, match="a map from a table"):
        tw.sparse_conv(x, weight, from_table).sum().backward()
    with pytest.raises(NotImplementedError, match="a packed weight"):
        tw.sparse_conv(x, tw.pack_sparse_conv(weight, (3, 3, 3)), sparse_map).sum().backward()
    (dx,) = torch.autograd.grad(tw.sparse_conv(x, weight, sparse_map).sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="sparse_conv_gradient has no backward"):
        dx.sum().backward()


def test_plans_check_their_tensors_and_their_maps():
    context, coords = tilewright.Context(), cloud(40)
    layer = {"type": "f16", "c": C, "k": K, "rows": 40}
    same, down = context.submanifold(coords), context.downsample(coords, filter=2, stride=2)
    plan = context.plan(tilewright.SparseConv(**layer, gradient="weight"))
    x, dy, dw = whole(40, C), whole(40, K), whole(K, 27, C)
    workspace = torch.empty(plan.workspace_bytes, dtype=torch.uint8)
    with pytest.raises(ValueError, match=r"dy is f16 \[39, 16\]"):
        plan.run_weight_gradient(x, dy[1:], same, dw, workspace)
    with pytest.raises(ValueError, match="the map was not built for"):
        plan.run_weight_gradient(x, dy, down, dw, workspace)

    plan = context.plan(tilewright.SparseConv(**layer, filter=2, stride=2, gradient="input"))
    weight, room = whole(K, 8, C, dtype=torch.float32), torch.empty(plan.packed_weights_bytes, dtype=torch.uint8)
    with pytest.raises(ValueError, match="weights is f32"):
        plan.pack(weight, "krsc", room)
    packed = plan.pack(weight, "krsc", room, type="f32")
    with pytest.raises(ValueError, match=r"runs on the transposed\(\)"):
        plan.run(dy, packed, down, x)
    with pytest.raises(ValueError, match="not for a weight gradient"):
        plan.run_weight_gradient(x, dy, down, dw)
