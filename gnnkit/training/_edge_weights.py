"""Whether a model gets the edge weights, and warnings for the edge data that it would silently ignore."""

import math
import warnings
from typing import Any

from torch import Tensor, nn

from gnnkit.base import InputError
from gnnkit.layers import RGCNConv
from gnnkit.models import Model, unwrapped

from ._calling import Forward
from ._data import typed_part, whole_of
from ._modules import ignores_weights, name_of, names_of, reads_degrees, takes_data, takes_edges


def weight_field(data: Any) -> str | None:
    """The edges' weights, if they belong in a model. The karate club's are left out by custom."""
    if whole_of(data).globals.get("use_weights") is False:
        return None
    edges = whole_of(data).edges
    weight = edges.get(name := "edge_weight" if "edge_weight" in edges else "weight")
    return name if isinstance(weight, Tensor) and weight.shape[1:] in ((), (1,)) else None


def _would_drop_weights(model: nn.Module, data: Any, forward: Forward | None) -> bool:
    """Whether a model that reads the edges does not get their weights by the names of its parameters."""
    if forward is not None or not (field := weight_field(data)) or not takes_edges(model):
        return False
    names = names_of(model)
    sees_all = not names or takes_data(model)
    is_given = _takes_weights(model) if field == "edge_weight" else "weight" in names
    return not (sees_all or is_given or names.get("edge_weight"))


def _takes_weights(model: nn.Module) -> bool:
    return "edge_weight" in names_of(model) and not ignores_weights(model)


def _warn_of_relations(model: nn.Module, data: Any) -> None:
    module, relation = unwrapped(model), whole_of(data).edges.get("relation")
    is_unread = isinstance(module, Model) and takes_edges(module) and isinstance(relation, Tensor)
    if is_unread and not any(isinstance(part, RGCNConv) for part in module.modules()) and relation.any():
        warnings.warn(
            f"the edges have relations, but this {type(module).__name__} takes no edge_type; use "
            "models.RGCN, or delete edges['relation']",
            stacklevel=4,
        )


def uses_weights(asked: bool | None, model: nn.Module, data: Any, forward: Forward | None) -> bool:
    name = name_of(model)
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
    weight = whole_of(data).edges["weight"]
    least, most = map(float, weight.aminmax()) if len(weight) else (0, 0)
    if not math.isfinite(least + most):
        raise InputError("edges['weight'] holds NaN or infinity; fill those in, or pass use_weights=False")
    if least < 0 and reads_degrees(model):
        raise InputError(
            f"an edge has the weight {least:g}, but {name} normalises by the square root of the weighted "
            "degree; use models.RGCN, which takes negative weights, or pass use_weights=False"
        )
    return True


def warn_of_unused_weights(model: nn.Module, data: Any, forward: Forward | None) -> None:
    """For a model that `fit` did not train, nothing says whether it expects them."""
    if _would_drop_weights(model, data, forward) and _takes_weights(model):
        warnings.warn(
            f"the edges have weights, which this {name_of(model)} is not given, as fit did "
            "not train it; call it as it was trained, with forward=lambda model, data: model(...)",
            stacklevel=5,
        )
