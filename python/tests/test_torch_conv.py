"""conv2d and sparse_conv against PyTorch's dense convolution. test_onnx_runtime.py checks quantized results."""

import copy
import gc
import io

import pytest
import torch
import torch.nn.functional as F
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv

import tilewright.torch as tw
from support import assert_equal, cloud, dense_conv, whole


@pytest.mark.parametrize(
    ("c", "k", "size", "options"),
    [
        (16, 24, (3, 3), {"padding": 1}),
        (3, 8, (3, 2), {"stride": (2, 1), "padding": (0, 2), "dilation": (1, 2)}),
        (8, 8, (4, 3), {"groups": 8, "padding": "same"}),
    ],
)
def test_conv2d_agrees_in_any_memory_format(c, k, size, options):
    x, weight, bias = whole(2, c, 7, 12)[..., ::2], whole(k, c // options.get("groups", 1), *size), whole(k)
    expected = F.conv2d(x.double(), weight.double(), bias.double(), **options)
    residual = whole(*expected.shape)
    packed = tw.pack_conv2d(weight, dilation=options.get("dilation", 1), groups=options.get("groups", 1))
    for given in (weight, weight.contiguous(memory_format=torch.channels_last), packed):
        y = tw.conv2d(x, given, bias, **options, residual=residual, activation="relu")
        assert_equal(y, (expected + residual).relu())
        assert y.is_contiguous(memory_format=torch.channels_last)


def test_float32_keeps_its_precision_unless_tf32_is_allowed():
    x, weight = torch.full((1, 16, 5, 5), 1 + 2.0**-15), whole(24, 16, 3, 3, dtype=torch.float32)
    packed = tw.pack_conv2d(weight)
    assert_equal(tw.conv2d(x, packed), F.conv2d(x.double(), weight.double()))
    rounded = tw.conv2d(x, packed, tf32=True)
    torch.testing.assert_close(rounded, F.conv2d(x, weight), rtol=2**-10, atol=0)


def test_an_image_needs_no_batch_axis():
    x, weight, bias, residual = whole(16, 7, 6), whole(24, 16, 3, 3), whole(24), whole(24, 7, 6)
    y = tw.conv2d(x, weight, bias, padding=1, residual=residual, activation="relu")
    assert_equal(y, (F.conv2d(x.double(), weight.double(), bias.double(), padding=1) + residual).relu())
    y = tw.quantized_conv2d(x.char(), weight.char(), tw.Quantization(), padding=1)
    assert_equal(y, F.conv2d(x.double(), weight.double(), padding=1).clamp(-128, 127))


def test_a_weight_that_changes_is_read_again():
    x, weight = whole(1, 16, 5, 5), whole(24, 16, 3, 3)
    first = tw.conv2d(x, weight, padding=(0, 1, 2, 0))
    assert_equal(first, F.conv2d(F.pad(x.double(), (1, 0, 0, 2)), weight.double()))
    weight.data.neg_()
    assert_equal(tw.conv2d(x, weight, padding=(0, 1, 2, 0)), -first)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x, w: tw.conv2d(x.double(), w.double()), TypeError, "x is torch.float64, but must be one of"),
        (lambda x, w: tw.conv2d(x[0, 0], w), ValueError, r"x must be \[n, c, h, w\]"),
        (lambda x, w: tw.conv2d(x, w, groups=2), ValueError, "with groups=2"),
        (lambda x, w: tw.conv2d(x, w, dilation=3), ValueError, "spans 7 x 7 pixels, but the padded image has only 5"),
        (lambda x, w: tw.conv2d(x, w, padding=(1, 2, 3)), ValueError, "padding must be a number"),
        (lambda x, w: tw.conv2d(x, w, stride=2, padding="same"), ValueError, "with a stride of 1"),
        (lambda x, w: tw.conv2d(x, w, padding=-1), ValueError, "pad=-1 is outside its range"),
        (lambda x, w: tw.conv2d(x, tw.pack_conv2d(w.bfloat16())), ValueError, "not packed for a layer with the type"),
        (lambda x, w: tw.quantized_conv2d(x, w, tw.Quantization()), TypeError, "x is torch.float16"),
        (lambda x, w: tw.quantized_conv2d(x, w, 0.5), TypeError, "must be a tilewright.torch.Quantization"),
    ],
)
def test_a_wrong_convolution_gets_a_clear_exception(call, error, message):
    with pytest.raises(error, match=message):
        call(whole(1, 16, 5, 5), whole(24, 16, 3, 3))


