"""Read plain, gzipped and zipped files into memory, within limits. Nothing is extracted to disk."""

import contextlib
import gzip
import io
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ._sources import MAX_BYTES, DatasetError, cause

# Real tables shrink by well under this ratio, and deflate reaches about 1,000 on a run of one byte.
MAX_RATIO = 200
ANY_RATIO_BYTES = 2**27


@contextlib.contextmanager
def reading(label: object) -> Iterator[None]:
    """Name the file in any failure. A damaged archive can raise nearly anything."""
    try:
        yield
    except DatasetError:
        raise
    except Exception as error:
        reason = error.strerror if isinstance(error, OSError) and error.strerror else cause(error)
        raise DatasetError(f"{label} cannot be read ({reason})") from error


def check_bytes(label: object, size: int, limit: int | None = None, packed: int = sys.maxsize) -> None:
    """The one guard on what a file unpacks to: a limit, and a ratio to its `packed` size."""
    if size > (limit := limit or MAX_BYTES):
        raise DatasetError(f"{label} is over the limit of {limit:,} bytes, once unpacked")
    if size > max(ANY_RATIO_BYTES, MAX_RATIO * packed):
        raise DatasetError(
            f"{label} unpacks to over {MAX_RATIO} times its size, as a decompression bomb does. "
            "If you trust it, unpack it first"
        )


def _drained(label: object, stream: Any, packed: Callable[[], int], limit: int | None) -> bytes:
    """Read in pieces, since a pipe or a gzip file states no size. `packed` gives the bytes consumed."""
    content = io.BytesIO()
    while chunk := stream.read(2**22):
        check_bytes(label, content.tell() + len(chunk), limit, packed())
        content.write(chunk)
    return content.getvalue()


def _gunzipped(label: object, content: bytes, packed: int, limit: int | None = None) -> bytes:
    if not content.startswith(b"\x1f\x8b"):
        return content
    with gzip.GzipFile(fileobj=(used := io.BytesIO(content))) as stream:
        return _drained(label, stream, lambda: min(packed, used.tell()), limit)


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    """A file's content, unpacked if it is gzipped, whatever its name."""
    with reading(path), path.open("rb") as file:
        check_bytes(path, path.stat().st_size, limit)
        content = _drained(path, file, lambda: sys.maxsize, limit)
        return _gunzipped(path, content, len(content), limit)


class Bundle:
    """The files in a folder or in a zip archive, where they may lie inside one more folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._members: list[zipfile.ZipInfo] | None = None
        if not path.is_dir():
            with reading(path), zipfile.ZipFile(path) as archive:
                self._members = archive.infolist()
                check_bytes(path, sum(own.file_size for own in self._members), packed=path.stat().st_size)

    def _member(self, name: str) -> zipfile.ZipInfo | None:
        found = [m for m in self._members or () if name in (m.filename, m.filename.partition("/")[2])]
        if len(found) > 1:
            raise DatasetError(f"{self.path} holds {name} {len(found)} times; expected once")
        return found[0] if found else None

    def names(self) -> list[str]:
        """The names of the files, without their folders."""
        paths = self.path.iterdir() if self._members is None else (Path(m.filename) for m in self._members)
        return [path.name for path in paths if not path.name.startswith(".")]

    def __contains__(self, name: str) -> bool:
        return (self.path / name).is_file() if self._members is None else self._member(name) is not None

    def read(self, name: str) -> bytes:
        if name not in self:
            raise DatasetError(f"{self.path} has no {name}. Add that file, or get the whole set again")
        if (member := self._member(name)) is None:
            return read_bytes(self.path / name)
        with reading(self.path / name), zipfile.ZipFile(self.path) as archive:
            # The other methods unpack a whole block at once, whatever size the archive states.
            if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                raise ValueError("it is compressed by a method other than deflate")
            with archive.open(member) as stream:
                content = stream.read(member.file_size + 1)
            return _gunzipped(self.path / name, content, min(member.compress_size, self.path.stat().st_size))

    def require(self, holds: object, problem: str) -> None:
        if not holds:
            raise DatasetError(f"{self.path} is damaged: {problem}")
