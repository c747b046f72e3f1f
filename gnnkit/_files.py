"""Where gnnkit keeps files, and how it writes them."""

import os
import sys
import uuid
from pathlib import Path


def cache_folder() -> Path:
    """The folder for compiled kernels and downloads: GNNKIT_CACHE, or the user's cache."""
    if chosen := os.environ.get("GNNKIT_CACHE"):
        return Path(chosen).expanduser()
    usual = {"win32": "~/AppData/Local", "darwin": "~/Library/Caches"}.get(sys.platform, "~/.cache")
    chosen = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    return Path(os.path.expanduser(chosen or usual)) / "gnnkit"


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file so that a reader sees all of it or none, whoever else is writing it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        temporary.write_bytes(content)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
