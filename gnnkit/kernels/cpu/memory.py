"""Allocate the kernels' outputs.

The system provides a large allocation as fresh pages, and faulting those in takes as long as a kernel takes
to fill them. So on Linux, large outputs come from a pool of huge-page mappings, and return to it when their
tensor is freed. Idle mappings beyond `_MOST_HELD` bytes are marked with MADV_FREE, which lets the system
reclaim them.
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
_MOST_HELD = 128 << 20  # idle bytes kept without MADV_FREE, which costs a tenth of filling the block
_PATIENCE = 64  # an idle block is unmapped once this many requests have not fitted it
_MOST_SPARE = 128 << 10  # bytes in each thread's scratch buffer

# By the request at which each became idle. A block may come back on any thread, even in the middle of
# `_take`, so there is no lock: whoever pops a block owns it.
_idle: dict[int, mmap.mmap] = {}
_clock = itertools.count()


def empty(dtype: torch.dtype, *shape: int) -> Tensor:
    """An uninitialised tensor."""
    return maker(dtype, shape)()


@functools.lru_cache(maxsize=1024)
def maker(dtype: torch.dtype, shape: tuple[int, ...]) -> Callable[[], Tensor]:
    """A function that allocates an uninitialised tensor of this kind, aligned to a cache line."""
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
    """Scratch memory, valid until this thread's next call: an object to keep alive, and the address."""
    if size <= _MOST_SPARE:
        return _spare.block
    tensor = empty(torch.uint8, size)
    return tensor, tensor.data_ptr()


def _take(size: int) -> mmap.mmap | None:
    """The smallest idle mapping that fits without much waste, or a new one. None if mapping fails."""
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
