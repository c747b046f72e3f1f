"""Bring the arguments of a public op into the one shape that the runtime takes."""

import math
import operator
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import (
    InputError,
    InputIndexError,
    InputTypeError,
    check_count,
    check_device,
    check_integers,
    check_tensor,
    describe,
    is_opaque,
    is_traced,
    may_synchronise,
)
from gnnkit.structure import Groups, UnreadGroups, check_index, check_ptr, of_index, of_ptr

_INDICES = (torch.int64, torch.int32)


class Problem:
    """`src` reshaped to `[B, rows, F]` around the reduced axis, and the groups along that axis.

    `rows` is what kernels get: it stays `[rows, F]` for a matrix that is reduced along axis 0.
    """

    groups: Groups

    def __init__(
        self, src: Tensor, dim: int, out: Tensor | None = None, dtype: torch.dtype | None = None
    ) -> None:
        self.dim, self.shape = dim, src.shape
        # Not reshaping a matrix saves the views that autograd would record.
        self.rows = src if dim == 0 and len(self.shape) == 2 else self.flat(src)
        if out is not None:
            self._check_out(src, out, dtype or src.dtype)

    @property
    def src(self) -> Tensor:
        return self.rows if self.rows.dim() == 3 else self.rows[None]

    def flat(self, tensor: Tensor) -> Tensor:
        before, after = self.shape[: self.dim], self.shape[self.dim + 1 :]
        return tensor.reshape(math.prod(before), tensor.shape[self.dim], math.prod(after))

    def shaped(self, tensor: Tensor, *axes: int) -> Tensor:
        """From `[B, rows, F]` or `[rows, F]`, with the rows as one axis or as `axes`."""
        if tensor.ndim == 2:
            return tensor
        return tensor.reshape(
            *self.shape[: self.dim], *axes or tensor.shape[1:2], *self.shape[self.dim + 1 :]
        )

    def finish(self, result: Tensor, out: Tensor | None) -> Tensor:
        """`result` in the caller's shape, written into `out` if there is one."""
        return self.shaped(result) if out is None else out.copy_(self.shaped(result))

    def _check_out(self, src: Tensor, out: Tensor, dtype: torch.dtype) -> None:
        check_tensor("out", out)
        check_device("out", out, "src", src.device)
        if out.dtype != dtype:
            raise InputTypeError(f"out has dtype {out.dtype}, but the result has dtype {dtype}")
        others = out.shape[: self.dim], out.shape[self.dim + 1 :]
        if out.dim() != src.dim() or others != (self.shape[: self.dim], self.shape[self.dim + 1 :]):
            raise InputError(
                f"out has shape {list(out.shape)} and src {list(src.shape)}; they must agree on "
                f"every axis but {self.dim}"
            )


def _is_plain(src: Any, index: Any) -> bool:
    """Whether this is an eager call on a dense matrix and a 1-D integer index, both on one device.

    Such a call skips the reshaping and most checks below, which take longer than a small kernel does.
    """
    if type(src) is not Tensor or type(index) is not Tensor or is_traced():
        return False
    if (
        src.ndim != 2
        or index.ndim != 1
        or index.dtype not in _INDICES
        or not (src.layout is index.layout is torch.strided)
    ):
        return False
    is_together = (src.is_cpu and index.is_cpu) or (src.device == index.device and may_synchronise(src))
    return is_together and not is_opaque(index)


def _check_pair(src: Tensor, name: str, index: Tensor) -> Tensor:
    check_tensor("src", src)
    index = check_integers(name, index)
    check_device(name, index, "src", src.device)
    if src.dim() == 0:
        raise InputError("src has no axes (it is a scalar); expected at least one. Pass src.view(1)")
    if index.dim() > src.dim():
        raise InputError(
            f"{name} has shape {list(index.shape)} and src {list(src.shape)}; {name} cannot have more axes "
            "than src"
        )
    return index


def _last_axis(name: str, index: Tensor) -> int:
    if index.dim() == 0:
        raise InputError(f"{name} has no axes (it is a scalar); expected at least one. Pass {name}.view(1)")
    return index.dim() - 1


def _check_axis(dim: Any, src: Tensor) -> int:
    if not isinstance(dim, int):
        if not hasattr(dim, "__index__"):
            raise InputTypeError(f"dim must be an integer, but it is {describe(dim)}")
        dim = operator.index(dim)
    if not -src.dim() <= dim < src.dim():
        raise InputIndexError(f"dim is {dim}, which is out of range for src of shape {list(src.shape)}")
    return int(dim % src.dim())


