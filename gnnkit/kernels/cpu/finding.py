"""Find given pairs of nodes among a graph's edges, to reject false negatives and to hide target links."""

from typing import Any

import torch
from torch import Tensor

from gnnkit.kernels.spec import Excluded, Rows

from .compiler import Loop, kernel
from .launch import NAMES, launch_balanced
from .memory import empty


@kernel
def _find(source_dtype: str) -> Loop:
    from . import vector as v

    unpack = v.arguments("int64", source_dtype, int, *["int64"] * 6)

    def loop(begin: int, end: int, args: Any) -> None:
        ptr, sources, length, ids, wanted_ptr, wanted, counts, out_ptr, out = unpack(args)
        for i in range(begin, end):
            first, last, at = wanted_ptr[i], wanted_ptr[i + 1], out_ptr[i]
            sieve = 0  # most sources fail this one-word filter, and need no search
            for j in range(first, last):
                sieve |= 1 << (wanted[j] & 63)
                counts[j] = 0
            for p in range(max(ptr[ids[i]], 0), min(ptr[ids[i] + 1], length) if sieve else 0):
                source = sources[p]
                if (sieve >> (source & 63)) & 1:
                    low, high = first, last - 1
                    while low < high:
                        middle = (low + high) >> 1
                        low, high = (middle + 1, high) if wanted[middle] < source else (low, middle)
                    if wanted[low] == source:
                        counts[low] += 1
                        if at < out_ptr[i + 1]:
                            out[at] = p
                            at += 1

    return loop


def count_edges(
    rows: Rows, ids: Tensor, ptr: Tensor, wanted: Tensor, found: Excluded | None = None
) -> Tensor:
    """How many edges lead from each of ``wanted[ptr[i]:ptr[i + 1]]``, a sorted set, to ``ids[i]``."""
    counts, out = empty(torch.int64, len(wanted)), found or Excluded(torch.zeros_like(ptr), ptr)
    launch_balanced(
        _find(NAMES[rows.sources.dtype]), len(ids), 256,
        rows.ptr.data_ptr(), rows.sources.data_ptr(), len(rows.sources),
        *(tensor.data_ptr() for tensor in (ids, ptr, wanted, counts, *out)),
    )  # fmt: skip
    return counts


def find_edges(rows: Rows, ids: Tensor, ptr: Tensor, wanted: Tensor) -> Excluded:
    """The positions of the edges that `count_edges` counts."""
    before = torch.nn.functional.pad(count_edges(rows, ids, ptr, wanted).cumsum(0), (1, 0))
    found = Excluded(before[ptr], before.new_zeros(int(before[-1])))
    count_edges(rows, ids, ptr, wanted, found)
    return found
