"""The entry points of the hand-written kernels. Each runs the first-use check, and then the kernel."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnkit.kernels import reference
from gnnkit.kernels.choice import recover
from gnnkit.kernels.spec import KernelError, Reduction, Summary, index_dtype

from . import indices, scattering, trials, verdicts


def _or_reference(function: Callable[..., Any]) -> Callable[..., Any]:
    """Fall back to plain torch. These are also called outside `Job.run`, which does that for the rest."""

    @functools.wraps(function)
    def call(index: Tensor, size: int) -> Any:
        try:
            return function(index, size)
        except KernelError as error:
            recover(error)
        return getattr(reference, function.__name__)(index.flatten(), size)

    return call


@_or_reference
def summarise(index: Tensor, run: int) -> Summary:
    verdicts.require(index, trials.of_summarise, "summarise", index.dtype)
    return indices.summarise(index, run)


@_or_reference
def index_to_ptr(index: Tensor, size: int) -> Tensor:
    dtypes = index.dtype, index_dtype(index.numel(), size)
    verdicts.require(index, trials.of_index_to_ptr, "index_to_ptr", *dtypes)
    return indices.index_to_ptr(index, size)


def sort(index: Tensor, size: int) -> tuple[Tensor, Tensor]:
    # The sort takes a pass for every byte of a key.
    keys = index.flatten().to(torch.int16 if size < 2**15 else index_dtype(size))
    ordered, perm = keys.sort(stable=True)
    ptr = index_to_ptr(ordered, size)
    return ptr, perm.to(ptr.dtype)


def gather(index: Tensor, src: Tensor, verify: Callable[[], object] = bool) -> Tensor:
    verify()
    verdicts.require(src, trials.of_gather, "gather", index.dtype, src.dtype, scattering.is_wide(index, src))
    return scattering.gather(index, src)


def scatter(
    index: Tensor, size: int, src: Tensor, reduction: Reduction, arg_dtype: torch.dtype | None, longest: int
) -> tuple[Tensor, Tensor | None]:
    # `route` is the least value of `longest` that takes the same kernels, so that such calls share a verdict.
    if reduction.selects:  # it gathers its winners by an index for each column, which is never a wide copy
        is_wide, route = False, 2
    else:
        is_wide = longest <= 1 and scattering.is_wide(index, src)
        route = 1 if longest <= 1 else 2 if longest <= scattering.LONG else scattering.LONG + 1
    verdicts.require(src, trials.of_scatter, "scatter", index.dtype, src.dtype, is_wide, reduction, route)
    return scattering.scatter(index, size, src, reduction, arg_dtype, longest)
