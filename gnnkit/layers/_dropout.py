import torch
from torch import Tensor, nn

from ._linear import as_coo, is_sparse


class Dropout(nn.Dropout):
    """`torch.nn.Dropout` that also takes sparse features, and keeps them sparse.

    Only stored values draw a random number, which is most of the saving on bag-of-words input.
    """

    def forward(self, x: Tensor) -> Tensor:
        if not is_sparse(x):
            return super().forward(x)
        if not self.training or not self.p:
            return x
        x = as_coo(x)
        # Dropped values stay as stored zeros, so the next layer finds its layouts again.
        values = nn.functional.dropout(x.values(), self.p)
        return torch.sparse_coo_tensor(
            x.indices(), values, x.shape, is_coalesced=True, check_invariants=False
        )
