"""The nodes of operators that mix the features of an edge: products, lookups, norms and rearrangements.

Each function takes a recorder and the operator's arguments. Whatever torch would refuse is `Unfusable`, so
that it runs for real and raises torch's own error. The tensors of a node are in the order of the operator's.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import FLOATS

from .expression import Unfusable
from .tape import Fixed, Node

_MOST_REPEATS = 16  # each is a part of the row, with code of its own
_MOST_TABLE = 1 << 16  # each share of the edges has its own gradient of a table


def _require(condition: Any, reason: str) -> None:
    if not condition:
        raise Unfusable(reason)


def _captured(recorder: Any, tensor: Tensor, dtype: torch.dtype, name: str) -> Node:
    _require(not recorder.owns(tensor), f"{name} that differs from edge to edge")
    _require(tensor.numel(), f"{name} that is empty")
    _require(
        tensor.dtype is dtype in FLOATS and tensor.device == recorder.device, f"{name} of {tensor.dtype}"
    )
    return recorder.argument(tensor, tensor.dim() + 1)


def _feature_axis(axis: int, rank: int) -> int:
    _require(-rank < axis < rank and axis, "an operation across the edge axis")
    return axis % rank


def _product(recorder: Any, bias: Any, x: Any, matrix: Tensor, beta: float = 1, alpha: float = 1) -> Node:
    rows, columns = recorder.rows_of(x), matrix.shape[1:]
    _require(
        rows and x.dim() == 2 and beta == alpha == 1, "a matrix product across the edges, or a scaled one"
    )
    _require(matrix.shape[:1] == x.shape[1:] and len(columns) < 2, "a matrix product of other shapes")
    if bias is not None:
        fits = bias.dtype is x.dtype and bias.shape[-1:] in ((), (1,), columns) and columns
        is_aligned = (bias.dim() == 2 and not rows.is_folded) or (bias.dim() < 2 and not recorder.owns(bias))
        _require(fits and is_aligned, "a matrix product with a bias of another shape")
    start = Fixed(None) if bias is None else recorder.argument(bias, 2)
    weights = _captured(recorder, matrix, x.dtype, "a matrix product with a matrix")
    made = Node("product", [start, rows, weights], (*rows.shape[:-1], *columns), x.dtype)
    made.is_folded = rows.is_folded
    return made


def _lookup(recorder: Any, table: Tensor, index: Any, lowest: int = 0, padding: int = -1) -> Node:
    _require(not recorder.owns(table), "indexing across the edge axis")
    _require(
        recorder.owns(index) and index.dtype in (torch.int32, torch.int64), "an index that is no integer"
    )
    ids = recorder.argument(index)
    _require(ids.source and ids.source.role == "edge" and table.dim(), "an index that is not edge data")
    op = "matrices" if table.dim() == 3 and recorder.multiplies_by_kind else "lookup"
    _require(op != "lookup" or table.numel() <= _MOST_TABLE, f"a table of over {_MOST_TABLE} elements")
    rows = _captured(recorder, table, table.dtype, "a table")
    return Node(op, [rows, ids, Fixed(lowest), Fixed(padding)], (*ids.shape, *table.shape[1:]), table.dtype)


def _embedding(recorder: Any, table: Tensor, index: Any, padding: int = -1, *options: bool) -> Node:
    _require(table.dim() == 2 and not any(options), "an embedding with sparse or scaled gradients")
    return _lookup(recorder, table, index, 0, padding)


def _index(recorder: Any, table: Tensor, indices: Sequence[Any]) -> Node:
    _require(len(indices) == 1 and table.dim(), "indexing along several axes")
    return _lookup(recorder, table, indices[0], -table.shape[0])


def _index_select(recorder: Any, table: Tensor, axis: int, index: Any) -> Node:
    _require(axis == 0 and index.dim() == 1, "index_select along a feature axis")
    return _lookup(recorder, table, index)


def arranged(name: str, options: tuple[Any, ...], rows: Sequence[Node], shape: Sequence[int]) -> Node:
    """`name` is "part", or NumPy's function for the same rearrangement."""
    dtype = functools.reduce(torch.promote_types, [row.dtype for row in rows])
    _require(dtype in FLOATS or {row.dtype for row in rows} == {torch.bool}, f"rearranging {dtype}")
    _require(
        dtype.itemsize > 2 or all(row.dtype in (dtype, torch.bool) for row in rows), "a cast that rounds"
    )
    return Node("arrange", [Fixed(name), Fixed(options), *rows], shape, dtype)


