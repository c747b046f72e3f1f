"""The progress bar of `fit`."""

import contextlib
from collections.abc import Callable, Iterator

Report = Callable[[dict[str, float]], None]


@contextlib.contextmanager
def progress_bar(choice: bool | Report, epochs: int, title: str = "training") -> Iterator[Report]:
    """A function to call with each epoch's row of the history."""
    if not isinstance(choice, bool) or not choice:
        yield choice or (lambda row: None)
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn(title), BarColumn(), MofNCompleteColumn(), TextColumn("{task.description}")
    progress = Progress(*columns, TimeElapsedColumn(), console=Console(stderr=True))
    bar = progress.add_task("", total=epochs)

    def report(row: dict[str, float]) -> None:
        name = "val_loss" if "val_loss" in row else "train_loss"
        progress.update(bar, completed=row["epoch"], description=f"{name} {row[name]:.3f}")
        progress.start()  # not before, so that an error in setting up is all that is printed

    try:
        yield report
    finally:
        if progress.live.is_started:
            progress.stop()
