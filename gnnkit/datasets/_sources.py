"""Find a data set's files: in GNNKIT_DATA, in the user's cache, or by downloading them."""

import hashlib
import io
import os
import zipfile
from collections.abc import Mapping
from pathlib import Path

from gnnkit._files import cache_folder, write_atomically

from ._download import download


class DatasetError(OSError):
    """A data set's files are missing, cannot be downloaded, or are damaged."""


def _local(folder: str) -> Path | None:
    root = os.environ.get("GNNKIT_DATA")
    return Path(root).expanduser() / folder if root else None


def _cache(folder: str) -> Path:
    return cache_folder() / "datasets" / folder


def find(folder: str, *names: str) -> Path | None:
    """The first of these files or folders that is already on this machine."""
    paths = (place / name for place in (_local(folder), _cache(folder)) if place for name in names)
    return next((path for path in paths if os.path.exists(path)), None)


def fetch(folder: str, url: str, checksums: Mapping[str, str | None]) -> dict[str, Path]:
    """The path of each file in `checksums`, which gives its SHA-256 where that is known."""
    local, cache = _local(folder), _cache(folder)
    paths = {name: local / name for name in checksums if local and (local / name).is_file()}
    missing = [name for name in checksums if name not in paths]
    for position, name in enumerate(missing):
        paths[name] = cache / name
        try:
            if not paths[name].is_file() or not _matches(paths[name].read_bytes(), checksums[name]):
                write_atomically(paths[name], _checked(download(url + name, name), name, checksums[name]))
        except (OSError, ValueError) as error:
            needed = [name, *(n for n in missing[position + 1 :] if not (cache / n).is_file())]
            place = local or f"{cache}, or in {folder}/ under a folder that GNNKIT_DATA names"
            raise DatasetError(
                f"could not download {name} ({cause(error)}). Get {', '.join(needed)} from {url} and put "
                f"{'them' if len(needed) > 1 else 'it'} in {place}"
            ) from error
    return paths


def _matches(content: bytes, checksum: str | None) -> bool:
    return checksum is None or hashlib.sha256(content).hexdigest() == checksum


def _checked(content: bytes, name: str, checksum: str | None) -> bytes:
    if not _matches(content, checksum):
        raise ValueError("its checksum is wrong")
    # A proxy's login page, or a transfer that stopped early, would otherwise stay in the cache.
    if name.endswith((".zip", ".npz")) and not zipfile.is_zipfile(io.BytesIO(content)):
        raise ValueError("what the server sent is not a whole zip archive")
    return content


def cause(error: BaseException) -> str:
    """The innermost error, which is the one that says what happened, on one line."""
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return " ".join(str(error).split())[:300] or type(error).__name__