def _joined(name: str, recorder: Any, tensors: Sequence[Tensor], axis: int = 0) -> Node:
    shapes = [[*t.shape] for t in tensors]
    axis = _feature_axis(axis, len(shapes[0]) + (name == "stack"))
    for shape in shapes if name == "stack" else ():
        shape.insert(axis, 1)
    others = {(len(shape), *shape[:axis], *shape[axis + 1 :]) for shape in shapes}
    _require(len(others) == 1 and shapes[0][0] == recorder.edges, "joining shapes that do not match")
    rows = [recorder.argument(t, t.dim()) for t in tensors]
    shape = [*shapes[0][1:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :]]
    _require(all(row.shape == t.shape[1:] for row, t in zip(rows, tensors, strict=True)), "joining one edge")
    return arranged(name, (axis,), rows, shape)


def _flip(recorder: Any, x: Any, axes: Sequence[int]) -> Node:
    found = tuple(_feature_axis(axis, x.dim()) for axis in axes)
    _require(recorder.owns(x) and len({*found}) == len(found), "flip")
    return arranged("flip", (found,), [recorder.argument(x)], x.shape[1:])


def _repeat(recorder: Any, x: Any, counts: Sequence[int]) -> Node:
    _require(recorder.owns(x) and len(counts) == x.dim() and counts[0] == 1 <= min(counts), "repeat")
    last = max(axis for axis, count in enumerate(counts) if count > 1 or not axis)
    _require(math.prod(counts) * math.prod(x.shape[1:last]) <= _MOST_REPEATS, "repeat")
    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    return arranged("tile", (tuple(counts),), [recorder.argument(x)], shape[1:])


def _cross(recorder: Any, a: Tensor, b: Tensor, dim: int = -1) -> Node:
    axis = _feature_axis(dim, a.dim())
    _require(a.dim() == b.dim() and a.shape[axis] == b.shape[axis] == 3, "a cross product of other shapes")
    _require(a.dtype is b.dtype in FLOATS, f"a cross product of {a.dtype} and {b.dtype}")
    rows, sizes = (
        [recorder.argument(x, a.dim()) for x in (a, b)],
        list(zip(a.shape, b.shape, strict=True))[1:],
    )
    _require(all(m == n or 1 in (m, n) for m, n in sizes), "shapes that do not broadcast")
    return Node("cross", [*rows, Fixed(axis - a.dim())], [*map(max, sizes)], a.dtype)


def _normalise(
    recorder: Any, x: Any, shape: Sequence[int], weight: Any, bias: Any, eps: Any, is_centred: bool = True
) -> list[Node]:
    """The result, and the statistics that torch's own backward pass would read."""
    is_own = recorder.owns(x) and 0 < len(shape) < x.dim() and x.dtype in FLOATS
    _require(is_own and x.shape[-len(shape) :] == tuple(shape), "a norm across the edges")
    given = [t for t in (weight, bias) if t is not None]
    is_mixed = x.is_cpu and x.dtype.itemsize == 2 and given and all(t.dtype is torch.float32 for t in given)
    dtype = (
        torch.float32 if is_mixed or (x.is_cuda and x.dtype.itemsize == 2) else x.dtype
    )  # of the statistics
    fits = all(t.shape == tuple(shape) and (is_mixed or t.dtype is x.dtype) for t in given)
    _require(fits, "a norm with other weights")
    weights = [
        Fixed(None) if t is None else _captured(recorder, t, t.dtype, "a norm") for t in (weight, bias)
    ]
    eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps if eps is None else eps
    args = [recorder.argument(x), Fixed(len(shape)), *weights, float(eps), Fixed(is_centred)]
    kept = *x.shape[1 : -len(shape)], *[1] * len(shape)
    statistics = [Node("statistic", args, kept, dtype) for _ in range(1 + is_centred)]
    return [Node("normalise", args, x.shape[1:], x.dtype), *statistics]


def _rms_norm(recorder: Any, x: Any, shape: Sequence[int], weight: Any = None, eps: Any = None) -> list[Node]:
    return _normalise(recorder, x, shape, weight, None, eps, is_centred=False)


SHAPED: dict[str, Callable[..., Any]] = {
    "addmm": _product,
    **dict.fromkeys(["mm", "mv"], lambda recorder, x, matrix: _product(recorder, None, x, matrix)),
    "embedding": _embedding,
    "index": _index,
    "index_select": _index_select,
    "cat": functools.partial(_joined, "concatenate"),
    "stack": functools.partial(_joined, "stack"),
    "flip": _flip,
    "repeat": _repeat,
    "linalg_cross": _cross,
    "native_layer_norm": _normalise,
    "_fused_rms_norm": _rms_norm,
}
