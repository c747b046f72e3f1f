"""The functions that gather and scatter, as an `IndexedCall` runs them when they are given its edges.

Each takes the call and the function's own arguments, and gives None for a case that it leaves to the
function. That includes all bad input, so the errors are the function's own.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnkit import ops
from gnnkit.graph import wrap
from gnnkit.runtime import gather, product, reduce
from gnnkit.structure import End, of_index

from . import fn
from ._call import run
from ._indexed import IndexedCall, is_plain, keeping_unreached
from ._operands import over_rows
from ._pairs import find_edges

_WIDE = 8  # a linear layer with fewer outputs is cheap to store per edge, and vectorises poorly
_LEAST_ROWS = 32  # for each kind of edge, on average
_LEAST_WIDTH = 2  # torch adds up one real number for each edge as fast


def _axis(x: Any, dim: Any) -> int | None:
    return dim % x.dim() if isinstance(x, Tensor) and type(dim) is int and -x.dim() <= dim < x.dim() else None


def _in_batches(function: Any, end: End, x: Tensor, axis: int, *options: Any) -> Tensor:
    """With the nodes on another axis than the first, a row is stored for every edge."""
    out = function(end, x.reshape(math.prod(x.shape[:axis]), x.shape[axis], -1), *options)
    return out.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])


def _rows(call: IndexedCall, table: Any, axis: int | None, side: int | None) -> Any:
    if side is None or axis is None or table.shape[axis] > call.edges:
        return None
    if (end := call.end_for(side, table.shape[axis])) is None:
        return None
    if not axis:
        return call.gathered(end, table)
    call.blame("nodes on another axis than the first")
    return _in_batches(gather, end, table, axis) if end.size == table.shape[axis] else None


def _is_table(call: IndexedCall, table: Any) -> bool:
    return is_plain(table) and call.takes(table)


def _index_select(
    call: IndexedCall, input: Any, dim: Any, index: Any, select: Any = torch.index_select
) -> Any:
    if not (_is_table(call, input) and isinstance(index, Tensor) and index.shape == (call.edges,)):
        return None
    if (side := call.side_of(index)) is not None:
        return _rows(call, input, _axis(input, dim), side)
    if input.dim() != 3 or _axis(input, dim) != 0 or len(input) * _LEAST_ROWS > call.edges:
        return None
    if not is_plain(index) or index.dtype is not torch.int64 or not call.has_edges(index):
        return None
    kinds = call.edge_data(index, input)  # of a table of matrices, for `_by_kind`
    return call.attempt(select, (input, 0, kinds), {}, [kinds], False)


def _getitem(call: IndexedCall, table: Any, key: Any) -> Any:
    parts = list(key) if type(key) is tuple and key else [key]
    index, *rest = parts[1:] if parts[0] is ... and len(parts) == table.dim() + 1 > 1 else parts
    if not (isinstance(index, Tensor) and index.shape == (call.edges,) and _is_table(call, table)):
        return None
    bounds = [bound for part in rest if type(part) is slice for bound in (part.start, part.stop, part.step)]
    others = [part for part in rest if type(part) is not slice and part is not ...]
    if not table.dim() or any(item is not None and type(item) is not int for item in (*bounds, *others)):
        return None
    table = table[(slice(None), *rest)] if rest else table
    # The result would be laid out like the table, and views and random draws depend on that.
    strides = [stride for size, stride in zip(table.shape, table.stride(), strict=True) if size > 1]
    if strides != sorted(strides, reverse=True):
        return None
    return _index_select(call, table, 0, index, lambda rows, _, ids: rows[ids])


def _by_kind(call: IndexedCall, input: Any, mat2: Any) -> Any:
    """A product with each edge's own matrix from a table, as one product for each kind of edge."""
    if not (call.owns(mat2) and call.takes(input) and (node := call.node_of(mat2)).op == "matrices"):
        return None
    fits = input.dim() == 3 and (len(input), input.shape[2]) == mat2.shape[:2] and input.dtype is mat2.dtype
    if not fits or call.is_real(node):
        return None
    call.blame("a product with a matrix for each kind of edge")
    table, ids = map(call.real, node.args[:2])
    kinds = torch.arange(len(table), device=call.device)
    kinds, order = (kinds[ids] if node.args[2].value else kinds.index_select(0, ids)).sort(stable=True)
    rows = call.real(call.node_of(input)) if call.owns(input) else input
    parts = _permuted(rows, order).split(kinds.bincount(minlength=len(table)).tolist())
    result = torch.cat([part @ matrix for part, matrix in zip(parts, table, strict=True)])
    call.note_fused(node, result)
    return _permuted(result, order.argsort())


def _permuted(rows: Tensor, order: Tensor) -> Tensor:
    return over_rows(gather, of_index(order, len(rows), order), rows)


