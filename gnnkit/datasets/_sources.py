"""Find a data set's files: in GNNKIT_DATA, in the user's cache, or by downloading them."""

import dataclasses
import os
import warnings
import zipfile
from pathlib import Path
from types import SimpleNamespace

from gnnkit.base import cache_folder

from ._checksums import SHA256

MAX_BYTES = 2**30
URLS = {
    "planetoid": "https://github.com/kimiyoung/planetoid/raw/master/data/",
    "npz/gnn-benchmark": "https://github.com/shchur/gnn-benchmark/raw/master/data/npz/",
    "npz/heterophilous": "https://github.com/yandex-research/heterophilous-graphs/raw/main/data/",
    "tu": "https://www.chrsmrrs.com/graphkerneldatasets/",
    "ogb": "https://snap.stanford.edu/ogb/data/graphproppred/csv_mol_download/",
}


class DatasetError(OSError):
    """A file is missing, damaged or too large, or cannot be downloaded.

    A zip or gzip file that unpacks to over 128 MiB and over 200 times its own size is refused as a possible
    decompression bomb. If you trust it, unpack it first.
    """


@dataclasses.dataclass(frozen=True)
class Source:
    folder: str
    names: tuple[str, ...]  # the files to download
    copies: tuple[str, ...] = ()  # files or folders, any of which holds the whole set

    def _places(self) -> list[Path]:
        own = [Path(root).expanduser()] if (root := os.environ.get("GNNKIT_DATA")) else []
        return [place / self.folder for place in (*own, cache_folder() / "datasets")]

    def _find(self, *names: str) -> Path | None:
        paths = (place / name for place in self._places() for name in names)
        return next(filter(os.path.exists, paths), None)

    def missing(self) -> list[str]:
        return [name for name in self.names if not self._find(name, *self.copies)]

    def fetch(self) -> list[Path]:
        """The path of each file. One in the cache must match its checksum, or it is downloaded again."""
        if copy := self._find(*self.copies):
            return [copy]
        with warnings.catch_warnings():  # in a notebook, pooch's tqdm asks for widgets that we do not use
            warnings.filterwarnings("ignore", "IProgress not found")
            import pooch
        (*own, cache), url, paths = self._places(), URLS[self.folder], []
        store = pooch.create(cache, url, registry={name: SHA256.get(name) for name in self.names})
        for name in self.names:
            try:
                is_own = own and (own[0] / name).is_file()
                paths.append(own[0] / name if is_own else Path(store.fetch(name, downloader=download)))
            except (OSError, ValueError) as error:
                needed = list(dict.fromkeys([name, *self.missing()]))
                usual = f"{cache}, or in {self.folder}/ under a folder that GNNKIT_DATA names"
                raise DatasetError(
                    f"could not download {name} ({cause(error)}). Get {', '.join(needed)} from {url} and put "
                    f"{'them' if len(needed) > 1 else 'it'} in {own[0] if own else usual}"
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
