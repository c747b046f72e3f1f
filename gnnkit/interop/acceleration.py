"""`accelerate`: run PyG's layers, as they are written, on gnnkit's kernels.

Three of a layer's methods are wrapped by attributes of that instance. A wrapper finds the edges among its
arguments, and runs the method while gnnkit watches which torch functions use them. So the results depend only
on those functions, not on PyG's internals.
"""

import functools
import inspect
import itertools
import sys
import threading
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from gnnkit.base import (
    InputError,
    InputTypeError,
    check_count,
    describe,
    frame_compiler,
    function_modes,
    has_hooks,
    has_tangents,
    is_jit_tracing,
    is_traced,
    may_break_graph,
    never_compiled,
)
from gnnkit.messages import Caller, call_watched

from .workload import FEW_EDGES, LEAST_SIZE, LEAST_SIZE_ON_GPU, MOST_INPUT_WIDTH, measure

M = TypeVar("M", bound=nn.Module)
_METHODS = ("forward", "propagate", "edge_updater")
_HOOKS = [f"_{step}_forward{kind}_hooks" for step in ("message", "aggregate") for kind in ("", "_pre")]


class Visit(Caller):
    """One call of a layer, and what the report says about it."""

    size = 0  # the largest edges times width that was too small to fuse
    width = 0  # of the features that `forward` was given
    is_transformed = False

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer

    @functools.cached_property
    def reuses(self) -> bool:  # type: ignore[override]
        from torch_geometric.nn import MeanAggregation, MessagePassing, SumAggregation

        is_usual = getattr(self.layer.aggregate, "__func__", None) is MessagePassing.aggregate
        return not (is_usual and type(self.layer.aggr_module) in (SumAggregation, MeanAggregation))

    @functools.cached_property
    def is_hooked(self) -> bool:  # type: ignore[override]
        inner = (module for module in self.layer.modules() if module is not self.layer)
        return any(getattr(self.layer, name) for name in _HOOKS) or any(map(has_hooks, inner))

    def kept(self) -> set[int]:
        values = [value for module in self.layer.modules() for value in vars(module).values()]
        found = {*map(id, values)}
        for _ in range(3):  # look three levels into lists and dicts, at their last 64 items
            inner = [v.values() if type(v) is dict else v for v in values if type(v) in (dict, list, tuple)]
            values = [item for items in inner for item in itertools.islice(reversed(items), 64)]
            found.update(map(id, values))
        return found


class _Running(threading.local):
    visit: Visit | None = None


_running = _Running()
TINY = Visit(None)  # stands for any call on fewer than FEW_EDGES edges


class Accelerated:
    """Wraps one method of one layer."""

    last: Visit | None = None  # the last call from outside the layer

    def __init__(self, layer: nn.Module, name: str, min_size: int | None) -> None:
        self.layer, self.name, self.min_size = layer, name, min_size
        self.own = vars(layer).get(name)  # an earlier override on the instance, if any
        self.__module__ = self.__wrapped__.__module__  # PyG knows its generated methods by this

    @property
    def __wrapped__(self) -> Any:
        return self.own or getattr(type(self.layer), self.name).__get__(self.layer)

    def __getattr__(self, name: str) -> Any:
        if name in ("__name__", "__qualname__", "__func__", "__self__", "__code__", "__globals__"):
            return getattr(self.__wrapped__, name)
        raise AttributeError(name)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "last"}

    def sized(self, args: Any, kwargs: dict[str, Any], visit: Visit) -> Any:
        """The edges of a call, if it is large enough."""
        edges, count, width, is_on_gpu = measure(args, kwargs)
        if self.name == "forward":
            width = visit.width = min(width, MOST_INPUT_WIDTH)
        size, least = count * max(width, visit.width), LEAST_SIZE_ON_GPU if is_on_gpu else LEAST_SIZE
        if size >= (least if self.min_size is None else self.min_size):
            return edges
        visit.size = max(visit.size, size)
        return None

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if torch.compiler.is_compiling() or is_jit_tracing():
            may_fuse = torch.compiler.is_dynamo_compiling() and may_break_graph()
            if may_fuse and self.sized(args, kwargs, Visit(None)) is not None:
                return _call_uncompiled(self, args, kwargs)
            return self.__wrapped__(*args, **kwargs)
        for arg in args if self.min_size is None else ():  # a tiny graph skips even the measuring
            if type(arg) is Tensor and arg.dtype is torch.int64 and arg.dim() == 2 and arg.size(0) == 2:
                if arg.size(1) >= FEW_EDGES or function_modes():
                    break
                self.last = TINY
                return self.__wrapped__(*args, **kwargs)
        return (_call_uncompiled if frame_compiler() else _call)(self, args, kwargs)


def _call(method: Accelerated, args: Any, kwargs: dict[str, Any]) -> Any:
    layer, before = method.layer, _running.visit
    is_first = before is None or before.layer is not layer
    visit: Any = Visit(layer) if is_first else before
    if type(vars(layer).get("propagate")) is not Accelerated and method.name == "forward":
        _install(layer, method.min_size)  # PyG replaces it when an explanation starts or ends
    _running.visit = visit
    try:
        edges = method.sized(args, kwargs, visit)
        if edges is not None and (is_traced() or has_tangents()):
            visit.is_transformed, edges = True, None
        return call_watched(edges, visit, lambda: method.__wrapped__(*args, **kwargs))
    finally:
        _running.visit = before
        if is_first:
            visit.layer, method.last = None, visit


_call_uncompiled = never_compiled(_call)


def _replicate(layer: Any, min_size: int | None) -> Any:
    """DataParallel's copy of a layer, with wrappers of its own."""
    replica = type(layer)._replicate_for_data_parallel(layer)
    _uninstall(vars(replica))
    _install(replica, min_size)
    return replica


