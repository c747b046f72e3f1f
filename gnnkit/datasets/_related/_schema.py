"""The schema: each table's key, foreign keys and time, as plain JSON values that a user can correct."""

import itertools
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gnnkit.base import InputError, InputTypeError, describe

from .._sources import DatasetError
from .._tables._names import fold
from .._tables._table import Table, listing, show

Schema = dict[str, dict[str, Any]]
_EXPECTED = {
    "key": "a column or null",
    "links": "an object from columns to tables or null",
    "time": "a column, a list of columns or null",
    "ignore": "a list of columns",
    "categorical": "a list of columns",
    "ids_only": "true or false",
}


def given(schema: Any) -> dict[str, Any]:
    """A user's schema, checked for its form. A table that is None is to be left out."""
    if isinstance(schema, (str, os.PathLike)):
        try:
            schema = json.loads(Path(path := schema).expanduser().read_bytes())
        except OSError as error:
            raise DatasetError(f"cannot read the schema {path}: {error.strerror}") from None
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{path} is not JSON ({error}); start from the schema that training prints"
            ) from None
    if not isinstance(schema, Mapping | None):
        raise InputTypeError(f"schema is {describe(schema)}; expected a dict by table, or a JSON file of one")
    for name, entry in (schema or {}).items():
        if not isinstance(entry, Mapping | None):
            raise InputError(
                f"schema= has {show(entry)} for {name!r}; expected its key, links and time, or null"
            )
        for field, value in (entry or {}).items():
            if field not in _EXPECTED:
                raise InputError(
                    f"schema= has {field!r} for {name!r}; expected one of {', '.join(_EXPECTED)}"
                )
            if not _fits(field, value):
                raise InputError(
                    f"schema= has {show(value)} as the {field} of {name!r}; expected {_EXPECTED[field]}"
                )
    return {str(name): None if entry is None else dict(entry) for name, entry in (schema or {}).items()}


def _fits(field: str, value: Any) -> bool:
    if field == "links":
        return isinstance(value, Mapping) and all(
            isinstance(column, str) and isinstance(link, str | None) for column, link in value.items()
        )
    is_list = isinstance(value, list) and all(isinstance(item, str) for item in value)
    is_name = isinstance(value, str | None)
    return {"key": is_name, "time": is_name or is_list, "ids_only": isinstance(value, bool)}.get(
        field, is_list
    )


def table_named(name: str, names: Any, purpose: str = "schema= names") -> str:
    found = [own for own in names if own == name] or [own for own in names if fold(own) == fold(name)]
    if len(found) != 1:
        raise InputError(
            f"{purpose} the table {name!r}, but the tables are {listing([*map(repr, names)], 20)}"
        )
    return found[0]


def column_named(table: Table, name: str) -> int:
    if (column := table.named(name)) is None:
        raise table.error(f"the schema names the column {show(name)}, but it has {table.titles(table.all)}")
    return column


def check_columns(table: Table, entry: dict[str, Any]) -> None:
    lists = (entry.get(field, ()) for field in ("links", "ignore", "categorical"))
    for name in itertools.chain([entry.get("key")], time_columns(entry), *lists):
        if name is not None:
            column_named(table, name)


def parent_of(link: str, schema: Schema) -> tuple[str, str | None]:
    """The table and the column that a link such as "races" or "races.raceId" leads to."""
    name, _, column = (
        (link, "", "") if fold(link) in map(fold, schema) or "." not in link else link.rpartition(".")
    )
    name = table_named(name, schema)
    return name, column or schema[name].get("key")


def time_columns(entry: dict[str, Any]) -> list[str]:
    return [entry["time"]] if isinstance(entry.get("time"), str) else list(entry.get("time") or ())


def ids_only() -> dict[str, Any]:
    """The entry of a table that has no file, and holds just the ids that other tables refer to."""
    return {"key": "id", "links": {}, "time": None, "ids_only": True}


def schema_fix(name: str, **entry: Any) -> str:
    """Advice that ends an error message. With no `entry`, it is to leave the table out."""
    return f"put {json.dumps({name: entry or None}, ensure_ascii=False)} in the schema (schema=)"