@pytest.mark.parametrize(
    "window", [{}, {"stride": (2, 3), "padding": (0, 1, 2, 3)}, {"stride": 3, "dilation": (4, 2), "padding": 1}]
)
def test_symbolic_sizes_give_the_shape_that_the_library_does(window):
    x, weight = whole(2, 16, 11, 14), whole(24, 16, 3, 2)
    with FakeTensorMode(shape_env=ShapeEnv()) as mode:
        traced = tw.conv2d(mode.from_tensor(x), mode.from_tensor(weight, static_shapes=True), **window)
    assert all(isinstance(size, torch.SymInt) for size in traced.shape[2:])
    assert tuple(map(int, traced.shape)) == tw.conv2d(x.to("meta"), weight.to("meta"), **window).shape


@pytest.mark.parametrize("compile", [False, True])
def test_an_op_with_no_backward_says_so_only_when_asked(compile):
    def network(x):
        return tw.conv2d(x, weight, padding=(0, 1, 2, 0))

    weight = whole(24, 16, 3, 3).requires_grad_()
    result = (torch.compile(network, fullgraph=True, backend="aot_eager") if compile else network)(whole(1, 16, 5, 5))
    with pytest.raises(NotImplementedError, match="conv2d has no backward"):
        result.sum().backward()


def test_convolutions_compile_with_packed_weights_and_any_batch():
    def network(x):
        features = tw.quantized_conv2d(x, codes, numbers, padding=1, out_dtype=torch.float16)
        return tw.conv2d(features, packed, padding=(0, 1, 2, 0)).flatten(1) * 2

    codes, packed = whole(16, 16, 3, 3, dtype=torch.int8), tw.pack_conv2d(whole(24, 16, 3, 3))
    numbers = copy.deepcopy(tw.Quantization(input=(0.25, 1), weight_scales=torch.ones(16)))
    compiled = torch.compile(network, fullgraph=True)
    for batch in (2, 3, 4):
        x = whole(batch, 16, 5, 5, dtype=torch.int8)
        with torch.compiler.set_stance("fail_on_recompile" if batch == 4 else "default"):
            assert_equal(compiled(x), network(x))


def test_the_ops_pass_pytorchs_own_checks():
    numbers, sparse_map = tw.Quantization(), tw.submanifold(cloud(40))
    window = [1, 1], [0, 1, 2, 0], [1, 1], 1, "none", []
    x, weight = whole(1, 16, 5, 5), whole(24, 16, 3, 3)
    torch.library.opcheck(torch.ops.tilewright.conv2d, (x, weight, None, None, *window))
    quantized = (x.char(), weight.char(), None, *window, int(numbers.handle), None)
    torch.library.opcheck(torch.ops.tilewright.quantized_conv2d, quantized)
    tensors, layer = (whole(40, 8), whole(16, 3, 3, 3, 8), None, None), (40, "krsc", "none", False, [])
    torch.library.opcheck(torch.ops.tilewright.sparse_conv, (*tensors, int(sparse_map.handle), *layer))


def test_a_submanifold_layer_agrees_in_every_weight_layout():
    coords, x, weight, bias, residual = (
        cloud(90),
        whole(90, 16)[:, ::2],
        whole(16, 3, 3, 3, 8),
        whole(16),
        whole(90, 16),
    )
    sparse_map = tw.submanifold(coords)
    expected = (dense_conv(x, coords, weight, coords, padding=1) + bias + residual).relu()
    for layout, given in [
        ("krsc", weight),
        ("kcrs", weight.movedim(-1, 1)),
        ("vck", weight.movedim(0, -1).flatten(0, 2)),
        ("torchsparse", weight.permute(3, 2, 1, 4, 0).flatten(0, 2)),
    ]:
        for each in (given, tw.pack_sparse_conv(given, (3, 3, 3), layout=layout)):
            y = tw.sparse_conv(x, each, sparse_map, bias, layout=layout, residual=residual, activation="relu")
            assert_equal(y, expected)


def test_a_plane_goes_down_and_up_again():
    coords, x = cloud(30, axes=2), whole(30, 8, dtype=torch.float32)
    down_weight, up_weight = whole(2, 8, 2, 2, 8, dtype=torch.float32)
    down = tw.downsample(coords, filter=2, stride=2)
    coarse, y = down.coords, tw.sparse_conv(x, down_weight, down)
    assert_equal(y, dense_conv(x, coords, down_weight, coarse, stride=2))
    up = down.transposed()
    del down
    gc.collect()  # Its coordinates and its transpose keep its memory.
    expected = dense_conv(y, coarse, up_weight, coords, side=3, transposed=True, stride=2)
    assert_equal(tw.sparse_conv(y, up_weight, up), expected)


