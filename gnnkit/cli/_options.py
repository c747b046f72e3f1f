"""The options that several commands share, and the checks of their values."""

import functools
import inspect
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import torch
import typer
from typer.core import TyperCommand

from gnnkit.base import InputError

from . import _checks

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on stdout.")]
Device = Annotated[str, typer.Option(help="Where to run, such as cuda.")]
EdgeFile = Annotated[
    list[Path] | None,
    typer.Option("--edges", help="A table of edges, or a graph file. Repeat it to join several tables."),
]
NodeFile = Annotated[
    list[Path] | None, typer.Option("--nodes", help="A table with a row for each node. It may be repeated.")
]

# The keywords of `datasets.read_graph`, each of which is a flag of the same name.
_READING: dict[str, tuple[Any, str, str]] = {
    "target": (str, "", "The column to predict. A column is given by name, or by position from 0."),
    "task": (str, "", "classification or regression."),
    "unlabelled": (str, "", "A value of the target that means no label."),
    "id_column": (str, "", "The node table's column of ids."),
    "source_column": (str, "", "The edge table's column of sources."),
    "destination_column": (str, "", "Its column of destinations."),
    "weight_column": (str, "", "Its column of weights, or none."),
    "link_column": (str, "", "Its column that is 0 where a row is no link, or none."),
    "bipartite": (bool, "/--no-bipartite", "Whether sources and destinations are two kinds of thing."),
    "node_side": (str, "", "Which of them the node table describes: source or destination."),
    "unknown_ids": (str, "", "For ids that the node table lacks: add nodes, or drop their edges."),
    "features": (list[str], "", "Use only this column as a feature. It may be repeated."),
    "ignore": (list[str], "", "Leave this column out. It may be repeated."),
    "categorical": (list[str], "", "Take this column's values for categories. It may be repeated."),
    "split_column": (str, "", "A column that says train, val or test, or none."),
    "directed": (bool, "/--undirected", "Whether an edge goes one way only."),
    "separator": (str, "", "The character between columns."),
    "decimal": (str, "", "The decimal mark."),
    "encoding": (str, "", "The text encoding."),
    "header": (bool, "/--no-header", "Whether the first row names the columns."),
}
_OTHER_FLAGS = ("edges", "nodes", "seed")


class Command(TyperCommand):
    """Refuses a repeated flag, of which the parser would keep the last and drop the others."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        used = self.make_parser(ctx).parse_args(list(args))[2]
        for flag in used:
            if not flag.multiple and used.count(flag) > 1:
                names = " or ".join([*flag.opts, *flag.secondary_opts])
                ctx.fail(f"{names} is given {used.count(flag)} times; give it once")
        return super().parse_args(ctx, args)


def as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def flagged(text: str) -> str:
    """A message of the library, with its keywords spelled as flags."""
    text = re.sub(r"\bfanout=\[([-\d, ]+)\]", lambda match: "--fanout " + match[1].replace(" ", ""), text)

    def spell(match: re.Match[str]) -> str:
        name, value = match[1], match[2]
        if name not in _READING and name not in _OTHER_FLAGS:
            return match[0]
        is_switch = name in _READING and _READING[name][0] is bool
        if is_switch and value in ("True", "False"):
            return as_flag(name) if value == "True" else _READING[name][1][1:]
        return as_flag(name) + (_READING[name][1] if is_switch else " " * bool(value) + value)

    return re.sub(r"(?<![\w'\"/-])([a-z_]+)=([\w'\"\[]?\w*)", spell, text)


def reads_tables(*left_out: str) -> Callable[[Any], Any]:
    """Give a command the reading flags. It gets those that were used as its parameter `reading`."""

    def decorate(command: Any) -> Any:
        names = [name for name in _READING if name not in left_out]

        @functools.wraps(command)
        def run(**options: Any) -> None:
            given = {name: options.pop(name) for name in names}
            command(**options, reading={name: v for name, v in given.items() if v is not None and v != []})

        kept = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
        for name in names:
            kind, negation, text = _READING[name]
            annotation: Any = Annotated[kind | None, typer.Option(as_flag(name) + negation, help=text)]
            kept.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            )
        run.__signature__ = inspect.Signature(kept)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in kept}
        return run

    return decorate


def check_output(
    flag: str, path: Path | None, kind: str, is_kind: Callable[[Path], bool], *inputs: Path | None
) -> None:
    """Refuse now what would fail after the work, or destroy an input or any file of another kind."""
    if path is None:
        return
    if path.is_dir() or not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"{flag} is {path}, which is not a file in a folder that exists and can be written")
    if any(other is not None and path.resolve() == other.resolve() for other in inputs):
        raise InputError(f"{flag} is {path}, which the command also uses for something else")
    if path.is_file() and path.stat().st_size and not is_kind(path):
        raise InputError(
            f"{flag} is {path}, which exists and is not {kind}; remove it or choose another name"
        )


def present(device: str) -> torch.device:
    for candidate in _checks.devices():
        if device in (str(candidate), candidate.type):
            return candidate
    raise InputError(f"there is no device {device!r}; found {', '.join(map(str, _checks.devices()))}")
