"""The options that several commands share, and the checks of their values."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from gnnkit.jobs import Request

Name = Annotated[
    str | None,
    typer.Argument(
        help="A data set's name (see gnnkit datasets) or files, a saved graph, a store or a partition."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object, and nothing else, on stdout.")]
Device = Annotated[str, typer.Option(help="Where to run, such as cuda.")]
EdgeFile = Annotated[
    list[Path] | None,
    typer.Option("--edges", help="A table of edges, or a graph file. Repeat it to join several tables."),
]
NodeFile = Annotated[
    list[Path] | None, typer.Option("--nodes", help="A table with a row for each node. It may be repeated.")
]

MoleculeFile = Annotated[
    list[Path] | None,
    typer.Option("--molecules", help="A table with a column of SMILES. It may be repeated."),
]
Tables = Annotated[Path | None, typer.Option(help="Related tables: a folder of them, or an SQLite file.")]
LabelFile = Annotated[
    list[Path] | None, typer.Option("--labels", help="For --tables: an id, a date and, to train, the target.")
]

# The keywords for reading tables, each of which is a flag of the same name.
_READING: dict[str, tuple[Any, str, str]] = {
    "target": (str, "", "The column to predict. A column is given by name, or by position from 0."),
    "task": (str, "", "classification or regression; or link, to recommend."),
    "unlabelled": (str, "", "A value of the target that means no label."),
    "id_column": (str, "", "The column of ids, in the table of nodes or molecules."),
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
    "time_column": (str, "", "The column that says when each edge or label is from, or none."),
    "smiles_column": (str, "", "The column of molecules."),
    "bad_smiles": (str, "", "At a SMILES that cannot be read: stop, or skip its row."),
    "graph_column": (str, "", "The node table's column that says which graph a node is in, or none."),
    "split_column": (str, "", "A column that says train, val or test, or none."),
    "directed": (bool, "/--undirected", "Whether an edge goes one way only."),
    "separator": (str, "", "The character between columns."),
    "decimal": (str, "", "The decimal mark."),
    "encoding": (str, "", "The text encoding."),
    "date_order": (str, "", "dmy or mdy: whether 01/02/2024 has the day or the month first."),
    "header": (bool, "/--no-header", "Whether the first row names the columns."),
}
_OTHER_FLAGS = {field.name for field in dataclasses.fields(Request)} - {"name"}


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

    # A call in Python, as in load(path, model=...), stays as it is.
    return re.sub(r"\w\([^()]*\)|(?<![\w'\"/-])([a-z_]+)=([\w'\"\[]?\w*)", spell, text)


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
