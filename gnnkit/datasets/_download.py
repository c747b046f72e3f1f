"""Download one file, showing progress."""

import io
from typing import Any

MAX_BYTES = 2**30
_TIMEOUT_SECONDS = 20


class _Receiver(io.BytesIO):
    """Both the file that pooch writes to and its progress bar."""

    total = 0  # pooch sets this to the size that the server states

    def __init__(self, progress: Any, name: str) -> None:
        super().__init__()
        self._progress, self._name, self._task = progress, name, None

    def write(self, chunk: Any) -> int:
        if max(self.total, self.tell() + len(chunk)) > MAX_BYTES:
            raise ValueError(f"it is over the limit of {MAX_BYTES:,} bytes")
        if self._task is None:
            self._task = self._progress.add_task(self._name, total=self.total or None)
            self._progress.start()
        self._progress.advance(self._task, len(chunk))
        return super().write(chunk)

    def update(self, count: int = 0) -> None:
        """pooch reports the size that it asked for, so `write` counts what arrived."""

    reset = close = update


def download(url: str, name: str) -> bytes:
    """The file's content. It stays in memory until it is whole, so not even a kill leaves a part."""
    import pooch
    from rich import console, progress

    bar = progress.Progress(
        "Downloading {task.description}",
        progress.BarColumn(),
        progress.DownloadColumn(),
        console=console.Console(stderr=True),
        redirect_stdout=False,
    )
    receiver = _Receiver(bar, name)
    try:
        get = pooch.HTTPDownloader(progressbar=receiver, chunk_size=2**16, timeout=_TIMEOUT_SECONDS)
        get(url, receiver, None)
    finally:
        if bar.tasks:
            bar.stop()
    return receiver.getvalue()
