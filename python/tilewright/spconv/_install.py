"""Answering to spconv's name."""

import importlib
import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import Any

from tilewright.spconv import constants, core, tensorview, utils

_SUBMODULES = ("conv", "core", "modules", "ops", "pool")
_ORIGIN = "tilewright.spconv"


def install(*, replace: bool = False) -> None:
    """Makes `import spconv.pytorch` and `import cumm.tensorview` give Tilewright's, in this process.

    If spconv itself is installed, that takes `replace=True`. Call it before anything imports spconv.
    """
    if not _is_ours("spconv"):
        if sys.modules.get("spconv") is not None:
            raise RuntimeError("spconv has been imported already; call tilewright.spconv.install() before that")
        if _is_installed("spconv") and not replace:
            raise RuntimeError("spconv is installed; call tilewright.spconv.install(replace=True) to hide it")
        package = importlib.import_module(_ORIGIN)
        spconv = _add_package("spconv", pytorch=package, constants=constants, core=core, utils=utils)
        vars(spconv).update(__version__=constants.SPCONV_VERSION, ConvAlgo=core.ConvAlgo)
        sys.modules.update({f"spconv.pytorch.{name}": getattr(package, name) for name in _SUBMODULES})
    # The voxelizer takes the arrays of a real cumm too.
    if sys.modules.get("cumm") is None and (replace or not _is_installed("cumm")):
        _add_package("cumm", tensorview=tensorview)


def _is_ours(name: str) -> bool:
    spec: Any = getattr(sys.modules.get(name), "__spec__", None)
    return spec is not None and spec.origin == _ORIGIN


def _is_installed(name: str) -> bool:
    """Any folder of that name on the path would be found too, but it has no origin."""
    spec = importlib.util.find_spec(name)
    return spec is not None and spec.origin is not None


def _add_package(name: str, **submodules: ModuleType) -> ModuleType:
    package = importlib.util.module_from_spec(
        importlib.machinery.ModuleSpec(name, None, origin=_ORIGIN, is_package=True)
    )
    vars(package).update(submodules)
    sys.modules.update({name: package} | {f"{name}.{child}": module for child, module in submodules.items()})
    return package
