"""Which two columns of an edge table are the ends, and whether they name one kind of thing or two."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gnnkit.base import InputError

from . import _names, _values
from ._names import fold, is_id_name, is_role, is_unnamed, named_ends, numbered_ends, stem, thing
from ._options import SIDES, Options
from ._table import Table, matches

NUMBERED = r"\d+(\.0)?|\d{1,3}([,. ]\d{3})+"
_FIX = "pass source_column= and destination_column="


def find_ends(table: Table, options: Options, other: int | None = None) -> tuple[int, int]:
    """`other` is a column of ids that is known to be no end."""
    if len(table.names) < 2:
        raise InputError(f"{table.label} has one column, but an edge needs two ids; pass separator=")
    ends = [options.column(table, f"{end}_column") for end in SIDES]
    if None in ends:
        if options.source_column is options.destination_column:  # half of an encoder's names is by chance
            ends = [None, None]
        top, free = table.top(100_000), [i for i in table.all if i != other]
        if other is not None:
            top = dataclasses.replace(
                top, names=[top.names[i] for i in free], columns=[top.columns[i] for i in free]
            )
        guess = [free[i] for i in _guess(top, options.weight_column)]
        if ends == [None, None] and not options.directed and all(thing(table.names[i]) for i in guess):
            guess.sort(key=lambda i: thing(table.names[i]) not in _names.PEOPLE)  # users, then their items
        for side in (side for side in (0, 1) if ends[side] is None):
            ends[side] = next((i for i in guess[side:] + guess if i not in ends), None)
    if ends[0] is None or ends[1] is None or ends[0] == ends[1]:
        raise InputError(f"{table.label} needs two columns of ids among {table.titles(table.all)}; {_FIX}")
    return ends[0], ends[1]


def _guess(table: Table, weight: Any) -> list[int]:
    names, top = table.names, table.top()
    keys = [i for i, name in enumerate(names) if is_id_name(name) and thing(name, events=False)]
    for pair in (named_ends(names), numbered_ends(names), (0, 2) if is_triples(table) else None):
        is_likely = pair and (len(set(keys) - set(pair)) < 2 or _overlap(table, *pair) > 0.1)
        if pair and is_likely and (len(names) == 2 or _values.kind_of(top, pair[0]) != "date"):
            return list(pair)
    free = [i for i, name in enumerate(names) if fold(name) not in _names.WEIGHTS and name != weight]
    free = [i for i in free if len(names) == 2 or not is_unnamed(names[i])]
    if len(free) < 3:
        return [i for i in free if len(names) == 2 or _values.kind_of(top, i) != "date"]
    if table.has_header:
        if found := _among(table, [i for i in free if _holds_ids(top, i)], keys):
            return found
    elif len(table) < 10 or not _counts_rows(table, 0) or table.is_distinct(1) or not _holds_ids(top, 2):
        return free[:2]
    elif _values.kind_of(top, 2) != "number" or _overlap(table, 1, 2) > 0.5:
        return [1, 2]
    raise table.error(f"cannot tell which of {table.titles(free)} are the source and the destination; {_FIX}")


def _among(table: Table, columns: list[int], keys: list[int]) -> list[int] | None:
    """The two of the columns that could hold ids. `keys` have names such as user_id."""
    names, rest = table.names, [i for i in columns if not _numbers_rows(table, i)]
    texts = [i for i in rest if _values.kind_of(table.top(), i) != "number"]
    named = [i for i in columns if is_id_name(names[i]) or thing(names[i]) or is_role(names[i])]
    is_relative = len(named) > 1 and is_role(names[named[1]]) and _overlap(table, *named[:2])
    if is_relative and (named[0] in rest or not named[2:] or not is_role(names[named[2]])):
        return named[:2]  # such as id and parent_id, of which the first does not repeat either
    named, ids = [i for i in named if i in rest], [i for i in rest if is_id_name(names[i])]
    if len(rest) < 2 or (len(columns) - len(rest) > 1 and len(named) < 2):  # more likely a node table
        return None
    is_first = not set(ids) - set(rest[:2]) or len(ids) == 1
    by_chance = 0 if rest[0] in texts else 0.7 if rest != columns else 0.3 if named else 0
    if is_first and _overlap(table, *rest[:2]) > by_chance:
        return rest[:2]  # they draw on the same ids
    if len(ids) == 2 or (ids[:2] == keys[:2] == rest[:2]):
        return ids[:2]
    if len(named) == 2 and (named == rest[:2] or set(texts) <= set(named)):
        return named
    return rest if len(rest) == 2 and (rest == columns or (rest == texts and not named)) else None


def _holds_ids(table: Table, column: int) -> bool:
    kind = _values.kind_of(table, column)
    return kind in ("text", "code") or (kind == "number" and _values.is_whole(table, column))


def _overlap(table: Table, one: int, other: int) -> float:
    """The share of the two columns' ids that are in both."""
    first, second = table.coded(one)[0], table.coded(other)[0]
    return (shared := pc.is_in(first, second).true_count) / max(len(first) + len(second) - shared, 1)


