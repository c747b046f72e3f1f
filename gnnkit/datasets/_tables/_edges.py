"""What the columns of an edge table hold: the ends, the weight, the relation, and which rows are links."""

import re
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from . import _ends, _values
from ._names import LINKS, RELATIONS, WEIGHTS, fold, words
from ._options import Options
from ._table import Table, count, first, matches, show


class EdgeList:
    """`ids` are distinct, and `ends` is ``[2, rows]`` positions among them. `kept` rows are edges, or all.

    `graph` is the column that says which graph an edge is in, and the `rest` have no role.
    """

    def __init__(self, table: Table, options: Options, graph: int | None = None) -> None:
        self.table, self.graph, encoder = table, graph, options.encoder
        self.is_for_predicting = bool(encoder)
        self.source, self.destination = ends = _ends.find_ends(table, options, graph)
        table.say(f"edges run from {table.title(self.source)}", "source_column")
        table.say(f"edges run to {table.title(self.destination)}", "destination_column")
        self.link = options.column(table, "link_column")
        rest = [i for i in table.all if i not in (*ends, self.link, graph)]
        self.weight = _find_weight(table, rest, options)
        for option, column in (("weight_column", self.weight), ("link_column", self.link)):
            if column is not None and column in ends:
                raise table.error(f"{option}= names {table.title(column)}, which holds ids; choose another")
        if options.link_column is None and self.link is None:
            settled = encoder["edge_columns"] if encoder else ()
            asked = None if options.weight_column is None else self.weight
            _check_all_are_links(table, [i for i in rest if i != asked and table.names[i] not in settled])
        self.relation = _find_relation(table, [i for i in rest if i != self.weight], encoder)
        self.rest = [i for i in rest if i not in (self.weight, self.relation)]
        texts = [table.ids(column) for column in ends]
        for one, other in (texts, texts[::-1]):
            if len(one) and matches(one[:1000], r"\d+\.0").all() and matches(other[:1000], r"\d+").all():
                cause = f"one column writes ids like {show(one[0])} and the other like {show(other[0])}"
                raise table.error(f"{cause}; ids are labels, so write both alike", 0)
        self.kept = None if self.link is None else _links(table, self.link)
        self.ids, self.ends = _number(texts)
        if found := damaged_ids(self.ids, not encoder):
            row, name = self.first_use(found[0])
            raise table.error(f"id {show(name)} {found[1]}", row)
        if not _values.digits(self.ids):
            folded = pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(self.ids, "NFKC")), ".")
            if not folded.equals(self.ids) and (alike := len(folded) - pc.count_distinct(folded).as_py()):
                how = "differ from another only in letter case, width or a final period"
                table.say(f"{alike:,} of the ids {how}, and are nodes of their own", "source_column")

    def say_fields(self, encoder: dict[str, Any] | None) -> None:
        """Note the weight, the relation, and the columns that a given encoder has no use for."""
        table = self.table
        if self.weight is not None:
            table.say(f"{table.title(self.weight)} is the weight; none turns it off", "weight_column")
        if self.relation is not None:
            table.say(f"{table.title(self.relation)} is kept as the relation", "destination_column")
        used = {fold(feature["column"]) for feature in (encoder or {}).get("edge_features", ())}
        if encoder and (unused := [i for i in self.rest if fold(table.names[i]) not in used]):
            table.say(f"unused columns: {table.titles(unused)}", "weight_column")

    def say_two_sets(self) -> None:
        titles = map(self.table.title, (self.source, self.destination))
        sets = (f"{count(self.used(side).sum(), 'id')} in {title}" for side, title in enumerate(titles))
        self.table.say(f"the graph has two sets of nodes, the {' and the '.join(sets)}", "bipartite")

    def sorted_ids(self, side: int | None, numbers_first: bool = False) -> tuple[Any, np.ndarray]:
        """The ids at one end or at either, sorted, and the place of each of `ids` among them.

        9 is before 10 if all ids are numbers. With `numbers_first` it always is, so that no id changes the
        order of two others.
        """
        ids = self.ids.take(used := np.flatnonzero(self.used(side)))
        keys, is_number = {"id": ids}, pc.ascii_is_decimal(ids)
        if numbers_first or pc.all(is_number).as_py():
            keys = {"digits": pc.if_else(is_number, pc.binary_length(ids), 2**31), **keys}
        order = pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys]).to_numpy()
        places = np.zeros(len(self.ids), np.int64)
        places[used[order]] = np.arange(len(order))
        return ids.take(order), places

    def restart_ids(self) -> None:
        """Take an id to name another node in each graph."""
        assert self.graph is not None
        self.ids, self.ends = _number(
            [within(self.table.ids(self.graph), self.ids.take(end)) for end in self.ends]
        )

    def at(self, side: int | None) -> np.ndarray:
        return self.ends if side is None else self.ends[side : side + 1]

    def used(self, side: int | None) -> np.ndarray:
        """Which ids occur at one end, or at either."""
        size = len(self.ids)
        return np.ones(size, bool) if side is None else np.bincount(self.ends[side], minlength=size) > 0

    def first_use(self, chosen: np.ndarray, side: int | None = None) -> tuple[int, str]:
        """The first row with one of the chosen ids, and that id."""
        row = int(chosen[ends := self.at(side)].any(0).argmax())
        return row, self.ids[ends[chosen[ends[:, row]].argmax(), row]].as_py()


