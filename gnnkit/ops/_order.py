"""Order statistics within groups: the median and the k greatest."""

import torch
from torch import Tensor

from gnnkit.base import InputTypeError, check_count
from gnnkit.runtime import count, gather, index_of, reduce
from gnnkit.structure import of_partial

from ._problem import Problem, by_index
from ._script import scriptable


def _ranked(problem: Problem, descending: bool) -> tuple[Tensor, Tensor, Tensor]:
    """The items by group and then by value, with each group's start in that order and its size.

    Equal values keep their order, and NaN counts as greatest.
    """
    src = problem.src.detach()
    if src.is_complex() or src.dtype is torch.bool:
        raise InputTypeError(f"src has dtype {src.dtype}; a median or top-k needs integers or floating point")
    by_value = src.sort(dim=1, stable=True, descending=descending).indices
    index = index_of(problem.groups).expand(src.shape).gather(1, by_value)
    order = by_value.gather(1, index.sort(dim=1, stable=True).indices)
    sizes = count(problem.groups)
    return order, sizes.cumsum(1) - sizes, sizes


def _pick(problem: Problem, order: Tensor, places: Tensor, exists: Tensor) -> tuple[Tensor, Tensor]:
    length = problem.groups.length
    places = torch.where(exists, places, length)
    arg = torch.where(exists, gather(of_partial(places, length, 1), order), length)
    return gather(of_partial(arg, length, 1), problem.src), arg.clone()


@scriptable("(Tensor src, Tensor index, int dim, int? dim_size) -> (Tensor, Tensor)")
def _scatter_median(src: Tensor, index: Tensor, dim: int, dim_size: int | None) -> tuple[Tensor, Tensor]:
    problem = by_index(src, index, dim, None, dim_size)
    order, starts, sizes = _ranked(problem, descending=False)
    nans = reduce(problem.groups, problem.src.isnan().int(), "sum")
    ranks = torch.where(nans > 0, sizes - nans, (sizes - 1) // 2)
    values, arg = _pick(problem, order, starts + ranks, sizes > 0)
    return problem.shaped(values), problem.shaped(arg)


@scriptable("(Tensor src, Tensor index, int k, int dim, int? dim_size, bool largest) -> (Tensor, Tensor)")
def _scatter_topk(
    src: Tensor, index: Tensor, k: int, dim: int, dim_size: int | None, largest: bool
) -> tuple[Tensor, Tensor]:
    problem, k = by_index(src, index, dim, None, dim_size), check_count("k", k)
    order, starts, sizes = _ranked(problem, descending=bool(largest))
    ranks = torch.arange(k, device=src.device).view(k, 1)
    places, exists = starts.unsqueeze(2) + ranks, ranks < sizes.unsqueeze(2)
    values, arg = _pick(problem, order, places.flatten(1, 2), exists.flatten(1, 2))
    return problem.shaped(values, problem.groups.size, k), problem.shaped(arg, problem.groups.size, k)


def scatter_median(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """The median of each group and its position.

    As in `torch.median`, it is the lower of two middle values, and NaN if the group holds a NaN. It cannot be
    exported to ONNX.

    Returns:
        values: The medians, with 0 for an empty group.
        arg: Their int64 positions along `dim`, with `E` for an empty group.
    """
    return _scatter_median(src, index, dim, dim_size)


def scatter_topk(
    src: Tensor,
    index: Tensor,
    k: int,
    dim: int = -1,
    dim_size: int | None = None,
    largest: bool = True,
) -> tuple[Tensor, Tensor]:
    """The `k` largest values of each group, from the largest down, and their positions.

    The earlier position wins a tie. As in `torch.topk`, NaN ranks above every number. It cannot be exported
    to ONNX.

    Args:
        k: How many values to keep in each group.
        largest: If false, keep the smallest values, from the smallest up.

    Returns:
        values: Axis `dim` becomes the two axes `[groups, k]`. A group with too few values is padded with 0.
        arg: Their int64 positions along `dim`, with `E` for the padding.
    """
    return _scatter_topk(src, index, k, dim, dim_size, largest)
