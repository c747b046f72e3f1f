"""Recording a program that will run without gnnkit, and so has to check its own ids: ONNX and `deploy`."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from .modes import assert_on_device, is_exporting_onnx


class _State(threading.local):
    is_deploying = False
    checks_lookups = False


_state = _State()


@contextlib.contextmanager
def _setting(name: str, value: bool) -> Iterator[None]:
    before = getattr(_state, name)
    setattr(_state, name, value)
    try:
        yield
    finally:
        setattr(_state, name, before)


def is_deploying() -> bool:
    return not torch.compiler.is_dynamo_compiling() and _state.is_deploying


def is_standalone() -> bool:
    """Whether torch is recording a program that may hold none of gnnkit's operators."""
    return is_deploying() or is_exporting_onnx()


@contextlib.contextmanager
def deploying() -> Iterator[None]:
    """What this thread records inside is standalone, and all its lookups are checked."""
    with _setting("is_deploying", True), checking_lookups():
        yield


def refusing(values: Tensor, is_bad: Tensor, message: str) -> Tensor:
    """`values`, in a program that fails if any of `is_bad` is true. The host reads nothing.

    Go on with the result. ONNX has no assertion, so there the check is a Gather out of bounds, which is
    dropped unless something depends on it.
    """
    if is_exporting_onnx():
        return values + values.new_zeros(1).index_select(0, is_bad.long().sum().view(1))
    assert_on_device(~is_bad.any(), message)
    return values


def outside(ids: Tensor, size: Any) -> Tensor:
    ids = ids.long()  # a size need not fit in the type of the ids
    return (ids < 0) | (ids >= size)


_BY_AXIS = "index_select gather scatter scatter_add scatter_reduce index_add index_copy index_reduce".split()
# The names of each function's first arguments. The ids choose along `dim` of the table, or among its rows.
_LOOKUPS: dict[Any, tuple[str, ...]] = {
    **{getattr(home, name): ("input", "dim", "index") for name in _BY_AXIS for home in (torch, Tensor)},
    **{getattr(Tensor, f"{name}_"): ("input", "dim", "index") for name in _BY_AXIS[2:]},
    **dict.fromkeys([functional.embedding, functional.embedding_bag], ("input", "weight")),
    torch.embedding: ("weight", "indices"),
    functional.one_hot: ("input", "num_classes"),
}


class _CheckedLookups(TorchFunctionMode):
    """Eager torch refuses a negative id in these functions. ONNX and Inductor count it from the end."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        names, kwargs = _LOOKUPS.get(func) if _state.checks_lookups else None, kwargs or {}
        if names is None:
            return func(*args, **kwargs)
        given = {**dict(zip(names, args, strict=False)), **kwargs}
        key = next((name for name in ("index", "indices") if name in names), "input")
        ids, table = given[key], given["weight" if "weight" in names else "input"]
        if func is functional.one_hot:
            is_bad = outside(ids, count) if (count := given.get("num_classes", -1)) >= 0 else ids < 0
        else:
            is_bad = outside(ids, table.shape[given.get("dim", 0)] if table.dim() else 1)
        ids = refusing(ids, is_bad, f"an index given to {func.__name__} is out of range")
        if key in kwargs:
            return func(*args, **{**kwargs, key: ids})
        return func(*args[: names.index(key)], ids, *args[names.index(key) + 1 :], **kwargs)


@contextlib.contextmanager
def checking_lookups() -> Iterator[None]:
    """While recording a user's code: torch's own lookups keep the checks that they make when eager."""
    mode = contextlib.nullcontext() if _state.checks_lookups else _CheckedLookups()
    with mode, _setting("checks_lookups", True):
        yield


def trusting_lookups() -> contextlib.AbstractContextManager[None]:
    """Inside `checking_lookups`, for code whose ids are checked already."""
    return _setting("checks_lookups", False)
