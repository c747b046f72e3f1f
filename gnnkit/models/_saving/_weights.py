"""The state of any module: values, dtypes, ties, what is lazy or frozen, and train or eval mode."""

import itertools
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy

from gnnkit.base import InputError, describe
from gnnkit.layers import LazyLinear, infer

from .._base import unwrapped


class Mismatch(InputError):
    """The saved state is not that of this module."""


class _Slot(NamedTuple):
    """Where a module holds a parameter or a buffer."""

    owner: nn.Module
    name: str
    tensor: Tensor


def walk(module: nn.Module, prefix: str = "") -> Iterator[tuple[str, nn.Module]]:
    """Each module under the prefix of its state's keys, once for each place that holds it."""
    module = unwrapped(module)
    yield prefix, module
    for name, child in module._modules.items():
        if child is not None:
            yield from walk(child, f"{prefix}{name}.")


def _slots(model: nn.Module) -> dict[str, _Slot]:
    return {
        prefix + name: _Slot(module, name, tensor)
        for prefix, module in walk(model)
        for name, tensor in itertools.chain(module._parameters.items(), module._buffers.items())
        if tensor is not None
    }


def _plain_key(key: str) -> str:
    return ".".join(part for part in key.split(".") if part != "_orig_mod")


def _dtype_name(tensor: Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def pack_weights(model: nn.Module) -> dict[str, Any]:
    state = {_plain_key(key): value for key, value in model.state_dict(keep_vars=True).items()}
    slots = _slots(model)
    weights, lazy, shared = {}, {}, {}
    first_keys: dict[int, str] = {}
    for key, value in state.items():
        if key in slots and (first := first_keys.setdefault(id(value), key)) != key:
            shared[key] = first
        elif is_lazy(value):
            lazy[key] = _dtype_name(value)
        else:
            weights[key] = value
    parameters = {key: slot.tensor for key, slot in slots.items() if isinstance(slot.tensor, nn.Parameter)}
    return {
        "weights": weights,
        "lazy": lazy,
        "shared": shared,
        "transient": {key: _dtype_name(slot.tensor) for key, slot in slots.items() if key not in state},
        "frozen": [key for key, parameter in parameters.items() if not parameter.requires_grad],
        "evaluating": [prefix for prefix, module in walk(model) if not module.training],
    }


def count_weights(tree: dict[str, Any]) -> int:
    parts = {name: tree[name] for name in ("weights", "lazy", "shared")}
    for name, part in parts.items():
        if not isinstance(part, dict):
            raise TypeError(f"{name} is {describe(part)}")
    return sum(map(len, parts.values()))


def restore_weights(model: nn.Module, tree: dict[str, Any]) -> None:
    """Give `model` the saved state. Names and shapes are checked before anything changes.

    A tensor on the meta device is replaced by the saved one. Any other keeps its identity and device.
    """
    own: Any = model.state_dict(keep_vars=True)
    slots, shared = _slots(model), {**tree["shared"]}
    saved = {**tree["weights"]}
    for key, name in tree["lazy"].items():
        saved[key] = nn.UninitializedParameter(False, "cpu", _dtype(name))  # type: ignore[call-arg, arg-type]
    saved.update({key: saved[first] for key, first in shared.items()})
    _check(saved, [_plain_key(key) for key in own], slots, shared)
    transient = {key: _dtype(name) for key, name in tree["transient"].items()}
    frozen, evaluating = _names(tree["frozen"]), _names(tree["evaluating"])

    fitted: dict[str, Tensor] = {}
    for key, (owner, name, tensor) in slots.items():
        if key in saved:
            first = shared.get(key, key)
            if first not in fitted:
                fitted[first] = _fitted(slots[first].tensor, saved[first])
            setattr(owner, name, fitted[first])
            if isinstance(tensor, nn.Parameter):
                fitted[first].requires_grad = key not in frozen
        elif key in transient and tensor.is_floating_point() and transient[key].is_floating_point:
            tensor.data = tensor.data.to(transient[key])

    state: Any = OrderedDict((key, saved[_plain_key(key)]) for key in own)
    state._metadata = getattr(own, "_metadata", None)  # without it, torch takes the keys for ancient ones
    try:
        model.load_state_dict(state)
    except Exception as error:  # from a module's own hooks or extra state
        raise Mismatch(" ".join(str(error).split())) from error
    for prefix, module in walk(model):
        module.training = prefix not in evaluating
        if isinstance(module, LazyLinear) and not module.has_uninitialized_params():
            infer(module, -1)


def _names(names: Any) -> set[str]:
    if not isinstance(names, list):
        raise TypeError(f"a list of names is {describe(names)}")
    return set(names)


def _dtype(name: str) -> torch.dtype:
    dtype = vars(torch).get(name)
    if not isinstance(dtype, torch.dtype):
        raise ValueError(f"{name!r} is not a dtype")
    return dtype


def _check(saved: dict[str, Any], keys: list[str], slots: dict[str, _Slot], shared: dict[str, str]) -> None:
    if missing := [key for key in keys if key not in saved]:
        raise Mismatch(f"the model has {missing[0]}, but the file does not")
    if extra := saved.keys() - keys:
        raise Mismatch(f"the file has {min(extra)}, but the model does not")
    sources: dict[int, str] = {}
    for key in filter(slots.__contains__, keys):
        (owner, name, tensor), value, source = slots[key], saved[key], shared.get(key, key)
        if not _is_compatible(tensor, value):
            raise Mismatch(f"{key} is {_summary(tensor)} in the model, but {_summary(value)} in the file")
        if isinstance(owner, LazyLinear) and is_lazy(tensor) and not is_lazy(value):
            axes = 2 if name == "weight" else 1
            if value.dim() != axes or owner.out_features not in (-1, len(value)):
                raise Mismatch(f"{key} has {owner.out_features} rows, but is {_summary(value)} in the file")
        if sources.setdefault(id(tensor), source) != source:
            raise Mismatch(
                f"{key} and {sources[id(tensor)]} are one tensor in the model, but two in the file"
            )


def _is_compatible(tensor: Tensor, value: Any) -> bool:
    if not isinstance(value, Tensor) or value.is_floating_point() != tensor.is_floating_point():
        return False
    if is_lazy(tensor):
        return is_lazy(value) or value.layout is torch.strided
    return not is_lazy(value) and (value.shape, value.layout) == (tensor.shape, tensor.layout)


def _summary(value: Any) -> str:
    if is_lazy(value):
        return "lazy and not yet run"
    is_sparse = isinstance(value, Tensor) and value.layout is not torch.strided
    return describe(value) + (f" and layout {value.layout}" if is_sparse else "")


def _fitted(tensor: Any, value: Tensor) -> Tensor:
    """`tensor` with the dtype and shape of `value`, or its replacement."""
    is_parameter = isinstance(tensor, nn.Parameter)
    device = torch.device("cpu") if tensor.device.type == "meta" else tensor.device
    if is_lazy(value) and device != tensor.device:
        return type(tensor)(False, device, value.dtype)
    if device != tensor.device or value.layout is not torch.strided:
        return nn.Parameter(value.to(device), False) if is_parameter else value.to(device)
    if is_lazy(tensor) and not is_lazy(value):
        tensor.materialize(value.shape, dtype=value.dtype)
    elif tensor.dtype != value.dtype:
        tensor.data, tensor.grad = tensor.data.to(value.dtype), None
    return tensor
