"""Join and pick the rows of a field, which is a tensor, dense or sparse, or a list."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit._errors import InputError, describe

_SIGNED = {torch.uint16: torch.int16, torch.uint32: torch.int32, torch.uint64: torch.int64}


def take(value: Any, rows: Tensor) -> Any:
    """``value[rows]``. One side of a bipartite field may be None."""
    if not isinstance(value, Tensor):
        return None if value is None else [value[row] for row in rows.tolist()]
    if value.dtype in _SIGNED and value.layout is torch.strided:  # torch cannot index these
        return take(value.view(_SIGNED[value.dtype]), rows).view(value.dtype)
    if value.layout is torch.strided:
        return value.index_select(0, rows if value.is_cpu else rows.to(value.device))
    return value.to_sparse_coo().index_select(0, rows.to(value.device)).coalesce()


def _kind(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.shape[1:], value.dtype, value.device, value.layout is torch.strided
    return type(value)


def joined(label: str, values: Sequence[Any]) -> Any:
    """One field of several graphs, end to end. An empty one, such as ``torch.tensor([])``, fits any."""
    full = [(position, value) for position, value in enumerate(values) if value is None or len(value)]
    (leader, first), *others = full or [(0, values[0])]
    for position, value in others:
        if _kind(value) != _kind(first):
            raise InputError(
                f"{label} is {describe(first)} in graph {leader}, but {describe(value)} in graph {position}"
            )
    parts = [first, *(value for _, value in others)]
    if not isinstance(first, Tensor):
        return None if first is None else list(itertools.chain.from_iterable(parts))
    return (
        torch.cat(parts)
        if first.layout is torch.strided
        else torch.cat([p.to_sparse_coo() for p in parts]).coalesce()
    )


def stacked(values: Sequence[Any], device: torch.device) -> Any:
    """One global of several graphs: a tensor if they are numbers or arrays of one shape, else a list."""
    if all(type(value) in (bool, int, float) for value in values):
        array = numpy.array(values)
        dtype = torch.get_default_dtype() if array.dtype.kind == "f" else None
        is_exact = array.dtype.kind in "bi" or any(type(value) is float for value in values)
        return (
            torch.from_numpy(array).to(device, dtype) if is_exact and array.dtype != object else list(values)
        )
    tensors = [_as_tensor(value, device) for value in values]
    if all(
        isinstance(t, Tensor) and t.layout is torch.strided and t.shape == tensors[0].shape for t in tensors
    ):
        return torch.stack(tensors)
    return list(values)


def _as_tensor(value: Any, device: torch.device) -> Any:
    is_numeric = isinstance(value, (numpy.ndarray, numpy.generic)) and value.dtype.kind in "biuf"
    return torch.from_numpy(numpy.array(value)).to(device) if is_numeric else value
