"""Conversions between a sorted index and pointers."""

import torch
from torch import Tensor

from gnnkit.base import (
    InputError,
    check_count,
    check_integers,
    may_synchronise,
    refusing,
)
from gnnkit.runtime import count, item_index
from gnnkit.structure import first_offender, of_index, of_ptr

from ._script import scriptable


def _check_flat(name: str, tensor: Tensor) -> Tensor:
    tensor = check_integers(name, tensor)
    if tensor.dim() != 1:
        raise InputError(f"{name} has shape {list(tensor.shape)}; expected a 1-D tensor")
    return tensor


@scriptable("(Tensor index, int? dim_size) -> Tensor")
def _index_to_ptr(index: Tensor, dim_size: int | None) -> Tensor:
    index = _check_flat("index", index)
    size = None if dim_size is None else check_count("dim_size", dim_size)
    groups = of_index(index.view(1, index.shape[0], 1), size, index, like=index)
    sizes = count(groups).flatten()
    if not groups.is_sorted:
        falls = index < torch.cat([index[:1], index[:-1]])
        if groups.checked and may_synchronise(index):
            raise InputError(
                f"{first_offender('index', index, falls)}, so index is not sorted; sort it first"
            )
        sizes = refusing(sizes, falls, "index is not sorted")
    return torch.nn.functional.pad(sizes.cumsum(0), (1, 0))


@scriptable("(Tensor indptr, int? dim_size) -> Tensor")
def _ptr_to_index(indptr: Tensor, dim_size: int | None) -> Tensor:
    indptr = _check_flat("indptr", indptr)
    if indptr.shape[0] == 0:
        indptr = indptr.new_zeros(1)
    length = None if dim_size is None else check_count("length", dim_size)
    groups = of_ptr(indptr[None], length, indptr, "length")
    if not groups.covers:
        if groups.checked and may_synchronise(indptr):
            raise InputError(
                f"indptr runs from {indptr[0]} to {indptr[-1]}, which leaves some of the "
                f"{groups.length} entries in no group; it must run from 0 to {groups.length}"
            )
        covers = (indptr[0] == 0) & (indptr[-1] == groups.length)
        return refusing(item_index(groups).flatten(), ~covers, "indptr leaves entries in no group")
    return item_index(groups).flatten()


def index_to_ptr(index: Tensor, dim_size: int | None = None) -> Tensor:
    """Convert a sorted 1-D index to its `dim_size + 1` pointers, as int64.

    ```python
    assert gk.ops.index_to_ptr(torch.tensor([0, 0, 2])).tolist() == [0, 2, 2, 3]
    ```
    """
    return _index_to_ptr(index, dim_size)


def ptr_to_index(indptr: Tensor, length: int | None = None) -> Tensor:
    """Convert 1-D pointers that start at 0 to a sorted int64 index.

    ```python
    assert gk.ops.ptr_to_index(torch.tensor([0, 2, 2, 3])).tolist() == [0, 0, 2]
    ```

    Args:
        length: The length of the result, which must equal the last pointer. Pass it under `torch.compile`, so
            that the size is known, and for meta tensors.
    """
    return _ptr_to_index(indptr, length)
