"""The two sides of a bipartite graph as one node set: the sources, and then the destinations."""

from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputIndexError
from gnnkit.graph import Batch, Data, Graph, row_kind
from gnnkit.graph import joined as joined_rows
from gnnkit.runtime import item_index

SIDES = ("sources", "destinations")


def checked_pairs(pairs: Tensor, graph: Any) -> Tensor:
    """``[2, P]`` pairs, once each end is known to be in the range of its side, or of the one node set."""
    is_pair = isinstance(graph, Graph) and graph.is_bipartite
    sizes = (graph.num_src, graph.num_dst) if is_pair else (graph.num_nodes,) * 2
    for ends, names, size in zip(pairs.long(), SIDES if is_pair else ("nodes",) * 2, sizes, strict=True):
        if len(outside := ends[(ends < 0) | (ends >= size)]):
            found = f"the {names[:-1]} {int(outside[0])}"
            raise InputIndexError(f"pairs has {found}, which is out of range: there are {size} {names}")
    return pairs


def joined_pairs(pairs: Tensor, num_src: int) -> Tensor:
    """``[2, P]`` pairs of a source and a destination, in the numbering of the joined nodes."""
    return torch.stack([pairs[0].long(), pairs[1].long() + num_src])


def joined_graph(graph: Graph) -> Graph:
    """Every edge turned round, and then every edge as it is."""
    pairs = joined_pairs(graph.edge_index, graph.num_src)
    return Graph(torch.cat([pairs.flip(0), pairs], 1), graph.num_src + graph.num_dst)


def joined(data: Data, x: Tensor | None) -> Data:
    """`data` on its `joined_graph`, with the features `x` and each edge field repeated for the reverses.

    Another node field is kept if both sides have it in the same form. The globals are kept as they are.
    """
    alike = {name: pair for name, pair in data.nodes.items() if name != "x" and _are_alike(*pair)}
    nodes = {name: joined_rows(name, pair) for name, pair in alike.items()}
    nodes |= {} if x is None else {"x": x}
    nodes |= {"batch": torch.cat(data.batch)} if isinstance(data, Batch) else {}
    edges = {name: joined_rows(name, [value, value]) for name, value in data.edges.items()}
    return Data(joined_graph(data.graph), nodes, edges, data.globals)


def _are_alike(first: Any, second: Any) -> bool:
    return first is not None and row_kind(first) == row_kind(second)


def side_by_side(first: Tensor, second: Tensor) -> Tensor:
    """``[M, F]`` and ``[N, G]`` as ``[M + N, F + G]``, with zeros in the other side's columns."""
    if first.layout is torch.strided and second.layout is torch.strided:
        return torch.block_diag(first, second)
    upper, lower = (x.to_sparse_coo().coalesce() for x in (first, second))
    corner = upper.indices().new_tensor(first.shape).unsqueeze(1)
    return torch.sparse_coo_tensor(
        torch.cat([upper.indices(), lower.indices() + corner], 1),
        torch.cat([upper.values(), lower.values()]),
        (len(first) + len(second), first.shape[1] + second.shape[1]),
        is_coalesced=True,
        check_invariants=False,
    )


def ends_of(graph: Graph) -> list[numpy.ndarray]:
    """The rows of ``edge_index`` without a copy, so they must not be edited."""
    return [item_index(end).flatten().cpu().numpy() for end in (graph._end.other, graph._end)]
