"""The one atomic writer, which also clears away what killed writers left."""

import contextlib
import gc
import os
import stat
import sys
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

_LEFTOVER = ".gnnkit-" + "[0-9a-f]" * 32 + ".tmp"
# Where there are no locks, age decides. Windows will not delete a file that is still open.
_STALE_SECONDS = 1 if sys.platform == "win32" else 3600
_PAUSES = [0.01, 0.02, 0.05, *[0.1] * 20]  # in seconds, while Windows refuses to replace a file


@contextlib.contextmanager
def replacing(path: Path, durable: bool = True) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` if the block ends well. A reader sees all of it or none.

    A link is followed, and permissions are kept. If `durable`, the file also survives a power cut.
    """
    path = Path(os.path.realpath(path))
    if path.exists() and not path.is_file():
        raise OSError(f"it is {'a folder' if path.is_dir() else 'a device or pipe'}; name a file")
    if not path.parent.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
    if durable:  # a cache's folder may hold thousands of files, too many to list for each entry
        _sweep(path.parent)
    with contextlib.ExitStack() as cleanup:
        while True:  # another writer's sweep may take the file just before it is locked
            temporary = path.with_name(f".gnnkit-{uuid.uuid4().hex}.tmp")
            cleanup.callback(_remove, temporary)
            file = cleanup.enter_context(temporary.open("xb"))
            if _lock(file) is not False and temporary.exists():
                break
        if sys.platform != "win32":  # where it would only copy "read-only", and the file could not be removed
            with contextlib.suppress(OSError):
                temporary.chmod(stat.S_IMODE(path.stat().st_mode))
        yield file
        file.flush()
        if durable:
            _flush(file.fileno())
        if sys.platform == "win32":  # which cannot rename an open file
            file.close()
            _replace_when_closed(temporary, path)
        else:
            temporary.replace(path)
        if durable:
            with contextlib.suppress(OSError):  # not every system can flush a folder
                cleanup.callback(os.close, folder := os.open(path.parent, os.O_RDONLY))
                _flush(folder)


def write_atomically(path: Path, content: bytes) -> None:
    """Write an entry of a cache, without waiting for the disk: a lost one can be made again."""
    with replacing(path, durable=False) as file:
        file.write(content)


def _flush(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # where fsync leaves the data in the drive's own cache
        import fcntl

        with contextlib.suppress(OSError):  # not every file system can do more
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def _replace_when_closed(temporary: Path, path: Path) -> None:
    """Windows refuses while either file is open, as it is for a moment in a reader or a virus scanner."""
    for attempt, pause in enumerate(_PAUSES):
        with contextlib.suppress(PermissionError):
            os.utime(temporary)  # now that it is closed, only its age keeps it from a sweep
            temporary.replace(path)
            return
        if not attempt:
            gc.collect()  # a store that is no longer used may still hold the file
        time.sleep(pause)
    raise PermissionError(
        "it is open or read-only, and Windows does not replace such a file; close it or choose another name"
    )


def _lock(file: BinaryIO) -> bool | None:
    """Whether the lock was free, or None where there are no locks. It ends with its process."""
    if sys.platform == "win32":
        return None
    import fcntl

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    return True


def _sweep(folder: Path) -> None:
    for leftover in filter(os.path.isfile, folder.glob(_LEFTOVER)):
        with contextlib.suppress(OSError):
            with leftover.open("rb") as file:
                if is_free := _lock(file):
                    leftover.unlink()  # under the lock, so that a writer who gets it next finds the name gone
            if is_free is None and time.time() - leftover.stat().st_mtime > _STALE_SECONDS:
                leftover.unlink()


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        path.unlink()
