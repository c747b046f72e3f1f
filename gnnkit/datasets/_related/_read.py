"""The steps of `read_tables`, in order."""

import copy
from typing import Any

from gnnkit.base import InputError, check_choice
from gnnkit.graph import HeteroData

from .._tables import _open
from .._tables._names import fold, is_id_name, words
from .._tables._options import Options
from .._tables._table import Notes, Table, first, listing
from . import _dating, _encoder, _fitting, _folder, _guards, _keys, _labels, _schema
from ._database import Database, options_from
from ._dating import Asked
from ._labels import LABELS
from ._schema import Schema
from ._times import Times


def read_related(source: Any, labels: Any, schema: Any, given: dict[str, Any]) -> HeteroData:
    options, notes = options_from(given), Notes()
    check_choice("unknown_ids=", options.unknown_ids or "drop", ("drop",))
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
        ids = _only_id_column(asked, roles) if ids is None else ids
        found, entity = encoder["schema"], encoder["entity"]
    else:
        _leave_out(tables, asked, roles, listed)
        found = _keys_of(tables, declared, wanted)
        _drop_overwritten_links(found, tables, listed)
        ids, entity = _entity(asked, ids, roles, tables, found)
        found = _connected(found, entity, tables)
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


def _leave_out(tables: dict[str, Table], asked: Table, roles: _labels.Roles, listed: dict[str, Any]) -> None:
    """Tables of labels or predictions, and empty ones, whose later rows the model could not make out."""
    for name, table in [item for item in tables.items() if fold(item[0]) not in listed]:
        if not len(table):
            table.say("left out, as it has no rows", "schema")
        elif not _guards.is_of_labels(name, table, asked, roles) or (
            _keys.is_table_of_things(name, table) and "label" not in fold(name)
        ):
            continue
        elif table.label != asked.label:
            table.say("left out, as it has the columns of labels or predictions", "schema")
        del tables[name]


def _drop_overwritten_links(schema: Schema, tables: dict[str, Table], listed: dict[str, Any]) -> None:
    """A customer's last_order_id leads to a row that is seen just if there is no later one."""
    for name, entry in schema.items():
        for column, link in list(entry["links"].items()):
            parent = _schema.parent_of(link, schema)[0]
            above = [_schema.parent_of(own, schema)[0] for own in schema[parent]["links"].values()]
            is_given = "links" in (listed.get(fold(name)) or {})
            if not is_given and parent != name and name in above and _guards.is_overwritten(column):
                del entry["links"][column]
                entry["ignore"] = [*entry.get("ignore", ()), column]
                cause = "which by its name is overwritten as time goes on"
                tables[name].say(f"left out {column!r}, {cause}", "schema")


def _keys_of(tables: dict[str, Table], declared: _folder.Declared, wanted: dict[str, Any]) -> Schema:
    """Each table's key and links: as the user says, as the database does, and else as they are found."""
    bare: Schema = {
        name: {"key": "id", "links": {}, "time": None, "ids_only": True}
        for name, own in wanted.items()
        if own and own.get("ids_only")
    }
    said = {
        _schema.table_named(name, tables): own
        for name, own in wanted.items()
        if own is not None and name not in bare
    }
    schema: Schema = {}
    for name, table in tables.items():
        own = {**declared.get(name, {}), **said.get(name, {})}
        schema[name] = {
            "key": own["key"] if "key" in own else _keys.primary_key(name, table),
            "links": {},
            **said.get(name, {}),
        }
        if wanted and name not in said:
            table.say(
                "the given schema does not list it, so it is read as found; null leaves it out", "schema"
            )
    schema |= bare
    for name in (name for name in tables if "links" not in said.get(name, {})):
        links = declared.get(name, {}).get("links", {})
        ends = {
            column: _schema.parent_of(link, schema)
            for column, link in links.items()
            if fold(link.split(".")[0]) in map(fold, schema) or link in schema
        }
        plain = {
            column: parent if fold(key or "") == fold(schema[parent]["key"] or "") else links[column]
            for column, (parent, key) in ends.items()
        }
        schema[name]["links"] = _keys.foreign_keys(name, tables, schema, plain)
    return schema


def _only_id_column(asked: Table, roles: _labels.Roles) -> int:
    free = [i for i in asked.all if i not in roles.columns()]
    if (
        len(found := [i for i in free if len(free) == 1 or (is_id_name(asked.names[i]) and asked.names[i])])
        != 1
    ):
        raise asked.error(f"cannot tell which of {asked.titles(asked.all)} holds the ids; pass id_column=")
    return found[0]


def _entity(
    asked: Table, ids: int | None, roles: _labels.Roles, tables: dict[str, Table], schema: Schema
) -> tuple[int, str]:
    """The labels' column of ids, and the table that they are of. It is added if the ids have none."""
    free = [i for i in asked.all if i not in roles.columns()] if ids is None else [ids]
    for name, table in tables.items():  # the labels may be a column of one of the tables
        if table.names == asked.names and (key := asked.named(schema[name]["key"] or "\n")) in free:
            return key or 0, name
    linked = [i for i in free if _keys.parents(asked, i, tables, schema)]
    if len(linked) > 1:
        raise asked.error(f"{asked.titles(linked)} all refer to tables; choose one with id_column=")
    ids = linked[0] if linked else _only_id_column(asked, roles) if ids is None else ids
    name, found = asked.names[ids], _keys.parents(asked, ids, tables, schema)
    holders = {
        own: table.named(name)
        for own, table in tables.items()
        if words(name) != ["id"] and table.named(name) is not None
    }
    if not found and holders:
        links = {own: schema[own]["links"].get(tables[own].names[i or 0]) for own, i in holders.items()}
        if found := [link for link in links.values() if link][:1]:
            return ids, _schema.parent_of(found[0], schema)[0]
        schema[name] = {"key": "id", "links": {}, "time": None, "ids_only": True}
        for own, column in holders.items():
            schema[own]["links"] = {**schema[own]["links"], tables[own].names[column or 0]: name}
        return ids, name
    if len(found := found or _keys.parents(asked, ids, tables, schema, True)) != 1:
        choices = listing([*map(repr, found)]) if found else "no table"
        example = (
            schema[found[0]]["key"]
            if found and words(schema[found[0]]["key"]) != ["id"]
            else f"{(found or ['table'])[0]}_id"
        )
        raise asked.error(
            f"{asked.title(ids)} could hold the ids of {choices}; name it for its table, as in {example!r}", 0
        )
    return ids, found[0]


def _connected(schema: Schema, entity: str, tables: dict[str, Table]) -> Schema:
    pairs = [
        {name, _schema.parent_of(link, schema)[0]}
        for name, own in schema.items()
        for link in own["links"].values()
    ]
    reached = {entity}
    for _ in schema:
        reached = reached.union(*(pair for pair in pairs if pair & reached))
    for name in schema.keys() & tables.keys() - reached:
        tables[name].say(f"left out, as no key links it to {entity!r}", "schema")
    return {name: entry for name, entry in schema.items() if name in reached}
