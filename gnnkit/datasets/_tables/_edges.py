"""What the columns of an edge table hold: the ends, the weight, the relation, and which rows are links."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gnnkit._errors import InputError

from . import _encoder, _ends, _values
from ._names import words
from ._options import Options
from ._table import Table, count, first, matches, show

_RELATIONS = (
    "relation",
    "predicate",
    "relationship",
    "rel",
    "relationtype",
    "reltype",
    "edgetype",
    "linktype",
)
_LINKS = (
    "label",
    "y",
    "class",
    "target",
    "link",
    "linked",
    "edge",
    "exists",
    "connected",
    "positive",
    "true",
)


@dataclasses.dataclass
class EdgeList:
    table: Table
    source: int
    destination: int
    weight: int | None
    relation: int | None
    link: int | None
    # The distinct ids, and for each row its two ends as [2, rows] positions among them.
    ids: Any
    ends: np.ndarray
    kept: np.ndarray | None  # the rows that are edges, if not all are

    def used(self, side: int | None) -> np.ndarray:
        """Which ids occur at one end, or at either."""
        if side is None:
            return np.ones(len(self.ids), bool)
        return np.bincount(self.ends[side], minlength=len(self.ids)) > 0

    def first_use(self, chosen: np.ndarray, side: int | None = None) -> tuple[int, str]:
        """The first row with one of the chosen ids, and that id."""
        ends = self.ends if side is None else self.ends[side : side + 1]
        row = int(chosen[ends].any(0).argmax())
        return row, self.ids[ends[chosen[ends[:, row]].argmax(), row]].as_py()


def read_edges(table: Table, options: Options, encoder: dict[str, Any] | None, notes: list[str]) -> EdgeList:
    source, destination = _ends.find_ends(table, options, encoder)
    notes.append(f"{table.label}: edges run from {table.title(source)} (source_column=)")
    notes.append(f"{table.label}: edges run to {table.title(destination)} (destination_column=)")
    rest = [i for i in range(len(table.names)) if i not in (source, destination)]
    link = _encoder.column(table, "link_column", options, encoder)
    weight = _find_weight(table, [i for i in rest if i != link], options, encoder)
    for option, column in (("weight_column", weight), ("link_column", link)):
        if column in (source, destination):
            raise InputError(f"{option}= names {table.title(column)}, which holds ids; choose another")
    if weight is not None:
        notes.append(
            f"{table.label}: {table.title(weight)} is the weight; none turns it off (weight_column=)"
        )
    if options.link_column is None and link is None:
        settled = () if encoder is None else encoder["edge_columns"]
        asked = weight if options.weight_column is not None else None
        _check_all_are_links(table, [i for i in rest if i != asked and table.names[i] not in settled])
    relation = _find_relation(table, [i for i in rest if i not in (weight, link)], encoder)
    if relation is not None:
        notes.append(f"{table.label}: {table.title(relation)} is kept as the relation (destination_column=)")
    if rest := [i for i in rest if i not in (weight, relation, link)]:
        notes.append(f"{table.label}: unused columns: {table.titles(rest)} (weight_column=)")
    ends = [table.ids(source), table.ids(destination)]
    for one, other in (ends, ends[::-1]):
        if len(one) and matches(one[:1000], r"\d+\.0").all() and matches(other[:1000], r"\d+").all():
            raise table.error(
                0,
                f"one column writes ids like {show(one[0])} and the other like {show(other[0])}; "
                "ids are labels, so write both alike",
            )
    kept = None if link is None else _links(table, link, notes)
    edges = EdgeList(table, source, destination, weight, relation, link, *_number(ends), kept)
    if found := damaged_ids(edges.ids):
        row, name = edges.first_use(found[0])
        raise table.error(row, f"id {show(name)} {found[1]}")
    return edges


def damaged_ids(ids: Any) -> tuple[np.ndarray, str] | None:
    """Which of the distinct ids a program has spoiled, and how."""
    rounded = "has lost digits, as when a spreadsheet takes ids for numbers; export the column as text"
    if (broken := matches(ids, r"(?s).*\n.*|\d([.,]\d{1,9})?[eE]\+[1-9]\d")).any():
        return broken, "holds a line break; check the quotes" if "\n" in str(ids[first(broken)]) else rounded
    if len(ids) and pc.max(pc.binary_length(ids)).as_py() > 16:  # a spreadsheet keeps 15 digits
        long, padded = matches(ids, r"\d{17,}"), matches(ids, r"\d{12}(\d\d[1-9]|\d[1-9]0|[1-9]00)00+")
        if padded.sum() >= 5 and matches(ids.filter(long), r"\d{15}0+").all():
            return padded, rounded
    return None


def _number(ends: list[Any]) -> tuple[Any, np.ndarray]:
    """The distinct ids, and the position of each end among them."""
    if all(map(_is_plain_integers, ends)):
        # Indexing by value is several times faster than hashing the text.
        values = np.stack([end.cast(pa.int32()).to_numpy() for end in ends])
        if (size := int(values.max()) + 1) <= 4 * values.size:
            present = np.zeros(size, bool)
            present[values] = True
            ids = pa.array(np.flatnonzero(present)).cast(pa.large_string())
            return ids, (np.cumsum(present, dtype=np.int32) - 1)[values]
    coded = pc.dictionary_encode(pa.concat_arrays(ends))
    return coded.dictionary, coded.indices.to_numpy().reshape(2, -1)


def _is_plain_integers(text: Any) -> bool:
    """Whether each id fits int32 and is the only way to write its number."""
    if not pc.all(pc.ascii_is_decimal(text)).as_py():
        return False
    lengths = pc.binary_length(text)
    padded = pc.and_(pc.starts_with(text, "0"), pc.greater(lengths, 1))
    return pc.max(lengths).as_py() <= 9 and not pc.any(padded).as_py()


def _find_weight(
    table: Table, rest: list[int], options: Options, encoder: dict[str, Any] | None
) -> int | None:
    found = _encoder.column(table, "weight_column", options, encoder)
    if found is not None or options.weight_column == "none" or (encoder and encoder["weight_column"] is None):
        return found
    found = next((i for i in rest if table.names[i].strip().lower() in _ends.WEIGHTS), None)
    if encoder is not None and found is None:
        raise InputError(
            f"{table.label} has no column {show(encoder['weight_column'])}, which the encoder takes weights "
            "from; add it or pass weight_column="
        )
    if not table.has_header and rest == [2] and _values.kind_of(table.top(), 2) == "number":
        is_time = matches(table.text(2)[:1000], r"\d{9,}").all()
        return None if is_time else 2
    return found


def _find_relation(table: Table, rest: list[int], encoder: dict[str, Any] | None) -> int | None:
    if encoder is not None and "relations" in encoder:
        if (found := table.named(encoder["relation_column"])) is None:
            raise InputError(
                f"{table.label} has no column {show(encoder['relation_column'])}, which the encoder takes "
                "relations from; add it"
            )
        return found
    if rest == [1] and _ends.is_triples(table):
        return 1
    # An encoder that lists no relations was made from a graph whose parallel edges only these two kept apart.
    names = _RELATIONS if encoder is None else _RELATIONS[:2]
    return next((i for i in rest if "".join(words(table.names[i])) in names), None)


def _says_linked(table: Table, column: int) -> np.ndarray | None:
    text, rows = table.coded(column)
    signs = _values.among(text, ("1", "+1")), _values.among(text, ("-1",))
    return signs[0][rows] if (signs[0] | signs[1]).all() else _values.switches(table, column)


def _check_all_are_links(table: Table, columns: list[int]) -> None:
    """A table made for link prediction also lists pairs that are not linked, and nothing else shows it."""
    for column in columns:
        name = [word for word in words(table.names[column]) if word not in ("is", "has")]
        if table.has_header:
            says = _says_linked(table, column) if name and set(name) <= set(_LINKS) else None
        else:
            says = _values.switches(table, column) if column == 2 == len(table.names) - 1 else None
        if says is not None and (row := first(~says)) is not None and table.text(column)[row].as_py():
            raise table.error(
                row,
                f"{table.title(column)} has {show(table.text(column)[row])}; pass link_column="
                f"{table.names[column]} if such rows are not links, or link_column=none if every row is one",
            )


def _links(table: Table, column: int, notes: list[str]) -> np.ndarray:
    kept = _says_linked(table, column) if len(table) else np.ones(0, bool)
    if kept is None or first(_values.among(table.text(column), _values.MISSING)) is not None:
        raise InputError(f"link_column= names {table.title(column)}, but not every row has 0 or 1 there")
    left = count((~kept).sum(), "row")
    notes.append(
        f"{table.label}: left out {left} that {table.title(column)} says are no links (link_column=)"
    )
    return kept
