"""Describe a module whose result depends on its settings and tensors alone, and build one like it."""

from collections.abc import Callable, Collection
from types import BuiltinFunctionType
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import has_hooks

_TORCHS = {
    f"torch.nn.modules.{name}" for name in ("activation", "container", "dropout", "linear", "normalization")
}
_FUNCTIONS = (torch.sigmoid, torch.tanh, torch.relu)


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return value is None or type(value) in (bool, int, float, str)


def describe_state(value: Any, tensor: Callable[[Tensor], Any], pure: Collection[Any]) -> Any:
    """A key for a module, a tensor or a constant, or None if it may hold anything else.

    Beside torch's own modules, it takes those whose ``forward`` is among the `pure` functions.
    """
    kind: Any = type(value)
    if kind is Tensor or kind is nn.Parameter:
        return tensor(value)
    if _is_constant(value) or (kind is BuiltinFunctionType and value in _FUNCTIONS):
        return "number", value
    if not isinstance(value, nn.Module) or has_hooks(value):
        return None
    if kind.__module__ != kind.forward.__module__ or not (kind.__module__ in _TORCHS or kind.forward in pure):
        return None
    settings = tuple([item for item in vars(value).items() if item[0][0] != "_"])
    held = {**value._parameters, **value._buffers}, value._modules
    parts = [
        tuple([(name, describe_state(part, tensor, pure)) for name, part in table.items()]) for table in held
    ]
    is_known = all(_is_constant(v) for _, v in settings) and all(part for _, part in (*parts[0], *parts[1]))
    return ("module", kind, settings, *parts) if is_known else None


def build_module(
    kind: Any, settings: Any, tensors: Any, children: Any, build: Callable[[Any], Any]
) -> nn.Module:
    module = object.__new__(kind)
    nn.Module.__init__(module)
    vars(module).update(settings, **{name: build(part) for name, part in tensors})
    module._modules.update({name: build(part) for name, part in children})
    return module
