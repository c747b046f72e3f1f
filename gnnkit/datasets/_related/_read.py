"""The steps of `read_tables`, in order."""

import copy
from typing import Any

from gnnkit.base import InputError
from gnnkit.graph import HeteroData

from .._tables import _open
from .._tables._names import fold
from .._tables._options import Options
from .._tables._table import Notes, Table, first
from . import _dating, _encoder, _fitting, _folder, _guards, _inferring, _keys, _labels, _schema
from ._database import Database, options_from
from ._dating import Asked
from ._labels import LABELS
from ._schema import Schema
from ._times import Times


def read_related(source: Any, labels: Any, schema: Any, given: dict[str, Any]) -> HeteroData:
    options, notes = options_from(given), Notes()
    if (known := options.encoder) is not None:
        _encoder.check(known, "related")
        if schema is not None:
            raise InputError("schema= cannot be changed with encoder=, which fixes it; leave it out")
    asked = _open.open_table(labels, "labels", options, notes)
    wanted = known["schema"] if known else _schema.given(schema)
    listed = {fold(name): entry for name, entry in wanted.items()}
    tables, declared = _folder.open_all(
        source, lambda name: listed.get(fold(name), None if known else {}) is not None, options, notes
    )
    times = Times(known["is_steps"], known["orders"]) if known else Times(None, {})
    ids = options.column(asked, "id_column")
    roles = _labels.roles_in(LABELS, asked, options, times, [] if ids is None else [ids])
    when = _labels.seed_times(LABELS, asked, roles, times)
    if known:
        encoder = copy.deepcopy(known)
        needed = [name for name, entry in wanted.items() if not entry.get("ids_only")]
        tables = {name: tables[_schema.table_named(name, tables, "the model needs")] for name in needed}
        ids = _inferring.only_id_column(asked, roles) if ids is None else ids
        found, entity = encoder["schema"], encoder["entity"]
    else:
        found, entity, ids = _inferring.infer(tables, declared, wanted, asked, roles, ids)
        encoder = {"job": "related", "version": _encoder.VERSION, "schema": found, "entity": entity}
        encoder |= {"id_column": asked.names[ids], "unknown_ids": options.unknown_ids}
    tables = with_tables_of_ids(tables, found, {entity: [(asked, ids)]})
    database = Database(tables, found, times, bool(options.unknown_ids or encoder["unknown_ids"]))
    key = _keys.key_for(encoder["id_column"] or "", entity, tables, found)
    link = entity if key == found[entity]["key"] else f"{entity}.{key}"
    rows = database.follow(asked, ids, link, "correct it or remove the row")[1]
    if (row := first(rows < 0)) is not None:
        raise asked.error(f"{asked.title(ids)} has no id; fill it in or remove the row", row)
    asked.say(f"each row is about a row of {entity!r}, by its {asked.title(ids)}", "id_column")
    unused = [i for i in asked.all if i not in (ids, *roles.columns())]
    if unused := [i for i in unused if tables[entity].named(asked.names[i]) is None]:
        asked.say(f"unused columns: {asked.titles(unused)}", "id_column")
    about = Asked(entity, rows, when, None if roles.time is None else asked.names[roles.time], asked.names)
    unsaid = [name for name in found if "time" not in found[name]]
    if not known:
        _dating.find_times(database, about)
        _guards.check_other_labels(database, about, unsaid)
        if when is None and options.time_column != "none" and any(own["time"] for own in found.values()):
            raise asked.error(
                "there is no column of dates, so a label would see rows from after it; add one, name it with "
                "time_column=, or pass time_column=none if every row came before every label"
            )
    return finish(database, encoder, asked, roles, about, options, asked.text(ids).to_pylist(), unsaid)


def finish(
    database: Database, encoder: dict[str, Any], asked: Table, roles: _labels.Roles, about: Asked,
    options: Options, names: Any, unsaid: list[str],
) -> HeteroData:  # fmt: skip
    """Fill in a new encoder, and make the graph. The rows that are asked about go by `names`."""
    if not options.encoder:
        database.times.is_steps = encoder["is_steps"] = bool(database.times.is_steps)
    answers = _labels.answers(asked, roles, about.when, options, encoder)
    if not options.encoder:
        encoder |= _fitting.fit(database, about, answers, encoder["target"], unsaid)
        encoder["orders"] = dict(database.times.orders)
    dates = {} if roles.time is None else {"seed_dates": asked.text(roles.time).to_pylist()}
    return database.graph(encoder, about.rows, about.when, {"seed_names": names, **dates, **answers})


def with_tables_of_ids(tables: dict[str, Table], schema: Schema, more: dict[str, Any]) -> dict[str, Table]:
    """The schema's tables, in its order. One that is only ids has those that the others, or `more`, hold."""
    found = {}
    for name, entry in schema.items():
        columns = [
            (tables[child], _schema.column_named(tables[child], column))
            for child, own in schema.items()
            for column, link in own["links"].items()
            if entry.get("ids_only") and link == name
        ]
        if entry.get("ids_only") and not (columns := columns + more.get(name, [])):
            raise InputError(f"schema= has {name!r} as only ids, but no table links to it")
        found[name] = _keys.table_of_ids(name, columns) if columns else tables[name]
    return found
