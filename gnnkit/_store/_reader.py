"""An open store file: its checked blocks, and its arrays as mapped or owned tensors."""

import errno
import hashlib
import os
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy
import torch
from torch import Tensor

from gnnkit._archive import FileError
from gnnkit._archive._failures import check_regular, reading

from ._format import CHECKSUM_BYTES, Array, damaged, padded, read_index
from ._io import map_privately, read_at

# Opening reads a field whole up to this size, which takes seconds, and a sample of a larger one.
WHOLE_BYTES = 2**32
SAMPLED_BLOCKS = 64

Stamp = tuple[int, ...]


class Reader:
    """All checks read through the descriptor, so a bad file gives an error where a mapping would crash."""

    def __init__(self, path: Path) -> None:
        self.path = path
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
            if error.errno != errno.ENOMEM:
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
            self.stamp = stamp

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
            chosen: Iterable[int] = starts
            if array.size > WHOLE_BYTES and not everything:
                last = len(starts) - 1
                chosen = sorted({starts[i * last // (SAMPLED_BLOCKS - 1)] for i in range(SAMPLED_BLOCKS)})
            for _ in self._blocks(array, chosen):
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
