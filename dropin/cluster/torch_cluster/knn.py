import torch
from torch import Tensor


# PyG passes `batch_size` to any function of the package only if it finds that word in this docstring.
def knn(
    x: Tensor,
    y: Tensor,
    k: int,
    batch_x: Tensor | None = None,
    batch_y: Tensor | None = None,
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Find the `k` nearest points of `x` for each point of `y`.

    In the `[2, E]` result, row 0 indexes `y` and row 1 indexes `x`. It is sorted by row 0, then by distance.

    Args:
        x: `[N, D]` positions to search among.
        y: `[M, D]` positions to search around.
        k: The number of neighbours. A graph with fewer rows of `x` gives them all.
        batch_x: `[N]`, sorted: the graph of each row of `x`.
        batch_y: `[M]`, likewise.
        cosine: Rank by the angle between rows, not by their distance.
        num_workers: Ignored. `torch.set_num_threads` sets the number of threads.
        batch_size: The number of graphs, which is only checked.
    """
    return torch.ops.gnnkit_cluster.knn(x, y, k, batch_x, batch_y, cosine, batch_size)


def knn_graph(
    x: Tensor,
    k: int,
    batch: Tensor | None = None,
    loop: bool = False,
    flow: str = "source_to_target",
    cosine: bool = False,
    num_workers: int = 1,
    batch_size: int | None = None,
) -> Tensor:
    """Connect each point to its `k` nearest. The `[2, E]` edges are sorted by point, then by distance.

    Args:
        x: `[N, D]` positions.
        k: The number of neighbours. In a graph with too few points, each gets all the others.
        batch: `[N]`, sorted: the graph of each point.
        loop: Whether a point may be its own neighbour, as one of the `k`.
        flow: The neighbours are in row 0, or with `"target_to_source"` in row 1.
        cosine: Rank by the angle between rows, not by their distance.
        num_workers: Ignored. `torch.set_num_threads` sets the number of threads.
        batch_size: The number of graphs, which is only checked.
    """
    return torch.ops.gnnkit_cluster.knn_graph(x, k, batch, loop, flow, cosine, batch_size)
