"""What the transforms share: take a graph apart, and put one of the same kind together."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy
import torch

from gnnkit.base import InputError, InputTypeError, describe
from gnnkit.graph import Batch, Data, Graph, converted, take

AnyGraph = TypeVar("AnyGraph", bound=Data | Graph)


def as_data(value: Any, name: str = "data") -> Data:
    if not isinstance(value := converted(value), (Data, Graph)):
        raise InputTypeError(f"{name} is {describe(value)}; pass a Data, or Graph(edge_index, num_nodes)")
    data = Data(value) if isinstance(value, Graph) else value
    if data.graph._parent is not None and data.graph._parent.exchanges:
        raise InputError(f"{name} is one part of a partition; work on the whole graph, and then partition it")
    if data.graph.device.type == "meta":
        raise InputError(f"{name} is on the meta device, so its edges cannot be read; use a real one")
    return data


def same_kind(given: Any, result: Data) -> Any:
    """A `Graph` for a `Graph`."""
    return result.graph if isinstance(given, Graph) else result


def check_one_graph(function: str, data: Data) -> None:
    if isinstance(data, Batch):
        raise InputError(f"{function} takes one graph, but this is a Batch of {len(data)}; pass batch[i]")


def check_one_node_set(function: str, graph: Graph) -> None:
    if graph.is_bipartite:
        raise InputError(
            f"{function} needs a graph on one node set, but this one is bipartite; if sources and "
            "destinations are the same nodes, build it as Graph(edge_index, num_nodes)"
        )


def pairs_of(graph: Graph) -> numpy.ndarray:
    return graph.edge_index.cpu().numpy()


def sorted_set(numbers: numpy.ndarray) -> numpy.ndarray:
    # numpy.unique hashes first, which for integers is several times slower than this.
    numbers = numpy.sort(numbers)
    return numbers[numpy.diff(numbers, prepend=-1) != 0]


def places(nodes: numpy.ndarray, among: numpy.ndarray) -> numpy.ndarray:
    """Where each of `nodes` is in `among`, which ascend, or -1."""
    size = int(among[-1]) + 1 if len(among) else 0
    if size > 8 * nodes.size:  # otherwise a table is several times faster than a search
        found = among.searchsorted(nodes)
        return numpy.where(among.take(found, mode="clip") == nodes, found, -1)
    table = numpy.full(size + 1, -1)
    table[among] = numpy.arange(len(among))
    return table.take(nodes, mode="clip")


def is_in(numbers: numpy.ndarray, among: numpy.ndarray) -> numpy.ndarray:
    """`numpy.isin`, without sorting `among` again."""
    return places(numbers, among) >= 0


def positions_among(first: numpy.ndarray, second: numpy.ndarray, pairs: numpy.ndarray) -> numpy.ndarray:
    """The `places` of the ends of those pairs that lead from one of `first` to one of `second`."""
    ends = numpy.stack([places(pairs[0], first), places(pairs[1], second)])
    return ends.compress(numpy.minimum(*ends) >= 0, axis=1)


def ascending(pairs: numpy.ndarray) -> numpy.ndarray:
    return numpy.stack([numpy.minimum(*pairs), numpy.maximum(*pairs)])


def stable_order(keys: numpy.ndarray) -> numpy.ndarray:
    """A stable argsort of keys from 0. With the positions packed into them, a faster sort will do."""
    bits = len(keys).bit_length()
    if int(keys.max(initial=0)) >= 2 ** (63 - bits):
        return keys.argsort(kind="stable")
    return numpy.sort(keys.astype(numpy.int64, copy=False) << bits | numpy.arange(len(keys))) & (2**bits - 1)


def distinct(pairs: numpy.ndarray) -> tuple[numpy.ndarray, numpy.ndarray]:
    """Where each distinct pair first occurs, by destination then source, and which one each pair is."""
    width, height = (int(size) + 1 for size in pairs.max(1, initial=0))
    # One key sorts faster than two, but it must fit in 64 bits.
    keys = pairs[1:] * width + pairs[0] if width * height < 2**63 else pairs
    order = stable_order(keys[0]) if len(keys) == 1 else numpy.lexsort(keys)
    is_new = numpy.ones(len(order), dtype=bool)
    is_new[1:] = numpy.diff(keys.take(order, 1)).any(0)
    groups = numpy.empty_like(order)
    groups[order] = is_new.cumsum() - 1
    return order[is_new], groups


def rebuilt(
    data: Data,
    pairs: numpy.ndarray,
    edges: Mapping[str, Any],
    chosen: numpy.ndarray | None = None,
    kept: tuple[numpy.ndarray, numpy.ndarray] | None = None,
) -> Data:
    """A `Data` or `Batch` like `data` with other edges, sorted stably by destination.

    Args:
        data: Gives the kind, the node fields and the globals.
        pairs: ``[2, E]``, as positions among the nodes that are kept.
        edges: Fields with a row for each of `pairs`.
        chosen: The positions in `pairs` to use, by default all.
        kept: The sources and the destinations to keep, by default all.
    """
    is_pair = data.graph.is_bipartite
    chosen = numpy.arange(pairs.shape[1]) if chosen is None else chosen
    order = chosen[pairs[1, chosen].argsort(kind="stable")]
    pairs = numpy.ascontiguousarray(pairs[:, order])
    sizes = (data.graph.num_src, data.graph.num_dst) if kept is None else (len(kept[0]), len(kept[1]))
    graph = Graph(torch.from_numpy(pairs).to(data.graph.device), sizes if is_pair else sizes[0])

    def of_kept(value: Any) -> Any:
        if kept is None:
            return value
        rows = [torch.from_numpy(side) for side in kept]
        return tuple(map(take, value, rows)) if is_pair else take(value, rows[0])

    nodes = {name: of_kept(value) for name, value in data.nodes.items()}
    edges = {name: take(value, torch.from_numpy(order)) for name, value in edges.items()}
    if not isinstance(data, Batch):
        return type(data)(graph, nodes, edges, data.globals, of_kept(data.node_ids))._marked(data._positions)
    starts = list(data._bounds[:2])
    if kept is not None:
        starts = [numpy.sort(side).searchsorted(old) for side, old in zip(kept, starts, strict=True)]
    bounds = *starts, pairs[1].searchsorted(starts[1])
    ids = of_kept(data.node_ids) if data._has_ids or kept is not None else None
    empty = type(data).__new__(type(data))
    return empty._fill(graph, is_pair, bounds, nodes, edges, data.globals, ids, data.info)._marked(
        data._positions
    )
