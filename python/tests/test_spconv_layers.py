"""The layers of tilewright.spconv against PyTorch's dense ones, outputs and gradients."""

import pytest
import torch
import torch.nn.functional as F

import tilewright.spconv as spconv
from spconv_support import ROWS, SIDE, C, by_batch, sparse, with_whole_numbers
from support import assert_equal, cloud, thorough, whole


def grid_of(x, fill=0.0):
    """[batch, channels, *shape] in float64. A cell has the features of its first row."""
    cells = [tuple(cell) for cell in x.indices.tolist()]
    first = [row for row, cell in enumerate(cells) if cells.index(cell) == row]
    grid = torch.full((2, *x.spatial_shape, x.features.shape[1]), fill, dtype=torch.float64)
    return grid.index_put(tuple(x.indices[first].long().T), x.features[first].double()).movedim(-1, 1)


def rows_of(grid, coords):
    return grid.movedim(1, -1)[tuple(coords.long().T)]


def dense_layer(layer, grid, **window):
    is_transposed = layer.transposed or layer.inverse
    conv = getattr(F, f"conv{'_transpose' * is_transposed}{layer.ndim}d")
    weight = layer.weight.double().movedim(-1, 0 if is_transposed else 1)
    return conv(grid, weight, None if layer.bias is None else layer.bias.double(), **window)


def occupied(x):
    return grid_of(x.replace_feature(torch.ones(len(x.indices), 1)))


def assert_cells(y, reached):
    assert y.spatial_shape == list(reached.shape[2:])
    assert sorted(y.indices.tolist()) == reached[:, 0].nonzero().tolist()
    assert y.indices[:, 0].tolist() == sorted(y.indices[:, 0].tolist())


def assert_like(y, expected, *leaves):
    """The rows, and the gradients that they give."""
    expected = rows_of(expected, y.indices)
    assert_equal(y.features, expected)
    dy = whole(*expected.shape, dtype=y.features.dtype)
    wanted = torch.autograd.grad(expected, leaves, dy.double())
    for actual, each in zip(torch.autograd.grad(y.features, leaves, dy), wanted, strict=True):
        assert_equal(actual, each)


