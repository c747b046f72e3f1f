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
    """Farthest point sampling: the indices of distinct points, each the farthest from those picked before.

    Args:
        src: `[N, ...]` positions.
        batch: `[N]`, sorted: the graph of each point.
        ratio: The fraction of each graph to pick, 0.5 by default, or a tensor with one for each graph. As in
            torch-cluster, the count is rounded up from a float32 product: 0.3 of 50 points is 16, where
            `gnnkit.transforms.fps` picks 15.
        random_start: Start each graph at a random point, and not at its first.
        batch_size: The number of graphs.
        ptr: Graph `g` is `src[ptr[g]:ptr[g + 1]]`. With it, `batch` and `batch_size` are not read.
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
