"""Primary and foreign keys: found by their names, checked against the values, and followed."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .._tables import _values
from .._tables._edges import damaged_ids
from .._tables._names import is_id_name, is_role, is_unnamed, words
from .._tables._table import Table, count, first, listing, show
from ._schema import Schema, column_named, schema_fix

_ENDINGS = ("id", "key", "uuid", "no", "nr", "number", "code", "ref", "")


def ids_of(table: Table, column: int) -> tuple[Any, np.ndarray]:
    """The distinct ids, and which each row holds, or -1. An empty cell makes pandas write 7 as 7.0."""
    if (key := ("ids", column)) not in table.memo:
        text, rows = table.coded(column)
        is_missing = _values.among(text, ("", "\\n", "null", "nan", "<na>", "n/a", "#n/a"))
        rest = text.filter(~is_missing & ~_values.among(text, _values.MISSING))
        if _values.matches(rest, r"-?\d+([.,]0)?").all():  # among words, NA may be Namibia
            is_missing, text = (
                _values.among(text, _values.MISSING),
                pc.replace_substring_regex(text, "[.,]0$", ""),
            )
        coded = pc.dictionary_encode(pc.if_else(is_missing, None, text))
        table.memo[key] = coded.dictionary, coded.indices.fill_null(-1).to_numpy().astype(np.int64)[rows]
    return table.memo[key]


def is_unique(table: Table, column: int) -> bool:
    return len(ids_of(table, column)[0]) == len(table)


def _names_table(column: str, name: str, is_whole: bool = False) -> bool:
    """Whether a column is named like customer_id, or unless `is_whole` like old_customer_id."""
    own, table = words(column), "".join(words(name))
    tails = {"".join(own[start:]) for start in range(1 if is_whole else len(own))}
    things = {table, table.removesuffix("s"), table.removesuffix("es"), re.sub("ies$", "y", table)} - {""}
    return any(thing + ending in tails for thing in things for ending in _ENDINGS)


def _is_a_quantity(column: str, name: str) -> bool:
    """Whether numbers whose name ends in a table's are no ids of it, as with total_orders and sort_order."""
    own = words(column)
    if is_id_name(column) or "".join(own).endswith(_ENDINGS[:-1]):
        return False
    rest = [word for word in own if not is_role(word)]
    return not _names_table(" ".join(rest), name, True) or bool(re.search("[^su]s$", "".join(own)))


def key_for(column: str, name: str, tables: dict[str, Table], schema: Schema) -> str | None:
    """What a column that refers to a table is looked up in: order_no in its order_no, if it has one."""
    twin = tables[name].named(column) if _names_table(column, name, True) else None
    return schema[name]["key"] if twin is None else tables[name].names[twin]


def is_table_of_things(name: str, table: Table) -> bool:
    """Whether it has a key that is named for it, as customers has customer_id."""
    key = primary_key(name, table)
    return key is not None and _names_table(key, name, True) and is_unique(table, column_named(table, key))


def primary_key(name: str, table: Table) -> str | None:
    usable = [i for i in table.all if _values.kind_of(table.top(), i) in ("number", "code", "text", "empty")]
    named = [i for i in usable if words(table.names[i]) == ["id"] or _names_table(table.names[i], name, True)]
    named.sort(key=lambda i: (not is_id_name(table.names[i]), not is_unique(table, i)))
    if named and (is_id_name(table.names[named[0]]) or is_unique(table, named[0])):
        return table.names[named[0]]
    for column in [i for i in usable if not is_unnamed(table.names[i])][:1]:
        cells = ids_of(table, column)[0][:1000]
        is_label = _values.kind_of(table.top(), column) != "number" and _values.matches(cells, r"\S+").all()
        if is_unique(table, column) and (is_id_name(table.names[column]) or is_label):
            return table.names[column]
    return None


def _share(table: Table, column: int, parent: Table, key: str) -> float:
    """Of the rows that have an id, those whose id is a key of `parent`."""
    ids, rows = ids_of(table, column)
    is_found = _values.flags(pc.is_in(ids, ids_of(parent, column_named(parent, key))[0]))
    return float(is_found[rows[rows >= 0]].mean()) if len(ids) else 0.0


def holders(table: Table, parent: Table, key: str) -> list[int]:
    """The columns whose values are mostly ids of `parent`, whatever they are named."""
    usable = (i for i in table.all if _values.kind_of(table.top(), i) in ("number", "code", "text"))
    return [i for i in usable if not is_unnamed(table.names[i]) and _share(table, i, parent, key) >= 0.9]


