"""Run any code on a graph's edges, and fuse what it gathers and scatters by them.

A mode of this thread sees each of torch's functions while the code runs. Nothing else is changed.
"""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gnnkit.base import InputError, function_mode, reads_missing_memory, unwatched, without_top_mode
from gnnkit.compiler import flat

from ._deferred import Deferred
from ._indexed import Caller, IndexedCall, is_plain
from ._indexing import adapted
from ._pairs import find_edges
from ._settling import Bypassed

# Most calls are of these, which read no values.
_QUESTIONS = {Tensor.dim, Tensor.size, Tensor.numel, Tensor.__len__, Tensor.is_floating_point}
_QUESTIONS |= {getattr(Tensor, name).__get__ for name in ("shape", "dtype", "device", "layout", "is_cuda")}
_SYMBOLS = ("add", "sub", "mul", "div", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
# NumPy may write to what it is given.
_WRITERS = {"__setitem__", "__set__", "numpy", "__array__", *[f"__i{name}__" for name in _SYMBOLS]}
# They need autograd to know a tensor as it is.
_OBSERVERS = {
    torch.autograd.grad, torch.autograd.backward, Tensor.backward, Tensor.requires_grad_, Tensor.detach_,
    Tensor.requires_grad.__set__,  # type: ignore[attr-defined]
}  # fmt: skip


@functools.lru_cache(maxsize=4096)
def _edits_first(func: Any) -> bool:
    name = getattr(func, "__name__", "").partition(".")[0]
    return name in _WRITERS or (name.endswith("_") and not name.endswith("__"))


@functools.lru_cache(maxsize=4096)
def _foreign_operator(func: Any) -> str:
    module = getattr(func, "__module__", None) or ""
    return str(func) if module.startswith("torch._ops.") and module != "torch._ops.aten" else ""


class _Watcher(TorchFunctionMode):
    call: IndexedCall

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call, kwargs = self.call, kwargs or {}
        if func in _QUESTIONS:
            return func(*args, **kwargs)
        written: Any = ()
        if _edits_first(func) or kwargs.get("inplace"):
            written = args[:1] or (kwargs.get("input", kwargs.get("tensor")),)
        written = (*written, kwargs["out"]) if kwargs.get("out") is not None else written
        for target in flat(written, {}) if written else ():
            if is_plain(target := target.as_subclass(Tensor) if isinstance(target, Bypassed) else target):
                call.before_edit(target)
        if (result := adapted(call, func, args, kwargs)) is not None:
            return result
        given = [x for x in flat(args, kwargs) if type(x) is Deferred and x.recorder is call]
        if not given:
            return func(*args, **kwargs)
        if func in _OBSERVERS:
            call.observe()
            return func(*args, **kwargs)
        if name := _foreign_operator(func):  # its C++ code may read memory without asking
            call.blame(name)
            call.settle(given)
            return func(*args, **kwargs)
        return call.attempt(func, args, kwargs, given, bool(written))


def call_watched(given: Any, caller: Caller, function: Callable[[], Any]) -> Any:
    """Call a function that works on the `given` edges. All that it returns or keeps is a real tensor.

    With None for the edges it runs as it is, and an outer call that has nothing deferred does not watch it.
    """
    watcher = function_mode()
    outer: Any = watcher.call if isinstance(watcher, _Watcher) else None
    if given is None:
        is_idle = outer is not None and not outer.alive()
        with without_top_mode() if is_idle else contextlib.nullcontext():
            return function()
    is_inside = outer is not None and outer.is_usual()
    # Any index is checked against the edges when it is used, so an edit since then does no harm.
    if is_inside and given is outer.given:
        return _as_part_of(outer, caller, function)
    with unwatched():
        pairs, edges = find_edges(given)
    if edges is None:
        caller.reasons.append("edges that are invalid, too many, or on a device with no kernels")
        return function()
    if is_inside and edges is outer.tight:
        return _as_part_of(outer, caller, function)
    if outer is not None:
        outer.settle()
    caller.edges.append(edges)
    watcher = _Watcher() if outer is None else watcher
    with unwatched():
        call = watcher.call = IndexedCall(given, pairs, edges, caller)
    try:
        with watcher if outer is None else contextlib.nullcontext():
            result = function()
        call.close()
        return result
    except RuntimeError as error:
        if not reads_missing_memory(error):
            raise
        raise InputError(
            "C code in an accelerated layer reads a per-edge tensor without going through torch, and gnnkit "
            "has not computed it yet. Call tensor.data_ptr() first, which does, or leave this layer to PyG "
            "with accelerate(layer, enabled=False)"
        ) from error
    finally:
        call.is_open, watcher.call = False, outer


def _as_part_of(call: IndexedCall, caller: Caller, function: Callable[[], Any]) -> Any:
    caller.edges.append(call.tight)
    call.caller, before = caller, call.caller
    try:
        return function()
    finally:
        call.caller = before
