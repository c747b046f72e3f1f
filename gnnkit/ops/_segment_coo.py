"""Reductions and gathers by an index that is usually sorted."""

from torch import Tensor

from ._problem import by_index, gather_by_index
from ._reduce import SEGMENT_REDUCTIONS, gathered, reduced, selected
from ._script import scriptable


@scriptable("(Tensor src, Tensor index, Tensor(a!)? out, int? dim_size, str reduce) -> Tensor(a!)")
def _segment_coo(src: Tensor, index: Tensor, out: Tensor | None, dim_size: int | None, reduce: str) -> Tensor:
    return reduced(by_index(src, index, None, out, dim_size), reduce, SEGMENT_REDUCTIONS, out, "coo")


@scriptable("(Tensor src, Tensor index, Tensor(a!)? out, int? dim_size, str reduce) -> (Tensor(a!), Tensor)")
def _segment_coo_arg(
    src: Tensor, index: Tensor, out: Tensor | None, dim_size: int | None, reduce: str
) -> tuple[Tensor, Tensor]:
    return selected(by_index(src, index, None, out, dim_size), reduce, out, "coo")


@scriptable("(Tensor src, Tensor index, Tensor(a!)? out) -> Tensor(a!)")
def _gather_coo(src: Tensor, index: Tensor, out: Tensor | None) -> Tensor:
    return gathered(gather_by_index(src, index, out), out)


def segment_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduce `src` along the last axis of `index`, into the groups that it names.

    An index that is not sorted gives the right result too, by the scatter route.

    >>> segment_coo(torch.tensor([1, 2, 4]), torch.tensor([0, 2, 2]))
    tensor([1, 0, 6])

    Args:
        src: The values.
        index: The group of each value. Its leading axes match those of `src`, or are 1.
        out: A tensor to combine the result with, in place. It fixes the number of groups.
        dim_size: The number of groups, by default ``index.max() + 1``.
        reduce: "sum" (or "add"), "mean", "min" or "max". An empty group gives 0.
    """
    return _segment_coo(src, index, out, dim_size, reduce)


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The sum of each group. See `segment_coo`."""
    return _segment_coo(src, index, out, dim_size, "sum")


def segment_add_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Another name for `segment_sum_coo`."""
    return _segment_coo(src, index, out, dim_size, "sum")


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The mean of each group, rounded towards zero for integers. See `segment_coo`."""
    return _segment_coo(src, index, out, dim_size, "mean")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The least value of each group and its first position, as in `scatter_min`."""
    return _segment_coo_arg(src, index, out, dim_size, "min")


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The greatest value of each group and its first position, as in `scatter_max`."""
    return _segment_coo_arg(src, index, out, dim_size, "max")


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Pick ``src[index]`` along the last axis of `index`. `out` is overwritten."""
    return _gather_coo(src, index, out)
