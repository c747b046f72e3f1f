"""Reading, writing and mapping a file at given offsets."""

import errno
import mmap
import os
import platform
import sys
import threading
from typing import Any

import numpy

_seeking = threading.Lock()


def read_at(descriptor: int, offset: int, size: int) -> bytes:
    """Unlike touching a mapping, this survives a failing disk or a file that was cut short."""
    parts = []
    while size:
        if sys.platform == "win32":
            with _seeking:  # a loader's threads share the file's position
                os.lseek(descriptor, offset, os.SEEK_SET)
                part = os.read(descriptor, min(size, 2**30))
        else:  # a forked worker shares the file's position
            part = os.pread(descriptor, min(size, 2**30), offset)
        if not part:
            raise OSError(errno.EIO, "it ends too soon")
        parts.append(part)
        offset, size = offset + len(part), size - len(part)
    return b"".join(parts)


def read_items(descriptor: int, dtype: numpy.dtype, start: int, count: int) -> numpy.ndarray:
    return numpy.frombuffer(read_at(descriptor, start * dtype.itemsize, count * dtype.itemsize), dtype)


def bytes_of(content: Any) -> memoryview:
    if isinstance(content, numpy.ndarray):
        content = numpy.ascontiguousarray(content).reshape(-1).view(numpy.uint8)
    return memoryview(content)


def write_at(descriptor: int, offset: int, content: Any) -> None:
    rest = bytes_of(content)
    os.lseek(descriptor, offset, os.SEEK_SET)
    while rest:
        rest = rest[os.write(descriptor, rest[: 2**30]) :]


def map_privately(descriptor: int, size: int) -> mmap.mmap:
    """Copy-on-write: torch has no read-only tensors, and a write to a read-only page kills the process."""
    if sys.platform == "linux":
        # Without this flag, Linux refuses a private mapping larger than memory. Python names it from 3.13.
        unreserved = getattr(mmap, "MAP_NORESERVE", 0x40 if platform.machine().startswith("ppc") else 0x4000)
        return mmap.mmap(descriptor, size, flags=mmap.MAP_PRIVATE | unreserved)
    return mmap.mmap(descriptor, size, access=mmap.ACCESS_COPY)


def is_hole(descriptor: int, offset: int, size: int) -> bool:
    """Whether the system says that it stores nothing for these bytes, which then read as zeros."""
    try:
        return os.lseek(descriptor, offset, os.SEEK_DATA) >= offset + size
    except (AttributeError, OSError):
        return False