def _gather(call: IndexedCall, input: Any, dim: Any, index: Any) -> Any:
    if not (_is_table(call, input) and isinstance(index, Tensor) and _axis(input, dim) == 0):
        return None
    return _rows(call, input, 0, call.side_of(index)) if index.shape[1:] == input.shape[1:] else None


def _onto(
    call: IndexedCall, out: Any, dim: Any, index: Any, src: Any, is_flat: bool
) -> tuple[End, int] | None:
    """The end and the axis of a scatter, whose index `is_flat` or else has the shape of `src`."""
    if not (
        _is_table(call, out) and call.takes(src) and isinstance(index, Tensor) and out.dtype is src.dtype
    ):
        return None
    if (axis := _axis(out, dim)) is None or (call.owns(src) and axis):
        return None
    shape = *out.shape[:axis], call.edges, *out.shape[axis + 1 :]
    if src.shape != shape or index.shape != ((call.edges,) if is_flat else shape):
        return None
    if not call.owns(src) and src.numel() < _LEAST_WIDTH * call.edges:
        return None
    side = call.side_of(index, 0 if is_flat else axis)
    end = None if side is None else call.end_for(side, out.shape[axis])
    return None if end is None or (axis and end.size != out.shape[axis]) else (end, axis)


def _add(is_flat: bool, in_place: bool, call: IndexedCall, input: Any, dim: Any, index: Any, src: Any) -> Any:
    if (found := _onto(call, input, dim, index, src, is_flat)) is None:
        return None
    end, axis = found
    total = _in_batches(reduce, end, src, axis, "sum") if axis else call.total(end, src, len(input))
    return input.add_(total) if in_place else input + total


def _index_add(in_place: bool, call: IndexedCall, input: Any, dim: Any, index: Any, source: Any) -> Any:
    return _add(True, in_place, call, input, dim, index, source)


def _scatter_reduce(
    in_place: bool, call: IndexedCall, input: Any, dim: Any, index: Any, src: Any, reduce: Any,
    include_self: bool = True,
) -> Any:  # fmt: skip
    if reduce == "sum" and include_self:
        return _add(False, in_place, call, input, dim, index, src)
    if reduce not in ("amax", "amin", *("sum", "mean") * (not include_self)) or input.requires_grad:
        return None
    if (found := _onto(call, input, dim, index, src, False)) is None or found[1]:
        return None
    end = found[0]
    if reduce in ("amax", "amin"):
        result = call.extreme(end, src, reduce[1:], input, include_self)
    elif end.size == len(input):
        result = keeping_unreached(end, call.total(end, src, end.size, reduce), input)
    else:
        return None
    return input.copy_(result) if in_place else result.clone()


def _end_of(call: IndexedCall, src: Any, index: Any, dim: Any, out: Any, size: Any) -> tuple[End, int] | None:
    """For torch_scatter's arguments: the end and the number of groups."""
    if out is not None or not (call.owns(src) and call.takes(src) and _axis(src, dim) == 0):
        return None
    if (side := call.side_of(index)) is None or index.shape not in (src.shape[:1], src.shape):
        return None
    size = call.tight.sizes[side] if size is None else size
    return (end, size) if type(size) is int and (end := call.end_for(side, size)) else None


def _scatter_arg(call: IndexedCall, src: Any, index: Any, dim: Any, out: Any, size: Any, how: str) -> Any:
    if (found := _end_of(call, src, index, dim, out, size)) is None:
        return None
    if (result := call.first_extreme(found[0], src, how, found[1])) is not None:
        return result
    select = ops.scatter_max if how == "max" else ops.scatter_min
    return select(call.real(call.node_of(src)), index, 0, dim_size=found[1])


def _scatter(call: IndexedCall, src: Any, index: Any, dim: Any, out: Any, size: Any, how: str) -> Any:
    if how in ("max", "min"):
        return (result := _scatter_arg(call, src, index, dim, out, size, how)) and result[0]
    if how not in ("sum", "add", "mean") or (found := _end_of(call, src, index, dim, out, size)) is None:
        return None
    return call.total(found[0], src, found[1], "mean" if how == "mean" else "sum")


def _scatter_softmax(
    call: IndexedCall, src: Any, index: Any, dim: Any, out: Any, size: Any, *rest: Any
) -> None:
    """Its scores are stored, which is no obstacle."""
    if _end_of(call, src, index, dim, out, size) is not None:
        call.settle([src])


