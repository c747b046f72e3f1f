"""Which two columns of an edge table are the ends, and whether they name one kind of thing or two."""

from typing import Any

import numpy as np
import pyarrow.compute as pc

from gnnkit._errors import InputError

from . import _names, _values
from ._names import fold, is_id_name, is_role, is_unnamed, named_ends, numbered_ends, stem, thing
from ._options import SIDES, Options
from ._table import Table, matches

NUMBERED = r"\d+(\.0)?|\d{1,3}([,. ]\d{3})+"
_MEND = "pass source_column= and destination_column="


def find_ends(table: Table, options: Options) -> tuple[int, int]:
    if len(table.names) < 2:
        raise InputError(f"{table.label} has one column, but an edge needs two ids; pass separator=")
    ends = [options.column(table, f"{end}_column") for end in SIDES]
    if None in ends:
        if options.source_column is options.destination_column:  # half of an encoder's names is by chance
            ends = [None, None]
        guess = _guess(table.top(100_000), options.weight_column, ends)
        if ends == [None, None] and not options.directed and all(thing(table.names[i]) for i in guess):
            guess.sort(key=lambda i: thing(table.names[i]) not in _names.PEOPLE)  # users, then their items
        for side in (side for side in (0, 1) if ends[side] is None):
            ends[side] = next((i for i in guess[side:] + guess if i not in ends), None)
    if ends[0] is None or ends[1] is None or ends[0] == ends[1]:
        raise InputError(f"{table.label} needs two columns of ids among {table.titles(table.all)}; {_MEND}")
    return ends[0], ends[1]


def _guess(table: Table, weight: Any, given: list[int | None]) -> list[int]:
    names, top = table.names, table.top()
    for pair in (named_ends(names), numbered_ends(names), (0, 2) if is_triples(table) else None):
        if pair and (len(names) == 2 or _values.kind_of(top, pair[0]) != "date"):
            return list(pair)
    free = [i for i, name in enumerate(names) if fold(name) not in _names.WEIGHTS and name != weight]
    free = [i for i in free if len(names) == 2 or not is_unnamed(names[i])]
    if len(free) < 3:
        return [i for i in free if len(names) == 2 or _values.kind_of(top, i) != "date"]
    if not table.has_header:
        if len(table) < 10 or not _counts_rows(table, 0) or table.is_distinct(1) or not _holds_ids(top, 2):
            return free[:2]
        if _values.kind_of(top, 2) != "number" or _overlap(table, 1, 2) > 0.5:
            return [1, 2]
    else:
        ids = [i for i in free if _holds_ids(top, i)]
        named = [i for i in ids if is_id_name(names[i]) or thing(names[i]) or is_role(names[i])]
        has_relative = len(named) > 1 and is_role(names[named[1]]) and _overlap(table, *named[:2])
        if has_relative and not (named[2:] and _numbers_rows(table, named[0]) and is_role(names[named[2]])):
            return named[:2]  # such as id and parent_id, of which the first does not repeat either
        for candidates in (named, ids):
            rest = [i for i in candidates if not _numbers_rows(table, i)]
            if len(rest) == 2 and (candidates is named or len(ids) < 4):  # else more likely a node table
                return rest
        rest = [i for i in free if not _numbers_rows(table, i)]
        is_open = given == [None, None] and len(named) < 3 and len(rest) > max(2, len(free) - 2)
        if is_open and _overlap(table, *rest[:2]):  # the names say nothing, but these draw on the same ids
            return rest[:2]
    raise table.error(f"cannot tell which of {table.titles(free)} are the ends of an edge; {_MEND}")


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
    one, other = map(thing, names)
    # Names such as source and target, user and friend, or none at all.
    alike = any(is_role(name) or not stem(name) for name in names) or stem(names[0]) == stem(names[1])
    numbered = bool(_values.digits(ids) or matches(ids, NUMBERED).all())
    known = bool(one and other)
    if not rows or (one == other if known else alike and numbered):
        return False
    out, into = (np.bincount(end, minlength=len(ids)) for end in ends)
    sizes, shared = sorted(int(np.count_nonzero(n)) for n in (out, into)), np.count_nonzero(out * into)
    if known and (numbered or 2 * shared < sizes[0]):
        return True
    if not shared:  # In one set, ids that repeat within a column would also turn up in the other.
        return (bool(one or other) and not alike) or (sizes[0] > 1 and 2 * rows - sum(sizes) >= 10)
    if not known:
        if not numbered or rows < 10:
            return False
        # Two numberings overlap by chance, and by chance some rows then have the same number twice.
        values = pc.replace_substring_regex(ids, r"\.0$|\D", "").cast("float64").to_numpy()
        is_too_shared = shared > 5 + 3 * sizes[0] * sizes[1] / (np.ptp(values) + 1)
        lacks_loops = out @ into >= 5 * rows and not (ends[0] == ends[1]).any()
        same_range = min(values[out > 0].max(), values[into > 0].max()) > 0.8 * values.max()
        if is_too_shared or lacks_loops or (same_range and not (one or other)):
            return False
    both, id = " and ".join(map(table.title, columns)), ids[int((out * into > 0).argmax())].as_py()
    mend = "pass bipartite=True if they are two kinds of thing, or bipartite=False if it is one node"
    raise table.error(f"{both} both hold {id!r}; {mend}")
