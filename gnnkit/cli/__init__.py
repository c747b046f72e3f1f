"""The `gnnkit` command."""

import re
import sys
from typing import Annotated, NoReturn

import torch
import typer

import gnnkit
from gnnkit.base import InputError

from . import _datasets, _doctor, _info, _predict, _train, _write
from ._options import Command, flagged

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gnnkit {gnnkit.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Graph neural networks on PyTorch.

    Run gnnkit COMMAND --help for a command's options. Results go to stdout, and notes and progress to stderr.
    An error is one line on stderr, with exit status 2 for an unknown, missing or malformed option, and 1
    otherwise.
    """


_WORK = _train.train, _predict.predict, _write.store, _write.partition
for _command in (*_WORK, _info.info, _datasets.datasets, _doctor.doctor):
    app.command(cls=Command)(_command)


def _fail(message: str, status: int) -> NoReturn:
    print("error:", re.sub(r"\s*[\r\n]\s*", " ", message), file=sys.stderr)
    sys.exit(status)


def main(args: list[str] | None = None) -> None:
    """Run a command and exit. A mistake in its input is one line on stderr."""
    if hasattr(sys.stdout, "reconfigure"):  # an id such as Zoë must not stop an ASCII terminal
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        status = app(
            (sys.argv[1:] if args is None else args) or ["--help"], prog_name="gnnkit", standalone_mode=False
        )
    except (KeyboardInterrupt, typer.Abort):
        sys.exit(130)
    except Exception as error:
        if hasattr(error, "format_message"):  # Typer does not export the class of its usage errors
            _fail(error.format_message().replace(": Value error, ", ": ", 1), 2)
        if isinstance(
            error, (InputError, ImportError, OSError, getattr(torch.distributed, "DistError", OSError))
        ):
            _fail(flagged(str(error)), 1)
        if isinstance(error, (MemoryError, torch.OutOfMemoryError)) or "can't allocate memory" in str(error):
            _fail(f"out of memory ({error})", 1)
        raise
    sys.exit(status or 0)
