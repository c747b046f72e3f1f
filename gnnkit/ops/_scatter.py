"""Reductions by an index in any order, along any axis."""

from torch import Tensor

from ._problem import by_index
from ._reduce import SCATTER_REDUCTIONS, reduced, selected
from ._script import scriptable


@scriptable("(Tensor src, Tensor index, int dim, Tensor(a!)? out, int? dim_size, str reduce) -> Tensor(a!)")
def _scatter(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, reduce: str
) -> Tensor:
    return reduced(by_index(src, index, dim, out, dim_size), reduce, SCATTER_REDUCTIONS, out, "scatter")


@scriptable(
    "(Tensor src, Tensor index, int dim, Tensor(a!)? out, int? dim_size, str reduce) -> (Tensor(a!), Tensor)"
)
def _scatter_arg(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, reduce: str
) -> tuple[Tensor, Tensor]:
    return selected(by_index(src, index, dim, out, dim_size), reduce, out, "scatter")


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduce the entries of `src` along `dim` into the groups that `index` names.

    A sorted index is noticed and takes the segment kernels.

    >>> scatter(torch.tensor([1, 2, 4]), torch.tensor([2, 0, 2]))
    tensor([2, 0, 5])

    Args:
        src: The values.
        index: The group of each value. One axis lies along `dim`; more align with the leading
            axes of `src`. Axes of size 1 stretch.
        dim: The axis to reduce.
        out: A tensor to combine the result with, in place. It fixes the number of groups.
        dim_size: The number of groups, by default ``index.max() + 1``.
        reduce: "sum" (or "add"), "mul", "mean", "min" or "max". An empty group gives 0, or 1
            for "mul".
    """
    return _scatter(src, index, dim, out, dim_size, reduce)


def scatter_sum(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The sum of each group. See `scatter`."""
    return _scatter(src, index, dim, out, dim_size, "sum")


def scatter_add(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Another name for `scatter_sum`."""
    return _scatter(src, index, dim, out, dim_size, "sum")


def scatter_mul(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The product of each group. See `scatter`."""
    return _scatter(src, index, dim, out, dim_size, "mul")


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The mean of each group, rounded down for integers. See `scatter`."""
    return _scatter(src, index, dim, out, dim_size, "mean")


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The least value of each group and its first position. See `scatter`.

    NaN is skipped. An empty group gives 0 and the position ``src.size(dim)``.
    """
    return _scatter_arg(src, index, dim, out, dim_size, "min")


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The greatest value of each group and its first position. See `scatter`.

    NaN is skipped. An empty group gives 0 and the position ``src.size(dim)``.
    """
    return _scatter_arg(src, index, dim, out, dim_size, "max")
