import torch
from torch import Tensor


def nearest(x: Tensor, y: Tensor, batch_x: Tensor | None = None, batch_y: Tensor | None = None) -> Tensor:
    """For each point of `x`, the index of the closest point of `y` in its graph. The lower index wins a tie.

    Args:
        x: `[N, D]` positions to assign.
        y: `[M, D]` centres. Each graph that has a row of `x` needs one.
        batch_x: `[N]`, sorted: the graph of each row of `x`.
        batch_y: `[M]`, likewise.
    """
    return torch.ops.gnnkit_cluster.nearest(x, y, batch_x, batch_y)
