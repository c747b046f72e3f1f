"""Kernels on indices alone: range checks, CSR conversions and the counting sort.

`reference` documents the functions. A kernel returns small results by writing them into its argument block.
"""

import math
from typing import Any

import torch
from torch import Tensor

from gnnkit.kernels.spec import Summary, index_dtype

from .compiler import Loop, kernel
from .launch import NAMES, dense, launch
from .memory import empty

# Below this many items a chunk is not worth a thread.
_CHUNK = 1 << 15


def _chunks(length: int) -> int:
    return 1 if length < 2 * _CHUNK else min(torch.get_num_threads(), length // _CHUNK)


@kernel
def _summarise(dtype: str) -> Loop:
    from . import vector as v

    unpack = v.arguments(dtype, int, int, int)

    def loop(begin: int, end: int, args: Any) -> None:
        index, length, run, chunks = unpack(args)
        for chunk in range(begin, end):
            first, last = length * chunk // chunks, length * (chunk + 1) // chunks
            low = high = index[first]
            descents = 0
            for i in range(max(first, 1), last):
                low, high = min(low, index[i]), max(high, index[i])
                descents += index[i] < index[i - 1]
            i = (max(first, 1) + run - 1) // run * run
            while i < last:  # each run may start afresh
                descents -= index[i] < index[i - 1]
                i += run
            args[4 + 3 * chunk], args[5 + 3 * chunk], args[6 + 3 * chunk] = low, high, descents

    return loop


def summarise(index: Tensor, run: int) -> Summary:
    index, length = dense(index), index.numel()
    loop, chunks = _summarise(NAMES[index.dtype]), 1 if length < 2 * _CHUNK else _chunks(length)
    found = launch(loop, chunks, length, index.data_ptr(), length, run, chunks, *(0, 0, 0) * chunks)
    if chunks == 1:
        return found[4], found[5], not found[6]
    return min(found[4::3]), max(found[5::3]), not any(found[6::3])


def summarise_edges(pairs: Tensor) -> tuple[Summary, Summary, int]:
    src, dst = dense(pairs).unbind()
    return summarise(src, len(src)), summarise(dst, len(dst)), _matches(src, dst)


@kernel
def _count_matches(a_dtype: str, b_dtype: str) -> Loop:
    from . import vector as v

    unpack = v.arguments(a_dtype, b_dtype, int, int)

    def loop(begin: int, end: int, args: Any) -> None:
        a, b, length, chunks = unpack(args)
        for chunk in range(begin, end):
            matches = 0
            for i in range(length * chunk // chunks, length * (chunk + 1) // chunks):
                matches += a[i] == b[i]
            args[4 + chunk] = matches

    return loop


def _matches(a: Tensor, b: Tensor) -> int:
    length = a.numel()
    loop, chunks = _count_matches(NAMES[a.dtype], NAMES[b.dtype]), _chunks(length)
    return sum(launch(loop, chunks, length, a.data_ptr(), b.data_ptr(), length, chunks, *[0] * chunks)[4:])


def equal(a: Tensor, b: Tensor) -> bool:
    return _matches(dense(a), dense(b)) == a.numel()


@kernel
def _index_to_ptr(dtype: str, ptr_dtype: str) -> Loop:
    from . import vector as v

    unpack = v.arguments(dtype, ptr_dtype, int, int)

    def loop(begin: int, end: int, args: Any) -> None:
        index, ptr, length, size = unpack(args)
        previous = max(index[begin - 1], -1) if begin else -1
        for i in range(begin, end):
            current = min(max(index[i], -1), size) if i < length else size
            while previous < current:
                previous += 1
                ptr[previous] = i

    return loop


def index_to_ptr(index: Tensor, size: int) -> Tensor:
    index, length = dense(index), index.numel()
    ptr = empty(index_dtype(length, size), 1, size + 1)
    loop = _index_to_ptr(NAMES[index.dtype], NAMES[ptr.dtype])
    launch(loop, length + 1, 0, index.data_ptr(), ptr.data_ptr(), length, size)
    return ptr


@kernel
def _ptr_to_index(ptr_dtype: str, dtype: str) -> Loop:
    from . import vector as v

    unpack = v.arguments(ptr_dtype, dtype, int, int)

    def loop(begin: int, end: int, args: Any) -> None:
        ptr, index, length, size = unpack(args)
        # Slot 0 is what lies before the first group and slot size + 1 what follows the last.
        batch, slot = divmod(begin, size + 2)
        for _ in range(begin, end):
            first = ptr[batch * (size + 1) + slot - 1] if slot > 0 else 0
            last = ptr[batch * (size + 1) + slot] if slot <= size else length
            for i in range(first, last):
                index[batch * length + i] = slot - 1 if slot > 0 else size
            slot += 1
            if slot == size + 2:
                batch, slot = batch + 1, 0

    return loop


def ptr_to_index(ptr: Tensor, length: int) -> Tensor:
    *batch, size = ptr.shape
    batches, size = math.prod(batch), size - 1
    index = empty(index_dtype(size), *batch, length, 1)
    launch(
        _ptr_to_index(NAMES[ptr.dtype], NAMES[index.dtype]), batches * (size + 2),
        16 + length // (size + 2), ptr.data_ptr(), index.data_ptr(), length, size,
    )  # fmt: skip
    return index


_COUNT, _ADD_UP, _PLACE = range(3)


@kernel
def _counting_sort(dtype: str, out_dtype: str) -> Loop:
    """A stable sort in three launches: a histogram for each chunk, one prefix sum, and the placement."""
    from . import vector as v

    unpack = v.arguments(int, dtype, out_dtype, out_dtype, out_dtype, int, int, int)

    def loop(begin: int, end: int, args: Any) -> None:
        phase, index, cursors, ptr, perm, length, size, chunks = unpack(args)
        for chunk in range(begin, end):
            first, last = length * chunk // chunks, length * (chunk + 1) // chunks
            own = chunk * (size + 1)
            # Items in no group are sorted to the end, as if they were in group `size`.
            if phase == _COUNT:
                for group in range(size + 1):
                    cursors[own + group] = 0
                for i in range(first, last):
                    cursors[own + (index[i] if v.in_range(index[i], size) else size)] += 1
            elif phase == _ADD_UP:
                position = 0
                for group in range(size + 1):
                    ptr[group] = position
                    for other in range(chunks):
                        count = cursors[other * (size + 1) + group]
                        cursors[other * (size + 1) + group] = position
                        position += count
            else:
                for i in range(first, last):
                    cursor = own + (index[i] if v.in_range(index[i], size) else size)
                    position = cursors[cursor]
                    cursors[cursor] = position + 1
                    perm[position] = i

    return loop


def count(index: Tensor, size: int) -> Tensor:
    index, length = dense(index), index.numel()
    counts = empty(index_dtype(length, size), size + 1)
    loop = _counting_sort(NAMES[index.dtype], NAMES[counts.dtype])
    launch(loop, 1, None, _COUNT, index.data_ptr(), counts.data_ptr(), 0, 0, length, size, 1)
    return counts[:size]


def sort(index: Tensor, size: int) -> tuple[Tensor, Tensor]:
    index, length = dense(index), index.numel()
    # Each chunk has a histogram of its own, so there must be enough items to pay for them.
    chunks = max(1, min(_chunks(length), length // (size + 1)))
    dtype = index_dtype(length, size)
    cursors, ptr, perm = empty(dtype, chunks, size + 1), empty(dtype, 1, size + 1), empty(dtype, length)
    loop = _counting_sort(NAMES[index.dtype], NAMES[dtype])
    args = (index.data_ptr(), cursors.data_ptr(), ptr.data_ptr(), perm.data_ptr(), length, size, chunks)
    for phase in (_COUNT, _ADD_UP, _PLACE):
        launch(loop, 1 if phase == _ADD_UP else chunks, length, phase, *args)
    return ptr, perm
