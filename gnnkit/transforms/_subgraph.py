"""Keep some nodes and the edges among them."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import (
    InputError,
    InputIndexError,
    InputTypeError,
    check_choice,
    check_count,
    check_tensor,
    describe,
)
from gnnkit.graph import Batch, Data

from ._rebuild import AnyGraph, as_data, check_one_graph, check_one_node_set, pairs_of, rebuilt, same_kind


def subgraph(data: AnyGraph, nodes: Any = None, *, ids: Any = None) -> AnyGraph:
    """Keep some nodes, in the order given, and every edge among them.

    The `node_ids` of the result say where each node came from. A `gk.Batch` keeps all its graphs, even those
    left empty, and its nodes must be listed graph by graph.

    The `pairs` of one part of a `LinkSplit` are renumbered, and a pair that loses a node is dropped with its
    label. The fields that `gk.Data.from_pyg` found to hold node indices are renumbered too, with -1 for a
    node that is left out. Any other field is plain data, whatever its name.

    ```python
    part = gk.transforms.subgraph(gk.datasets.load("karate"), [5, 6, 16])
    assert part.node_ids == [5, 6, 16] and part.num_edges == 6
    ```

    Args:
        nodes: Distinct node indices, or a boolean mask. On a bipartite graph, a pair
            `(sources, destinations)` in which `None` keeps that whole side.
        ids: Instead of `nodes`, values from `data.node_ids`.
    """
    whole = as_data(data)
    name, chosen = _one_of(nodes, ids)
    if not whole.graph.is_bipartite:
        kept = (_positions(name, chosen, whole.node_ids),) * 2
    elif isinstance(chosen, tuple) and len(chosen) == 2:
        kept = _positions(name, chosen[0], whole.node_ids[0]), _positions(name, chosen[1], whole.node_ids[1])
    else:
        raise InputError(f"{name} must be a pair (sources, destinations) on a bipartite graph")
    if isinstance(whole, Batch):
        for side, starts in zip(kept, whole._bounds, strict=False):
            if (numpy.diff(starts.searchsorted(side, side="right")) < 0).any():
                raise InputError(f"{name} must list the nodes of a Batch graph by graph; sort it")
    return _induced(data, whole, kept)


def k_hop_subgraph(
    data: AnyGraph, nodes: Any = None, hops: int = 1, *, ids: Any = None, direction: str = "in"
) -> AnyGraph:
    """Take the `subgraph` of all nodes within `hops` edges of some given nodes.

    The given nodes come first, in their order, and the others follow by distance. The outermost nodes lose
    edges, so a layer that scales by degree, such as `layers.GCNConv`, needs one hop more than its depth.

    Args:
        nodes: A node index, distinct indices, or a boolean mask.
        hops: How many edges to follow.
        ids: Instead of `nodes`, values from `data.node_ids`.
        direction: `"in"` finds the nodes whose messages reach the given nodes, and `"out"` the nodes that
            their messages reach. `"both"` ignores the direction of edges.
    """
    whole = as_data(data)
    check_one_graph("k_hop_subgraph", whole)
    check_one_node_set("k_hop_subgraph", whole.graph)
    check_choice("direction", direction, ("in", "out", "both"))
    rings, pairs = [_positions(*_one_of(nodes, ids), whole.node_ids)], pairs_of(whole.graph)
    if direction == "both":
        pairs = numpy.concatenate([pairs, pairs[::-1]], 1)
    near, far = pairs if direction == "out" else pairs[::-1]
    seen = numpy.zeros(whole.graph.num_nodes, dtype=bool)
    for _ in range(check_count("hops", hops)):
        seen[rings[-1]] = True
        rings.append(numpy.unique(far[seen[near] & ~seen[far]]))
        if not len(rings[-1]):
            break
    return _induced(data, whole, (numpy.concatenate(rings),) * 2)


def _induced(original: Any, whole: Data, kept: tuple[numpy.ndarray, numpy.ndarray]) -> Any:
    numbers = [numpy.full(size, -1) for size in (whole.graph.num_src, whole.graph.num_dst)]
    for new, side in zip(numbers, kept, strict=True):
        new[side] = numpy.arange(len(side))

    def renumbered(pairs: numpy.ndarray) -> tuple[numpy.ndarray, numpy.ndarray]:
        """The new numbers, and the pairs that keep both ends."""
        ends = numpy.stack([numbers[0][pairs[0]], numbers[1][pairs[1]]])
        return ends, numpy.flatnonzero((ends >= 0).all(0))

    pairs, inside = renumbered(pairs_of(whole.graph))
    result = rebuilt(whole, pairs, whole.edges, inside, kept)
    if _is_part_of_a_link_split(whole):
        pairs, inside = renumbered(whole.globals["pairs"].cpu().numpy())
        result.globals["pairs"] = whole.globals["pairs"].new_tensor(pairs[:, inside])
        result.globals["labels"] = whole.globals["labels"][inside]
    for level, names in result._positions.items():
        for name in names:
            getattr(result, level)[name] = _followed(getattr(result, level)[name], numbers[0])
    return same_kind(original, result)


def _followed(positions: Any, numbers: numpy.ndarray) -> Any:
    """Node positions in the new numbering. A negative one stands for no node, as does -1 for one left out."""
    if isinstance(positions, list):
        return [_followed(row, numbers) for row in positions]
    if not isinstance(positions, Tensor):
        return positions if positions is None or positions < 0 else int(numbers[positions])
    new, is_node = positions.clone(), positions >= 0
    new[is_node] = torch.from_numpy(numbers).to(positions)[positions[is_node]]
    return new


def _is_part_of_a_link_split(data: Data) -> bool:
    pairs, labels = data.globals.get("pairs"), data.globals.get("labels")
    if isinstance(data, Batch) or not (isinstance(pairs, Tensor) and isinstance(labels, Tensor)):
        return False
    return pairs.dtype is torch.int64 and labels.dim() == 1 and pairs.shape == (2, len(labels))


def _one_of(nodes: Any, ids: Any) -> tuple[str, Any]:
    if (nodes is None) == (ids is None):
        raise InputError("pass either nodes, as positions or a mask, or ids, as labels from node_ids")
    return ("nodes", nodes) if ids is None else ("ids", ids)


def _positions(name: str, chosen: Any, node_ids: Sequence[Any]) -> numpy.ndarray:
    size = len(node_ids)
    if chosen is None:
        return numpy.arange(size)
    found = _look_up(chosen, node_ids) if name == "ids" else _array(chosen)
    if found.dtype == bool:
        if len(found) != size:
            raise InputError(f"nodes is a mask of length {len(found)}, but there are {size} nodes")
        return numpy.flatnonzero(found)
    if (outside := found[(found < 0) | (found >= size)]).size:
        raise InputIndexError(
            f"nodes holds {outside[0]}, but there are {size} nodes; for labels from node_ids, pass ids=..."
        )
    found = found.astype(numpy.int64)
    ordered = numpy.sort(found)
    if (twice := ordered[1:][numpy.diff(ordered) == 0]).size:
        shown = node_ids[twice[0]] if name == "ids" else int(twice[0])
        raise InputError(f"{name} holds {shown!r} twice; list each node once, or pass a boolean mask")
    return found


def _array(nodes: Any) -> numpy.ndarray:
    if isinstance(nodes, Tensor):
        check_tensor("nodes", nodes)
    try:
        array = numpy.atleast_1d(nodes.cpu().numpy() if isinstance(nodes, Tensor) else nodes)
        if array.ndim == 1 and (array.dtype.kind in "biu" or not array.size):
            return array if array.size else array.astype(numpy.int64)
    except (TypeError, ValueError, RuntimeError):
        pass
    raise InputTypeError(
        f"nodes is {describe(nodes)}; expected a list of positions or a mask, or else labels as ids=..."
    )


def _look_up(ids: Any, node_ids: Any) -> numpy.ndarray:
    ids, node_ids = (value.tolist() if hasattr(value, "tolist") else value for value in (ids, node_ids))
    ids = [ids] if isinstance(ids, str) or not isinstance(ids, Iterable) else list(ids)
    try:
        places: dict[Any, list[int]] = {label: [] for label in ids}
    except TypeError as error:
        raise InputTypeError(f"ids must be a flat list of labels from node_ids: {error}") from error
    for position, label in enumerate(node_ids):
        if label in places:
            places[label].append(position)
    for label, found in places.items():
        if len(found) != 1:
            raise InputError(f"ids holds {label!r}, but {len(found)} nodes have that label in node_ids")
    return numpy.array([places[label][0] for label in ids], dtype=numpy.int64)
