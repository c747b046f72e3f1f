"""Allocate the kernels' outputs.

The system hands out a large block as fresh pages, and faulting those in takes as long as a kernel
takes to fill them. So on Linux, a large output lies in huge pages that are used again once torch has
let go of it. Beyond a few, idle pages are marked as free, which lets the system take them back whenever it
needs to.
"""

import contextlib
import functools
import itertools
import math
import mmap
import operator
import os
import sys
import threading
import weakref
from array import array
from collections.abc import Callable

import numpy
import torch
from torch import Tensor

from gnnkit.base import empty_on_cpu

_HUGE_PAGE = 2 << 20
LEAST_POOLED = 4 << 20 if sys.platform == "linux" else math.inf
_MOST_IDLE = os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE // 8 if sys.platform == "linux" else 0
_MOST_HELD = 128 << 20  # marking a block as free costs a tenth of what filling it does
_PATIENCE = 64  # a block is unmapped once so many requests have passed it over
_MOST_SPARE = 128 << 10

# By the request at which each became idle. A block may come back on any thread, even in the middle of
# `_take`, so there is no lock: whoever pops a block owns it.
_idle: dict[int, mmap.mmap] = {}
_clock = itertools.count()


def empty(dtype: torch.dtype, *shape: int) -> Tensor:
    """An uninitialised tensor."""
    return maker(dtype, shape)()


@functools.lru_cache(maxsize=1024)
def maker(dtype: torch.dtype, shape: tuple[int, ...]) -> Callable[[], Tensor]:
    """A function that does the work of `empty`. Its tensors start on a cache line."""
    size = math.prod(shape) * dtype.itemsize
    if size >= LEAST_POOLED:
        return functools.partial(_pooled, dtype, shape, size)
    strides = [*itertools.accumulate((max(n, 1) for n in shape[:0:-1]), operator.mul, initial=1)]
    return functools.partial(empty_on_cpu, shape, tuple(strides[::-1][: len(shape)]), dtype)


def _pooled(dtype: torch.dtype, shape: tuple[int, ...], size: int) -> Tensor:
    if (block := _take(size + _HUGE_PAGE)) is None:
        return torch.empty(shape, dtype=dtype, device="cpu")
    whole = numpy.frombuffer(block, numpy.uint8)
    holder = whole[-whole.ctypes.data % _HUGE_PAGE :][:size]
    weakref.finalize(holder, _give_back, block).atexit = False
    return torch.frombuffer(holder, dtype=dtype).resize_(shape)


class _Spare(threading.local):
    def __init__(self) -> None:
        words = array("q", bytes(_MOST_SPARE))
        self.block = words, words.buffer_info()[0]


_spare = _Spare()


def scratch(size: int) -> tuple[object, int]:
    """The owner and the address of so many bytes, until this thread asks again."""
    if size <= _MOST_SPARE:
        return _spare.block
    tensor = empty(torch.uint8, size)
    return tensor, tensor.data_ptr()


def _take(size: int) -> mmap.mmap | None:
    now, fitting = next(_clock), []
    for since, block in _idle.copy().items():
        if size <= len(block) <= 1.5 * size:
            fitting.append((len(block), -since))
        elif since < now - 2 * _PATIENCE:  # the clock also ticks when a block comes back
            _idle.pop(since, None)
    for _, since in sorted(fitting):
        if (found := _idle.pop(-since, None)) is not None:
            return found
    try:  # with some room, since mini-batches differ a little in size
        block = mmap.mmap(-1, -(-(size + size // 8) // _HUGE_PAGE) * _HUGE_PAGE, mmap.MAP_PRIVATE)
    except (OSError, OverflowError):  # torch's allocator says what is wrong
        _idle.clear()
        return None
    _advise(block, "MADV_HUGEPAGE")
    return block


def _give_back(block: mmap.mmap) -> None:
    is_held = len(block) + sum(map(len, _idle.copy().values())) <= _MOST_HELD
    if len(block) > _MOST_IDLE or not (is_held or _advise(block, "MADV_FREE")):
        return
    _idle[next(_clock)], room = block, _MOST_IDLE
    for since, other in reversed(_idle.copy().items()):
        room -= len(other)
        if room < 0:
            _idle.pop(since, None)


def _advise(block: mmap.mmap, advice: str) -> bool:
    with contextlib.suppress(OSError, AttributeError):
        block.madvise(getattr(mmap, advice))
        return True
    return False
