"""Check positions, batches and cells, and bring them to the CPU as float64 arrays."""

import functools
import numbers
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy
import torch
from torch import Tensor

from gnnkit.base import (
    InputError,
    InputIndexError,
    InputTypeError,
    check_integers,
    check_tensor,
    describe,
    never_compiled,
    refuse_jit_trace,
    transforms_active,
)

# Sums of squares of such numbers stay finite.
LARGEST = 1e150
_NATIVE = (torch.float32, torch.float64, torch.int64, torch.int32)
P = ParamSpec("P")
T = TypeVar("T")


def eager(function: Callable[P, T]) -> Callable[P, T]:
    """Run outside any compiled graph. Alone, `never_compiled` would make each user import Dynamo."""
    hidden = never_compiled(function)

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        may_compile = torch.compiler.is_compiling() or "torch._dynamo" in sys.modules
        return (hidden if may_compile else function)(*args, **kwargs)

    return call


def _on_host(name: str, value: Tensor, dtype: type) -> numpy.ndarray:
    refuse_jit_trace()
    if value.is_meta or transforms_active() or torch.compiler.is_exporting():
        raise InputError(
            f"the values of {name} cannot be read on the meta device, under torch.func or in an export. "
            "Search beforehand, and pass the result in"
        )
    if value.dtype not in _NATIVE:  # two steps, since some devices have no float64
        value = value.detach().cpu().to(torch.float64)
    return numpy.ascontiguousarray(value.numpy(force=True), dtype)


def reals(name: str, value: Any) -> numpy.ndarray:
    check_tensor(name, value)
    if value.is_complex():
        raise InputTypeError(f"{name} has dtype {value.dtype}; pass torch.view_as_real({name}).flatten(1)")
    return _on_host(name, value, numpy.float64)


def finite(name: str, value: Any) -> numpy.ndarray:
    array = reals(name, value)
    # These find a NaN too, and start several times sooner than min and max.
    if array.size and not -LARGEST <= array.item(array.argmin()) <= array.item(array.argmax()) <= LARGEST:
        where = numpy.argwhere(~(abs(array) <= LARGEST))[0].tolist()
        raise InputError(
            f"{name}{where or ''} is {array[tuple(where)]}; every value must be finite and within "
            f"±{LARGEST:g}. Remove or replace it"
        )
    return array


def positions(name: str, x: Any) -> numpy.ndarray:
    """``[N, D]``. A vector is taken as points on a line."""
    array = finite(name, x)
    if array.ndim == 1:
        return array[:, None]
    if array.ndim != 2 or not array.shape[1]:
        fix = f". For several clouds, pass {name}.flatten(0, 1) and a batch" if array.ndim == 3 else ""
        raise InputError(f"{name} has shape {list(array.shape)}; expected [N, D] with D at least 1{fix}")
    return array


def owners(name: str, batch: Any, count: int) -> numpy.ndarray:
    """The graph of each of `count` points."""
    if batch is None:
        return numpy.zeros(count, dtype=numpy.int64)
    ids = _on_host(name, check_integers(name, batch), numpy.int64)
    if ids.shape != (count,):
        raise InputError(f"{name} has shape {list(ids.shape)}; expected [{count}], the graph of each point")
    if (falls := (ids[1:] < ids[:-1]).nonzero()[0]).size:
        at = falls[0] + 1
        raise InputError(
            f"{name} is not sorted: {name}[{at}] is {ids[at]}, after {ids[at - 1]}. "
            f"Put the points in the order of {name}.argsort(stable=True)"
        )
    if count and ids[0] < 0:
        raise InputIndexError(f"{name}[0] is {ids[0]}; graphs are numbered from 0")
    return ids


def runs(ids: numpy.ndarray) -> tuple[numpy.ndarray, numpy.ndarray]:
    """The distinct values of sorted `ids`, and pointers to their runs. Empty graphs thus cost nothing."""
    is_edge = numpy.empty(len(ids) + 1, dtype=bool)
    is_edge[0] = is_edge[-1] = True
    is_edge[1:-1] = ids[1:] != ids[:-1]
    ptr = is_edge.nonzero()[0]
    return ids[ptr[:-1]], ptr


def radius(r: Any) -> float:
    if isinstance(r, Tensor) and r.numel() == 1:
        r = r.item()
    if isinstance(r, bool) or not isinstance(r, (float, numbers.Real)):
        raise InputTypeError(f"r is {describe(r)}; expected one distance")
    if not float(r) >= 0:
        raise InputError(f"r is {r}; expected a distance of at least 0")
    return float(r)


def flag(name: str, value: Any) -> bool:
    """A number in a flag's place is most likely an argument out of order."""
    if not isinstance(value, (bool, numpy.bool_)):
        raise InputTypeError(f"{name} is {describe(value)}; expected True or False")
    return bool(value)


def check_cell(cell: Any, width: int, batch: Any) -> None:
    check_tensor("cell", cell)
    if cell.dim() not in (2, 3) or cell.shape[-2:] != (width, width):
        raise InputError(
            f"cell has shape {list(cell.shape)}; expected [{width}, {width}] with a lattice vector in each "
            f"row, or [G, {width}, {width}] for G graphs. For the sides of a box, pass torch.diag_embed(cell)"
        )
    if cell.dim() == 3 and len(cell) != 1 and batch is None:
        raise InputError(f"cell holds {len(cell)} cells, but batch is None; pass the graph of each point")


def lattices(
    cell: Any, pbc: Any, width: int, batch: Any, graphs: numpy.ndarray
) -> tuple[numpy.ndarray, numpy.ndarray]:
    """For each of `graphs`: its cell, with zeros for the vectors that do not repeat, and which do."""
    check_cell(cell, width, batch)
    try:
        axes = numpy.asarray(pbc.cpu() if isinstance(pbc, Tensor) else pbc)
    except (TypeError, ValueError):
        axes = numpy.array(None)
    if axes.dtype.kind not in "biu" or ((axes != 0) & (axes != 1)).any():
        raise InputTypeError(f"pbc is {pbc!r}; expected True, False, or one of them for each lattice vector")
    if axes.ndim > 2 or axes.shape[-1:] not in ((), (width,)):
        raise InputError(f"pbc has shape {list(axes.shape)}; expected [], [{width}] or [G, {width}]")
    if axes.ndim == 2 and len(axes) != 1 and batch is None:
        raise InputError(f"pbc has {len(axes)} rows, but batch is None; pass the graph of each point")

    def of_graphs(name: str, values: numpy.ndarray, shape: tuple[int, ...]) -> numpy.ndarray:
        if values.ndim <= len(shape):
            return numpy.broadcast_to(values, (len(graphs), *shape))
        if len(graphs) and graphs[-1] >= len(values):
            raise InputIndexError(
                f"batch names graph {graphs[-1]}, but {name} has shape {list(values.shape)}; give it a row "
                f"for each graph, or shape {list(shape)} to share one"
            )
        return values[graphs]

    repeats = of_graphs("pbc", axes.astype(bool), (width,))
    return of_graphs("cell", finite("cell", cell), (width, width)) * repeats[:, :, None], repeats
