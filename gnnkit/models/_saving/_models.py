"""A module as a tree: its weights and, if that gives the same model back, its configuration."""

import warnings
from itertools import zip_longest
from typing import Any

import numpy
import torch
from torch import Tensor, nn

from gnnkit.base import InputError, InputTypeError, describe

from .._base import unwrapped
from .._stacks import GIN
from ._configuration import Foreign, build, configuration_of
from ._weights import Mismatch, count_weights, pack_weights, restore_weights, walk

# What torch keeps on every module, and what says nothing of how one computes.
_BOOKKEEPING = {*vars(nn.Module()), "_arguments", "_compiled_call_impl", "_load_hook", "_initialize_hook"}


class NeedsInstance(InputError):
    """The file has weights only."""


def _gins_with_norms_per_graph(model: nn.Module) -> list[tuple[str, GIN]]:
    return [
        (prefix, part) for prefix, part in walk(model) if isinstance(part, GIN) and part._layers_take_batch
    ]


def pack_model(model: Any) -> dict[str, Any]:
    if not isinstance(model, nn.Module):
        raise InputTypeError(f"the model is {describe(model)}; expected a torch.nn.Module")
    model = unwrapped(model)
    tree = {"class": type(model).__name__, "configuration": None, "reason": None, **pack_weights(model)}
    if "_preparation" in vars(model):  # how training.fit gave it its data
        tree["preparation"] = vars(model)["_preparation"]
    if per_graph := [prefix for prefix, _ in _gins_with_norms_per_graph(model)]:
        tree["norms_per_graph"] = per_graph
    try:
        described = {**tree, "configuration": configuration_of(model)}
    except Foreign as reason:
        return {**tree, "reason": str(reason)}
    if (change := _change(model, described)) is None:
        return described
    warnings.warn(
        f"this {tree['class']} is not what its arguments build ({change}), so only its weights are "
        "saved; to load them, pass model= an instance with the same changes",
        stacklevel=4,
    )
    return {**tree, "reason": f"it was changed after it was built ({change})"}


def unpack_model(tree: dict[str, Any], model: nn.Module | None) -> nn.Module:
    if model is not None:
        restore_weights(model, tree)
        for prefix, gin in _gins_with_norms_per_graph(unwrapped(model)):
            if prefix not in tree.get("norms_per_graph", ()):  # these weights were trained on whole batches
                gin._layers_take_batch, (args, options) = False, gin._arguments
                gin._arguments = args, {**options, "norm_per_graph": False}
        for module in model.modules():  # a torch.compile wrapper follows what it wraps
            module.training = unwrapped(module).training
    elif tree["configuration"] is None:
        raise NeedsInstance(f"only the weights of a {tree['class']}, because {tree['reason']}")
    else:
        restore_weights(model := build(tree["configuration"], count_weights(tree)), tree)
    vars(unwrapped(model)).pop("_preparation", None)
    if "preparation" in tree:
        vars(unwrapped(model))["_preparation"] = dict(tree["preparation"])
    return model


def _change(model: nn.Module, tree: dict[str, Any]) -> str | None:
    """How loading `tree` would differ from `model`. It is tried on unfilled tensors."""
    with torch.inference_mode(False):
        blanks = {
            key: torch.empty_like(value, device="cpu") if isinstance(value, Tensor) else value
            for key, value in tree["weights"].items()
        }
        try:
            rebuilt = unpack_model({**tree, "weights": blanks}, None)
        except Mismatch as error:
            return f"if rebuilt, {error}"
        except (ValueError, TypeError, RuntimeError) as error:
            return f"rebuilding it fails: {error}"
    for (prefix, old), (place, new) in zip_longest(walk(model), walk(rebuilt), fillvalue=("", None)):
        if old is None or new is None or prefix != place or type(old) is not type(new):
            return f"{(prefix or place).rstrip('.')} was added, removed or replaced"
        if (name := _changed_attribute(old, new)) is not None:
            return f"{prefix}{name} differs"
    return None


def _changed_attribute(old: nn.Module, new: nn.Module) -> str | None:
    for name in ("_forward_hooks", "_forward_pre_hooks"):
        if len(getattr(old, name)) != len(getattr(new, name)):
            return name
    for name in ("_parameters", "_buffers"):
        if getattr(old, name).keys() != getattr(new, name).keys():
            return name
    # An attribute that the class does not know is the user's own note, which no computation reads.
    for name in sorted({*vars(old), *vars(new)} - _BOOKKEEPING):
        if hasattr(new, name) and not _is_same(getattr(old, name, ...), getattr(new, name)):
            return name
    return None


def _is_same(old: Any, new: Any) -> bool:
    if isinstance(new, Tensor):  # outside the state, so it would stay on the meta device
        return False
    if isinstance(old, (Tensor, numpy.ndarray, numpy.generic)):
        old = old.tolist()
    if isinstance(old, (list, tuple, range)) and isinstance(new, (list, tuple)):
        return len(old) == len(new) and all(map(_is_same, old, new))
    return bool(old == new)
