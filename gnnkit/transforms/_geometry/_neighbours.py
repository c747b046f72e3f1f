"""Nearest-neighbour and radius graphs, in open space and in periodic cells."""

import math
from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, check_count, check_device
from gnnkit.graph import Graph

from ._edge_list import graph_of
from ._inputs import eager, flag, lattices, owners, positions, radius, runs
from ._periodic import Crystals
from ._problem import Search
from ._search import neighbours
from ._small import small_graph

OneOrTwo = Tensor | tuple[Tensor, Tensor]
Periodicity = bool | Sequence[bool] | Tensor


def knn_graph(
    x: OneOrTwo, k: int, batch: OneOrTwo | None = None, loop: bool = False, *, cosine: bool = False
) -> Graph:
    """An edge into each point from its `k` nearest, or from all if its graph has fewer.

    Edges are sorted by destination, then by distance, then by source.

    Args:
        x: ``[N, D]`` positions. A pair ``(sources, destinations)`` gives a bipartite graph.
        k: The number of neighbours.
        batch: ``[N]``, sorted: the graph of each point. No edge joins two graphs. A pair if `x` is.
        loop: Whether a point may be its own neighbour, as one of the `k`.
        cosine: Rank by the angle between rows, not by their distance.
    """
    return _open(x, batch, math.inf, k, loop, cosine, "k")


def radius_graph(
    x: OneOrTwo,
    r: float,
    batch: OneOrTwo | None = None,
    loop: bool = False,
    max_num_neighbors: int | None = None,
) -> Graph:
    """An edge into each point from every point that is closer than `r`.

    Edges are sorted by destination, then by source. With a cap they are in `knn_graph`'s order.

    Args:
        x: ``[N, D]`` positions. A pair ``(sources, destinations)`` gives a bipartite graph.
        r: The cutoff. A point at exactly this distance is left out.
        batch: ``[N]``, sorted: the graph of each point. No edge joins two graphs. A pair if `x` is.
        loop: Whether a point is its own neighbour.
        max_num_neighbors: Keep only so many of the nearest. By default there is no cap.
    """
    return _open(x, batch, r, max_num_neighbors, loop, False, "max_num_neighbors")


def periodic_knn_graph(
    x: Tensor,
    k: int,
    cell: Tensor,
    batch: Tensor | None = None,
    loop: bool = False,
    *,
    pbc: Periodicity = True,
) -> tuple[Graph, Tensor]:
    """`knn_graph` among all periodic images. The result and the cell are as for `periodic_radius_graph`."""
    return _periodic(x, batch, math.inf, k, loop, cell, pbc, "k")


def periodic_radius_graph(
    x: Tensor,
    r: float,
    cell: Tensor,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int | None = None,
    *,
    pbc: Periodicity = True,
) -> tuple[Graph, Tensor]:
    """`radius_graph` among all periodic images: the graph, and the int64 shifts ``[E, D]`` of its edges.

    An edge j -> i comes from the image at ``x[j] + shifts[e] @ cell``, so a pair may have several.
    ``edge_vectors(graph, x, shifts, cell, batch)`` gives the differentiable vectors.

    Args:
        x: ``[N, D]`` Cartesian positions, inside the cell or not.
        r: The cutoff, which may exceed the cell.
        cell: ``[D, D]`` with a lattice vector in each row, or ``[G, D, D]`` with one cell for each graph.
        batch: ``[N]``, sorted: the graph of each point.
        loop: Whether a point is its own neighbour with no shift. Its other images always count.
        max_num_neighbors: Keep only so many of the nearest. By default there is no cap.
        pbc: Which lattice vectors repeat: one bool, ``[D]`` or ``[G, D]``. The others may be zero.
    """
    return _periodic(x, batch, r, max_num_neighbors, loop, cell, pbc, "max_num_neighbors")


def _count(name: str, value: Any) -> int | None:
    return None if value is None and name != "k" else check_count(name, value)


@eager
def _open(x: Any, batch: Any, r: Any, k: Any, loop: Any, cosine: Any, k_name: str) -> Graph:
    r, k, loop, cosine = radius(r), _count(k_name, k), flag("loop", loop), flag("cosine", cosine)
    if not cosine and (graph := small_graph(x, batch, r, k, loop)) is not None:
        return graph
    read = _directions if cosine else positions
    is_pair = isinstance(x, tuple) and len(x) == 2
    if is_pair:
        src, dst = read("x[0]", x[0]), read("x[1]", x[1])
        check_device("x[1]", x[1], "x[0]", x[0].device)
        if src.shape[1] != dst.shape[1]:
            raise InputError(f"x[0] has {src.shape[1]} columns but x[1] has {dst.shape[1]}; they must agree")
        batch = (None, None) if batch is None else batch
        if not isinstance(batch, tuple) or len(batch) != 2 or (batch[0] is None) != (batch[1] is None):
            raise InputError(
                "x is a pair, so batch must be None or a pair of tensors (sources, destinations)"
            )
        src_ids, dst_ids = owners("batch[0]", batch[0], len(src)), owners("batch[1]", batch[1], len(dst))
    else:
        src = dst = read("x", x)
        src_ids = dst_ids = owners("batch", batch, len(src))
    graphs, ptr = runs(dst_ids)
    reach = numpy.full(len(graphs), r)
    if is_pair:
        first, last = src_ids.searchsorted(graphs), src_ids.searchsorted(graphs, side="right")
        found = neighbours(Search(src, dst, ptr, first, last, reach, None, loop, k))
        return graph_of(found, (len(src), len(dst)), x[0].device)
    found = neighbours(Search(src, dst, ptr, ptr[:-1], ptr[1:], reach, numpy.arange(len(dst)), loop, k))
    return graph_of(found, len(src), x.device)


@eager
def _periodic(
    x: Any, batch: Any, r: Any, k: Any, loop: Any, cell: Any, pbc: Any, k_name: str
) -> tuple[Graph, Tensor]:
    r, k, loop, points = radius(r), _count(k_name, k), flag("loop", loop), positions("x", x)
    graphs, ptr = runs(owners("batch", batch, len(points)))
    crystals = Crystals(points, ptr, *lattices(cell, pbc, points.shape[1], batch, graphs), graphs)
    found, shifts = crystals.search(r, k, loop)
    return graph_of(found, len(points), x.device), torch.from_numpy(shifts).to(x.device)


def _directions(name: str, x: Any) -> numpy.ndarray:
    """Unit rows, between which distance rises with the angle."""
    points = positions(name, x)
    largest = abs(points).max(1, keepdims=True)
    if not largest.all():
        raise InputError(f"{name}[{largest.argmin()}] is zero, so it has no angle for cosine=True; remove it")
    points = points / largest  # so that tiny rows can be squared
    return points / numpy.linalg.norm(points, axis=1, keepdims=True)
