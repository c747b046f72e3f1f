"""Variance and standard deviation within groups."""

import torch
from torch import Tensor

from gnnkit.base import InputTypeError, widened
from gnnkit.runtime import count, gather, index_of, reduce

from ._problem import Problem, by_index, by_pointers
from ._script import scriptable


def _result_dtype(src: Tensor) -> torch.dtype:
    return src.dtype if isinstance(src, Tensor) and src.is_floating_point() else torch.float32


def _variance(problem: Problem, out: Tensor | None, unbiased: bool, root: bool) -> Tensor:
    groups, src = problem.groups, problem.src
    if src.is_complex():
        raise InputTypeError(f"src has dtype {src.dtype}; a variance needs real numbers")
    values = widened(src) if src.is_floating_point() else src.long()
    # Subtracting each group's maximum makes a constant group exactly 0, and keeps a large offset from
    # swamping the differences.
    values = values - gather(groups, reduce(groups, values.detach(), "max"))
    values = values if src.is_floating_point() else values.float()
    gaps = values - gather(groups, reduce(groups, values, "mean"))
    if not groups.covers:
        gaps = torch.where(index_of(groups) < groups.size, gaps, 0)
    result = reduce(groups, gaps * gaps, "sum") / (count(groups) - int(unbiased)).clamp(min=1)
    if root:  # the slope of the root is infinite at 0
        is_flat = result == 0
        result = result.masked_fill(is_flat, 1).sqrt().masked_fill(is_flat, 0)
    return problem.finish(result.to(_result_dtype(src)), out)


@scriptable(
    "(Tensor src, Tensor index, int dim, Tensor(a!)? out, int? dim_size, bool unbiased, bool root)"
    " -> Tensor(a!)"
)
def _scatter_spread(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, unbiased: bool, root: bool
) -> Tensor:
    return _variance(by_index(src, index, dim, out, dim_size, _result_dtype(src)), out, unbiased, root)


@scriptable("(Tensor src, Tensor indptr, Tensor(a!)? out, bool unbiased) -> Tensor(a!)")
def _segment_std(src: Tensor, indptr: Tensor, out: Tensor | None, unbiased: bool) -> Tensor:
    return _variance(by_pointers(src, indptr, out, _result_dtype(src)), out, unbiased, True)


def scatter_var(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """The variance of each group. A group with a single finite value gives 0.

    Args:
        unbiased: Divide by `n - 1` for a group of `n` values. If false, divide by `n`.
    """
    return _scatter_spread(src, index, dim, out, dim_size, unbiased, False)


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """The standard deviation of each group: the square root of `ops.scatter_var`, with the same `unbiased`.

    Where it is 0, so is its gradient, while torch-scatter's is NaN. torch-scatter's values are also slightly
    smaller (1.4142129 for `[1, 3]`, not 1.4142136), and it adds to `out` before it divides.
    """
    return _scatter_spread(src, index, dim, out, dim_size, unbiased, True)


def segment_std_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, unbiased: bool = True) -> Tensor:
    """The standard deviation of each range, as in `ops.scatter_std`, with the same `unbiased`."""
    return _segment_std(src, indptr, out, unbiased)
