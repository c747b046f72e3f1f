"""Reductions and gathers over ranges given by pointers."""

from torch import Tensor

from ._problem import by_pointers
from ._reduce import gathered, reduced, selected
from ._script import scriptable


@scriptable("(Tensor src, Tensor indptr, Tensor(a!)? out, str reduce) -> Tensor(a!)")
def _segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str) -> Tensor:
    return reduced(by_pointers(src, indptr, out), reduce, out, "csr")


@scriptable("(Tensor src, Tensor indptr, Tensor(a!)? out, str reduce) -> (Tensor(a!), Tensor)")
def _segment_csr_arg(src: Tensor, indptr: Tensor, out: Tensor | None, reduce: str) -> tuple[Tensor, Tensor]:
    return selected(by_pointers(src, indptr, out), reduce, out, "csr")


@scriptable("(Tensor src, Tensor indptr, Tensor(a!)? out) -> Tensor(a!)")
def _gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None) -> Tensor:
    return gathered(by_pointers(src, indptr, out, gathers=True), out)


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    """Reduce the ranges `indptr[j]:indptr[j + 1]` of `src`, along the last axis of `indptr`.

    Unlike torch-scatter, it can fill an `out` that is not contiguous, and the gradient of a value outside
    all ranges is 0 rather than uninitialised.

    ```python
    out = gk.ops.segment_csr(torch.tensor([1, 2, 4]), torch.tensor([0, 1, 1, 3]))
    assert out.tolist() == [1, 0, 6]
    ```

    Args:
        reduce: `"sum"` (or `"add"`), `"mean"`, `"min"` or `"max"`. A minimum or maximum comes without its
            positions.
    """
    return _segment_csr(src, indptr, out, reduce)


def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The sum of each range."""
    return _segment_csr(src, indptr, out, "sum")


def segment_add_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Another name for `ops.segment_sum_csr`."""
    return _segment_csr(src, indptr, out, "sum")


def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """The mean of each range, rounded towards zero for integers."""
    return _segment_csr(src, indptr, out, "mean")


def segment_min_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The smallest value of each range and its position in `src`, as in `ops.scatter_min`."""
    return _segment_csr_arg(src, indptr, out, "min")


def segment_max_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """The largest value of each range and its position in `src`, as in `ops.scatter_max`."""
    return _segment_csr_arg(src, indptr, out, "max")


def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeat entry `j` of `src` over the range `indptr[j]:indptr[j + 1]`.

    The result is as long as the last pointer, or as `out`, which meta tensors need. Entries outside all
    ranges are 0, where torch-scatter leaves them unwritten.

    ```python
    out = gk.ops.gather_csr(torch.tensor([7, 8, 9]), torch.tensor([0, 1, 1, 3]))
    assert out.tolist() == [7, 9, 9]
    ```
    """
    return _gather_csr(src, indptr, out)