def with_duplicates():
    """Two scenes under each batch index, as Pointcept mixes them, and one cell many times over."""
    coords = torch.cat([cloud(ROWS // 2), cloud(ROWS // 2)])
    return by_batch(torch.cat([coords, coords[:1].expand(4, -1)]))


CLOUDS = {"distinct": lambda: None, "duplicates": with_duplicates, "mixed batches": lambda: cloud(ROWS)}


@pytest.mark.parametrize("coords", ["distinct", "duplicates"])
@pytest.mark.parametrize("dilation", [1, (2, 1, 3)])
def test_submanifold_layers_are_centred_whatever_their_padding(coords, dilation):
    x = sparse(CLOUDS[coords]())
    layer = with_whole_numbers(spconv.SubMConv3d(C, C, 3, 2, 0, dilation, bias=False))
    y = layer(x)
    assert y.indices is x.indices
    assert_like(y, dense_layer(layer, grid_of(x), padding=dilation, dilation=dilation), x.features, layer.weight)


@thorough
@pytest.mark.parametrize("coords", ["distinct", "duplicates"])
def test_a_bias_and_its_gradient(coords):
    x = sparse(CLOUDS[coords]())
    layer = with_whole_numbers(spconv.SubMConv3d(C, C, 3))
    assert_like(layer(x), dense_layer(layer, grid_of(x), padding=1), x.features, layer.weight, layer.bias)


@thorough
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_large_stem_in_half_precision(dtype):
    x = sparse(by_batch(cloud(40)), 3, dtype)
    layer = with_whole_numbers(spconv.SubMConv3d(3, C, 5, padding=1, bias=False)).to(dtype)
    assert_like(layer(x), dense_layer(layer, grid_of(x), padding=2), x.features, layer.weight)


@pytest.mark.parametrize(
    ("coords", "kernel", "stride", "padding"),
    [
        *[(name, (2, 2, 2), 2, 0) for name in CLOUDS],
        pytest.param("distinct", (3, 3, 3), 2, (0, 1, 1), marks=thorough),
        pytest.param("duplicates", (3, 3, 3), 2, 1, marks=thorough),
        pytest.param("distinct", (3, 1, 1), (2, 1, 1), 0, marks=thorough),
        pytest.param("distinct", (1, 1, 1), 2, 0, marks=thorough),
        pytest.param("flat", (5, 5), 2, 2, marks=thorough),
        pytest.param("flat", (3, 3), 1, 1, marks=thorough),
    ],
)
def test_strided_layers_and_their_inverses(coords, kernel, stride, padding):
    x = sparse(by_batch(cloud(20, axes=2)) if coords == "flat" else CLOUDS[coords]())
    axes, window = len(kernel), {"stride": stride, "padding": padding}
    down = getattr(spconv, f"SparseConv{axes}d")(C, C, kernel, stride, padding, bias=False, indice_key="down")
    y = with_whole_numbers(down)(x)
    assert_cells(y, getattr(F, f"conv{axes}d")(occupied(x), torch.ones(1, 1, *kernel).double(), **window))
    assert_like(y, dense_layer(down, grid_of(x), **window), x.features, down.weight)
    assert not x.indice_dict
    if max(kernel) == 1:
        return  # As in spconv, an inverse layer of that size is only a matrix product.

    y = y.replace_feature(whole(len(y.indices), C, dtype=torch.float32).requires_grad_())
    up = with_whole_numbers(getattr(spconv, f"SparseInverseConv{axes}d")(C, C, kernel, "down", bias=False))
    z = up(y)
    assert z.indices is x.indices
    assert z.spatial_shape == x.spatial_shape
    lost = [(SIDE + 2 * pad - size) % step for size, step, pad in zip(kernel, down.stride, down.padding, strict=True)]
    assert_like(z, dense_layer(up, grid_of(y), output_padding=lost, **window), y.features, up.weight)


@thorough
def test_a_flat_submanifold_layer():
    x = sparse(cloud(40, axes=2))
    layer = with_whole_numbers(spconv.SubMConv2d(C, C, 3, bias=False))
    assert_like(layer(x), dense_layer(layer, grid_of(x), padding=1), x.features, layer.weight)


@thorough
@pytest.mark.parametrize(("kernel", "padding"), [(2, 0), (3, 1)])
def test_a_transposed_layer_makes_new_rows(kernel, padding):
    x, window = sparse(by_batch(cloud(30))), {"stride": 2, "padding": padding}
    layer = with_whole_numbers(spconv.SparseConvTranspose3d(C, C, kernel, bias=False, **window))
    y = layer(x)
    assert_cells(y, F.conv_transpose3d(occupied(x), torch.ones(1, 1, *[kernel] * 3).double(), **window))
    assert_like(y, dense_layer(layer, grid_of(x), **window), x.features, layer.weight)


@pytest.mark.parametrize("kind", [spconv.SubMConv3d, spconv.SparseConv3d])
def test_the_memory_of_a_pointwise_weight_is_read_as_in_by_out(kind):
    x, layer = sparse(), with_whole_numbers(kind(C, 5, 1))
    assert layer.weight.shape == (5, 1, 1, 1, C)
    assert_equal(layer(x).features, x.features @ layer.weight.flatten().view(C, 5) + layer.bias)


@pytest.mark.parametrize(
    ("coords", "window"),
    [*[(name, (2, 2, 0)) for name in CLOUDS], pytest.param("distinct", (3, 2, (0, 1, 1)), marks=thorough)],
)
def test_max_pooling_ignores_empty_cells(coords, window):
    x = sparse(CLOUDS[coords]())
    x.features = (torch.randperm(x.features.numel()).view_as(x.features) - 700.0).requires_grad_()
    y = spconv.SparseMaxPool3d(*window)(x)
    assert_cells(y, F.max_pool3d(occupied(x), *window))
    assert_like(y, F.max_pool3d(grid_of(x, -torch.inf), *window), x.features)


@pytest.mark.parametrize("coords", ["distinct", "duplicates"])
def test_dense(coords):
    x = sparse(CLOUDS[coords]())
    first, last, expected = x.dense(), x.dense(channels_first=False), grid_of(x)
    assert first.is_contiguous()
    assert last.is_contiguous()
    assert_equal(first, expected)
    assert_equal(last, expected.movedim(1, -1))
    dy = whole(*first.shape, dtype=torch.float32)
    assert_equal(*(torch.autograd.grad(each, x.features, dy.to(each))[0] for each in (first, expected)))


@pytest.mark.parametrize("rows", [[], [[0, 6, 6, 6]]], ids=["no rows", "none in the strided grid"])
def test_empty_tensors_give_every_parameter_a_gradient(rows):
    x = sparse(torch.tensor(rows, dtype=torch.int32).view(-1, 4))
    x.spatial_shape = [7, 7, 7]
    model = spconv.SparseSequential(
        spconv.SparseConv3d(C, C, 2, 2, bias=False, indice_key="down"),
        torch.nn.BatchNorm1d(C),
        spconv.SubMConv3d(C, C, 3, bias=False),
        spconv.SparseInverseConv3d(C, C, 2, "down", bias=False),
    )
    assert spconv.SparseMaxPool3d(2)(x).features.shape == (0, C)
    y = model(x)
    assert y.features.shape == (len(rows), C)
    assert not y.dense().any()
    y.dense().sum().backward()
    assert all(not each.grad.any() for each in (x.features, *model.parameters()))


@pytest.mark.parametrize("dtype", [pytest.param(torch.float16, marks=thorough), torch.bfloat16])
def test_autocast_in_eval_mode(device, dtype):
    x, layer = sparse(), with_whole_numbers(spconv.SubMConv3d(C, C, 3, bias=False)).eval()
    with torch.autocast(device.type, dtype), torch.no_grad():
        y = layer(x)
    assert y.features.dtype == dtype
    assert_equal(y.features, rows_of(dense_layer(layer, grid_of(x), padding=1), x.indices))


@pytest.mark.gpu
def test_features_beyond_2_gib():
    side, channels = 168, 256
    axes = [torch.arange(size, dtype=torch.int32) for size in (1, side, side, side)]
    coords = torch.cartesian_prod(*axes)
    features = torch.randint(-2, 3, (len(coords), channels), dtype=torch.int8).half().requires_grad_()
    assert features.nbytes > 2**31
    layer = spconv.SubMConv3d(channels, channels, (1, 1, 3), bias=False)
    with torch.no_grad():
        layer.weight.zero_()[:, 0, 0, 0] = torch.eye(channels)
    y = layer(spconv.SparseConvTensor(features, coords, [side] * 3, 1)).features
    lines = features.detach().view(-1, side, channels)
    assert torch.equal(y.view_as(lines)[:, 1:], lines[:, :-1])
    dy = torch.zeros_like(y)
    dy[-1] = 1
    y.backward(dy)
    assert features.grad.any(1).nonzero().tolist() == [[len(coords) - 2]]
    assert_equal(layer.weight.grad[0, 0, 0], F.pad(lines[-1, -2:], (0, 0, 0, 1)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: spconv.SubMConv3d(C, C, 2), ValueError, "must be odd"),
        (lambda x: spconv.SubMConv3d(C, C, (3, 3)), ValueError, "kernel_size must be one number or 3"),
        (lambda x: spconv.SubMConv3d(C, C, 3, groups=2), NotImplementedError, "groups"),
        (lambda x: spconv.SubMConv4d(C, C, 3), NotImplementedError, "2 and 3 axes"),
        (lambda x: spconv.SparseConv3d(C, C, 3, dilation=2), NotImplementedError, "dilation"),
        (lambda x: spconv.SparseConv3d(C, C, 1, padding=1), ValueError, "padding"),
        (lambda x: spconv.SubMConv3d(C, C, 7)(x), ValueError, "the limit is 125"),
        (lambda x: spconv.SubMConv3d(C + 1, C, 3)(x), ValueError, "in_channels"),
        (lambda x: spconv.SubMConv2d(C, C, 3)(x), ValueError, "has 2 axes"),
        (lambda x: spconv.SubMConv3d(C, C, 3)(x.features), TypeError, "takes a SparseConvTensor"),
        (lambda x: spconv.SubMConv3d(C, C, 3)(x.replace_feature(x.features[1:])), ValueError, f"have {ROWS} rows"),
        (lambda x: spconv.SparseInverseConv3d(C, C, 2, "down")(x), ValueError, "no strided layer"),
        (
            lambda x: spconv.SparseInverseConv3d(C, C, 3, "down")(spconv.SparseMaxPool3d(2, indice_key="down")(x)),
            ValueError,
            "kernel_size",
        ),
        (lambda x: spconv.SparseMaxPool3d(2)(sparse(-x.indices - 1)), ValueError, "row 0 .* outside the supported"),
        (lambda x: spconv.SparseConvTensor(x.features, x.indices.long(), [6] * 3, 2), TypeError, "int32"),
        (lambda x: spconv.SparseConvTensor(x.features, x.indices, [6] * 2, 2), ValueError, "2 axes need"),
        (
            lambda x: spconv.SubMConv3d(C, C, 3)(spconv.SparseConvTensor(x.features, x.indices, [6] * 3, 4096)),
            ValueError,
            "limits are 2047",
        ),
    ],
)
def test_errors_name_their_cause(call, error, message):
    with pytest.raises(error, match=message):
        call(sparse())
