"""Inferring the schema's tables, keys and links, and which table the labels are about."""

from typing import Any

from gnnkit.base import InputError

from .._tables._names import fold, is_id_name, words
from .._tables._table import Table, listing
from . import _folder, _guards, _keys, _labels, _schema
from ._schema import Schema


def infer(
    tables: dict[str, Table], declared: _folder.Declared, wanted: dict[str, Any],
    asked: Table, roles: _labels.Roles, ids: int | None,
) -> tuple[Schema, str, int]:  # fmt: skip
    """The schema without its times, the labels' table and their column of ids. `wanted` is the user's."""
    listed = {fold(name): entry for name, entry in wanted.items()}
    _leave_out(tables, asked, roles, listed)
    schema = _keys_of(tables, declared, wanted)
    _drop_overwritten_links(schema, tables, listed)
    ids, entity = _entity(asked, ids, roles, tables, schema)
    return _connected(schema, entity, tables), entity, ids


def _leave_out(tables: dict[str, Table], asked: Table, roles: _labels.Roles, listed: dict[str, Any]) -> None:
    """Tables of labels or predictions, and empty ones, which would give the model nothing to learn from."""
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
    """A customer's last_order_id leads to a visible row only if there is no later order, which leaks."""
    for name, entry in schema.items():
        for column, link in list(entry["links"].items()):
            parent = _schema.parent_of(link, schema)[0]
            above = [_schema.parent_of(own, schema)[0] for own in schema[parent]["links"].values()]
            is_given = fold(column) in map(fold, (listed.get(fold(name)) or {}).get("links", ()))
            if not is_given and parent != name and name in above and _guards.is_overwritten(column):
                del entry["links"][column]
                entry["ignore"] = [*entry.get("ignore", ()), column]
                tables[name].say(f"left out {column!r}, {_guards.OVERWRITTEN}", "schema")


def _keys_of(tables: dict[str, Table], declared: _folder.Declared, wanted: dict[str, Any]) -> Schema:
    """Each table's key and links: as the user says, as the database does, and else as they are found."""
    bare: Schema = {name: _schema.ids_only() for name, own in wanted.items() if own and own.get("ids_only")}
    said = {
        _schema.table_named(name, tables): own
        for name, own in wanted.items()
        if own is not None and name not in bare
    }
    schema: Schema = {}
    for name, table in tables.items():
        _schema.check_columns(table, said.get(name, {}))
        own = {**declared.get(name, {}), **said.get(name, {})}
        schema[name] = {
            "key": own["key"] if "key" in own else _keys.primary_key(name, table),
            "links": {},
            **said.get(name, {}),
        }
        if wanted and name not in said:
            table.say(
                "not in the given schema, so its keys and time are inferred; null leaves it out", "schema"
            )
    schema |= bare
    # An entry that is complete, as a printed one is, lists all of its table's links.
    for name in (name for name in tables if not {"key", "links", "time"} <= said.get(name, {}).keys()):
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
        table, asked = tables[name], schema[name]["links"]
        plain |= {table.names[_schema.column_named(table, column)]: link for column, link in asked.items()}
        schema[name]["links"] = _keys.foreign_keys(name, tables, schema, plain)
    for entry in schema.values():
        entry["links"] = {column: link for column, link in entry["links"].items() if link is not None}
    return schema


def only_id_column(asked: Table, roles: _labels.Roles) -> int:
    free = [i for i in asked.all if i not in roles.columns()]
    found = [i for i in free if len(free) == 1 or (is_id_name(asked.names[i]) and asked.names[i])]
    if len(found) != 1:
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
    ids = linked[0] if linked else only_id_column(asked, roles) if ids is None else ids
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
        schema[name] = _schema.ids_only()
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
        cause = f"{asked.title(ids)} could hold the ids of {choices}"
        raise asked.error(f"{cause}; rename it after its table, as in {example!r}", 0)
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
    apart = [name for name in tables if name not in reached]
    if apart and reached == {entity}:
        cause = f"no key links {listing([*map(repr, apart)])} to {entity!r}, which the labels are about"
        fix = _link_fix(apart, entity, tables, schema)
        raise InputError(f"{cause}; {fix}, or set the other tables to null there to go without them")
    for name in apart:
        tables[name].say(f"left out, as no key links it to {entity!r}", "schema")
    return {name: entry for name, entry in schema.items() if name in reached}


def _link_fix(apart: list[str], entity: str, tables: dict[str, Table], schema: Schema) -> str:
    key = schema[entity]["key"]
    found = [(name, i) for name in apart if key for i in _keys.holders(tables[name], tables[entity], key)]
    if not found:
        return f"to add a foreign key, {_schema.schema_fix(apart[0], links={'COLUMN': entity})}"

    def merit(pair: tuple[str, int]) -> tuple[bool, int]:  # row numbers and small counts fit by chance
        name, column = pair
        return tables[name].names[column] != schema[name]["key"], len(_keys.ids_of(tables[name], column)[0])

    name, column = max(found, key=merit)
    fix = _schema.schema_fix(name, links={tables[name].names[column]: entity})
    return f"{tables[name].title(column)} of {name!r} holds its ids, so if that is a foreign key, {fix}"
