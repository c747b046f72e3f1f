"""The file being written: under a temporary name, with its arrays checksummed as they arrive."""

import contextlib
import hashlib
import tempfile
from pathlib import Path
from typing import Any

import torch

from gnnkit.base import replacing

from . import format
from .io import bytes_of, write_at


class Section:
    """The space of one array, which is filled from its start."""

    def __init__(self, descriptor: int, offset: int, dtype: str, shape: list[int]) -> None:
        self._descriptor, self._offset, self._dtype, self._shape = descriptor, offset, dtype, shape
        self._written = 0
        self._hash = hashlib.sha256()
        self._checksums = bytearray()

    def append(self, content: Any) -> None:
        rest, block = bytes_of(content), format.BLOCK_BYTES
        write_at(self._descriptor, self._offset + self._written, rest)
        while rest:
            part = rest[: block - self._written % block]
            self._hash.update(part)
            self._written, rest = self._written + len(part), rest[len(part) :]
            if self._written % block == 0:
                self._checksums += self._hash.digest()
                self._hash = hashlib.sha256()

    def finish(self) -> dict[str, Any]:
        """Pad it, and give its entry in the index."""
        self.append(bytes(format.padded(self._written) - self._written))
        if self._written % format.BLOCK_BYTES:
            self._checksums += self._hash.digest()
        checksums = torch.tensor(self._checksums, dtype=torch.uint8, device="cpu")
        return {"dtype": self._dtype, "shape": self._shape, "offset": self._offset, "checksums": checksums}


class Output:
    """The store appears when `cleanup` closes without an error."""

    def __init__(self, path: Path, cleanup: contextlib.ExitStack) -> None:
        self._path, self._cleanup, self._end = path, cleanup, format.HEADER_BYTES
        _check_replaceable(path)
        self._file = cleanup.enter_context(replacing(path))

    def scratch(self) -> Any:
        """A nameless file beside the store, since the usual temporary folder may be small or in memory."""
        return self._cleanup.enter_context(tempfile.TemporaryFile(dir=self._path.parent, buffering=0))

    def section(self, dtype: str, shape: list[int]) -> Section:
        section = Section(self._file.fileno(), self._end, dtype, shape)
        self._end += format.padded(torch.Size(shape).numel() * getattr(torch, dtype).itemsize)
        return section

    def finish(self, tree: dict[str, Any]) -> None:
        format.write_index(self._file.fileno(), self._end, tree)
        _check_replaceable(self._path)  # again, as building may have taken hours


def _check_replaceable(path: Path) -> None:
    if path.is_dir():
        raise OSError("it is a folder, and a graph store is one file; name a file")
    if path.exists() and not (path.is_file() and (not path.stat().st_size or format.is_store(path))):
        raise OSError("it exists and is not a graph store; remove it or choose another name")
