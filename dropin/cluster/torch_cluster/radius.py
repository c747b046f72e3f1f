import torch
from torch import Tensor


def radius(
    x: Tensor,
    y: Tensor,
    r: float,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    max_num_neighbors: int = 32,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Find the points of `x` that are closer than `r` to each point of `y`.

    In the `[2, E]` result, row 0 indexes `y` and row 1 indexes `x`. It is sorted by row 0, then by row 1.

    Args:
        x: `[N, D]` positions to search among.
        y: `[M, D]` positions to search around.
        r: The cutoff. A point at exactly this distance is left out.
        batch_x: `[N]`, sorted: the graph of each row of `x`.
        batch_y: `[M]`, likewise.
        max_num_neighbors: The most neighbours for one point of `y`. The nearest are kept.
        num_workers: Ignored. `torch.set_num_threads` sets the number of threads.
        batch_size: The number of graphs, which is only checked.
    """
    return torch.ops.gnnkit_cluster.radius(x, y, r, batch_x, batch_y, max_num_neighbors, batch_size)


def radius_graph(
    x: Tensor,
    r: float,
    batch: Tensor | None = None,
    loop: bool = False,
    max_num_neighbors: int = 32,
    flow: str = "source_to_target",
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Connect each point to those closer than `r`. The `[2, E]` edges are sorted by point, then neighbour.

    Args:
        x: `[N, D]` positions.
        r: The cutoff. A point at exactly this distance is left out.
        batch: `[N]`, sorted: the graph of each point.
        loop: Whether a point is its own neighbour, which then counts towards the cap.
        max_num_neighbors: The most neighbours for one point. The nearest are kept.
        flow: The neighbours are in row 0, or with `"target_to_source"` in row 1.
        num_workers: Ignored. `torch.set_num_threads` sets the number of threads.
        batch_size: The number of graphs, which is only checked.
    """
    return torch.ops.gnnkit_cluster.radius_graph(x, r, batch, loop, max_num_neighbors, flow, batch_size)
