"""Open a set of tables: the files of a folder, an SQLite database, or a dict."""

import contextlib
import os
import re
import sqlite3
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gnnkit.base import InputError, InputTypeError, describe

from .._sources import DatasetError
from .._tables import _open, _typed
from .._tables._names import fold
from .._tables._options import Options
from .._tables._table import Notes, Table, check_size, listing

_TABLE_FILE = re.compile(r"([^.~].*?)\.(csv|tsv|tab|txt|parquet|pq|xlsx?)(\.gz)?", re.IGNORECASE)
_NO_TABLES = re.compile(r"(readme|licen[cs]e|notes|requirements)\.txt", re.IGNORECASE)
Declared = dict[str, dict[str, Any]]  # the part of a schema that a database gives


def open_all(
    source: Any, is_wanted: Any, options: Options, notes: Notes
) -> tuple[dict[str, Table], Declared]:
    """The tables whose names pass `is_wanted`, in order of name."""
    if isinstance(source, Mapping):
        given = {str(name): table for name, table in source.items()}
    elif not isinstance(source, (str, os.PathLike)):
        raise InputTypeError(
            f"tables is {describe(source)}; expected a folder, an SQLite file or a dict of tables"
        )
    elif (path := Path(source).expanduser()).is_dir():
        given = _files(path)
    else:
        return _from_database(path, is_wanted, options, notes)
    names = sorted(filter(is_wanted, given), key=fold)
    return {name: _open.open_table(given[name], name, options, notes) for name in names}, {}


def _files(folder: Path) -> dict[str, Any]:
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        named = _TABLE_FILE.fullmatch(path.name)
        if not named or not path.is_file() or _NO_TABLES.fullmatch(path.name):
            continue
        if (other := found.setdefault(named[1], path)) != path:
            raise InputError(f"{other} and {path} are both the table {named[1]!r}; remove or rename one")
    if not found:
        raise InputError(
            f"{folder} has no CSV, TSV or Parquet file; tables= takes the folder that holds them"
        )
    return found


def _from_database(
    path: Path, is_wanted: Any, options: Options, notes: Notes
) -> tuple[dict[str, Table], Declared]:
    if not path.is_file():
        raise DatasetError(f"there is no folder or file {path}")
    try:
        with contextlib.closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)) as database:
            database.text_factory = lambda cell: cell.decode(errors="replace")
            query = "select name from sqlite_master where type = 'table' and sql not like 'create virtual%'"
            names = [name for (name,) in database.execute(query) if not name.startswith("sqlite_")]
            names = sorted(filter(is_wanted, names), key=fold)
            tables = {name: _table(database, path, name, notes) for name in names}
            declared = {name: _keys(database, name, tables) for name in names}
    except sqlite3.Error as error:
        raise DatasetError(f"{path} is not a folder of tables or a valid SQLite file ({error})") from None
    for table in tables.values():
        table.decimal, table.date_order = options.decimal[1], options.date_order
    return tables, declared


def _table(database: sqlite3.Connection, path: Path, name: str, notes: Notes) -> Table:
    quoted, label = '"' + name.replace('"', '""') + '"', f"table {name!r} of {path}"
    (count,) = database.execute(f"select count(*) from {quoted}").fetchone()
    cursor = database.execute(f"select * from {quoted}")
    check_size(label, count, len(names := [column[0] for column in cursor.description]))
    cells = list(zip(*cursor, strict=True)) or [()] * len(names)
    columns = [(own, _typed.to_arrow(list(values))) for own, values in zip(names, cells, strict=True)]
    return _typed.from_columns(label, columns, [], lambda row: f"row {row + 1}", notes)


def _keys(database: sqlite3.Connection, name: str, tables: dict[str, Table]) -> dict[str, Any]:
    keys = [key for (key,) in database.execute("select name from pragma_table_info(?) where pk", (name,))]
    references: dict[int, list[Any]] = {}
    for number, *rest in database.execute(
        'select id, "from", "table", "to" from pragma_foreign_key_list(?)', (name,)
    ):
        references.setdefault(number, []).append(rest)
    links, known = {}, {fold(own): own for own in tables}
    for (column, parent, key), *others in references.values():
        if others and fold(parent) in known:
            columns = listing([repr(own[0]) for own in [[column], *others]])
            tables[name].say(
                f"the key {columns} to {parent!r} has several columns, and is not followed", "schema"
            )
        elif fold(parent) in known:
            links[column] = known[fold(parent)] + ("" if key is None else f".{key}")
    return ({"key": keys[0]} if len(keys) == 1 else {}) | {"links": links}
