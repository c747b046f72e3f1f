"""What `fit` chooses from the data when it is not told: edge weights, and weights for rare classes."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit._errors import InputError
from gnnkit.transforms import LinkSplit

from ._calling import Forward, ignores_weights, names_of, reads_degrees, takes_edges, unwrapped
from ._fitted import Fitted

_PREPARATION = ("normalize_features", "target_scale", "use_weights", "class_weights")
# Classes are uneven if one has this share of the rows, or so many times the rows of another.
_LARGE_SHARE, _LARGE_RATIO = 0.7, 5


def has_weights(data: Any) -> bool:
    """Whether the edges have weights that belong in a model. The karate club's are left out by custom."""
    data = data.train if isinstance(data, LinkSplit) else data
    weight = data.edges.get("weight")
    is_one_each = isinstance(weight, Tensor) and weight.shape[1:] in ((), (1,))
    return is_one_each and "edge_weight" not in data.edges and data.globals.get("use_weights") is not False


def _would_drop_weights(model: nn.Module, data: Any, forward: Forward | None) -> bool:
    """Whether a model that reads the edges gets their weights only if it is handed them as an option."""
    if forward is not None or not has_weights(data) or not takes_edges(model):
        return False
    names = names_of(model)
    sees_all = not names or next(iter(names)) in ("data", "batch")
    return not (sees_all or "weight" in names or names.get("edge_weight"))


def _takes_weights(model: nn.Module) -> bool:
    return "edge_weight" in names_of(model) and not ignores_weights(model)


def uses_weights(asked: bool | None, model: nn.Module, data: Any, forward: Forward | None) -> bool:
    name = type(unwrapped(model)).__name__
    if asked and forward is None and ignores_weights(model):
        raise InputError(
            f"use_weights is True, but this {name} takes no edge_weight; "
            "leave it out, or use a model that does, such as models.GCN"
        )
    if asked is not None or not _would_drop_weights(model, data, forward):
        return bool(asked)
    if not _takes_weights(model):
        warnings.warn(
            f"the edges have weights, but this {name} takes no edge_weight; use a model that does, such as "
            "models.GCN or models.RGCN, or pass use_weights=False",
            stacklevel=3,
        )
        return False
    weight = (data.train if isinstance(data, LinkSplit) else data).edges["weight"]
    if reads_degrees(model) and len(weight) and weight.min() < 0:
        raise InputError(
            f"an edge has the weight {float(weight.min()):g}, but {name} divides by the root of a sum of "
            "weights; use models.RGCN, which takes negative ones, or pass use_weights=False"
        )
    return True


def is_uneven(y: Tensor) -> bool:
    """Whether a model could score a good accuracy and never find some class."""
    sizes = y.unique(return_counts=True)[1]
    return bool(sizes.max() >= _LARGE_SHARE * len(y) or sizes.max() >= _LARGE_RATIO * sizes.min())


def class_weights(y: Tensor) -> list[float]:
    """The weights, 1 on average over the rows, that give each class an equal share of the loss."""
    sizes = y.long().cpu().bincount().double()
    return torch.where(sizes > 0, len(y) / (sizes.count_nonzero() * sizes), 1).tolist()


def remember(fitted: Fitted) -> None:
    """Leave with the bare model how its data is prepared, so that it is not run on other inputs."""
    vars(unwrapped(fitted.model))["_preparation"] = {name: getattr(fitted, name) for name in _PREPARATION}


def as_fitted(model: nn.Module, task: str, data: Any, forward: Forward | None) -> Fitted:
    known = getattr(unwrapped(model), "_preparation", {})
    if not known and _would_drop_weights(model, data, forward) and _takes_weights(model):
        warnings.warn(
            f"the edges have weights, which this {type(unwrapped(model)).__name__} is not given, as fit did "
            "not train it; call it as it was trained, with forward=lambda model, data: model(...)",
            stacklevel=4,
        )
    return Fitted(model, task, "", **{name: known[name] for name in _PREPARATION if name in known})