def _broadcast(name: str, index: Tensor, src: Tensor, dim: int, length: int) -> Tensor:
    """`index` as `[1 or B, length, 1 or F]`, stretching axes of size 1."""
    if index.shape == (length,):
        return index.view(1, length, 1)
    target = [*src.shape[:dim], length, *src.shape[dim + 1 :]]
    if index.dim() == 1:
        shape = [1] * dim + [index.shape[0]] + [1] * (src.dim() - dim - 1)
    else:
        shape = [*index.shape] + [1] * (src.dim() - index.dim())
    for axis, (have, want) in enumerate(zip(shape, target, strict=True)):
        if have != want and have != 1:
            # PyG's scatter has dim=0 as its default, and torch-scatter's has -1.
            is_for_rows = dim > 0 and index.shape == src.shape[:1]
            raise InputError(
                f"{name} has shape {list(index.shape)} and src {list(src.shape)}: on axis {axis} "
                f"of src, {name} must have size {want}{'' if want == 1 else ' or 1'}, not {have}"
                + (". To group the rows of src, pass dim=0" if is_for_rows else "")
            )
    index = index.reshape(shape)
    if not is_traced():  # undo an expand(), which hides that rows share an index
        for axis, stride in enumerate(index.stride()):
            if axis != dim and stride == 0 and shape[axis] > 1:
                index, shape[axis] = index.narrow(axis, 0, 1), 1
    before = target[:dim] if any(n != 1 for n in shape[:dim]) else shape[:dim]
    after = target[dim + 1 :] if any(n != 1 for n in shape[dim + 1 :]) else shape[dim + 1 :]
    return index.expand(*before, length, *after).reshape(math.prod(before), length, math.prod(after))


def by_index(
    src: Tensor,
    index: Tensor,
    dim: int | None,
    out: Tensor | None,
    dim_size: int | None,
    dtype: torch.dtype | None = None,
    reduces: bool = True,
) -> Problem:
    """A reduction or a softmax along `dim`, or with `dim=None` along the last axis of the index."""
    is_usual = out is None and (dim is None or (type(dim) is int and dim in (0, -2)))
    if (
        is_usual
        and (dim_size is None or (type(dim_size) is int and 0 <= dim_size < 2**62))
        and _is_plain(src, index)
    ):
        problem = Problem(src, 0)
        if index.numel() == problem.shape[0]:
            problem.groups = check_index(index, dim_size, index, "dim_size", like=src if reduces else index)
            return problem
    index = _check_pair(src, "index", index)
    axis = _last_axis("index", index) if dim is None else _check_axis(dim, src)
    problem = Problem(src, axis, out, dtype)
    ids = _broadcast("index", index, src, axis, src.shape[axis])
    if out is not None:
        problem.groups = of_index(ids, out.shape[axis], index, "the length of out")
    else:
        size = None if dim_size is None else check_count("dim_size", dim_size)
        problem.groups = of_index(ids, size, index, like=src if reduces else index)
    return problem


def gather_by_index(src: Tensor, index: Tensor, out: Tensor | None) -> Problem:
    if out is None and _is_plain(src, index):
        problem = Problem(src, 0)
        problem.groups = UnreadGroups(index, problem.shape[0], "the length of src")
        return problem
    index = _check_pair(src, "index", index)
    axis = _last_axis("index", index)
    problem = Problem(src, axis, out)
    ids = _broadcast("index", index, src, axis, index.shape[axis])
    problem.groups = of_index(ids, src.shape[axis], index, "the length of src")
    _check_length("out", out, axis, problem.groups.length, "entry of index")
    return problem


def by_pointers(
    src: Tensor,
    indptr: Tensor,
    out: Tensor | None,
    dtype: torch.dtype | None = None,
    gathers: bool = False,
) -> Problem:
    """A reduction, or a gather, along the last axis of `indptr`."""
    if out is None and not gathers and _is_plain(src, indptr) and indptr.numel():
        problem = Problem(src, 0)
        problem.groups = check_ptr(indptr, problem.shape[0], indptr)
        return problem
    indptr = _check_pair(src, "indptr", indptr)
    axis = _last_axis("indptr", indptr)
    problem = Problem(src, axis, out, dtype)
    if indptr.shape[axis] == 0:
        indptr = indptr.new_zeros(*indptr.shape[:axis], 1)
    ptr = (
        _broadcast("indptr", indptr, src, axis, indptr.shape[axis]).squeeze(2)
        if axis
        else indptr.unsqueeze(0)
    )
    per_group, per_item = (src, out) if gathers else (out, src)
    _check_length("src" if gathers else "out", per_group, axis, ptr.shape[1] - 1, "range of indptr")
    problem.groups = of_ptr(ptr, None if per_item is None else per_item.shape[axis], indptr)
    return problem


def _check_length(name: str, tensor: Tensor | None, axis: int, length: int, each: str) -> None:
    if tensor is not None and tensor.shape[axis] != length:
        raise InputError(
            f"{name} has {tensor.shape[axis]} entries on axis {axis}; expected {length}, one for each {each}"
        )
