"""The per-edge arguments of the layers: their checks, and their use where they are optional."""

import functools
import operator
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import (
    InputError,
    InputIndexError,
    check_integers,
    check_tensor,
    describe,
    is_opaque,
    is_traced,
    refusing,
)
from gnnkit.graph import Graph
from gnnkit.messages import check_rows
from gnnkit.structure import first_offender


def per_edge(name: str, graph: Graph, value: Any) -> Tensor:
    """`value`, once it is known to have a row for each edge."""
    check_tensor(name, value)
    check_rows(name, value, graph.num_edges, "edges", graph)
    return value


def edge_weights(layer: nn.Module, graph: Graph, weight: Tensor | None) -> Tensor | None:
    """`edge_weight` as `[E]`."""
    if weight is None:
        return None
    if per_edge("edge_weight", graph, weight).shape[1:] not in ((), (1,)):
        raise InputError(
            f"edge_weight has shape {list(weight.shape)}; {type(layer).__name__} takes one weight for "
            "each edge, not edge features"
        )
    return weight.flatten()


def edge_features(
    layer: nn.Module, graph: Graph, edge_attr: Tensor | None, width: int | None, option: str = "edge_dim"
) -> Tensor | None:
    """`edge_attr` as `[E, width]`. A `width` of None allows none, and -1 allows any."""
    name = type(layer).__name__
    if width is None:
        if edge_attr is not None:
            raise InputError(f"this {name} does not use edge features; build it with {option}=...")
        return None
    expected = f"[E, {'F' if width == -1 else width}]"
    if edge_attr is None:
        raise InputError(f"edge_attr is None, but this {name} needs edge features {expected}")
    features = edge_attr.unsqueeze(1) if per_edge("edge_attr", graph, edge_attr).dim() == 1 else edge_attr
    fits = width == -1 or features.shape[1] == width  # Dynamo gets `in` wrong for a symbolic size
    if features.dim() > 2 or not features.is_floating_point() or not fits:
        raise InputError(f"edge_attr is {describe(edge_attr)}; expected floating point {expected}")
    return features


def joined(*parts: Tensor | None) -> Tensor:
    """Those that are given, side by side."""
    given = [part for part in parts if part is not None]
    return torch.cat(given, 1) if len(given) > 1 else given[0]


def total(*terms: Tensor | None) -> Tensor:
    """The sum of those that are given."""
    return functools.reduce(operator.add, [term for term in terms if term is not None])


def edge_types(graph: Graph, edge_type: Tensor | None) -> Tensor:
    types = check_integers("edge_type", per_edge("edge_type", graph, edge_type))
    if types.dim() != 1:
        raise InputError(f"edge_type has shape {list(types.shape)}; expected one relation for each edge, [E]")
    return types


def check_ids(name: str, ids: Tensor, count: int | Tensor, what: str) -> Tensor:
    """`ids`, which must lie in `range(count)`, or each column's. The host does not wait for a GPU.

    Go on with the result, or an ONNX export loses the check.
    """
    bad = (ids < 0) | (ids >= count)
    if is_traced() or is_opaque(ids) or not ids.is_cpu:
        return refusing(ids, bad, f"{name} is out of range")
    if bad.any():
        counts = count.tolist() if isinstance(count, Tensor) else count
        raise InputIndexError(
            f"{first_offender(name, ids, bad)}, which is out of range: there are {counts} {what}"
        )
    return ids