def test_a_table_serves_as_a_map():
    table, x, weight = torch.randint(-1, 25, (40, 27), dtype=torch.int32), whole(25, 8), whole(27, 8, 16)
    gathered = F.pad(x.double(), (0, 0, 0, 1))[table]
    y = tw.sparse_conv(x, weight, tw.map_from_table(table, 25), layout="vck")
    assert_equal(y, torch.einsum("ivc,vck->ik", gathered, weight.double()))


def test_a_new_map_for_every_frame_compiles_no_new_graph():
    weight = whole(16, 3, 3, 3, 8)
    compiled = torch.compile(lambda x, m: tw.sparse_conv(x, weight, m) + 1, fullgraph=True, backend="aot_eager")
    for rows in (40, 50, 45):
        coords, x = cloud(rows), whole(rows, 8)
        with torch.compiler.set_stance("fail_on_recompile" if rows == 45 else "default"):
            y = compiled(x, tw.submanifold(coords))
        assert_equal(y, dense_conv(x, coords, weight, coords, padding=1) + 1)


def test_a_compiled_function_can_make_its_own_maps():
    def frame(x, coords):
        down = tw.downsample(coords, 2, 2)
        return tw.sparse_conv(tw.sparse_conv(x, weight, down), weight, down.transposed()) + 1

    weight, compiled = whole(8, 2, 2, 8, dtype=torch.float32), torch.compile(frame, backend="aot_eager")
    for rows in (30, 25):
        inputs = whole(rows, 8, dtype=torch.float32), cloud(rows, axes=2)
        assert_equal(compiled(*inputs), frame(*inputs))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: tw.sparse_conv(whole(39, 8), whole(16, 27, 8), m), "x has 39 rows .* but the map reads 40"),
        (lambda m: tw.sparse_conv(whole(40, 8), whole(27, 8, 16), m), r"a weight in krsc needs \[rows, 16\]"),
        (lambda m: tw.sparse_conv(whole(40, 8), whole(16, 3, 3, 8), m), r"filter of \[3, 3\], but the map's is"),
        (lambda m: tw.submanifold(m.coords.repeat(2, 1)), "duplicate|twice|same"),
    ],
)
def test_a_wrong_sparse_layer_gets_a_clear_exception(call, message):
    with pytest.raises(ValueError, match=message):
        call(tw.submanifold(cloud(40)))


def saved_and_loaded(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


def quantized_module(zero_point):
    weight = whole(40, 32, 3, 3, dtype=torch.int8)
    return tw.PackedConv2d(weight, quantization=tw.Quantization(input=(1.0, zero_point)), out_dtype=torch.float32)


def test_a_quantized_module_survives_every_way_of_saving():
    layer, x = quantized_module(1), whole(2, 32, 9, 9, dtype=torch.int8)
    expected = F.conv2d(x.double() - 1, layer.weight.double())
    other = quantized_module(2)
    other.load_state_dict(saved_and_loaded(layer.state_dict()))
    assert set(layer.state_dict()) == {"weight", "_extra_state"}
    compiled = torch.compile(layer, backend="aot_eager", fullgraph=True)
    for each in (layer, other, saved_and_loaded(layer, weights_only=False), compiled):
        assert_equal(each(x), expected)
    assert_equal(torch.export.export(layer, (x,)).module()(x), expected)


def test_a_module_packs_again_for_another_device_or_dtype(device):
    weight, x = whole(40, 32, 3, 3, dtype=torch.float32), whole(2, 32, 9, 9)
    layer = tw.PackedConv2d(weight.to("meta"))
    assert layer.packed is None
    layer.to_empty(device=device).load_state_dict({"weight": weight, "_extra_state": None})
    expected = F.conv2d(x.double(), weight.double())
    with torch.autocast(device.type, torch.float16):
        assert_equal(layer(x), expected)
    assert_equal(layer.half()(x), expected)
    assert layer.packed is not None


def test_a_module_refuses_settings_that_do_not_go_together():
    with pytest.raises(ValueError, match="belongs in its Quantization"):
        tw.PackedConv2d(whole(8, 8, 1, 1, dtype=torch.int8), whole(8), quantization=tw.Quantization())
    with pytest.raises(ValueError, match="need a Quantization"):
        tw.PackedConv2d(whole(8, 8, 1, 1), out_dtype=torch.float32)
