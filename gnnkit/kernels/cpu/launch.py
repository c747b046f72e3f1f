"""Run a compiled kernel on torch's own thread pool.

Kernels therefore obey `torch.set_num_threads`, release the GIL and survive a fork, on one thread.
"""

import ctypes
import functools
import os
import threading
import warnings
from array import array
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .compiler import Loop, kernel

NAMES = {
    getattr(torch, name): name
    for name in ["float16", "bfloat16", "float32", "float64", "uint8", "int8", "int16", "int32", "int64"]
}

# Waking a second thread costs about as much as touching this many elements, as torch too assumes.
_GRAIN, _PIECE = 1 << 15, 1 << 18
_LEAST_PIECES = 8  # below this, dealing costs more than it evens out
_LIBRARIES = ("libtorch_cpu.so", "libtorch_cpu.dylib", "torch_cpu.dll")
_callable = functools.cache(ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p))


class _Thread(threading.local):
    is_alone = False


_thread = _Thread()
if hasattr(os, "register_at_fork"):  # a child would wait for ever for its parent's OpenMP threads
    os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))


def work_alone() -> None:
    """Keep this thread's kernels on it. A background thread would otherwise start a team of its own."""
    _thread.is_alone = True


def thread_count() -> int:
    return 1 if _thread.is_alone else torch.get_num_threads()


def _serial_for(begin: int, end: int, grain: int, loop: int, block: int) -> None:
    _callable(loop)(begin, end, block)


@functools.cache
def _parallel_for() -> Callable[[int, int, int, int, int], object]:
    for name in _LIBRARIES:
        try:
            function = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / name)).torch_parallel_for
        except (OSError, AttributeError):
            continue
        function.argtypes = [ctypes.c_int64] * 3 + [ctypes.c_void_p] * 2
        return function
    warnings.warn(
        "this torch build does not export torch_parallel_for, so gnnkit's CPU kernels run on one thread",
        RuntimeWarning,
        stacklevel=2,
    )
    return _serial_for


def launch(loop: int, tasks: int, cost: int | None, *args: int) -> "array[int]":
    """Call ``loop(begin, end, args)`` on disjoint ranges that cover `tasks`.

    `cost` is about how many elements one task touches, or None for a loop that cannot be split.
    The caller keeps every tensor whose address is in `args` alive. Returns the argument block, where
    a kernel may leave results.
    """
    block = array("q", args)
    if cost is not None and tasks > 1 and tasks * (cost + 4) > _GRAIN and not _thread.is_alone:
        _parallel_for()(0, tasks, _GRAIN // (cost + 4) + 1, loop, block.buffer_info()[0])
    elif tasks > 0:
        _callable(loop)(0, tasks, block.buffer_info()[0])
    return block


@kernel
def _deal() -> Loop:
    from . import vector as v

    unpack = v.arguments(int, int, int, int, int)

    def loop(begin: int, end: int, args: Any) -> None:
        _, inner, block, tasks, step = unpack(args)
        first = v.take_ticket(args) * step
        while first < tasks:
            v.call(inner, (first, min(first + step, tasks), block))
            first = v.take_ticket(args) * step

    return loop


def launch_balanced(loop: int, tasks: int, cost: int, *args: int) -> "array[int]":
    """Like `launch`, but threads take small ranges as they become free.

    torch gives each thread one equal range, which waits for the slowest core and for the range
    with the most cache misses.
    """
    pieces = tasks * (cost + 4) // _PIECE
    if pieces < _LEAST_PIECES or not 1 < (threads := torch.get_num_threads()) < pieces:
        return launch(loop, tasks, cost, *args)
    block, step = array("q", args), -(-tasks // min(pieces, 32 * threads))
    launch(_deal(), threads, _GRAIN, 0, loop, block.buffer_info()[0], tasks, step)
    return block


def address(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def readable(tensor: Tensor) -> Tensor:
    """`tensor` with its values really in memory, whatever its strides."""
    if tensor.data_ptr() and not tensor.is_neg():
        return tensor
    if tensor.is_neg() or tensor._is_zerotensor():  # lazy views that autograd and conj make
        return torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu").copy_(tensor)
    if tensor.numel():
        raise RuntimeError(f"a tensor of shape {list(tensor.shape)} has had its storage freed")
    return tensor


def dense(tensor: Tensor) -> Tensor:
    return (tensor if tensor.data_ptr() and not tensor.is_neg() else readable(tensor)).contiguous()
