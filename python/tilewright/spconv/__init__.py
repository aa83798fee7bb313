"""The API of `spconv.pytorch` 2.x on Tilewright's kernels. See docs/spconv.md."""

from tilewright.spconv import constants, conv, core, modules, ops, pool, utils
from tilewright.spconv._fold import fold
from tilewright.spconv._install import install
from tilewright.spconv.constants import SPCONV_VERSION
from tilewright.spconv.conv import (
    SparseConv2d,
    SparseConv3d,
    SparseConv4d,
    SparseConvTranspose2d,
    SparseConvTranspose3d,
    SparseInverseConv2d,
    SparseInverseConv3d,
    SubMConv2d,
    SubMConv3d,
    SubMConv4d,
)
from tilewright.spconv.core import ConvAlgo, SparseConvTensor
from tilewright.spconv.modules import Identity, SparseModule, SparseSequential, ToDense
from tilewright.spconv.pool import SparseMaxPool2d, SparseMaxPool3d

__version__ = SPCONV_VERSION

__all__ = [
    "ConvAlgo",
    "Identity",
    "SparseConv2d",
    "SparseConv3d",
    "SparseConv4d",
    "SparseConvTensor",
    "SparseConvTranspose2d",
    "SparseConvTranspose3d",
    "SparseInverseConv2d",
    "SparseInverseConv3d",
    "SparseMaxPool2d",
    "SparseMaxPool3d",
    "SparseModule",
    "SparseSequential",
    "SubMConv2d",
    "SubMConv3d",
    "SubMConv4d",
    "ToDense",
    "constants",
    "conv",
    "core",
    "fold",
    "install",
    "modules",
    "ops",
    "pool",
    "utils",
]
