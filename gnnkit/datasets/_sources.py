"""Find a data set's files: in GNNKIT_DATA, in the user's cache, or by downloading them."""

import os
import zipfile
from pathlib import Path
from types import SimpleNamespace

from gnnkit._files import cache_folder

from ._checksums import SHA256

MAX_BYTES = 2**30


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


def fetch(folder: str, url: str, *names: str) -> list[Path]:
    """The path of each file. One in the cache must match its checksum, or it is downloaded again."""
    import pooch

    local, cache, paths = _local(folder), _cache(folder), []
    store = pooch.create(cache, url, registry={name: SHA256.get(name) for name in names})
    for name in names:
        try:
            own = local / name if local and (local / name).is_file() else None
            paths.append(own or Path(store.fetch(name, downloader=download)))
        except (OSError, ValueError) as error:
            needed = [other for other in names if other == name or not find(folder, other)]
            place = local or f"{cache}, or in {folder}/ under a folder that GNNKIT_DATA names"
            raise DatasetError(
                f"could not download {name} ({cause(error)}). Get {', '.join(needed)} from {url} and put "
                f"{'them' if len(needed) > 1 else 'it'} in {place}"
            ) from error
    return paths


def download(url: str, file: str, store: object) -> None:
    """Fill pooch's temporary file, within the size limit and with a progress bar."""
    import pooch
    from rich import console, progress

    def update(_: int) -> None:
        if max(meter.total, size := os.path.getsize(file)) > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES:,} bytes")
        bar.update(task, completed=size, total=meter.total or None)

    meter = SimpleNamespace(total=0, update=update, reset=lambda: None, close=lambda: None)
    with progress.Progress(console=console.Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(f"Downloading {url.rpartition('/')[2]}")
        pooch.HTTPDownloader(progressbar=meter, chunk_size=2**16, timeout=20)(url, file, store)
    # A proxy's login page, or a transfer that stopped early, would otherwise stay in the cache.
    if url.endswith((".zip", ".npz")) and not zipfile.is_zipfile(file):
        raise ValueError("what the server sent is not a whole zip archive")


def cause(error: BaseException) -> str:
    """The innermost error, which is the one that says what happened, on one line."""
    while (inner := error.__cause__ or error.__context__) is not None:
        error = inner
    return " ".join(str(error).split())[:300] or type(error).__name__
