"""Find a data set's files: in GNNKIT_DATA, in the user's cache, or by downloading them."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path

from gnnkit._files import cache_folder

_TIMEOUT_SECONDS = 20


class DatasetError(OSError):
    """A data set's files are missing, cannot be downloaded, or are damaged."""


def fetch(folder: str, url: str, checksums: Mapping[str, str | None]) -> dict[str, Path]:
    """The path of each file in `checksums`, which gives its SHA-256 where that is known."""
    root = os.environ.get("GNNKIT_DATA")
    local = Path(root).expanduser() / folder if root else None
    cache = cache_folder() / "datasets" / folder
    paths = {name: local / name for name in checksums if local and (local / name).is_file()}
    missing = [name for name in checksums if name not in paths]
    for position, name in enumerate(missing):
        try:
            paths[name] = _download(url + name, cache / name, checksums[name])
        except (OSError, ValueError) as error:  # pooch reports a wrong checksum as a ValueError
            cause = "its checksum is wrong" if "hash of downloaded" in str(error) else _cause(error)
            needed = [name, *(n for n in missing[position + 1 :] if not (cache / n).is_file())]
            place = local or f"{cache}, or in {folder}/ under a folder that GNNKIT_DATA names"
            raise DatasetError(
                f"could not download {name} ({cause}). Get {', '.join(needed)} from {url} and put "
                f"them in {place}"
            ) from error
    return paths


def _cause(error: BaseException) -> str:
    """The innermost error, which is the one that says what happened."""
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return " ".join(str(error).split()) or type(error).__name__


def _download(url: str, path: Path, checksum: str | None) -> Path:
    import pooch

    logger = pooch.get_logger()
    level = logger.level
    logger.setLevel(logging.WARNING)
    try:
        # pooch reuses a cached file whose checksum is right, and renames only a finished one.
        downloader = pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)
        return Path(pooch.retrieve(url, checksum, path.name, path.parent, downloader=downloader))
    finally:
        logger.setLevel(level)
