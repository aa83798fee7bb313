"""What the tests of tilewright.spconv share. Their layers are much alike, since the twin builds a kernel for each."""

import torch
from torch import nn

import tilewright.spconv as spconv
from support import cloud, whole

SIDE, C = 6, 8
ROWS = 120


def sparse(coords=None, channels=C, dtype=torch.float32):
    """Its features are whole numbers that require a gradient."""
    if coords is None:
        coords = by_batch(cloud(ROWS))
    features = whole(len(coords), channels, dtype=dtype).requires_grad_()
    return spconv.SparseConvTensor(features, coords, [SIDE] * (coords.shape[1] - 1), 2)


def by_batch(coords):
    return coords[coords[:, 0].argsort(stable=True)]


def with_whole_numbers(module):
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.copy_(whole(*parameter.shape))
    return module


def unit(conv):
    return spconv.SparseSequential(conv, nn.BatchNorm1d(conv.out_channels), nn.ReLU())


class Block(spconv.SparseModule):
    """A residual block as the detectors write it."""

    def __init__(self):
        super().__init__()
        self.conv1, self.conv2 = spconv.SubMConv3d(C, C, 3, bias=False), spconv.SubMConv3d(C, C, 3, bias=False)
        self.norm1, self.norm2 = nn.BatchNorm1d(C), nn.BatchNorm1d(C)
        self.relu = nn.ReLU(inplace=True)
        self.shortcut = spconv.SparseSequential(spconv.SubMConv3d(C, C, 1), nn.BatchNorm1d(C))

    def forward(self, x):
        assert x.features.dim() == 2
        assert "replace_feature" in x.__dir__()
        y = self.conv1(x)
        y = self.conv2(y.replace_feature(self.relu(self.norm1(y.features))))
        y = y.replace_feature(self.norm2(y.features) + self.shortcut(x).features)
        return y.replace_feature(self.relu(y.features))


def unet():
    return spconv.SparseSequential(
        unit(spconv.SubMConv3d(C, C, 3, bias=False)),
        unit(spconv.SparseConv3d(C, C, 2, 2, bias=False, indice_key="down")),
        Block(),
        unit(spconv.SparseInverseConv3d(C, C, 2, "down", bias=False)),
        spconv.SubMConv3d(C, 2, 1),
    )