def _counts_rows(table: Table, column: int) -> bool:
    text = table.text(column)
    return bool(matches(text, r"\d{1,18}").all() and (np.diff(text.cast("int64").to_numpy()) == 1).all())


def _numbers_rows(table: Table, column: int) -> bool:
    """Whether a column gives each row an id of its own, as order_id does, and names no node."""
    name = table.names[column]
    if not table.is_distinct(column) or thing(name, events=False) or is_role(name):
        return False
    if thing(name) or (is_id_name(name) and not stem(name)):
        return True
    return len(table) >= 10 and (is_id_name(name) or _counts_rows(table, column))


def is_triples(table: Table) -> bool:
    """Whether three unnamed columns are head, relation and tail."""
    if table.has_header or len(table.names) != 3 or _values.kind_of(table.top(), 1) != "text":
        return False
    top = table.top(100_000)
    return not _overlap(top, 0, 1) and bool(_overlap(top, 0, 2))


def are_two_sets(table: Table, columns: tuple[int, int], ids: Any, ends: np.ndarray) -> bool:
    """Whether the ends are two kinds of thing. `ends` is ``[2, rows]`` positions among the distinct `ids`."""
    names, rows = [table.names[i] for i in columns], ends.shape[1]
    (one, other), stems = map(thing, names), ["".join(stem(name)) for name in names]
    numbered = bool(_values.digits(ids) or matches(ids, NUMBERED).all())
    known, is_pair = bool(one and other), named_ends(names) or numbered_ends(names)
    # Names such as source and target, or author and coauthor; and such as user and friend, or none at all.
    alike = is_pair or (all(stems) and (stems[0] in stems[1] or stems[1] in stems[0]))
    vague = any(map(is_role, names)) or not all(stems)
    if not rows or (one == other if known else alike and numbered):
        return False
    out, into = (np.bincount(end, minlength=len(ids)) for end in ends)
    sizes, shared = sorted(int(np.count_nonzero(n)) for n in (out, into)), np.count_nonzero(out * into)
    are_people = {one, other} <= _names.PEOPLE  # users may be the authors too
    if known and ((numbered and not are_people) or 2 * shared < sizes[0]):
        return True
    if not shared:  # In one set, ids that repeat within a column would also turn up in the other.
        repeats = sizes[0] > 1 and 2 * rows - sum(sizes) >= 10
        return not (vague and numbered) and (repeats or (bool(one or other) and not (alike or vague)))
    if not known and (not numbered or rows < 10):
        return False
    if numbered:
        values = pc.replace_substring_regex(ids, r"\.0$|\D", "").cast("float64").to_numpy()
        same_range = min(values[out > 0].max(), values[into > 0].max()) > 0.95 * values.max()
        # Two numberings overlap by chance, and by chance some rows then have the same number twice.
        is_too_shared = shared > 5 + 3 * sizes[0] * sizes[1] / (np.ptp(values) + 1)
        loops, by_chance = np.count_nonzero(ends[0] == ends[1]), out @ into / rows
        is_chance = max(2, by_chance / 4) <= loops <= 3 * by_chance + 3 if vague else loops or by_chance < 5
        is_doubtful = loops and (one or other) and not vague if same_range else is_chance
        if (known and not same_range) or not (known or (is_doubtful and not is_too_shared)):
            return known
    both, id = " and ".join(map(table.title, columns)), ids[int((out * into > 0).argmax())].as_py()
    fix = "pass bipartite=True if they are two node types, or bipartite=False if that is one node"
    raise table.error(f"{both} both hold {id!r}; {fix}")
