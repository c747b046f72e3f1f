"""What `fit` chooses from the data when it is not told: edge weights, and weights for rare classes."""

import math
import warnings
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import InputError
from gnnkit.layers import RGCNConv
from gnnkit.models import Atomistic, Model, unwrapped
from gnnkit.transforms import LinkSplit

from ._calling import Forward, ignores_weights, names_of, reads_degrees, takes_edges
from ._data import typed_part
from ._fitted import Fitted

_PREPARATION = ("normalize_features", "target_scale", "use_weights", "class_weights")
_FOR_FORCES = ("reference_energies", "energy_weight")
_FOR_TYPES = ("node_type", "edge_type", "time", "recent", "fanout")
# Classes are uneven if one has this share of the rows, or so many times the rows of another.
_LARGE_SHARE, _LARGE_RATIO = 0.7, 5


def _edges_of(data: Any) -> Any:
    return (data.train if isinstance(data, LinkSplit) else data).edges


def weight_field(data: Any) -> str | None:
    """The edges' weights, if they belong in a model. The karate club's are left out by custom."""
    if (data.train if isinstance(data, LinkSplit) else data).globals.get("use_weights") is False:
        return None
    weight = _edges_of(data).get(name := "edge_weight" if "edge_weight" in _edges_of(data) else "weight")
    return name if isinstance(weight, Tensor) and weight.shape[1:] in ((), (1,)) else None


def normalised(x: Tensor) -> Tensor:
    return nn.functional.normalize(x.to_dense(), p=1, dim=-1) if x.is_floating_point() else x


def _would_drop_weights(model: nn.Module, data: Any, forward: Forward | None) -> bool:
    """Whether a model that reads the edges does not get their weights by the names of its parameters."""
    if forward is not None or not (field := weight_field(data)) or not takes_edges(model):
        return False
    names = names_of(model)
    sees_all = not names or next(iter(names)) in ("data", "batch")
    is_given = _takes_weights(model) if field == "edge_weight" else "weight" in names
    return not (sees_all or is_given or names.get("edge_weight"))


def _takes_weights(model: nn.Module) -> bool:
    return "edge_weight" in names_of(model) and not ignores_weights(model)


def _warn_of_relations(model: nn.Module, data: Any) -> None:
    module, relation = unwrapped(model), _edges_of(data).get("relation")
    is_unread = isinstance(module, Model) and takes_edges(module) and isinstance(relation, Tensor)
    if is_unread and not any(isinstance(part, RGCNConv) for part in module.modules()) and relation.any():
        warnings.warn(
            f"the edges have relations, but this {type(module).__name__} takes no edge_type; use "
            "models.RGCN, or delete edges['relation']",
            stacklevel=4,
        )


def uses_weights(asked: bool | None, model: nn.Module, data: Any, forward: Forward | None) -> bool:
    name = type(unwrapped(model)).__name__
    if (typed := typed_part(data)) and asked is None:
        names = {own.removesuffix("_dict") for own in names_of(model)}
        if (
            forward is None
            and any("weight" in own for own in typed.edges.values())
            and names.isdisjoint(["weight", "data"])
        ):
            warnings.warn(
                "some edges have weights, which the model is not given; pass use_weights=True for it to get "
                "them as edge_weight, or use_weights=False",
                stacklevel=3,
            )
        return False
    if asked and forward is None and ignores_weights(model):
        raise InputError(
            f"use_weights is True, but this {name} takes no edge_weight; "
            "leave it out, or use a model that does, such as models.GCN"
        )
    if asked is None and forward is None:
        _warn_of_relations(model, data)
    if asked is not None or not _would_drop_weights(model, data, forward):
        return bool(asked)
    if not _takes_weights(model):
        warnings.warn(
            f"the edges have weights, but this {name} takes no edge_weight; use a model that does, such as "
            "models.GCN or models.RGCN, or pass use_weights=False",
            stacklevel=3,
        )
        return False
    weight = _edges_of(data)["weight"]
    least, most = map(float, weight.aminmax()) if len(weight) else (0, 0)
    if not math.isfinite(least + most):
        raise InputError("edges['weight'] holds NaN or infinity; fill those in, or pass use_weights=False")
    if least < 0 and reads_degrees(model):
        raise InputError(
            f"an edge has the weight {least:g}, but {name} divides by the root of a sum of "
            "weights; use models.RGCN, which takes negative ones, or pass use_weights=False"
        )
    return True


def is_uneven(y: Tensor) -> bool:
    """Whether a model could score a good accuracy and never find some class, a few stray rows aside."""
    sizes = y.unique(return_counts=True)[1]
    sizes = sizes[sizes >= min(10, len(y) / 100, int(sizes.max()))]
    return bool(sizes.max() >= _LARGE_SHARE * len(y) or sizes.max() >= _LARGE_RATIO * sizes.min())


def class_weights(y: Tensor) -> list[float]:
    """The weights, 1 on average over the rows, that give each class an equal share of the loss."""
    sizes = y.long().cpu().bincount().double()
    return torch.where(sizes > 0, len(y) / (sizes.count_nonzero() * sizes), 1).tolist()


def remember(fitted: Fitted) -> None:
    """Leave with the bare model how its data is prepared, so that it is not run on other inputs."""
    names = _PREPARATION + (_FOR_FORCES if fitted.task == "forces" else ())
    names += _FOR_TYPES if fitted.time or fitted.node_type or fitted.edge_type else ()
    vars(unwrapped(fitted.model))["_preparation"] = {name: getattr(fitted, name) for name in names}


def gives_forces(model: Any, data: Any) -> bool:
    """Whether a bare model was last trained on forces, or is one of atoms and the data has no y."""
    if not isinstance(model, nn.Module):
        return False
    if known := getattr(unwrapped(model), "_preparation", None):
        return "reference_energies" in known
    return isinstance(unwrapped(model), Atomistic) and "y" not in data.globals


def as_fitted(model: nn.Module, task: str, data: Any, forward: Forward | None) -> Fitted:
    known = getattr(unwrapped(model), "_preparation", {})
    if not known and _would_drop_weights(model, data, forward) and _takes_weights(model):
        warnings.warn(
            f"the edges have weights, which this {type(unwrapped(model)).__name__} is not given, as fit did "
            "not train it; call it as it was trained, with forward=lambda model, data: model(...)",
            stacklevel=4,
        )
    return Fitted(
        model,
        task,
        "",
        **{name: known[name] for name in _PREPARATION + _FOR_FORCES + _FOR_TYPES if name in known},
    )