def _linear(call: IndexedCall, input: Any, weight: Any, bias: Any = None) -> Any:
    """An MLP on edge data is deferred from its first layer."""
    if not (_is_table(call, input) and is_plain(weight) and (bias is None or is_plain(bias))):
        return None
    if input.dim() != 2 or not call.has_edges(input) or weight.dim() != 2 or len(weight) < _WIDE:
        return (
            product(input, weight, bias) if weight.dim() == 2 and (bias is None or bias.dim() == 1) else None
        )
    rows = call.edge_data(input, weight)
    return call.attempt(torch.nn.functional.linear, (rows, weight, bias), {}, [rows], False)


def _embedding(
    call: IndexedCall, input: Any, weight: Any, padding_idx: Any = None, max_norm: Any = None, **options: Any
) -> Any:
    if not (is_plain(input) and _is_table(call, weight)) or max_norm is not None:
        return None
    if not call.has_edges(input) or weight.shape[-1] < _WIDE:
        return None
    ids = call.edge_data(input, weight)
    return call.attempt(torch.nn.functional.embedding, (ids, weight, padding_idx), options, [ids], False)


def _sparse_product(call: IndexedCall, matrix: Any, x: Any, reduce: str = "sum") -> Any:
    if matrix.layout not in (torch.sparse_coo, torch.sparse_csr) or type(matrix) is not Tensor:
        return None
    is_csr = matrix.layout is torch.sparse_csr
    if not (_is_table(call, x) and matrix.dim() == x.dim() == 2 and matrix.shape[1] == len(x)):
        return None
    if (
        matrix.requires_grad
        or reduce not in ("sum", "mean")[: 1 + is_csr]
        or torch.is_autocast_enabled(x.device.type)
    ):
        return None
    weights = matrix.values() if is_csr else matrix._values()
    if (
        weights.dim() != 1
        or weights.dtype is not x.dtype
        or weights.device != x.device
        or len(weights) < len(x)
    ):
        return None
    _, edges = find_edges(matrix)
    if edges is None or edges.sizes[0] > len(x) or edges.sizes[1] > len(matrix):
        return None
    call.caller.edges.append(edges)
    call.caller.fused.append(reduce)
    graph = wrap(End(edges.resized((len(x), len(matrix))), 1), True)
    return run(graph, reduce, (fn.src_mul_edge,), (x, None, weights))


def _multiply(call: IndexedCall, a: Any, b: Any) -> Any:
    if call.owns(b):
        return _by_kind(call, a, b)
    return _sparse_product(call, a, b) if isinstance(a, Tensor) else None


_bind = functools.partial
_BY_FUNCTION: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([Tensor.index_select, torch.index_select], _index_select),
    **dict.fromkeys([Tensor.gather, torch.gather], _gather),
    Tensor.__getitem__: _getitem,
    **dict.fromkeys([Tensor.scatter_add, torch.scatter_add], _bind(_add, False, False)),
    Tensor.scatter_add_: _bind(_add, False, True),
    **dict.fromkeys([Tensor.index_add, torch.index_add], _bind(_index_add, False)),
    Tensor.index_add_: _bind(_index_add, True),
    **dict.fromkeys([Tensor.scatter_reduce, torch.scatter_reduce], _bind(_scatter_reduce, False)),
    Tensor.scatter_reduce_: _bind(_scatter_reduce, True),
    torch.nn.functional.linear: _linear,
    torch.nn.functional.embedding: _embedding,
    **dict.fromkeys([torch.bmm, Tensor.bmm], _by_kind),
    torch.sparse.mm: _sparse_product,
    **dict.fromkeys([torch.mm, torch.spmm, torch.matmul, Tensor.matmul, Tensor.mm], _multiply),
}
# Of torch_scatter's operators, which may be loaded later, and of the functions behind `ops`.
_BY_NAME: dict[str, Callable[..., Any]] = {
    **{f"torch._ops.torch_scatter.scatter_{how}": _bind(_scatter_arg, how=how) for how in ("max", "min")},
    "gnnkit.ops._scatter._scatter": _scatter,
    "gnnkit.ops._scatter._scatter_arg": _scatter_arg,
    "gnnkit.ops._softmax._scatter_softmax": _scatter_softmax,
}


@functools.lru_cache(maxsize=1024)
def _adapter(func: Any, count: int, keywords: tuple[str, ...]) -> Callable[..., Any] | None:
    name = f"{getattr(func, '__module__', '')}.{getattr(func, '__name__', '')}"
    adapter = _BY_FUNCTION.get(func) or _BY_NAME.get(name)
    try:
        if adapter is not None:
            inspect.signature(adapter).bind(*range(count + 1), **dict.fromkeys(keywords))
    except TypeError:  # an option that it does not know, such as out or alpha
        return None
    return adapter


def adapted(call: IndexedCall, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The result of a function, if the call has its own way to it; or None."""
    adapter = _adapter(func, len(args), tuple(kwargs))
    return adapter(call, *args, **kwargs) if adapter is not None and call.is_usual() else None
