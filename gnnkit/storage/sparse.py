"""A sparse tensor as its parts. Both ways check the indices, so whatever is written can be read."""

from typing import Any

import torch
from torch import Tensor

LAYOUTS = {
    "coo": torch.sparse_coo,
    "csr": torch.sparse_csr,
    "csc": torch.sparse_csc,
    "bsr": torch.sparse_bsr,
    "bsc": torch.sparse_bsc,
}
NAMES = {layout: name for name, layout in LAYOUTS.items()}


def parts_of(value: Tensor) -> list[Any]:
    layout, shape, parts = value.layout, list(value.shape), _parts(value)
    try:
        assemble(layout, shape, parts)
    except RuntimeError:
        if layout not in (torch.sparse_csr, torch.sparse_csc) or value.dim() != 2:
            raise
        # SciPy leaves the indices of a row in any order, which torch computes with but calls invalid.
        pointers, indices, values = parts
        ends = [torch.repeat_interleave(pointers.diff().long()), indices.long()]
        pairs = torch.stack(ends if layout is torch.sparse_csr else ends[::-1])
        return _parts(assemble(torch.sparse_coo, shape, [pairs, values, False]).to_sparse(layout=layout))
    return parts


def _parts(value: Tensor) -> list[Any]:
    if value.layout is torch.sparse_coo:
        return [value._indices(), value._values(), value.is_coalesced()]
    if value.layout in (torch.sparse_csr, torch.sparse_bsr):
        return [value.crow_indices(), value.col_indices(), value.values()]
    return [value.ccol_indices(), value.row_indices(), value.values()]


def assemble(layout: torch.layout, shape: list[int], parts: list[Any]) -> Tensor:
    if layout is torch.sparse_coo:
        indices, values, is_coalesced = parts
        return torch.sparse_coo_tensor(
            indices, values, shape, device="cpu", is_coalesced=is_coalesced, check_invariants=True
        )
    pointers, indices, values = (part.contiguous() for part in parts)
    # Checked first, so that torch's own check cannot follow a pointer out of bounds.
    if pointers.numel() and (pointers.min() < 0 or pointers.max() > indices.shape[-1]):
        raise ValueError("a sparse tensor's pointers are out of range")
    return torch.sparse_compressed_tensor(
        pointers, indices, values, shape, layout=layout, device="cpu", check_invariants=True
    )
