"""`gnnkit datasets`."""

from typing import Any

from gnnkit.datasets import entries

from . import _output
from ._options import AsJson


def datasets(as_json: AsJson = False) -> None:
    """List the data sets that can be given by name.

    Each line has the name, the task, whether the data is here or needs a download, and a description.
    """
    rows = [
        {"name": e.name, "task": e.task, "available": e.available, "description": e.description}
        for e in entries()
    ]
    if as_json:
        _output.print_json({"datasets": rows})
        return
    table: list[Any] = [
        (r["name"], r["task"], "here" if r["available"] else "download", r["description"]) for r in rows
    ]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
