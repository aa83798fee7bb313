"""Recording what a module does with one sparse tensor, as a graph of torch.fx.

In the graph, a sparse tensor is two values: its features, and a `carrier`, which is a SparseConvTensor with its
coordinates and keys. A convolution is two calls: `route`, on the carrier, and `run`, on the features. So the features
flow from node to node as plain tensors do.

The graph's inputs are the sparse tensor and a list of FusedLayers, one for each call of a convolution.
"""

import copy
import gc
import logging
import operator
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import fx, nn

from tilewright.spconv.conv import SparseConvolution
from tilewright.spconv.core import SparseConvTensor
from tilewright.spconv.pool import SparseMaxPool

_log = logging.getLogger("tilewright.spconv")

# They are recorded as the functions that they call.
_TRANSPARENT = (nn.Identity, nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.GELU, nn.SiLU, nn.Hardswish)


class Trace(NamedTuple):
    graph: fx.Graph
    convs: dict[fx.Node, str]
    """Each node that runs a convolution, and that module's name."""


def trace(module: nn.Module) -> Trace | None:
    """None unless a graph can stand for the module's forward: it must take one sparse tensor, look at neither its
    coordinates nor its values, and change nothing but what it returns."""
    # A forward that does change something is not to leave proxies in the model.
    shared = {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())}
    double = copy.deepcopy(module, shared)
    before = _attributes(double)
    tracer = _Tracer()
    try:
        graph = tracer.trace(double)
    except Exception as error:  # The forward is the user's code, and can fail on a proxy in any way.
        _log.info("%s is not folded, because its forward cannot be traced: %r", type(module).__name__, error)
        return None
    after = _attributes(double)
    if before.keys() != after.keys() or any(after[name] is not before[name] for name in before) or tracer.has_leaked():
        _log.info("%s is not folded, because its forward keeps state", type(module).__name__)
        return None
    return Trace(graph, tracer.convs)


def _attributes(module: nn.Module) -> dict[tuple[str, str], Any]:
    return {(path, name): value for path, each in module.named_modules() for name, value in vars(each).items()}


def _autocast_depth() -> int:
    torch.autocast_increment_nesting()
    return torch.autocast_decrement_nesting()


def _in_place(operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda self, other: self.tracer.create_proxy("call_function", operation, (self, other), {})


class _Value(fx.Proxy):
    """fx.Proxy records `a += b` as `a + b`, which an alias of `a` would not see."""

    __iadd__ = _in_place(operator.iadd)
    __isub__ = _in_place(operator.isub)
    __imul__ = _in_place(operator.imul)
    __itruediv__ = _in_place(operator.itruediv)

    def __setitem__(self, index: Any, value: Any) -> None:
        self.tracer.create_proxy("call_function", operator.setitem, (self, index, value), {})

    def __setattr__(self, name: str, value: Any) -> None:
        if hasattr(torch.Tensor, name):
            raise fx.proxy.TraceError(f"an assignment to {name} cannot be recorded")
        super().__setattr__(name, value)


class _Features(_Value):
    def dim(self) -> int:
        """Blocks assert it."""
        return 2


class _Sparse(SparseConvTensor):
    def __init__(self, carrier: fx.Proxy, features: fx.Proxy) -> None:
        vars(self).update(_carrier=carrier, _features=features)

    def __getattr__(self, name: str) -> Any:
        raise (AttributeError if name.startswith("__") else fx.proxy.TraceError)(f"{name} cannot be recorded")

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("features", "_features") or self.__dict__.get("_input") == id(self):
            raise fx.proxy.TraceError(f"an assignment to {name} cannot be recorded")
        vars(self)["_features"] = value


class _Tracer(fx.Tracer):
    proxy_buffer_attributes = True

    def __init__(self) -> None:
        super().__init__()
        self.convs: dict[fx.Node, str] = {}
        self._values: list[weakref.ref[fx.Proxy]] = []
        self._autocast_depth = _autocast_depth()

    def has_leaked(self) -> bool:
        """Whether the forward has put a value somewhere, such as in a list of outputs."""
        if all(value() is None for value in self._values):
            return False
        gc.collect()
        return any(value() is not None for value in self._values)

    def proxy(self, node: fx.Node) -> fx.Proxy:
        if _autocast_depth() != self._autocast_depth:
            raise fx.proxy.TraceError("a graph does not record autocast")
        value = (_Features if node.meta.get("features") else _Value)(node, self)
        if node.op != "get_attr":
            self._values.append(weakref.ref(value))
        return value

    def create_args_for_root(self, root_fn: Any, is_module: bool, concrete_args: Any = None) -> Any:
        x = self._sparse(self.create_proxy("placeholder", "x", (), {}))
        vars(x)["_input"] = id(x)  # The caller would see an assignment to it.
        self._layers = self.create_node("placeholder", "layers", (), {})
        return root_fn, [self.root, x]

    def create_arg(self, a: Any) -> Any:
        if isinstance(a, _Sparse):
            return a._carrier.replace_feature(a._features).node
        return super().create_arg(a)

    def call_module(self, m: nn.Module, forward: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        name = self.path_of_module(m)
        if isinstance(m, SparseConvolution | SparseMaxPool):
            (x,) = args
            if not isinstance(x, _Sparse):
                raise fx.proxy.TraceError("a sparse layer's input is unknown")
            if type(m).forward is SparseConvolution.forward and "weight" in m._parameters and not kwargs:
                return self._convolution(name, x)
            return self._sparse(self.create_proxy("call_module", name, args, kwargs))
        if type(m) not in _TRANSPARENT and self.is_leaf_module(m, name):
            if any(isinstance(each, _Sparse) for each in args):
                raise fx.proxy.TraceError("it is unknown what such a module gives for a sparse tensor")
            return self.create_proxy("call_module", name, args, kwargs)
        return m.forward(*args, **kwargs)  # Its hooks are not to see proxies.

    def _features(self, value: fx.Proxy) -> fx.Proxy:
        value.node.meta["features"] = True
        return self.proxy(value.node)

    def _sparse(self, value: fx.Proxy) -> _Sparse:
        return _Sparse(value, self._features(value.features))

    def _convolution(self, name: str, x: _Sparse) -> _Sparse:
        layers: Any = self.proxy(self._layers)
        layer = layers[len(self.convs)]
        routed = layer.route(x._carrier)
        route, carrier = routed[0], routed[1]
        features = self._features(layer.run(route, x._features))
        for value in (layer, routed, route, carrier, features):
            value.node.meta["pure"] = True
        self.convs[features.node] = name
        return _Sparse(carrier, features)
