"""Reductions and gathers by an index that is usually sorted."""

from torch import Tensor

from ._problem import by_index, gather_by_index
from ._reduce import gathered, reduced, selected
from ._script import scriptable


@scriptable("(Tensor src, Tensor index, Tensor(a!)? out, int? dim_size, str reduce) -> Tensor(a!)")
def _segment_coo(src: Tensor, index: Tensor, out: Tensor | None, dim_size: int | None, reduce: str) -> Tensor:
    return reduced(by_index(src, index, None, out, dim_size), reduce, out, "coo")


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

    Unlike in torch-scatter, an index that is not sorted gives the right result too.

    ```python
    out = gk.ops.segment_coo(torch.tensor([1, 2, 4]), torch.tensor([0, 2, 2]))
    assert out.tolist() == [1, 0, 6]
    ```

    Args:
        reduce: `"sum"` (or `"add"`), `"mean"`, `"min"` or `"max"`. A minimum or maximum comes without its
            positions.
    """
    return _segment_coo(src, index, out, dim_size, reduce)


def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The sum of each group, added to `out` if there is one.

    With `src=[1]`, `index=[1]` and `out=[100, 10]` it gives `[100, 11]`, where torch-scatter gives
    `[100, 101]`.
    """
    return _segment_coo(src, index, out, dim_size, "sum")


def segment_add_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Another name for `ops.segment_sum_coo`."""
    return _segment_coo(src, index, out, dim_size, "sum")


def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """The mean of each group, as in `ops.scatter_mean`, except that integers round towards zero."""
    return _segment_coo(src, index, out, dim_size, "mean")


def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The smallest value of each group and its position, as in `ops.scatter_min`."""
    return _segment_coo_arg(src, index, out, dim_size, "min")


def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The largest value of each group and its position, as in `ops.scatter_max`."""
    return _segment_coo_arg(src, index, out, dim_size, "max")


def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Look up `src[index]` along the last axis of `index`.

    A negative id is an error, also in a model that is exported to ONNX.
    """
    return _gather_coo(src, index, out)
