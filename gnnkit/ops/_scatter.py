"""Reductions by an index in any order, along any axis."""

from torch import Tensor

from ._problem import by_index
from ._reduce import reduced, selected
from ._script import scriptable


@scriptable("(Tensor src, Tensor index, int dim, Tensor(a!)? out, int? dim_size, str reduce) -> Tensor(a!)")
def _scatter(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None, reduce: str
) -> Tensor:
    return reduced(by_index(src, index, dim, out, dim_size), reduce, out, "scatter")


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

    A sorted index is detected, and runs on the faster segment kernels.

    ```python
    messages = torch.tensor([[1.0, 6.0], [3.0, 4.0], [5.0, 2.0]])
    target = torch.tensor([0, 0, 2])
    out = gk.ops.scatter(messages, target, dim=0, dim_size=4, reduce="mean")
    assert out.tolist() == [[2, 5], [0, 0], [5, 2], [0, 0]]
    ```

    Args:
        reduce: `"sum"` (or `"add"`), `"mul"`, `"mean"`, `"min"` or `"max"`. Each follows the rules of the
            function of that name, such as `ops.scatter_mean`.

    Returns:
        The shape of `src`, with one entry for each group along `dim`. A minimum or maximum comes without its
        positions.
    """
    return _scatter(src, index, dim, out, dim_size, reduce)


def scatter_sum(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The sum of each group, added to `out` if there is one.

    ```python
    out = gk.ops.scatter_sum(torch.tensor([1, 2, 4]), torch.tensor([2, 0, 2]))
    assert out.tolist() == [2, 0, 5]
    ```
    """
    return _scatter(src, index, dim, out, dim_size, "sum")


def scatter_add(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Another name for `ops.scatter_sum`."""
    return _scatter(src, index, dim, out, dim_size, "sum")


def scatter_mul(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The product of each group, multiplied into `out` if there is one.

    An empty group gives 1. Unlike in torch-scatter, that holds for an empty `src` too, and the gradient is
    right where a value is 0: at `[0, 3, 4]` it is `[12, 0, 0]`, not `[0, 0, 0]`.
    """
    return _scatter(src, index, dim, out, dim_size, "mul")


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The mean of each group, rounded down for integers.

    With `out`, the result is `(out + sum) / max(count, 1)`.

    Unlike in torch-scatter, it cannot overflow in an integer dtype or in float16, and an index that is
    broadcast along `dim` counts every entry.
    """
    return _scatter(src, index, dim, out, dim_size, "mean")


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The smallest value of each group and its position, by the rules of `ops.scatter_max`."""
    return _scatter_arg(src, index, dim, out, dim_size, "min")


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The largest value of each group and its position.

    In a tie, the earliest position wins and receives all of the gradient. NaN is skipped, but a group of
    only NaN gives NaN. Infinities and a dtype's extreme values are ordinary values. torch-scatter differs: it
    takes a group of only `-inf`, NaN or the dtype's lowest value for empty, and gives 0.

    With `out`, each result is the larger of the old and the new value. The old one wins a tie.

    ```python
    x = torch.tensor([[1.0, 6.0], [3.0, 4.0], [5.0, 2.0]])
    values, arg = gk.ops.scatter_max(x, torch.tensor([0, 0, 2]), dim=0)
    assert values.tolist() == [[3, 6], [0, 0], [5, 2]]
    assert arg.tolist() == [[1, 0], [3, 3], [2, 2]]  # group 1 is empty
    ```

    Returns:
        values: The maxima, with 0 for an empty group.
        arg: Their int64 positions along `dim`. It is `E` for an empty group, and where `out` kept its value.
    """
    return _scatter_arg(src, index, dim, out, dim_size, "max")
