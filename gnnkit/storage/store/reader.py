"""An open store file: its checked blocks, and its arrays as mapped or owned tensors."""

import contextlib
import errno
import hashlib
import os
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy
import torch
from torch import Tensor

from gnnkit.base import FileError, cache_folder, write_atomically

from ..failures import check_regular, reading
from .format import CHECKSUM_BYTES, Array, damaged, padded, read_index
from .io import is_hole, map_privately, read_at

# Opening reads a field whole up to this size, which takes seconds, and a sample of a larger one.
# That one is read whole when it is first used.
WHOLE_BYTES = 2**32
SAMPLED_BLOCKS = 64
_PAGE_FILE_TOO_SMALL = 1455  # Windows' error, which Python does not count as ENOMEM

Stamp = tuple[int, ...]


class Reader:
    """All checks read through the descriptor, so a bad file gives an error where a mapping would crash."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._whole: set[int] = set()  # the offsets of the large fields that were read in full
        with reading(path):
            check_regular(path, "a graph store is one file")
            self._descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
            weakref.finalize(self, os.close, self._descriptor).atexit = False
            self.stamp = self._stamp()
            self.index = read_index(path, self._descriptor)
            self._mapping = self._mapped_file()

    def _stamp(self) -> Stamp:
        found = os.fstat(self._descriptor)
        return found.st_size, found.st_mtime_ns, found.st_dev, found.st_ino

    def _mapped_file(self) -> numpy.ndarray:
        size = self.stamp[0]
        try:
            return numpy.frombuffer(map_privately(self._descriptor, size), numpy.uint8)
        except ValueError as error:
            raise damaged(self.path, "it was cut short while it was being opened") from error
        except OSError as error:
            if error.errno != errno.ENOMEM and getattr(error, "winerror", None) != _PAGE_FILE_TOO_SMALL:
                raise
            raise FileError(
                f"cannot map the {size:,} bytes of {self.path}: the system limits virtual memory. Raise "
                "ulimit -v and -d, set vm.overcommit_memory to 0, or enlarge the page file"
            ) from error

    def mapped(self, array: Array) -> Tensor:
        return _tensor(array, self._mapping[array.offset : array.offset + array.size])

    def loaded(self, array: Array) -> Tensor:
        """A checked copy of what the file holds."""
        content = torch.empty(padded(array.size), dtype=torch.uint8, device="cpu").numpy()
        for start, block in self._blocks(array, self._starts(array)):
            content[start : start + len(block)] = numpy.frombuffer(block, numpy.uint8)
        return _tensor(array, content[: array.size])

    def check_unchanged(self) -> None:
        """One system call, unless something wrote into the open file. A rename over it does no harm."""
        with reading(self.path):
            stamp = self._stamp()
        if stamp != self.stamp:
            self.check_index()
            self.check_arrays()
            self.stamp, self._whole = stamp, set()

    def check_index(self) -> None:
        with reading(self.path):
            if read_index(self.path, self._descriptor).digest != self.index.digest:
                raise FileError(f"{self.path} was overwritten while it was open; open it again")

    def check_arrays(self, everything: bool = False) -> None:
        index = self.index
        self._check_pointers()
        self._check_range(index.sources, index.num_nodes)
        if index.edge_ids is not None:
            self._check_range(index.edge_ids, index.num_edges)
        for array in index.fields:
            starts = self._starts(array)
            if array.size <= WHOLE_BYTES:
                self._check_blocks(array, starts)
            elif everything:
                self._check_large(array)
            else:
                places = {i * (len(starts) - 1) // (SAMPLED_BLOCKS - 1) for i in range(SAMPLED_BLOCKS)}
                self._check_blocks(array, [starts[place] for place in sorted(places)])

    def check_before_use(self, array: Array) -> None:
        """Read a large field in full, unless some process has since the file was last written."""
        if array.size > WHOLE_BYTES and array.offset not in self._whole:
            if not os.path.exists(self._receipt(array)):
                self._check_large(array)
            self._whole.add(array.offset)

    def _check_large(self, array: Array) -> None:
        receipt = self._receipt(array)
        with contextlib.suppress(OSError):  # if this check fails, an older one must not count
            receipt.unlink()
        self._whole.discard(array.offset)
        self._check_blocks(array, self._without_blank_holes(array))
        self._whole.add(array.offset)
        with contextlib.suppress(OSError):
            write_atomically(receipt, b"")

    def _receipt(self, array: Array) -> Path:
        # A copy can be given the old modification time and land on the old inode, but not with its ctime.
        with reading(self.path):
            key = self.index.digest, array.offset, self._stamp(), os.fstat(self._descriptor).st_ctime_ns
        return cache_folder() / "stores" / hashlib.sha256(repr(key).encode()).hexdigest()

    def _without_blank_holes(self, array: Array) -> Iterator[int]:
        """The blocks to read: not those that should be zeros and that a sparse file leaves out."""
        step = self.index.block_bytes
        blank = hashlib.sha256(bytes(step)).digest()
        for number, start in enumerate(self._starts(array)):
            is_blank = array.checksums.startswith(blank, number * CHECKSUM_BYTES)
            if not (is_blank and is_hole(self._descriptor, array.offset + start, step)):
                yield start

    def _check_blocks(self, array: Array, starts: Iterable[int]) -> None:
        for _ in self._blocks(array, starts):
            pass

    def _check_pointers(self) -> None:
        last = None
        for values in self._values(self.index.ptr):
            if (values[0] != 0 if last is None else values[0] < last) or (values[1:] < values[:-1]).any():
                raise damaged(self.path, "ptr does not rise from 0")
            last = values[-1]
        if last != self.index.num_edges:
            raise damaged(self.path, f"ptr ends at {last}, but there are {self.index.num_edges} edges")

    def _check_range(self, array: Array, limit: int) -> None:
        for values in self._values(array):
            for value in (int(values.min()), int(values.max())):
                if not 0 <= value < limit:
                    raise damaged(self.path, f"{array.label} holds {value}, outside 0 to {limit - 1}")

    def _values(self, array: Array) -> Iterator[numpy.ndarray]:
        for start, block in self._blocks(array, self._starts(array)):
            yield numpy.frombuffer(memoryview(block)[: array.size - start], f"<i{array.dtype.itemsize}")

    def _starts(self, array: Array) -> range:
        return range(0, array.size, self.index.block_bytes)

    def _blocks(self, array: Array, starts: Iterable[int]) -> Iterator[tuple[int, bytes]]:
        step = self.index.block_bytes
        for start in starts:
            with reading(self.path):
                block = read_at(self._descriptor, array.offset + start, min(step, padded(array.size) - start))
            place = start // step * CHECKSUM_BYTES
            if hashlib.sha256(block).digest() != array.checksums[place : place + CHECKSUM_BYTES]:
                raise damaged(
                    self.path, f"the checksum of {array.label} fails in the block at byte {start:,}"
                )
            if array.dtype is torch.bool and numpy.frombuffer(block, numpy.uint8).max() > 1:
                raise damaged(self.path, f"{array.label} holds a boolean that is neither 0 nor 1")
            yield start, block


def _tensor(array: Array, content: numpy.ndarray) -> Tensor:
    with torch.inference_mode(False):
        if not array.size:
            return torch.empty(array.shape, dtype=array.dtype, device="cpu")
        return torch.from_numpy(content).view(array.dtype).view(array.shape)