def parents(
    table: Table, column: int, tables: dict[str, Table], schema: Schema, is_id: bool = False
) -> list[str]:
    """The tables that a column could refer to. With `is_id` it is known to refer to one.

    A name that fits is enough, so that wrong values are reported and not passed over.
    """
    name, kind = table.names[column], _values.kind_of(table.top(), column)
    if kind in ("nested", "date", "boolean") or is_unnamed(name) or not len(ids_of(table, column)[0]):
        return []
    keys = {own: key for own in schema if own in tables and (key := key_for(name, own, tables, schema))}
    keys = {
        own: key
        for own, key in keys.items()
        if (tables[own] is not table or key != name)
        and (key == schema[own]["key"] or is_unique(tables[own], column_named(tables[own], key)))
    }
    own_words = words(name)
    by_key = [
        own
        for own, key in keys.items()
        if words(key) != ["id"] and own_words[-len(words(key)) :] == words(key)
    ]
    by_name = [own for own in keys if _names_table(name, own)]
    if kind == "number" and not is_id:
        by_name = [own for own in by_name if not _is_a_quantity(name, own)]
    for named in (by_name, by_key):
        shares = {own: _share(table, column, tables[own], keys[own]) for own in named}
        best = [own for own in named if shares[own] == max(shares.values())]
        if named and (shares[best[0]] >= 0.5 or is_id or is_id_name(name)):
            longest = max(len(own) for own in best)  # order_item_id names order_items before items
            return best if named is by_key else [own for own in best if len(own) == longest]
    # Small numbers are keys of most tables, so their name has to say that they are ids of another row.
    if (
        is_id
        or (is_role(name) and (is_id_name(name) or kind != "number"))
        or (is_id_name(name) and kind != "number")
    ):
        return [own for own, key in keys.items() if _share(table, column, tables[own], key) >= 0.9]
    return []


def foreign_keys(
    name: str, tables: dict[str, Table], schema: Schema, known: dict[str, Any]
) -> dict[str, Any]:
    """The `known` links, where None is no link, and those that are found among the other columns."""
    table, links, doubts = tables[name], dict(known), []
    for column in (i for i in table.all if table.names[i] not in known):
        found = parents(table, column, tables, schema)
        if table.names[column] == schema[name]["key"]:  # of two tables with a row for each thing, one leads
            is_own = _names_table(table.names[column], name, True) or words(table.names[column]) == ["id"]
            ahead = [
                own
                for own in found
                if _names_table(table.names[column], own) or _rank(own, tables) < _rank(name, tables)
            ]
            found = [] if is_own else sorted(ahead, key=lambda own: _rank(own, tables))[:1]
        elif len(found) > 1 and all(words(schema[own]["key"]) == words(table.names[column]) for own in found):
            found = [min(found, key=lambda own: _rank(own, tables))]
        for parent in found[:1]:
            key = key_for(table.names[column], parent, tables, schema)
            links[table.names[column]] = parent if key == schema[parent]["key"] else f"{parent}.{key}"
        doubts += [(column, found)] * (len(found) > 1)
    if doubts:
        column, found = doubts[0]
        cause = f"{table.title(column)} could refer to {listing([*map(repr, found)])}"
        raise table.error(f"{cause}; {schema_fix(name, links=links)} for the first, or name another there", 0)
    return links


def _rank(name: str, tables: dict[str, Table]) -> tuple[int, str]:
    return -len(tables[name]), name


def rows_in(table: Table, column: int, parent: Table, key: int, advice: str | None) -> np.ndarray:
    """The row of `parent` that each row refers to, or -1. With no `advice`, an unknown id is no error."""
    (ids, rows), (keys, owners) = ids_of(table, column), ids_of(parent, key)
    for own, cells, places in ((table, ids, rows), (parent, keys, owners)):
        if found := damaged_ids(cells):
            raise own.error(f"id {show(cells[first(found[0])])} {found[1]}", first(places == first(found[0])))
    firsts = np.zeros(len(keys) + 1, np.int64)
    firsts[owners[::-1]] = np.arange(len(owners))[::-1]
    if (row := first((owners >= 0) & (firsts[owners] != np.arange(len(owners))))) is not None:
        cause = (
            f", which is already on {parent.place(int(firsts[owners[row]]))}, but {table.label} refers to it"
        )
        raise parent.bad_cell(key, row, f"{cause}; keep one row for each id, or name another key in schema=")
    firsts[-1] = -1
    found = np.append(firsts[pc.index_in(ids, keys).fill_null(-1).to_numpy()], -1)[rows]
    if (dangling := (found < 0) & (rows >= 0)).any():
        absent = f"not in {parent.title(key)} of {parent.label}"
        if advice is not None:
            rest = f", which is {absent} ({count(dangling.sum(), 'such row')} in all); {advice}"
            raise table.bad_cell(column, int(dangling.argmax()), rest)
        table.say(
            f"{table.title(column)} is taken as empty in {count(dangling.sum(), 'row')} whose id is {absent}",
            "unknown_ids",
        )
    return found


def table_of_ids(name: str, columns: list[tuple[Table, int]]) -> Table:
    """A table for things that have ids and no rows."""
    ids = pc.unique(pa.concat_arrays([ids_of(table, column)[0] for table, column in columns]))
    return Table(f"the ids of {name!r}", ["id"], [ids], lambda row: f"id {row + 1}", columns[0][0].notes)