def _reduce(layer: Any, min_size: int | None, protocol: int) -> Any:
    """For copy and pickle: the state without the wrappers, and `restore`, which gives the copy its own."""
    kind: Any = type(layer)
    make, args, state, *rest = kind.__reduce_ex__(layer, protocol)
    if isinstance(state, dict):
        _uninstall(state := dict(state))
    return restore, (make, args, min_size), state, *rest


def restore(make: Any, args: Any, min_size: int | None) -> Any:
    """Pickled models name this function."""
    _install(layer := make(*args), min_size)
    return layer


def _refuse_script(layer: Any, min_size: int | None) -> None:
    raise InputError(
        f"torch.jit.script cannot take an accelerated {type(layer).__name__}; call "
        "accelerate(model, enabled=False) first"
    )


_COPIERS: dict[str, Any] = {
    "_replicate_for_data_parallel": _replicate,
    "__reduce_ex__": _reduce,
    "__prepare_scriptable__": _refuse_script,
}


def _install(layer: nn.Module, min_size: int | None) -> None:
    for name in _METHODS:
        if type(vars(layer).get(name)) is not Accelerated:
            vars(layer)[name] = Accelerated(layer, name, min_size)
    vars(layer).update({name: functools.partial(make, layer, min_size) for name, make in _COPIERS.items()})


def _uninstall(state: dict[str, Any]) -> None:
    for name in _COPIERS:
        state.pop(name, None)
    for name in _METHODS:
        if type(state.get(name)) is Accelerated and (own := state.pop(name).own) is not None:
            state[name] = own


def layers_of(model: nn.Module) -> list[tuple[str, Any]]:
    if not isinstance(model, nn.Module):
        raise InputTypeError(f"model is {describe(model)}; expected a torch.nn.Module")
    if "torch_geometric" not in sys.modules:  # then it has none, and PyG may not be installed
        return []
    from torch_geometric.nn import MessagePassing

    return [(name, layer) for name, layer in model.named_modules() if isinstance(layer, MessagePassing)]


def _check_version(layer: Any) -> None:
    import torch_geometric

    base = torch_geometric.nn.MessagePassing
    missing = [name for name in (*_METHODS, "aggregate", "aggr_module", *_HOOKS) if not hasattr(layer, name)]
    missing = missing or [
        f"{name}(edge_index, ...)"
        for name in ("propagate", "edge_updater")
        if [*inspect.signature(getattr(base, name)).parameters][1:2] != ["edge_index"]
    ]
    if missing:
        raise InputError(
            f"cannot accelerate {type(layer).__name__}: with PyG {torch_geometric.__version__} it has no "
            f"{missing[0]}. gnnkit is tested with PyG 2.6 to 2.8; install one of those"
        )


def accelerate(model: M, *, enabled: bool = True, min_size: int | None = None) -> M:
    """Run every PyG `MessagePassing` layer in a model on gnnkit's fused kernels.

    Each layer's own `forward`, `message`, `aggregate`, `edge_update` and `update` still run once, in order,
    with their hooks. Meanwhile gnnkit watches for torch functions that are given a row of `edge_index`:

    | The layer calls | It becomes |
    |---|---|
    | `x[row]`, `index_select` or `gather`, as PyG does for `x_i` and `x_j` | A tensor, computed later |
    | An operation that `gk.propagate` can fuse, on such tensors | A step of a kernel |
    | A `Linear` or an `Embedding` of edge features | A step of a kernel |
    | `scatter_add`, `index_add` or `scatter_reduce` | The kernel's reduction |
    | torch_scatter's sum, mean, max or min | The kernel's reduction |
    | A product with a sparse `adj_t`, in CSR or COO form | A sum or mean over neighbours |
    | Anything else | The same call on real tensors. What comes before and after it is still fused |

    PyG's `scatter`, `softmax` and aggregations are made of these calls. So you may override `aggregate` or
    `propagate`, return a tuple of messages, and use either `flow`, bipartite input or an `EdgeIndex`. What a
    layer returns or keeps on `self` is a real tensor, with its gradient history. Edges need not be sorted: a
    layer keeps the sorted form of its last edges and recognises them by value, even if it adds self-loops on
    every call.

    Edges that tie for a maximum or minimum share its gradient, as in PyG. With torch_scatter's functions the
    first one gets it. No class or function of PyG or torch is patched, so other models and threads run as
    before. A copy or a pickle of the model is accelerated too, and loading that pickle needs gnnkit.

    Args:
        model: Any module that is, or contains, a PyG layer.
        enabled: Pass `False` to undo it, for a whole model or for one of its layers.
        min_size: A call in which edges times feature width is below this goes straight to PyG. A width under
            16 counts as 16. The default is about 2 million on the CPU and 32 million on a GPU (an estimate),
            and then an `edge_index` of under 8,192 edges goes to PyG at any width.

    Returns:
        The same model, changed in place. `gk.acceleration_report` tells what was fused.

    Raises:
        InputError: If the model has no PyG layer, or this version of PyG lacks a method that gnnkit wraps.
    """
    layers = [layer for _, layer in layers_of(model)]
    min_size = None if min_size is None else check_count("min_size", min_size)
    if enabled and not layers:
        raise InputError(
            f"{type(model).__name__} holds no PyG MessagePassing layer, so there is nothing to accelerate. "
            "gnnkit's own layers are already fused. For a TorchScript model, pass the original module"
        )
    for layer in layers if enabled else ():
        _check_version(layer)
    for layer in layers:
        _uninstall(vars(layer))
        if enabled:
            _install(layer, min_size)
    return model
