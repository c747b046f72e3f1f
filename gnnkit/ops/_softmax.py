"""Softmax, log-softmax and logsumexp within groups."""

import torch
from torch import Tensor

from gnnkit.base import InputTypeError, may_differentiate
from gnnkit.runtime import copy, index_of, softmax
from gnnkit.structure import of_index

from ._problem import Problem, by_index, by_pointers
from ._script import scriptable


def check_floating(name: str, scores: Tensor) -> None:
    if not scores.is_floating_point():
        raise InputTypeError(f"{name} has dtype {scores.dtype}; expected floating point")


def editable(weights: Tensor) -> Tensor:
    """A result that the caller may edit in place: its backward pass keeps the original."""
    return copy(weights) if may_differentiate(weights) else weights


def _normalised(problem: Problem, mode: str, eps: float, out: Tensor | None) -> Tensor:
    check_floating("src", problem.rows)
    result = softmax(problem.groups, problem.rows, mode, float(eps))
    return problem.finish(editable(result) if mode == "softmax" else result, out)


@scriptable(
    "(Tensor src, Tensor index, int dim, Tensor(a!)? out, int? dim_size, str mode, float eps) -> Tensor(a!)"
)
def _scatter_softmax(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, mode: str, eps: float
) -> Tensor:
    problem = by_index(src, index, dim, out, dim_size, reduces=mode == "logsumexp")
    if out is not None:  # only logsumexp has one; each old value is one more member of its group
        given, size = index_of(problem.groups).long(), problem.groups.size
        own = torch.arange(size, device=src.device).view(1, size, 1)
        both = torch.cat([given, own.expand(given.shape[0], size, given.shape[2])], 1)
        problem.groups = of_index(both, size, both)
        problem.rows = torch.cat([problem.src, problem.flat(out)], 1)
    return _normalised(problem, mode, eps, out)


@scriptable("(Tensor src, Tensor indptr, Tensor(a!)? out, str mode) -> Tensor(a!)")
def _segment_softmax(src: Tensor, indptr: Tensor, out: Tensor | None, mode: str) -> Tensor:
    return _normalised(by_pointers(src, indptr, out), mode, 0.0, out)


def scatter_softmax(src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None) -> Tensor:
    """The softmax within each group, in the shape of `src`.

    A group that is masked out with `-inf` gives zeros, with zero gradient. One that is masked with
    `torch.finfo().min` gives equal weights. torch-scatter gives NaN for both. A group that holds `+inf` gives
    NaN.

    ```python
    scores, target = torch.tensor([1.0, 1.0, 5.0]), torch.tensor([0, 0, 1])
    assert gk.ops.scatter_softmax(scores, target).tolist() == [0.5, 0.5, 1]
    ```
    """
    return _scatter_softmax(src, index, dim, None, dim_size, "softmax", 0.0)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `ops.scatter_softmax`. A group of only `-inf` gives `-inf`, with zero gradient.

    Args:
        eps: As in `ops.scatter_logsumexp`.
    """
    return _scatter_softmax(src, index, dim, None, dim_size, "log_softmax", eps)


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """`log(sum(exp(src)))` of each group, computed without overflow.

    A group of only `-inf` gives `-inf`, with zero gradient. A group that holds `+inf` gives `inf`, with NaN
    gradients, and one that holds NaN gives NaN. torch-scatter gives a finite number in all three cases.

    The old contents of `out` count as one more term of each group, so an empty group keeps its old value.
    torch-scatter can replace that with 0.

    Args:
        eps: Added to the sum inside the logarithm, after the group's maximum is factored out.
    """
    return _scatter_softmax(src, index, dim, out, dim_size, "logsumexp", eps)


def segment_softmax_csr(src: Tensor, indptr: Tensor) -> Tensor:
    """The softmax within each range, as in `ops.scatter_softmax`. Entries outside all ranges give 0."""
    return _segment_softmax(src, indptr, None, "softmax")


def segment_log_softmax_csr(src: Tensor, indptr: Tensor) -> Tensor:
    """The logarithm of `ops.segment_softmax_csr`. Entries outside all ranges give `-inf`."""
    return _segment_softmax(src, indptr, None, "log_softmax")


def segment_logsumexp_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """`log(sum(exp(src)))` of each range, as in `ops.scatter_logsumexp`, but `out` is overwritten."""
    return _segment_softmax(src, indptr, out, "logsumexp")
