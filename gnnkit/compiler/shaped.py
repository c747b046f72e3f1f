"""Record the operators that mix an edge's features: products, lookups, norms and rearrangements.

Each function in `SHAPED` takes a recorder and the operator's arguments, and gives the result's node or nodes.
Arguments that torch would reject raise `Unfusable`, so that the operator runs for real and the user gets
torch's own error. A node lists its tensors in the same order as the operator does.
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
_MOST_TABLE = 1 << 16  # the CPU keeps up to 64 partial gradients of a table at once


def _require(condition: Any, reason: str) -> None:
    if not condition:
        raise Unfusable(reason)


def _captured(recorder: Any, tensor: Tensor, dtype: torch.dtype, name: str) -> Node:
    _require(not recorder.owns(tensor), f"{name} that differs from edge to edge")
    _require(tensor.numel(), f"{name} that is empty")
    _require(tensor.dtype is dtype and dtype in FLOATS, f"{name} of {tensor.dtype}")
    _require(tensor.device == recorder.device, f"{name} on {tensor.device}")
    return recorder.argument(tensor, tensor.dim() + 1)


def _feature_axis(axis: int, rank: int) -> int:
    _require(-rank < axis < rank and axis, "an operation across the edge axis")
    return axis % rank


def _product(recorder: Any, bias: Any, x: Any, matrix: Tensor, beta: float = 1, alpha: float = 1) -> Node:
    rows, columns = recorder.rows_of(x), matrix.shape[1:]
    _require(rows and x.dim() == 2, "a matrix product across the edges")
    _require(beta == alpha == 1, "addmm with a beta or an alpha")
    _require(
        matrix.shape[:1] == x.shape[1:] and len(columns) < 2, "a matrix product whose shapes do not match"
    )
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
    _require(recorder.owns(index), "an index that is not edge data")
    _require(index.dtype in (torch.int32, torch.int64), f"an index of {index.dtype}")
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
    """The node of a rearrangement. `name` is "part", for a slice or index, or else a NumPy function."""
    dtype = functools.reduce(torch.promote_types, [row.dtype for row in rows])
    _require(dtype in FLOATS or dtype is torch.bool, f"joining, slicing or transposing a tensor of {dtype}")
    is_exact = dtype.itemsize > 2 or all(row.dtype in (dtype, torch.bool) for row in rows)
    _require(is_exact, f"joining integers with a tensor of {dtype}")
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
    has_edge_axes = all(row.shape == t.shape[1:] for row, t in zip(rows, tensors, strict=True))
    _require(has_edge_axes, "joining a captured tensor on a graph of one edge")
    return arranged(name, (axis,), rows, shape)


def _flip(recorder: Any, x: Any, axes: Sequence[int]) -> Node:
    found = tuple(_feature_axis(axis, x.dim()) for axis in axes)
    _require(recorder.owns(x) and len({*found}) == len(found), "flip")
    return arranged("flip", (found,), [recorder.argument(x)], x.shape[1:])


def _repeat(recorder: Any, x: Any, counts: Sequence[int]) -> Node:
    keeps_edges = recorder.owns(x) and len(counts) == x.dim() and counts[0] == 1 <= min(counts)
    _require(keeps_edges, "a repeat across the edge axis")
    last = max(axis for axis, count in enumerate(counts) if count > 1 or not axis)
    copies = math.prod(counts) * math.prod(x.shape[1:last])
    _require(copies <= _MOST_REPEATS, f"a repeat that makes over {_MOST_REPEATS} blocks of features")
    shape = [size * count for size, count in zip(x.shape, counts, strict=True)]
    return arranged("tile", (tuple(counts),), [recorder.argument(x)], shape[1:])


def _cross(recorder: Any, a: Tensor, b: Tensor, dim: int = -1) -> Node:
    axis = _feature_axis(dim, a.dim())
    _require(
        a.dim() == b.dim() and a.shape[axis] == b.shape[axis] == 3,
        "a cross product whose shapes do not match",
    )
    _require(a.dtype is b.dtype in FLOATS, f"a cross product of {a.dtype} and {b.dtype}")
    rows = [recorder.argument(x, a.dim()) for x in (a, b)]
    sizes = list(zip(a.shape[1:], b.shape[1:], strict=True))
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
    statistic_dtype = torch.float32 if is_mixed or (x.is_cuda and x.dtype.itemsize == 2) else x.dtype
    fits = all(t.shape == tuple(shape) and (is_mixed or t.dtype is x.dtype) for t in given)
    _require(fits, "a norm whose weight or bias has another shape or dtype")
    weights = [
        Fixed(None) if t is None else _captured(recorder, t, t.dtype, "a norm") for t in (weight, bias)
    ]
    eps = torch.finfo(torch.promote_types(x.dtype, torch.float32)).eps if eps is None else eps
    args = [recorder.argument(x), Fixed(len(shape)), *weights, float(eps), Fixed(is_centred)]
    kept = *x.shape[1 : -len(shape)], *[1] * len(shape)
    statistics = [Node("statistic", args, kept, statistic_dtype) for _ in range(1 + is_centred)]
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
