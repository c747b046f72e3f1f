"""The options that several commands share, and the checks of their values."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from typer.core import TyperCommand

from gnnkit.jobs import Request

# The sections of --help, in order.
DATA, TARGET, TRAINING, OUTPUT = "Data", "Target and split", "Model and training", "Output"
COLUMNS, FORMAT, OTHER = "Columns (inferred unless given)", "File format (inferred unless given)", "Other"
_SECTIONS = ("Arguments", DATA, TARGET, TRAINING, OUTPUT, COLUMNS, FORMAT, OTHER)


def option(section: str, metavar: str | None, text: str, *flags: str, **settings: Any) -> Any:
    return typer.Option(*flags, metavar=metavar, help=text, rich_help_panel=section, **settings)


def _files(text: str) -> Any:
    return option(DATA, "FILE", f"{text} Repeat the option to join several files.")


def name_argument(text: str) -> Any:
    return typer.Argument(metavar="NAME", help=f"{text} Leave it out to read tables.")


Name = Annotated[
    str | None,
    name_argument(
        "A data set's name (see gnnkit datasets), or the path of its files, a saved graph, a store or a "
        "partition."
    ),
]
AsJson = Annotated[
    bool, option(OUTPUT, None, "Print one JSON object, and nothing else, on stdout.", "--json")
]
Device = Annotated[str, option(OTHER, "DEVICE", "Where to run, such as cuda or cuda:1.")]
EdgeFile = Annotated[
    list[Path] | None,
    _files("A table of edges (CSV, TSV or Parquet), or a Matrix Market, GraphML, GML or GEXF file."),
]
NodeFile = Annotated[list[Path] | None, _files("A table with a row for each node.")]
MoleculeFile = Annotated[list[Path] | None, _files("A table with a column of SMILES, or a .smi file.")]
Tables = Annotated[Path | None, option(DATA, "PATH", "Related tables: a folder of them, or an SQLite file.")]
LabelFile = Annotated[
    list[Path] | None, _files("For --tables: a table of ids and dates and, for training, the target.")
]


class _Flag(NamedTuple):
    section: str
    metavar: str | None
    text: str
    kind: Any = str
    negation: str = ""  # of a switch


def _column(text: str) -> _Flag:
    return _Flag(COLUMNS, "COLUMN", text)


def _columns(text: str) -> _Flag:
    return _Flag(COLUMNS, "COLUMN", f"{text} Repeat the option for more columns.", list[str])


# The keywords for reading tables, each of which is a flag of the same name.
_READING = {
    "target": _Flag(TARGET, "COLUMN", "The column to predict. A COLUMN is a name, or a position from 0."),
    "task": _Flag(TARGET, "TASK", "classification or regression; by default inferred from the target."),
    "unlabelled": _Flag(TARGET, "VALUE", "A value of the target that means no label, such as -1."),
    "id_column": _column("The ids, in the table of nodes."),
    "source_column": _column("The source of each edge."),
    "destination_column": _column("The destination of each edge."),
    "weight_column": _column("The weight of each edge, or none."),
    "link_column": _column("An edge column that is 1 for a link and 0 for a row to skip, or none."),
    "bipartite": _Flag(
        COLUMNS, None, "Whether sources and destinations are two types of node, such as users and items.",
        bool, "--no-bipartite",
    ),
    "node_side": _Flag(COLUMNS, "SIDE", "Which of the two types --nodes describes: source or destination."),
    "unknown_ids": _Flag(
        DATA, "add|drop", "For an id that its table lacks: add makes a node for it, and drop leaves out the "
        "edge. By default it is an error."
    ),
    "features": _columns("Use only this column as a feature."),
    "ignore": _columns("Do not use this column."),
    "categorical": _columns("One-hot encode this column, even if it holds numbers."),
    "time_column": _column("The time of each link, labelled edge or label, or none."),
    "smiles_column": _column("The SMILES of each molecule."),
    "bad_smiles": _Flag(
        DATA, "ACTION", "For a SMILES that cannot be read: stop (the default), or skip its row. A model "
        "remembers the choice."
    ),
    "graph_column": _column(
        "The node column that says which graph a node is in, to predict for whole graphs, or none."
    ),
    "split_column": _Flag(
        TARGET, "COLUMN", "The column that says train, val or test; by default inferred. Pass none to make a "
        "new split."
    ),
    "directed": _Flag(
        DATA, None, "Whether an edge goes one way only. By default a table's edges go both ways, unless a "
        "saved model was trained otherwise.", bool, "--undirected",
    ),
    "separator": _Flag(FORMAT, "CHAR", "The character between columns, or tab or space."),
    "decimal": _Flag(FORMAT, "MARK", "The decimal mark: point or comma."),
    "encoding": _Flag(FORMAT, "NAME", "The text encoding, such as utf-8."),
    "date_order": _Flag(FORMAT, "ORDER", "dmy or mdy: whether 01/02/2024 has the day or the month first."),
    "header": _Flag(FORMAT, None, "Whether the first row names the columns.", bool, "--no-header"),
}  # fmt: skip
# The help of those that also apply to molecules and related tables, in the commands that read them.
ANY_TABLES = {
    "id_column": "The ids, in the table of nodes, molecules or labels.",
    "unknown_ids": f"{_READING['unknown_ids'].text} Related tables and labelled edges take only drop.",
}
_OTHER_FLAGS = {field.name for field in dataclasses.fields(Request)} - {"name"}


class Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = [own for own in self.params if own.param_type_name == "argument"]
        return ["[OPTIONS]", *(f"{own.metavar}" if own.required else f"[{own.metavar}]" for own in arguments)]

    def sections(self, ctx: Any) -> dict[str, list[tuple[str, str]]]:
        """Each option's usage and help, for --help and the manual."""
        rows: dict[str, list[tuple[str, str]]] = {section: [] for section in _SECTIONS}
        flag: Any
        for flag in self.get_params(ctx):
            has_default = flag.default is not None and not isinstance(flag.default, bool) and flag.metavar
            note = " Required." if flag.required else f" Default: {flag.default}." if has_default else ""
            if flag.param_type_name == "argument":
                rows["Arguments"].append((flag.metavar, flag.help))
            else:
                section = getattr(flag, "rich_help_panel", None) or OTHER
                rows[section].append((flag.get_help_record(ctx)[0], flag.help + note))
        return {section: own for section, own in rows.items() if own}

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Plain text in sections. Typer groups options only in boxes, and prints every numeric range."""
        for section, rows in self.sections(ctx).items():
            with formatter.section(section):
                formatter.write_dl(rows)

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Refuse a repeated flag, of which the parser would keep the last and drop the others."""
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
        if name not in _READING or not (negation := _READING[name].negation):
            return f"{as_flag(name)} {value}".rstrip()
        return {"True": as_flag(name), "False": negation}.get(value, f"{as_flag(name)}/{negation}")

    # A call in Python, as in load(path, model=...), stays as it is.
    return re.sub(r"\w\([^()]*\)|(?<![\w'\"/-])([a-z_]+)=([\w'\"\[]?\w*)", spell, text)


def reads_tables(*left_out: str, **texts: str) -> Callable[[Any], Any]:
    """Give a command the reading flags, with any help `texts` of its own. Its `reading` gets those used."""

    def decorate(command: Any) -> Any:
        names = [name for name in _READING if name not in left_out]

        @functools.wraps(command)
        def run(**options: Any) -> None:
            given = {name: options.pop(name) for name in names}
            command(**options, reading={name: v for name, v in given.items() if v is not None and v != []})

        kept = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
        for name in names:
            section, metavar, text, kind, negation = _READING[name]
            flags = f"{as_flag(name)}/{negation}".rstrip("/")
            annotation: Any = Annotated[kind | None, option(section, metavar, texts.get(name, text), flags)]
            kept.append(
                inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            )
        run.__signature__ = inspect.Signature(kept)  # type: ignore[attr-defined]
        run.__annotations__ = {p.name: p.annotation for p in kept}
        return run

    return decorate
