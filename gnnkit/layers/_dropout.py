import torch
from torch import Tensor, nn

from gnnkit.base import is_opaque, is_traced

from ._sparse import as_coo, is_sparse


def dropout(x: Tensor, p: float, training: bool) -> Tensor:
    """`F.dropout` for dense `x`. On the CPU, uniform numbers are drawn several times faster than its mask."""
    is_active = training and 0 < p < 1 and isinstance(x, Tensor)
    is_usual = is_active and x.is_cpu and x.dtype in (torch.float32, torch.float64)
    if not is_usual or is_traced() or is_opaque(x):
        return nn.functional.dropout(x, p, training)
    return x * torch.rand_like(x).ge_(p).div_(1 - p)


class Dropout(nn.Dropout):
    """A `torch.nn.Dropout` that also takes sparse features, and keeps them sparse.

    It takes torch's `p` and `inplace`. On the CPU it samples its mask in a faster way, so the same seed gives
    a different mask than in torch.
    """

    def forward(self, x: Tensor) -> Tensor:
        """In training, zero each stored value of `x` with probability `p`, and scale up the rest."""
        if not self.training or not self.p:
            return x
        if not is_sparse(x):
            return super().forward(x) if self.inplace else dropout(x, self.p, True)
        x = as_coo(x)
        # Dropped values stay as stored zeros, so the next layer finds its layouts again.
        values = dropout(x.values(), self.p, True)
        return torch.sparse_coo_tensor(
            x.indices(), values, x.shape, is_coalesced=True, check_invariants=False
        )
