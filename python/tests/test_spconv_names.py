"""What programs expect of spconv besides its layers: its name, its parameters and its voxelizer."""

import importlib
import importlib.util
import math
import pickle
import sys
from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn

import tilewright.spconv
from spconv_support import C, sparse
from tilewright.spconv import tensorview
from tilewright.spconv.utils import Point2VoxelCPU3d


@pytest.fixture
def own_modules():
    yield
    for name in [name for name in sys.modules if name.split(".")[0] in ("spconv", "cumm")]:
        del sys.modules[name]


@pytest.mark.usefixtures("own_modules")
def test_install_answers_the_imports_of_real_programs():
    for _ in range(2):
        tilewright.spconv.install(replace=True)
    import cumm.tensorview
    import spconv
    import spconv.pytorch
    from spconv.pytorch import SparseConv4d, SparseConvTranspose2d, ops
    from spconv.pytorch.conv import SparseConvolution
    from spconv.utils import Point2VoxelCPU3d as Voxelizer

    assert importlib.util.find_spec("spconv")
    assert spconv.__version__ >= "2.0.0"
    assert float(spconv.__version__[2:]) >= 2.2
    assert spconv.pytorch is tilewright.spconv
    assert spconv.constants is tilewright.spconv.constants
    assert (Voxelizer, cumm.tensorview, ops) == (Point2VoxelCPU3d, tensorview, tilewright.spconv.ops)
    assert all(issubclass(each, SparseConvolution) for each in (SparseConv4d, SparseConvTranspose2d))
    with pytest.raises(ImportError):
        from spconv.utils import VoxelGenerator  # noqa: F401  OpenPCDet would take it for spconv 1.


@pytest.mark.usefixtures("own_modules")
def test_install_hides_an_installed_spconv_only_when_asked(tmp_path, monkeypatch):
    (tmp_path / "spconv.py").write_text("is_real = True\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(RuntimeError, match="replace=True"):
        tilewright.spconv.install()
    assert importlib.import_module("spconv").is_real
    with pytest.raises(RuntimeError, match="imported already"):
        tilewright.spconv.install(replace=True)
    del sys.modules["spconv"]
    tilewright.spconv.install(replace=True)
    assert importlib.import_module("spconv.pytorch") is tilewright.spconv


def test_parameters_are_named_shaped_and_drawn_as_in_spconv():
    conv = tilewright.spconv.SparseConv3d(16, 32, (3, 1, 2), 2, 0, 1, 1, True, "key", tilewright.spconv.ConvAlgo.Native)
    model = tilewright.spconv.SparseSequential(OrderedDict(conv=conv), act=nn.ReLU())
    assert {name: tuple(each.shape) for name, each in model.state_dict().items()} == {
        "conv.weight": (32, 3, 1, 2, 16),
        "conv.bias": (32,),
    }
    assert (len(model), model[0], model[-1], conv.indice_key) == (2, conv, model.act, "key")
    assert conv.weight.abs().max().item() == pytest.approx(1 / math.sqrt(16 * 6), rel=0.01)


@pytest.mark.parametrize("form", [list, np.array, torch.tensor, lambda sizes: list(torch.tensor(sizes))])
def test_a_spatial_shape_becomes_a_list_of_numbers(form):
    x = sparse()
    shape = tilewright.spconv.SparseConvTensor(x.features, x.indices, form([6, 7, 8]), 2).spatial_shape
    assert (shape, {type(size) for size in shape}) == ([6, 7, 8], {int})


def test_a_sequence_gives_other_modules_the_features():
    x, linear = sparse(), nn.Linear(C, 3)
    y = tilewright.spconv.SparseSequential(linear, tilewright.spconv.Identity())(x)
    assert y.indices is x.indices
    assert torch.equal(y.features, linear(x.features))


@pytest.mark.parametrize(("count", "max_voxels"), [(400, 1000), (400, 10), (0, 10)])
def test_the_voxelizer_keeps_the_first_voxels_and_points(count, max_voxels):
    points = np.random.default_rng(0).uniform(-1.5, 2.5, (count, 4)).astype(np.float32)
    points[:1, 0] = np.nan
    size, low, high = (0.5, 1, 1.5), (-1, -1, -1), (2, 2, 2)
    expected = {}
    for point in points:
        if all(low[axis] <= point[axis] < high[axis] for axis in range(3)):
            cell = tuple(int((point[axis] - low[axis]) / size[axis]) for axis in (2, 1, 0))
            if cell in expected or len(expected) < max_voxels:
                expected.setdefault(cell, []).append(point.tolist())

    voxelizer = pickle.loads(pickle.dumps(Point2VoxelCPU3d(size, low + high, 4, max_voxels, 3)))
    voxels, cells, counts = (each.numpy() for each in voxelizer.point_to_voxel(tensorview.from_numpy(points)))
    assert (voxels.dtype, cells.dtype, counts.dtype) == (np.float32, np.int32, np.int32)
    assert cells.tolist() == [list(cell) for cell in expected]
    assert counts.tolist() == [min(len(each), 3) for each in expected.values()]
    assert voxels.tolist() == [(each + [[0] * 4] * 3)[:3] for each in expected.values()]
