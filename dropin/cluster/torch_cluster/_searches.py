"""The bodies of the search operators. gnnkit puts the neighbour in row 0, as `source_to_target` does."""

import torch
from torch import Tensor

from gnnkit import InputError, transforms

from ._inputs import checked_batch, checked_batches, renamed

_AMONG_X = {"x[0]": "x", "x[1]": "y", "batch[0]": "batch_x", "batch[1]": "batch_y"}
_AMONG_Y = {"x[0]": "y", "x[1]": "x", "batch[0]": "batch_y", "batch[1]": "batch_x"}


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None,
    batch_y: Tensor | None,
    max_num_neighbors: int,
    batch_size: int | None,
) -> Tensor:
    if not x.numel() or not y.numel():
        return _no_edges(x)
    batch = checked_batches(x, y, batch_x, batch_y, batch_size)
    cap = _cap(max_num_neighbors, x, batch and batch[0])
    with renamed(_AMONG_X):
        edges = transforms.radius_graph((x, y), r, batch, max_num_neighbors=cap).edge_index
    return (edges if cap is None else _by_row(edges, len(x))).flip(0)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None,
    loop: bool,
    max_num_neighbors: int,
    flow: str,
    batch_size: int | None,
) -> Tensor:
    is_flipped = _is_flipped(flow)
    if not x.numel():
        return _no_edges(x)
    batch = checked_batch("batch", batch, x, batch_size)
    cap = _cap(max_num_neighbors, x, batch)
    edges = transforms.radius_graph(x, r, batch, loop, cap).edge_index
    edges = edges if cap is None else _by_row(edges, len(x))
    return edges.flip(0) if is_flipped else edges


def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None,
    batch_y: Tensor | None,
    cosine: bool,
    batch_size: int | None,
) -> Tensor:
    if not x.numel() or not y.numel():
        return _no_edges(x)
    batch = checked_batches(x, y, batch_x, batch_y, batch_size)
    with renamed(_AMONG_X):
        return transforms.knn_graph((x, y), k, batch, cosine=cosine).edge_index.flip(0)


def knn_graph(
    x: Tensor, k: int, batch: Tensor | None, loop: bool, flow: str, cosine: bool, batch_size: int | None
) -> Tensor:
    is_flipped = _is_flipped(flow)
    if not x.numel():
        return _no_edges(x)
    batch = checked_batch("batch", batch, x, batch_size)
    edges = transforms.knn_graph(x, k, batch, loop, cosine=cosine).edge_index
    return edges.flip(0) if is_flipped else edges


def nearest(x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None) -> Tensor:
    if x.shape[:1] == (0,):
        return x.new_empty(0, dtype=torch.int64)
    batch = checked_batches(x, y, batch_x, batch_y, None)
    with renamed(_AMONG_Y):
        graph = transforms.knn_graph((y, x), 1, batch and (batch[1], batch[0]))
    if graph.num_edges < len(x):
        row = int(graph.in_degree().argmin())
        reason = "y is empty" if batch is None else f"batch_y has no point in graph {int(batch[0][row])}"
        raise InputError(f"x[{row}] has no nearest point, because {reason}; give each graph a point in y")
    return graph.edge_index[0].clone()


def _no_edges(x: Tensor) -> Tensor:
    return x.new_empty((2, 0), dtype=torch.int64)


def _is_flipped(flow: str) -> bool:
    if flow not in ("source_to_target", "target_to_source"):
        raise InputError(f"flow is {flow!r}; expected 'source_to_target' or 'target_to_source'")
    return flow == "target_to_source"


def _cap(most: int, x: Tensor, batch: Tensor | None) -> int | None:
    """None if no graph has over `most` points, which spares ranking the neighbours and sorting them back."""
    if most < 1:
        return most
    is_unreachable = len(x) <= most or (batch is not None and bool((batch[most:] != batch[:-most]).all()))
    return None if is_unreachable else most


def _by_row(edges: Tensor, sources: int) -> Tensor:
    """Each point's neighbours by row, as torch-cluster lists them on CUDA. A cap gives them by distance."""
    offsets = edges[1] * sources
    keys = offsets + edges[0]
    if keys.is_cpu:
        keys.numpy().sort()  # several times faster than torch's sort
    else:
        keys = keys.sort().values
    torch.sub(keys, offsets, out=edges[0])
    return edges
