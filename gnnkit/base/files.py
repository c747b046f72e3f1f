"""Where gnnkit keeps files, and how it writes them."""

import os
import uuid
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """The folder for compiled kernels and downloads: GNNKIT_CACHE, or the user's cache."""
    if chosen := os.environ.get("GNNKIT_CACHE"):
        return Path(chosen).expanduser()
    try:
        return platformdirs.user_cache_path("gnnkit", appauthor=False, opinion=False)
    except RuntimeError:  # a container's user may have no home folder, and still needs kernels
        return Path(".cache", "gnnkit")


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that a reader sees all of it or none, whoever else is writing it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        temporary.write_bytes(content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
