import torch
from torch import Tensor


def fps(
    src: Tensor,
    batch: Tensor | None = None,
    ratio: Tensor | float | None = None,
    random_start: bool = True,
    batch_size: int | None = None,
    ptr: Tensor | list[int] | None = None,
) -> Tensor:
    """Distinct rows of `src`, graph by graph, each the farthest from those picked before it.

    Args:
        src: ``[N, ...]`` positions.
        batch: ``[N]``, sorted: the graph of each point.
        ratio: The share of each graph to pick, rounded up; 0.5 by default. A tensor may have one for each.
        random_start: Start each graph at a random point, and not at its first.
        batch_size: The number of graphs.
        ptr: Graph ``g`` is ``src[ptr[g]:ptr[g + 1]]``. With it, `batch` and `batch_size` are not read.
    """
    # An operator's argument has one type, and TorchScript narrows a union only by such branches.
    share = 0.5
    shares: Tensor | None = None
    if isinstance(ratio, Tensor):
        shares = ratio
    elif ratio is not None:
        share = ratio
    bounds: Tensor | None = None
    if isinstance(ptr, Tensor):
        bounds = ptr
    elif ptr is not None:
        bounds = torch.tensor(ptr)
    return torch.ops.gnnkit_cluster.fps(src, batch, share, shares, random_start, batch_size, bounds)
