"""The dtype that holds some numbers, whether they are Python's, NumPy's or torch's."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

_PROMOTABLE = {torch.uint16: torch.int32, torch.uint32: torch.int64}


def from_untyped(array: numpy.ndarray) -> Tensor:
    """Floats with no declared precision take torch's default, unless float32 would ruin them."""
    tensor = torch.from_numpy(array)
    if array.dtype != numpy.float64 or _is_ruined(array[numpy.isfinite(array)]):
        return tensor
    return tensor.to(torch.get_default_dtype())


def _is_ruined(values: numpy.ndarray) -> bool:
    sizes = numpy.abs(values[values != 0])
    if not sizes.size:
        return False
    # Above 2**24, float32 cannot tell whole numbers apart, such as times in seconds.
    if sizes.max() > 2**24 or sizes.min() < numpy.finfo("float32").tiny:
        return True
    # Values that lie close together, far from 0, differ only in the digits that it drops.
    spread = numpy.ptp(values)
    is_constant = spread <= 1e-12 * sizes.max()
    return not is_constant and bool(numpy.abs(values.astype("float32") - values).max() > 1e-3 * spread)


def as_written(array: numpy.ndarray) -> numpy.ndarray:
    """Float32 as the shortest decimals that give the same float32, so that 0.1 comes back as 0.1."""
    distinct, places = numpy.unique(array, return_inverse=True)
    return distinct.astype(str).astype("float64")[places].reshape(array.shape)


def dtype_for_floats(values: Sequence[float]) -> torch.dtype:
    """Torch's default for Python's floats, or float64 if one is too large or too small for float32.

    Each value is judged alone and by its size, so that parts of a data set agree as far as they can.
    """
    sizes = numpy.abs(numpy.array(values, dtype="float64"))
    sizes = sizes[numpy.isfinite(sizes) & (sizes != 0)]
    # From 2**20, float32 drops the first decimal. From 2**24, it merges whole numbers, such as times.
    large = sizes[sizes >= 2**20]
    is_lossy = (large > 2**24).any() or (large.astype("float32") != large).any()
    if is_lossy or (sizes < numpy.finfo("float32").tiny).any():
        return torch.float64
    return torch.promote_types(torch.get_default_dtype(), torch.float32)


def common_dtype(tensors: Sequence[Tensor], *others: torch.dtype) -> torch.dtype | None:
    """The dtype that torch promotes to, or a wider one if that would round an integer. None if all would."""
    dtypes = {*others, *(tensor.dtype for tensor in tensors)}
    if len(dtypes) > 1:
        dtypes = {_PROMOTABLE.get(dtype, dtype) for dtype in dtypes}
    try:
        dtype = functools.reduce(torch.promote_types, dtypes)
    except RuntimeError:  # no integer type holds both uint64 and another
        return None
    if not (dtype.is_floating_point or dtype.is_complex):
        return dtype
    whole = [t.to_dense().flatten() for t in tensors if not (t.is_floating_point() or t.is_complex())]
    if not whole:
        return dtype
    integers = torch.cat([part.long().cpu() for part in whole])  # not every device has float64
    for wide in (dtype, torch.promote_types(dtype, torch.float64)):
        if torch.equal(integers.to(wide).real.long(), integers):
            return wide
    return None


def as_array(values: Tensor) -> numpy.ndarray:
    values = values.detach().cpu().to_dense()
    return (values.float() if values.is_floating_point() and values.itemsize < 4 else values).numpy()


def as_list(field: Any) -> list[Any]:
    if not isinstance(field, Tensor):
        return list(field)
    array = as_array(field)
    return (as_written(array) if array.dtype == numpy.float32 else array).tolist()


def column(values: list[Any]) -> Any:
    """A tensor if the values are numbers or arrays of one shape, and otherwise the list itself."""
    if _holds_text(values):  # NumPy would pad every string to the longest
        return values
    try:
        array = numpy.array(values)
    except (ValueError, TypeError, RuntimeError):  # ragged, or tensors that NumPy cannot read
        return values
    if array.dtype.kind not in "bif" or _is_rounded(values, array):
        return values
    is_typed = any(hasattr(value, "dtype") for value in values)
    return torch.from_numpy(array) if is_typed else from_untyped(array)


def _is_rounded(values: list[Any], array: numpy.ndarray) -> bool:
    """NumPy makes floats of integers that stand beside a float, or beside an unsigned 64-bit integer."""
    if array.dtype != numpy.float64 or not (numpy.abs(array) >= 2**53).any():
        return False
    given = numpy.array(values, dtype=object).flat
    return any(isinstance(value, (int, numpy.integer)) and int(value) != float(value) for value in given)


def _holds_text(values: list[Any]) -> bool:
    return any(
        isinstance(value, str) or (isinstance(value, list) and str in map(type, value)) for value in values
    )
