"""The file around a tree: its header, version and checksum. docs/files.md gives the format."""

import contextlib
import hashlib
import json
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

from gnnkit._errors import InputError, InputTypeError, describe

from ._replace import replace
from ._tree import pack, unpack

FilePath = str | os.PathLike[str]

VERSION = 1
_HEADER_LIMIT = 100_000_000  # safetensors' own
_BLANK = b"0" * 64
_CHECKSUM = re.compile(rb'"gnnkit\.sha256":"([0-9a-f]{64})"')
_PICKLES = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


class FileError(OSError):
    """A saved file is missing, damaged, foreign or too new, or cannot be written."""


def damaged(path: FilePath, cause: object) -> FileError:
    line = (str(cause).splitlines() or [type(cause).__name__])[0][:300]
    return FileError(f"{os.fspath(path)} is damaged: {line}. Restore it from a copy, or save it again")


def write(path: FilePath, kind: str, tree: Any) -> None:
    """Replace the file at `path`, so that a kill at any moment leaves the old or the new one whole.

    A value that cannot be stored is an InputError that calls the root of the tree `kind`.
    """
    import safetensors.torch

    path = as_path(path)
    metadata = {
        "format": "pt",
        "gnnkit.version": str(VERSION),
        "gnnkit.kind": kind,
        "gnnkit.sha256": _BLANK.decode(),
    }
    content = safetensors.torch.save(pack(tree, kind), metadata)
    before, _, after = _around_checksum(content)
    try:
        replace(path, [before, _digest(before, after), after])
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from error


def read(path: FilePath) -> tuple[str, Any]:
    """The kind and the tree that `write` was given. Tensors are on the CPU and own their memory."""
    import safetensors

    path = as_path(path)
    kind, content = _verified(path)
    try:
        entries = {name: entry["data"] for name, entry in safetensors.deserialize(content)}
        del content
        return kind, unpack(entries)
    except MemoryError:
        raise
    except Exception as error:  # anyone can compute a checksum, so the content may be anything
        raise damaged(path, error) from error


def as_path(path: Any) -> Path:
    if not isinstance(path, (str, os.PathLike)):
        raise InputTypeError(f"path is {describe(path)}; expected a file name")
    name = os.fsdecode(path)
    if not name or "\0" in name:
        raise InputError(f"path is {name!r}; expected a file name")
    return Path(os.path.expanduser(name))


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Raise the system's errors as a `FileError` that names the file."""
    try:
        yield
    except FileError:
        raise
    except FileNotFoundError as error:
        raise FileError(f"{path} does not exist; check the name") from error
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from error


def check_regular(path: Path, mend: str) -> None:
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode):  # opening a pipe would wait for ever
        what = "a folder" if stat.S_ISDIR(mode) else "a device or pipe"
        raise FileError(f"{path} is {what}; {mend}")


def _verified(path: Path) -> tuple[str, bytes]:
    with reading(path):
        check_regular(path, "name a file that gnnkit saved")
        # Not mapped into memory: the process would die if another one truncated the file.
        with path.open("rb", buffering=0) as file:
            version, kind = _identity(path, file)
            file.seek(0)
            content = file.readall()
    before, checksum, after = _around_checksum(content)
    is_whole = checksum == _digest(before, after)
    if version > VERSION:
        raise FileError(
            f"{path} {'has' if is_whole else 'is damaged or has'} format version {version}, newer than "
            f"the {VERSION} that this gnnkit reads; upgrade with: pip install --upgrade gnnkit"
        )
    if not is_whole:
        raise damaged(path, "its checksum does not match, so it was cut short or altered")
    return kind, content


def _identity(path: Path, file: BinaryIO) -> tuple[int, str]:
    """The version and kind, from the header alone: a foreign file may be very large."""
    start = file.read(9)
    if len(start) < 9:
        raise damaged(path, f"it has only {len(start)} bytes")
    size = int.from_bytes(start[:8], "little")
    if start[8:] != b"{" or not 2 <= size <= _HEADER_LIMIT:
        if start.startswith(_PICKLES) and size > _HEADER_LIMIT:
            raise FileError(
                f"{path} looks like a pickle or zip file, such as torch.save writes, and gnnkit opens "
                "neither. If you trust it, read it with torch.load and write it with gnnkit.save"
            )
        raise FileError(f"{path} is not a file that gnnkit saved, or its first bytes are damaged")
    if 8 + size > os.fstat(file.fileno()).st_size:
        raise damaged(path, "it ends inside its header")
    text = b"{" + file.read(size - 1)
    try:
        header = json.loads(text.decode())
    except (ValueError, RecursionError) as error:
        raise damaged(path, "its header is not JSON") from error
    if b'"gnnkit.' not in text:
        raise FileError(
            f"{path} is a safetensors file that gnnkit did not save; read it with safetensors.torch.load_file"
        )
    metadata = header.get("__metadata__")
    version, kind = (
        metadata.get(f"gnnkit.{key}") if isinstance(metadata, dict) else None for key in ("version", "kind")
    )
    if not (isinstance(version, str) and re.fullmatch("[1-9][0-9]{0,8}", version) and isinstance(kind, str)):
        raise damaged(path, "its header gives no format version and kind")
    return int(version), kind


def _around_checksum(content: bytes) -> tuple[memoryview, bytes, memoryview]:
    found = _CHECKSUM.search(content, 8, 8 + min(int.from_bytes(content[:8], "little"), _HEADER_LIMIT))
    start, end = found.span(1) if found else (0, 0)
    return memoryview(content)[:start], content[start:end], memoryview(content)[end:]


def _digest(before: memoryview, after: memoryview) -> bytes:
    digest = hashlib.sha256(before)
    digest.update(_BLANK)
    digest.update(after)
    return digest.hexdigest().encode()
