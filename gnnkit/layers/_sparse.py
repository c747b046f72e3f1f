"""Node features that may be a sparse tensor."""

import torch
from torch import Tensor

from gnnkit.base import InputError


def is_sparse(x: Tensor) -> bool:
    return x.layout is not torch.strided


def as_coo(x: Tensor) -> Tensor:
    if x.dim() != 2 or x.dense_dim() != 0:
        raise InputError(f"sparse x has shape {list(x.shape)}; expected [N, F], sparse in both axes")
    return x.to_sparse_coo().coalesce()


def as_dense(x: Tensor) -> Tensor:
    return x.to_dense() if is_sparse(x) else x


def first_rows(x: Tensor, axis: int, count: int) -> Tensor:
    """`x.narrow(axis, 0, count)`, which torch lacks for sparse tensors."""
    if x.layout == torch.strided:  # not `is`: inside to_hetero, x holds a tensor for each type
        return x.narrow(axis, 0, count)
    return x.to_sparse_coo().index_select(axis, torch.arange(count, device=x.device)).coalesce()


def both_dense(x_src: Tensor, x_dst: Tensor) -> tuple[Tensor, Tensor]:
    """Still one tensor if they were, so that a message shares its work on them."""
    dense = as_dense(x_src)
    return dense, dense if x_dst is x_src else as_dense(x_dst)
