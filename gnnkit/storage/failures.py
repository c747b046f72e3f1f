"""The errors of reading and writing a saved file or a store."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from gnnkit.base import FileError, FilePath


def damaged(path: FilePath, cause: object, remake: str = "save") -> FileError:
    line = (str(cause).splitlines() or [type(cause).__name__])[0][:300]
    return FileError(f"{os.fspath(path)} is damaged: {line}. Restore it from a copy, or {remake} it again")


@contextlib.contextmanager
def checking(path: FilePath, remake: str = "save", part: str = "it") -> Iterator[None]:
    """Report any failure as damage: anyone can compute a checksum, so the content may be anything."""
    try:
        yield
    except (MemoryError, FileError):
        raise
    except Exception as error:
        cause = f"{part} lacks {error}" if isinstance(error, KeyError) else error
        raise damaged(path, cause, remake) from error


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


def check_regular(path: Path, fix: str) -> None:
    mode = path.stat().st_mode
    if not stat.S_ISREG(mode):  # opening a pipe would wait for ever
        what = "a folder" if stat.S_ISDIR(mode) else "a device or pipe"
        raise FileError(f"{path} is {what}; {fix}")


def too_new(path: Path, version: int, known: int, is_whole: bool = True, what: str = "format") -> FileError:
    return FileError(
        f"{path} {'has' if is_whole else 'is damaged or has'} {what} version {version}, newer than "
        f"the {known} that this gnnkit reads; upgrade gnnkit"
    )


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from error
