"""Replace a file durably, and clear away what killed writers left."""

import contextlib
import os
import stat
import sys
import time
import uuid
from collections.abc import Sequence
from pathlib import Path

_LEFTOVER = ".gnnkit-" + "[0-9a-f]" * 32 + ".tmp"
ATTEMPTS = 8
_STALE_SECONDS = 3600


def replace(path: Path, parts: Sequence[bytes | memoryview]) -> None:
    """Write beside `path`, flush to the disk and rename. A link is followed, and permissions are kept."""
    path = Path(os.path.realpath(path))
    mode = path.stat().st_mode if path.exists() else None
    if mode is not None and not stat.S_ISREG(mode):
        raise OSError(f"it is {'a folder' if stat.S_ISDIR(mode) else 'a device or pipe'}; name a file")
    if not path.parent.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    sweep(path.parent)
    for attempt in range(1, ATTEMPTS + 1):
        try:
            _write_and_rename(path, parts, mode)
            break
        except FileNotFoundError:  # another writer's sweep took ours just before we locked it
            if attempt == ATTEMPTS:
                raise
    flush_folder(path.parent)


def flush_folder(folder: Path) -> None:
    with contextlib.suppress(OSError):  # not every system can
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def temporary_beside(path: Path) -> Path:
    """A new name that `sweep` will know."""
    return path.with_name(f".gnnkit-{uuid.uuid4().hex}.tmp")


def _write_and_rename(path: Path, parts: Sequence[bytes | memoryview], mode: int | None) -> None:
    temporary = temporary_beside(path)
    try:
        with temporary.open("xb") as file:
            with contextlib.suppress(OSError):
                take_lock(file.fileno())
            if mode is not None:
                with contextlib.suppress(OSError):
                    temporary.chmod(stat.S_IMODE(mode))
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # which cannot rename an open file
                file.close()
            temporary.replace(path)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def take_lock(descriptor: int) -> None:
    """The lock ends with its process. Windows needs none, as it will not delete an open file."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


def sweep(folder: Path) -> None:
    for leftover in folder.glob(_LEFTOVER):
        with contextlib.suppress(OSError):
            if leftover.is_file() and _is_abandoned(leftover):
                leftover.unlink()


def _is_abandoned(leftover: Path) -> bool:
    with leftover.open("rb") as file:
        try:
            take_lock(file.fileno())
        except BlockingIOError:
            return False
        except OSError:  # a file system without locks
            return time.time() - leftover.stat().st_mtime > _STALE_SECONDS
    return True
