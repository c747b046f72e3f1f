"""Add, remove, merge and sort edges. Each gives back the kind that it took, sorted by destination."""

from collections.abc import Mapping
from typing import Any

import numpy
import torch

from gnnkit.base import InputError, check_choice
from gnnkit.graph import Data, take

from ._edge_fields import REDUCTIONS, extended, for_each_field, merged
from ._rebuild import AnyGraph, as_data, check_one_node_set, distinct, pairs_of, rebuilt, same_kind

Reduce = str | Mapping[str, str] | None


def sort_edges(data: AnyGraph) -> AnyGraph:
    """Sort the edges by destination.

    The edges into one node keep their order.
    """
    whole = as_data(data)
    return same_kind(data, rebuilt(whole, pairs_of(whole.graph), whole.edges))


def coalesce(data: AnyGraph, reduce: Reduce = None) -> AnyGraph:
    """Merge repeated edges, and sort by destination and then by source.

    Args:
        reduce: How edge fields merge: `"sum"`, `"mean"`, `"min"`, `"max"` or `"first"`, or a dict of those
            by field. Sums of integers are int64, and their means are floats.

    Raises:
        InputError: If a field has no `reduce` and differs among the edges that merge.
    """
    whole = as_data(data)
    return same_kind(data, _coalesced(whole, pairs_of(whole.graph), whole.edges, reduce))


def to_undirected(data: AnyGraph, reduce: Reduce = None) -> AnyGraph:
    """Give each linked pair of nodes exactly one edge in each direction, both with the same fields.

    ```python
    data = gk.Data(gk.Graph([[0, 1], [1, 0]], 2), edges={"weight": torch.tensor([1.0, 3.0])})
    assert gk.transforms.to_undirected(data, reduce="mean").weight.tolist() == [2, 2]
    ```

    Args:
        reduce: How the fields of all the edges between two nodes merge, as in `coalesce`. So `"sum"` doubles
            the weight of a link that was already stored both ways. A self-loop counts once.
    """
    whole = as_data(data)
    check_one_node_set("to_undirected", whole.graph)
    pairs = pairs_of(whole.graph)
    # Each reverse follows its own edge, so both directions meet their rows in the same order.
    both = numpy.stack([pairs, pairs[::-1]], 2).reshape(2, -1)
    slots = numpy.flatnonzero((both[0] != both[1]) | (numpy.arange(both.shape[1]) % 2 == 0))
    edges = {name: take(value, torch.from_numpy(slots // 2)) for name, value in whole.edges.items()}
    return same_kind(data, _coalesced(whole, both[:, slots], edges, reduce))


def add_self_loops(data: AnyGraph, fill: Any = None) -> AnyGraph:
    """Add a self-loop to each node that has none.

    Existing loops stay as they are.

    Args:
        fill: The value of the edge fields on the new loops: a number or one row, or a dict of those by field.
            Every edge field needs one.
    """
    whole = as_data(data)
    check_one_node_set("add_self_loops", whole.graph)
    pairs, fills = pairs_of(whole.graph), for_each_field("fill", fill, whole.edges)
    if missing := [name for name in whole.edges if name not in fills]:
        raise InputError(
            f"the new loops need a value of edges[{missing[0]!r}]; pass fill={{{missing[0]!r}: ...}}"
        )
    lacks = numpy.ones(whole.graph.num_nodes, dtype=bool)
    lacks[pairs[0, pairs[0] == pairs[1]]] = False
    new = numpy.flatnonzero(lacks)
    edges = {name: extended(name, value, fills[name], len(new)) for name, value in whole.edges.items()}
    return same_kind(data, rebuilt(whole, numpy.concatenate([pairs, numpy.stack([new, new])], 1), edges))


def remove_self_loops(data: AnyGraph) -> AnyGraph:
    """Drop every edge from a node to itself."""
    whole = as_data(data)
    check_one_node_set("remove_self_loops", whole.graph)
    pairs = pairs_of(whole.graph)
    return same_kind(data, rebuilt(whole, pairs, whole.edges, numpy.flatnonzero(pairs[0] != pairs[1])))


def _coalesced(whole: Data, pairs: numpy.ndarray, fields: Mapping[str, Any], reduce: Reduce) -> Data:
    if reduce is not None and not isinstance(reduce, Mapping):
        check_choice("reduce", reduce, REDUCTIONS)
    rules, (first, groups) = for_each_field("reduce", reduce, fields), distinct(pairs)
    edges = {
        name: merged(name, value, rules.get(name), pairs, first, groups) for name, value in fields.items()
    }
    return rebuilt(whole, pairs[:, first], edges)