def within(graphs: Any, ids: Any) -> Any:
    """Ids that restart in each graph, made distinct in a form that a message can show."""
    return pc.binary_join_element_wise(ids, graphs, pa.scalar(" of graph ", ids.type))


def damaged_ids(ids: Any, refuses_gaps: bool = False) -> tuple[np.ndarray, str] | None:
    """Which of the distinct ids a program has spoiled, and how."""
    rounded = "has lost digits, as when a spreadsheet takes ids for numbers; export the column as text"
    if (broken := matches(ids, r"(?s).*\n.*|\d([.,]\d{1,9})?[eE]\+[1-9]\d|\d[.,]\d{1,5}E\+0\d")).any():
        return broken, "holds a line break; check the quotes" if "\n" in str(ids[first(broken)]) else rounded
    gaps = _values.among(ids, (*_values.MISSING, "inf", "#ref!", "#value!", "#div/0!", "#name?"))
    if refuses_gaps and 10 <= (~gaps).sum() < len(ids) and matches(ids.filter(~gaps), _ends.NUMBERED).all():
        return gaps, "stands for a missing value among ids that are numbers; fill it in or remove the row"
    if len(ids) and pc.max(pc.binary_length(ids)).as_py() > 16:  # a spreadsheet keeps 15 digits
        long, padded = matches(ids, r"\d{17,}"), matches(ids, r"\d{12}(\d\d[1-9]|\d[1-9]0|[1-9]00)00+")
        if padded.sum() >= 5 and matches(ids.filter(long), r"\d{15}0+").all():
            return padded, rounded
    return None


def _number(ends: list[Any]) -> tuple[Any, np.ndarray]:
    """The distinct ids, and the position of each end among them."""
    with ThreadPoolExecutor(2) as pool:
        is_short = all(pc.max(pc.binary_length(end)).as_py() in range(10) for end in ends)
        if is_short and set(pool.map(_values.digits, ends)) == {"number"}:
            # Indexing by value is several times faster than hashing the text.
            values = np.stack([*pool.map(lambda end: end.cast(pa.int32()).to_numpy(), ends)])
            if (size := int(values.max()) + 1) <= 4 * values.size:
                (present := np.zeros(size, bool))[values] = True
                ids = pa.array(np.flatnonzero(present)).cast(pa.large_string())
                return ids, (np.cumsum(present, dtype=np.int32) - 1)[values]
        coded = pa.chunked_array(list(pool.map(pc.dictionary_encode, ends))).unify_dictionaries().chunks
    return coded[0].dictionary, np.stack([end.indices.to_numpy() for end in coded])


def _find_weight(table: Table, rest: list[int], options: Options) -> int | None:
    found, encoder = options.column(table, "weight_column"), options.encoder
    if found is not None or options.weight_column == "none" or (encoder and encoder["weight_column"] is None):
        return found
    found = next((i for i in rest if table.names[i].strip().lower() in WEIGHTS), None)
    if encoder and found is None:
        raise table.lacks([encoder["weight_column"]], "takes weights from; add it or pass weight_column=")
    if not table.has_header and rest == [2] and _values.kind_of(table.top(), 2) == "number":
        return None if matches(table.text(2)[:1000], r"\d{9,}").all() else 2  # those are times
    return found


def _find_relation(table: Table, rest: list[int], encoder: dict[str, Any] | None) -> int | None:
    if encoder and "relations" in encoder:
        if (found := table.named(encoder["relation_column"])) is None:
            raise table.lacks([encoder["relation_column"]], "takes relations from; add it")
        return found
    if rest == [1] and _ends.is_triples(table):
        return 1
    # An encoder that lists no relations was made from a graph whose parallel edges only these two kept apart.
    names = "relation|predicate" if encoder else RELATIONS
    return next((i for i in rest if re.fullmatch(names, "".join(words(table.names[i])))), None)


def _says_linked(table: Table, column: int) -> np.ndarray | None:
    text, rows = table.coded(column)
    signs = [_values.among(text, own) for own in (("1", "+1", "positive"), ("-1", "negative"))]
    return signs[0][rows] if (signs[0] | signs[1]).all() else _values.switches(table, column)


def _check_all_are_links(table: Table, columns: list[int]) -> None:
    """A table made for link prediction also lists pairs that are not linked, and nothing else shows it."""
    for column in columns:
        name = set(words(table.names[column])) - {"is", "has"}
        if table.has_header:
            says = _says_linked(table, column) if name and name <= LINKS else None
        else:
            says = _values.switches(table, column) if column == 2 == len(table.names) - 1 else None
        if says is not None and (row := first(~says & ~matches(table.text(column), ""))) is not None:
            fix = f"link_column={table.names[column]} if such rows are not links, or link_column=none"
            raise table.bad_cell(column, row, f"; pass {fix} if every row is one")


def _links(table: Table, column: int) -> np.ndarray:
    kept, title = _says_linked(table, column) if len(table) else np.ones(0, bool), table.title(column)
    if kept is None or _values.among(table.text(column), _values.MISSING).any():
        raise table.error(f"link_column= names {title}, but not every row has 0 or 1 there")
    table.say(f"left out {count((~kept).sum(), 'row')} that {title} says are not links", "link_column")
    return kept
