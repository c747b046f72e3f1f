"""Reductions and gathers over ranges given by pointers."""

from torch import Tensor

from ._problem import by_pointers
from ._reduce import SEGMENT_REDUCTIONS, gathered, reduced, selected
from ._script import scriptable


@scriptable("(Tensor src, Tensor indptr, Tensor(a!)? out, str reduce) -> Tensor(a!)")
def _segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str) -> Tensor:
    return reduced(by_pointers(src, indptr, out), reduce, SEGMENT_REDUCTIONS, out, "csr")


@scriptable("(Tensor src, Tensor indptr, Tensor(a!)? out, str reduce) -> (Tensor(a!), Tensor)")
def _segment_csr_arg(src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str) -> tuple[Tensor, Tensor]:
    return selected(by_pointers(src, indptr, out), reduce, out, "csr")


@scriptable("(Tensor src, Tensor indptr, Tensor(a!)? out) -> Tensor(a!)")
def _gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None) -> Tensor:
    return gathered(by_pointers(src, indptr, out, gathers=True), out)


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    """Reduce the ranges ``indptr[j]:indptr[j + 1]`` of `src`, along the last axis of `indptr`.

    >>> segment_csr(torch.tensor([1, 2, 4]), torch.tensor([0, 1, 1, 3]))
    tensor([1, 0, 6])

    Args:
        src: The values. Those before the first pointer or after the last are ignored.
        indptr: Pointers that do not decrease. Its leading axes match those of `src`, or are 1.
        out: A tensor to overwrite with the result.
        reduce: "sum" (or "add"), "mean", "min" or "max". An empty range gives 0.
    """
    return _segment_csr(src, indptr, out, reduce)


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The sum of each group. See `segment_csr`."""
    return _segment_csr(src, indptr, out, "sum")


def segment_add_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Another name for `segment_sum_csr`."""
    return _segment_csr(src, indptr, out, "sum")


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The mean of each group, rounded towards zero for integers. See `segment_csr`."""
    return _segment_csr(src, indptr, out, "mean")


def segment_min_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The least value of each group and its first position, as in `scatter_min`."""
    return _segment_csr_arg(src, indptr, out, "min")


def segment_max_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The greatest value of each group and its first position, as in `scatter_max`."""
    return _segment_csr_arg(src, indptr, out, "max")


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeat entry j of `src` over ``indptr[j]:indptr[j + 1]``, with 0 outside all ranges.

    The result is as long as the last pointer, or as `out`, which is overwritten.
    """
    return _gather_csr(src, indptr, out)
