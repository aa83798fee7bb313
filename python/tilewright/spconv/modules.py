"""The modules that hold or pass on sparse tensors."""

from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from torch import Tensor, nn

from tilewright.spconv.core import SparseConvTensor


class SparseModule(nn.Module):
    """SparseSequential gives a subclass the sparse tensor, and any other module only its features."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__()
        self.name = name


def is_spconv_module(module: nn.Module) -> bool:
    return isinstance(module, SparseModule)


class SparseSequential(SparseModule):
    """Takes its modules by position, in an OrderedDict, or by keyword."""

    def __init__(self, *modules: Any, **named: nn.Module) -> None:
        super().__init__()
        if len(modules) == 1 and isinstance(modules[0], OrderedDict):
            children = list(modules[0].items())
        else:
            children = [(str(place), module) for place, module in enumerate(modules)]
        for name, module in [*children, *named.items()]:
            self.add(module, name)

    def add(self, module: nn.Module, name: str | None = None) -> None:
        name = str(len(self)) if name is None else name
        if name in self._modules:
            raise ValueError(f"there is a module named {name!r} already")
        self.add_module(name, module)

    def __len__(self) -> int:
        return len(self._modules)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._modules.values())

    def __getitem__(self, place: int) -> Any:
        return list(self)[place]

    def forward(self, input: Any) -> Any:
        for module in self:
            if isinstance(module, SparseModule) or not isinstance(input, SparseConvTensor):
                input = module(input)
            else:
                input = input.replace_feature(module(input.features))
        return input


class Identity(nn.Identity):
    pass


class ToDense(SparseModule):
    def forward(self, input: SparseConvTensor) -> Tensor:
        return input.dense()
