"""The paths that users give, and where gnnkit keeps files of its own."""

import os
from pathlib import Path
from typing import Any

from .errors import InputError, InputTypeError, describe

FilePath = str | os.PathLike[str]


def cache_folder() -> Path:
    """The folder for compiled kernels and downloads: GNNKIT_CACHE, or the user's cache."""
    if chosen := os.environ.get("GNNKIT_CACHE"):
        return Path(chosen).expanduser()
    import platformdirs  # here, so that `make gpu` can do without it

    try:
        return platformdirs.user_cache_path("gnnkit", appauthor=False, opinion=False)
    except RuntimeError:  # a container's user may have no home folder, and still needs kernels
        return Path(".cache", "gnnkit")


def as_path(path: Any, name: str = "path") -> Path:
    if not isinstance(path, (str, os.PathLike)):
        raise InputTypeError(f"{name} is {describe(path)}; expected a file name")
    text = os.fsdecode(path)
    if not text or "\0" in text:
        raise InputError(f"{name} is {text!r}; expected a file name")
    return Path(os.path.expanduser(text))
