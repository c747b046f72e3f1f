"""Bring the arguments of a public op into the one shape that the primitives take."""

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
    is_traced,
)
from gnnkit.structure import Groups, of_index, of_ptr


class Problem:
    """A source seen as ``[B, rows, F]`` around one axis, and the groups along that axis."""

    groups: Groups

    def __init__(self, src: Tensor, dim: int, out: Tensor | None, dtype: torch.dtype | None) -> None:
        self.dim, self.before, self.after = dim, src.shape[:dim], src.shape[dim + 1 :]
        self.src = self.flat(src)
        if out is not None:
            self._check_out(src, out, dtype or src.dtype)

    def flat(self, tensor: Tensor) -> Tensor:
        return tensor.reshape(math.prod(self.before), tensor.shape[self.dim], math.prod(self.after))

    def shaped(self, tensor: Tensor) -> Tensor:
        return tensor.reshape(*self.before, tensor.shape[1], *self.after)

    def finish(self, result: Tensor, out: Tensor | None) -> Tensor:
        """`result` in the caller's shape, written into `out` if there is one."""
        return self.shaped(result) if out is None else out.copy_(self.shaped(result))

    def _check_out(self, src: Tensor, out: Tensor, dtype: torch.dtype) -> None:
        check_tensor("out", out)
        check_device("out", out, "src", src.device)
        if out.dtype != dtype:
            raise InputTypeError(f"out has dtype {out.dtype}, but the result has dtype {dtype}")
        others = out.shape[: self.dim], out.shape[self.dim + 1 :]
        if out.dim() != src.dim() or others != (self.before, self.after):
            raise InputError(
                f"out has shape {list(out.shape)} and src {list(src.shape)}; they must agree on "
                f"every axis but {self.dim}"
            )


def _check_pair(src: Tensor, name: str, index: Tensor) -> Tensor:
    check_tensor("src", src)
    index = check_integers(name, index)
    check_device(name, index, "src", src.device)
    if src.dim() == 0:
        raise InputError("src has no axes; expected at least one to work along")
    if index.dim() > src.dim():
        raise InputError(
            f"{name} has shape {list(index.shape)}, which is more axes than src, {list(src.shape)}"
        )
    return index


def _last_axis(name: str, index: Tensor) -> int:
    if index.dim() == 0:
        raise InputError(f"{name} has no axes; expected at least one")
    return index.dim() - 1


def _check_axis(dim: Any, src: Tensor) -> int:
    if not isinstance(dim, int):
        if not hasattr(dim, "__index__"):
            raise InputTypeError(f"dim must be an integer, but it is {describe(dim)}")
        dim = operator.index(dim)
    if not -src.dim() <= dim < src.dim():
        raise InputIndexError(f"dim is {dim}, which is out of range for src of shape {list(src.shape)}")
    return int(dim % src.dim())


def _spread(name: str, index: Tensor, src: Tensor, dim: int, length: int) -> Tensor:
    """`index` as ``[1 or B, length, 1 or F]``, stretching axes of size 1."""
    target = [*src.shape[:dim], length, *src.shape[dim + 1 :]]
    if index.dim() == 1:
        if index.shape[0] == length:
            return index.view(1, length, 1)
        shape = [1] * dim + [index.shape[0]] + [1] * (src.dim() - dim - 1)
    else:
        shape = [*index.shape] + [1] * (src.dim() - index.dim())
    for axis, (have, want) in enumerate(zip(shape, target, strict=True)):
        if have != want and have != 1:
            raise InputError(
                f"{name} has shape {list(index.shape)} and src {list(src.shape)}: on axis {axis} "
                f"of src, {name} must have size {want}{'' if want == 1 else ' or 1'}, not {have}"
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
    """A reduction or a softmax along `dim`, or with ``dim=None`` along the last axis of the index."""
    index = _check_pair(src, "index", index)
    axis = _last_axis("index", index) if dim is None else _check_axis(dim, src)
    problem = Problem(src, axis, out, dtype)
    spread = _spread("index", index, src, axis, src.shape[axis])
    if out is not None:
        problem.groups = of_index(spread, out.shape[axis], index, "the length of out")
    else:
        size = None if dim_size is None else check_count("dim_size", dim_size)
        problem.groups = of_index(spread, size, index, like=src if reduces else index)
    return problem


def gather_by_index(src: Tensor, index: Tensor, out: Tensor | None) -> Problem:
    index = _check_pair(src, "index", index)
    axis = _last_axis("index", index)
    problem = Problem(src, axis, out, None)
    spread = _spread("index", index, src, axis, index.shape[axis])
    problem.groups = of_index(spread, src.shape[axis], index, "the length of src")
    _check_length("out", out, axis, problem.groups.length, "index has")
    return problem


def by_pointers(
    src: Tensor,
    indptr: Tensor,
    out: Tensor | None,
    dtype: torch.dtype | None = None,
    gathers: bool = False,
) -> Problem:
    """A reduction, or a gather, along the last axis of `indptr`."""
    indptr = _check_pair(src, "indptr", indptr)
    axis = _last_axis("indptr", indptr)
    problem = Problem(src, axis, out, dtype)
    if indptr.shape[axis] == 0:
        indptr = indptr.new_zeros(*indptr.shape[:axis], 1)
    ptr = _spread("indptr", indptr, src, axis, indptr.shape[axis]).squeeze(2)
    per_group, per_item = (src, out) if gathers else (out, src)
    _check_length("src" if gathers else "out", per_group, axis, ptr.shape[1] - 1, "indptr makes")
    problem.groups = of_ptr(ptr, None if per_item is None else per_item.shape[axis], indptr)
    return problem


def _check_length(name: str, tensor: Tensor | None, axis: int, length: int, source: str) -> None:
    if tensor is not None and tensor.shape[axis] != length:
        raise InputError(f"{name} has {tensor.shape[axis]} entries on axis {axis}, but {source} {length}")
