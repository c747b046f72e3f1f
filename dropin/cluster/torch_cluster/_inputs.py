"""The checks that gnnkit's functions do not make, and their errors under torch-cluster's names."""

import contextlib
import re
from collections.abc import Iterator

import torch
from torch import Tensor

from gnnkit import InputError


@contextlib.contextmanager
def renamed(names: dict[str, str]) -> Iterator[None]:
    """Make an error name the arguments as the caller knows them."""
    try:
        yield
    except InputError as error:
        pattern = "|".join(rf"\b{re.escape(name)}(?!\w)" for name in names)
        error.args = (re.sub(pattern, lambda match: names[match[0]], str(error)),)
        raise


def as_int64(name: str, values: Tensor) -> Tensor:
    """torch-cluster's searches accept a floating-point batch, such as `torch.zeros(n)`."""
    if values.dtype is torch.int64:
        return values
    if values.is_complex() or (values.is_floating_point() and (values.frac() != 0).any()):
        raise InputError(f"{name} has dtype {values.dtype} and is not all whole numbers; expected integers")
    return values.long()


def checked_batch(name: str, batch: Tensor | None, points: Tensor, batch_size: int | None) -> Tensor | None:
    """`batch` as int64. The search checks that it is sorted."""
    if not points.dim():
        raise InputError("the positions have shape []; expected [N, D], or [N] for points on a line")
    if batch_size is not None and batch_size < 1:
        raise InputError(f"batch_size is {batch_size}; expected at least 1, or None")
    if batch is None:
        return None
    if batch.shape != points.shape[:1]:
        raise InputError(
            f"{name} has shape {list(batch.shape)}; expected [{len(points)}], the graph of each point"
        )
    batch = as_int64(name, batch)
    if batch_size is not None and (last := int(batch.max())) >= batch_size:
        raise InputError(
            f"batch_size is {batch_size}, but {name} contains {last}; expected at least {last + 1}"
        )
    return batch


def checked_batches(
    x: Tensor, y: Tensor, batch_x: Tensor | None, batch_y: Tensor | None, batch_size: int | None
) -> tuple[Tensor, Tensor] | None:
    batch_x = checked_batch("batch_x", batch_x, x, batch_size)
    batch_y = checked_batch("batch_y", batch_y, y, batch_size)
    if batch_x is not None and batch_y is not None:
        return batch_x, batch_y
    for name, other, batch in (("batch_x", "batch_y", batch_x), ("batch_y", "batch_x", batch_y)):
        if batch is not None and batch.any():
            raise InputError(f"{name} has entries other than 0, but {other} is None; pass both")
    return None
