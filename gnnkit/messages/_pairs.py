"""The edges of an edge_index or a sparse matrix, in the forms that PyG's layers take."""

from typing import Any

import torch
from torch import Tensor

from gnnkit import ops
from gnnkit.base import is_opaque, may_synchronise
from gnnkit.kernels import backend_for, reference
from gnnkit.structure import MOST_NODES, Edges, edges_like

_SPARSE = (torch.sparse_coo, torch.sparse_csr)


def count_edges(given: Any) -> int | None:
    """None if it is nothing that holds edges."""
    if not isinstance(given, Tensor):
        return given.nnz() if type(given).__name__ == "SparseTensor" else None
    if given.is_nested:
        return None
    if given.layout in _SPARSE:
        return given._nnz() if given.sparse_dim() == 2 == given.dim() - given.dense_dim() else None
    is_index = given.dtype in (torch.int64, torch.int32) and given.dim() == 2 and given.shape[0] == 2
    return given.shape[1] if is_index else None


def _pairs(given: Any) -> Tensor:
    if not isinstance(given, Tensor):
        return torch.stack(given.coo()[1::-1])
    if given.layout is torch.sparse_coo:
        return given._indices().flip(0)
    if given.layout is torch.sparse_csr:
        columns = given.col_indices()
        return torch.stack([columns, ops.ptr_to_index(given.crow_indices(), len(columns)).to(columns.dtype)])
    return given.as_tensor() if hasattr(given, "as_tensor") else given


def find_edges(given: Any) -> tuple[Tensor, Edges | None]:
    """``[2, E]``, with a matrix's columns in row 0, and its `Edges` if kernels can take them."""
    pairs = _pairs(given)
    is_readable = not is_opaque(pairs) and may_synchronise(pairs)
    is_usable = is_readable and (pairs.is_cpu or backend_for(pairs) is not reference)
    return pairs, edges_like(pairs) if is_usable and 0 < pairs.shape[1] < MOST_NODES else None
