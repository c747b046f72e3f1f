"""Join, pick and shift the rows of a field, which is a tensor, dense or sparse, or a list."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, describe, holder_of

from ._numbers import as_list, common_dtype, dtype_for_floats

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


def row_kind(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.shape[1:], value.device, value.layout is torch.strided
    return type(value)


def joined(label: str, values: Sequence[Any]) -> Any:
    """One field of several graphs, end to end. An empty one, such as ``torch.tensor([])``, fits any."""
    full = [(position, value) for position, value in enumerate(values) if value is None or len(value)]
    full = full or [(0, next((value for value in values if isinstance(value, Tensor)), values[0]))]
    (leader, first), parts = full[0], [value for _, value in full]
    if any(isinstance(part, list) for part in parts) and all(part is not None for part in parts):
        return list(itertools.chain.from_iterable(map(as_list, parts)))
    odd = [(position, value) for position, value in full if row_kind(value) != row_kind(first)]
    if not odd and first is not None and any(part.dtype != first.dtype for part in parts):
        if (dtype := common_dtype(parts)) is None:
            odd = [(position, value) for position, value in full if value.dtype != first.dtype]
        else:
            parts = [part.to(holder_of(dtype, part.device)).to(dtype) for part in parts]
    if odd:
        position, value = odd[0]
        raise InputError(
            f"{label} is {describe(first)} in graph {leader}, but {describe(value)} in graph {position}; "
            "its rows need the same shape, layout and device in every graph, and a common dtype"
        )
    if first is None:
        return None
    if first.layout is torch.strided:
        return torch.cat(parts)
    return torch.cat([part.to_sparse_coo() for part in parts]).coalesce()


def stacked(values: Sequence[Any], device: torch.device, *least: torch.dtype) -> Any:
    """One global of several graphs: a tensor if they are numbers or arrays of one shape, else a list."""
    plain: dict[type, list[Any]] = {bool: [], int: [], float: []}
    tensors = [_as_tensor(value, device) for value in values]
    typed: list[Any] = []
    for value in tensors:
        plain.get(type(value), typed).append(value)
    if not all(isinstance(t, Tensor) and t.layout is torch.strided for t in typed):
        return list(values)
    shapes = {tensor.shape for tensor in typed} | {() for numbers in plain.values() if numbers}
    if len(shapes) > 1 or not all(-(2**63) <= number < 2**63 for number in plain[int]):
        return list(values)
    whole = [torch.tensor(plain[kind], device=device) for kind in (bool, int) if plain[kind]]
    dtype = common_dtype(
        [*typed, *whole], *least, *([dtype_for_floats(plain[float])] if plain[float] else [])
    )
    if dtype is None:
        return list(values)
    if not typed:
        return torch.tensor(values, dtype=dtype, device=holder_of(dtype, device))
    if len(typed) < len(values) or any(tensor.dtype != dtype for tensor in typed):
        place = holder_of(dtype, typed[0].device)
        tensors = [value.to(place) if isinstance(value, Tensor) else value for value in tensors]
        tensors = [torch.as_tensor(value, dtype=dtype, device=place) for value in tensors]
    return torch.stack(tensors)


def _as_tensor(value: Any, device: torch.device) -> Any:
    if not (isinstance(value, (numpy.ndarray, numpy.generic)) and value.dtype.kind in "biuf"):
        return value
    tensor = torch.from_numpy(numpy.array(value))
    return tensor.to(holder_of(tensor.dtype, device))


def shifted(value: Any, shifts: numpy.ndarray) -> Any:
    """Node positions, with each row's shift added. A negative one stands for no node, and stays."""
    if isinstance(value, list):
        return [row + shift * (row >= 0) for row, shift in zip(value, shifts.tolist(), strict=True)]
    by_row = torch.from_numpy(shifts).to(value).view(-1, *[1] * (value.dim() - 1))
    return torch.where(value < 0, value, value + by_row)
