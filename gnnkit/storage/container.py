"""The file around a tree: its header, version and checksum. The format: docs/internals/formats.md."""

import hashlib
import json
import os
import re
from collections.abc import Container
from pathlib import Path
from typing import Any, BinaryIO

from gnnkit.base import FileError, FilePath, as_path, replacing

from .failures import check_regular, checking, damaged, reading, too_new, writing
from .tree import pack, unpack

VERSION = 1
_HEADER_LIMIT = 100_000_000  # safetensors' own
_BLANK = b"0" * 64
_CHECKSUM = re.compile(rb'"gnnkit\.sha256":"([0-9a-f]{64})"')
_KIND = re.compile(rb'"gnnkit\.kind":"(\w+)"')
_METADATA_BYTES = 1024  # it opens the header
_PICKLES = (b"PK\x03\x04", b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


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
    with writing(path), replacing(path) as file:
        file.writelines([before, _digest(before, after), after])


def kind_of(path: Path) -> str | None:
    """The kind that a file says it holds, damaged or not."""
    with path.open("rb") as file:
        found = _KIND.search(file.read(_METADATA_BYTES))
    return found[1].decode() if found else None


def check_replaceable(path: FilePath, kinds: Container[str]) -> None:
    """Raise if writing would destroy anything but an empty file or one of these kinds."""
    path = as_path(path)
    with writing(path):
        if not path.is_file() or not path.stat().st_size:
            return
        kind = kind_of(path)
    if kind is None or kind not in kinds:
        what = "is not a file that gnnkit saved" if kind is None else f"is a saved {kind!r} file"
        raise FileError(f"cannot write {path}: it exists and {what}; remove it or choose another name")


def read(path: FilePath) -> tuple[str, Any]:
    """The kind and the tree that `write` was given. Tensors are on the CPU and own their memory."""
    import safetensors

    path = as_path(path)
    kind, content = _verified(path)
    with checking(path):
        entries = {name: entry["data"] for name, entry in safetensors.deserialize(content)}
        del content
        return kind, unpack(entries)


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
        raise too_new(path, version, VERSION, is_whole)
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
