"""Turn the edges that a file lists into a sorted graph."""

import numpy
import torch

from gnnkit.graph import Graph

from ._source import Source


def sorted_graph(pairs: numpy.ndarray, nodes: int | tuple[int, int]) -> tuple[Graph, numpy.ndarray]:
    """The graph of ``[E, 2]`` pairs in order of destination, and the row behind each of its edges."""
    rows = pairs[:, 1].argsort(kind="stable")
    return Graph(torch.from_numpy(pairs[rows].T), nodes), rows


def with_reverses(
    source: Source, pairs: numpy.ndarray, is_directed: numpy.ndarray, directed: bool | None, nodes: int
) -> tuple[Graph, numpy.ndarray]:
    """As `sorted_graph`, with undirected edges both ways. `directed` overrules the file."""
    is_mirrored = ~is_directed
    if directed:
        is_mirrored[:] = False
        source.assume("Each edge goes one way, as it is written, because directed is True.")
    elif not is_directed.any():
        source.assume("The edges are undirected, so each goes both ways.")
    elif directed is None:
        rest = "; the others go both ways" if is_mirrored.any() else ""
        source.assume(f"{is_directed.sum():,} of {len(pairs):,} edges are directed, as the file says{rest}.")
    else:
        is_mirrored |= ~numpy.isin(pairs @ (1, nodes), pairs[is_directed] @ (nodes, 1))
        source.assume("Each edge that has no reverse gets one, because directed is False.")
    added = (is_mirrored & (pairs[:, 0] != pairs[:, 1])).nonzero()[0]
    graph, order = sorted_graph(numpy.concatenate([pairs, pairs[added, ::-1]]), nodes)
    return graph, numpy.concatenate([numpy.arange(len(pairs)), added])[order]
