"""The body of the `fps` operator."""

import torch
from torch import Tensor

from gnnkit import InputError, transforms

from ._inputs import as_int64, checked_batch, renamed


def fps(
    src: Tensor,
    batch: Tensor | None,
    ratio: float,
    ratios: Tensor | None,
    random_start: bool,
    batch_size: int | None,
    ptr: Tensor | None,
) -> Tensor:
    if not src.dim():
        raise InputError("src has shape []; expected [N, D]")
    first = 0
    if ptr is not None:
        ptr = _pointers(ptr, len(src))
        first, batch_size = int(ptr[0]), len(ptr) - 1
        src, batch = src[first : int(ptr[-1])], torch.repeat_interleave(ptr.diff())
    if not len(src):
        return src.new_empty(0, dtype=torch.int64)
    batch = checked_batch("batch", batch, src, batch_size)
    if batch is None:
        batch = torch.zeros(len(src), dtype=torch.int64, device="cpu")
    batch = batch.cpu()
    if (lowest := int(batch.min())) < 0:
        raise InputError(f"batch contains {lowest}; graphs are numbered from 0")
    if ratios is None:
        _check_ratio(ratio)
        dtype = src.dtype if src.is_floating_point() else torch.float32
        shares = _shares(torch.tensor(ratio, dtype=dtype, device="cpu"), batch.bincount())
    else:
        sizes, ratios = batch.bincount(minlength=batch_size or 0), ratios.detach().cpu()
        if ratios.is_complex() or ratios.shape not in ((), (1,), sizes.shape):
            raise InputError(
                f"ratio has shape {list(ratios.shape)} and dtype {ratios.dtype}; expected one real number, "
                f"or [{len(sizes)}] with one for each graph"
            )
        for share in ratios.expand_as(sizes)[sizes > 0].tolist():
            _check_ratio(share)
        shares = _shares(ratios, sizes)
    with renamed({"x": "src"}):
        return transforms.fps(src.flatten(1) if src.dim() > 2 else src, batch, shares, random_start) + first


def _pointers(ptr: Tensor, count: int) -> Tensor:
    if ptr.dim() != 1 or not len(ptr):
        raise InputError(f"ptr has shape {list(ptr.shape)}; expected [G + 1] for G graphs")
    ptr = as_int64("ptr", ptr).cpu()
    if (falls := (ptr.diff() < 0).nonzero()).numel():
        at = int(falls[0]) + 1
        raise InputError(f"ptr is not sorted: ptr[{at}] is {int(ptr[at])}, after {int(ptr[at - 1])}")
    if ptr[0] < 0 or ptr[-1] > count:
        raise InputError(f"ptr runs from {int(ptr[0])} to {int(ptr[-1])}, but src has {count} rows")
    return ptr


def _check_ratio(ratio: float) -> None:
    if not 0 < ratio <= 1:
        raise InputError(f"ratio is {ratio:g}; expected above 0 and at most 1. For m of n points, pass m / n")


def _shares(ratio: Tensor, sizes: Tensor) -> Tensor:
    """Ratios with which gnnkit picks as many points as torch-cluster.

    That rounds up a float32 product, so 0.3 of 50 points is 16, and a trained model may rely on the count.
    """
    counts = (sizes.float() * ratio).ceil().double().clamp(min=1)
    return (counts / sizes).clamp(max=1)
