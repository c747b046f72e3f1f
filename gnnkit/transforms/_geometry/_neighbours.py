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
    """Build a graph with an edge into each point from its `k` nearest neighbours.

    PyG's function returns a tensor; here that is `graph.edge_index`. For its `flow="target_to_source"`, use
    `graph.reverse()`. Its `knn(x, y, k, batch_x, batch_y)` is `knn_graph((x, y), k, (batch_x, batch_y))`,
    where row 0 indexes `x`, so do not flip the edges. `num_workers` and `batch_size` are not needed.

    ```python
    graph = gk.transforms.knn_graph(torch.rand(100, 3), k=6)
    assert graph.num_edges == 600
    ```

    Args:
        k: The number of neighbours. In a graph with too few points, each gets all the others.
        cosine: Rank by the angle between rows instead of their distance. A row of zeros is then an error.
    """
    return _open(x, batch, math.inf, k, loop, cosine, "k")


def radius_graph(
    x: OneOrTwo,
    r: float,
    batch: OneOrTwo | None = None,
    loop: bool = False,
    max_num_neighbors: int | None = None,
) -> Graph:
    """Build a graph with an edge into each point from every point closer than `r`.

    In one point cloud and without a cap, every edge has its reverse. It differs from PyG's `radius_graph` and
    `radius` as described for `knn_graph`.

    ```python
    graph = gk.transforms.radius_graph(torch.tensor([0.0, 1, 3]), r=1.5)
    assert graph.edge_index.tolist() == [[1, 0], [0, 1]]
    ```

    Args:
        r: The cutoff. A point at exactly this distance is left out.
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
    """Build a `knn_graph` among all periodic images of the points.

    `cell`, `pbc`, `loop` and the result are as for `periodic_radius_graph`.

    Args:
        k: The number of neighbours. It can split a shell of equally distant atoms, whereas a radius between
            two shells keeps the crystal's symmetry.
    """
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
    """Build a `radius_graph` among all periodic images of the points.

    Edge `e` from `j` to `i` comes from the image at `x[j] + shifts[e] @ cell`. So two points may be joined
    several times, and a point to itself. Keep those edges: `coalesce` and `remove_self_loops` do not know
    that they differ, and a layer with `add_self_loops=True` may replace them. Edges that tie on source come
    in order of their shifts.

    To search each structure only once, store it as a `gk.Data` with `shifts` among its edge fields and `cell`
    among its globals. A `gk.Batch` of those has the shapes that `edge_vectors` takes.

    ```python
    pos, cell = torch.zeros(1, 3), 1.8 * (1 - torch.eye(3))  # face-centred cubic, with one atom
    graph, shifts = gk.transforms.periodic_radius_graph(pos, 3.0, cell)
    assert gk.transforms.edge_vectors(graph, pos, shifts, cell).shape == (12, 3)
    ```

    Args:
        x: Cartesian positions. They may lie outside the cell, and the shifts refer to them as given.
        r: The cutoff, which may be larger than the cell.
        cell: `[D, D]` with a lattice vector in each row, or `[G, D, D]` with a cell for each graph. It may be
            slanted.
        loop: Whether a point is its own neighbour with no shift. Its other images are always candidates.
        pbc: Which lattice vectors repeat: one bool, `[D]` or `[G, D]`. The others may be zero, so molecules,
            slabs and crystals can share a batch.

    Returns:
        The graph, and the int64 `shifts` of its edges, `[E, D]`.

    Raises:
        InputError: If one graph needs over 2²⁴ images, and more than 27 of each point.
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
