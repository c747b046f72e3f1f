"""From an edge table to a sorted graph."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch

from gnnkit._errors import InputError
from gnnkit.graph import Graph

from . import _encoder, _values
from ._names import fold, is_unnamed, named_ends, numbered_ends
from ._options import Options
from ._table import Table, count, first, matches, show

_WEIGHTS = ("weight", "weights", "w", "edge_weight", "edge weight", "edgeweight")
_RELATIONS = ("relation", "predicate")


@dataclasses.dataclass
class EdgeList:
    table: Table
    source: int
    destination: int
    weight: int | None
    relation: int | None
    # The distinct ids, and for each row its two ends as [2, rows] positions among them.
    ids: Any
    ends: np.ndarray

    def first_use(self, chosen: np.ndarray) -> tuple[int, str]:
        """The first row with one of the chosen ids, and that id."""
        hits = chosen[self.ends]
        row = int(hits.any(0).argmax())
        return row, self.ids[self.ends[hits[:, row].argmax(), row]].as_py()


def read_edges(table: Table, options: Options, encoder: dict[str, Any] | None, notes: list[str]) -> EdgeList:
    source, destination = _find_ends(table, options, encoder)
    notes.append(f"{table.label}: edges run from {table.title(source)} (source_column=)")
    notes.append(f"{table.label}: edges run to {table.title(destination)} (destination_column=)")
    rest = [i for i in range(len(table.names)) if i not in (source, destination)]
    weight = _find_weight(table, rest, options, encoder)
    if weight in (source, destination):
        raise InputError(f"weight_column= names {table.title(weight)}, which holds ids; choose another")
    if weight is not None:
        rest.remove(weight)
        notes.append(
            f"{table.label}: {table.title(weight)} is the weight; none turns it off (weight_column=)"
        )
    relation = next((i for i in rest if fold(table.names[i]) in _RELATIONS), None)
    if rest == [1] and _is_triples(table):
        relation = 1
    if relation is not None:
        rest.remove(relation)
        notes.append(f"{table.label}: {table.title(relation)} is kept as the relation (destination_column=)")
    if rest:
        notes.append(f"{table.label}: unused columns: {table.titles(rest)} (weight_column=)")
    ends = [table.ids(source), table.ids(destination)]
    for one, other in (ends, ends[::-1]):
        if len(one) and matches(one[:1000], r"\d+\.0").all() and matches(other[:1000], r"\d+").all():
            raise table.error(
                0,
                f"one column writes ids like {show(one[0])} and the other like {show(other[0])}; "
                "ids are labels, so write both alike",
            )
    edges = EdgeList(table, source, destination, weight, relation, *_number(ends))
    if (broken := matches(edges.ids, r"(?s).*\n.*")).any():
        row, name = edges.first_use(broken)
        raise table.error(row, f"id {show(name)} holds a line break; check the quotes")
    return edges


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


def _find_ends(table: Table, options: Options, encoder: dict[str, Any] | None) -> tuple[int, int]:
    if len(table.names) < 2:
        raise InputError(f"{table.label} has one column, but an edge needs two ids; pass separator=")
    ends = [
        _encoder.column(table, name, options, encoder) for name in ("source_column", "destination_column")
    ]
    if encoder is not None and ends.count(None) == 1 and options.source_column is options.destination_column:
        # Half of the encoder's names is a coincidence.
        ends = [None, None]
    weight = options.weight_column
    free = [
        i
        for i, name in enumerate(table.names)
        if fold(name) not in _WEIGHTS and name != weight and not (is_unnamed(name) and len(table.names) > 2)
    ]
    guess = named_ends(table.names) or numbered_ends(table.names) or ((0, 2) if _is_triples(table) else None)
    if None in ends and guess is None and table.has_header and len(free) > 2:
        # Names that say nothing: take the first two only if they draw on the same ids.
        one, other = (table.text(i)[:100_000] for i in free[:2])
        if ends != [None, None] or not pc.any(pc.is_in(one, other)).as_py():
            raise InputError(
                f"{table.label}: cannot tell which of {table.titles(free)} are the ends of an edge; "
                "pass source_column= and destination_column="
            )
    for side in (0, 1):
        if ends[side] is None:
            choices = [guess[side], guess[1 - side]] if guess else free
            ends[side] = next((i for i in choices if i not in ends), None)
    source, destination = ends
    if source is None or destination is None or source == destination:
        raise InputError(
            f"{table.label} needs two columns of ids among {table.titles(range(len(table.names)))}; "
            "pass source_column= and destination_column="
        )
    return source, destination


def _is_triples(table: Table) -> bool:
    """Whether three unnamed columns are head, relation and tail."""
    if table.has_header or len(table.names) != 3 or _values.kind_of(_top(table), 1) != "text":
        return False
    head, middle, tail = (table.text(i)[:100_000] for i in range(3))
    shared = [pc.any(pc.is_in(column, head)).as_py() for column in (middle, tail)]
    return shared == [False, True]


def _top(table: Table) -> Table:
    return dataclasses.replace(table, columns=[column[:1000] for column in table.columns])


def _find_weight(
    table: Table, rest: list[int], options: Options, encoder: dict[str, Any] | None
) -> int | None:
    if options.weight_column == "none" and table.named("none") is None:
        return None
    found = _encoder.column(table, "weight_column", options, encoder)
    if found is not None or (encoder is not None and encoder["weight_column"] is None):
        return found
    found = next((i for i in rest if fold(table.names[i]) in _WEIGHTS), None)
    if encoder is not None and found is None:
        raise InputError(
            f"{table.label} has no column {show(encoder['weight_column'])}, which the encoder takes weights "
            "from; add it or pass weight_column="
        )
    if not table.has_header and rest == [2] and _values.kind_of(_top(table), 2) == "number":
        is_time = matches(table.text(2)[:1000], r"\d{9,}").all()
        return None if is_time else 2
    return found


def build(
    edges: EdgeList, places: np.ndarray, size: int, directed: bool, notes: list[str]
) -> tuple[Graph, dict[str, Any], dict[str, Any]]:
    """The graph, its edge fields and its globals. `places` is the node of each of `edges.ids`."""
    table, weight, globals = edges.table, None, {}
    source, destination = places.astype(np.int64)[edges.ends]
    if edges.weight is not None:
        mend = "pass weight_column= as none"
        weight = _values.numbers(table, edges.weight, mend, notes)
        if (row := first(np.isnan(weight))) is not None:
            raise table.error(row, f"{table.title(edges.weight)} has no weight; fill it in or {mend}")
    bits = size.bit_length()
    kinds, relation = 1, np.zeros(1, np.int64)
    if edges.relation is not None and len(table):
        names, relation = _values.categories(table, edges.relation)
        globals["relations"] = sorted(names)
        kinds, relation = len(names), _values.positions(names, globals["relations"])[relation]
        if 4**bits * kinds >= 2**62:
            raise InputError(f"{table.label} has too many relations ({kinds:,}) for {size:,} nodes")

    def pack(source: np.ndarray, destination: np.ndarray, relation: np.ndarray) -> np.ndarray:
        keys = destination << bits | source
        return keys if kinds == 1 else keys * kinds + relation

    def unpack(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        keys, relation = (keys, keys[:1] * 0) if kinds == 1 else np.divmod(keys, kinds)
        return keys & (2**bits - 1), keys >> bits, relation

    def say(text: str) -> None:
        notes.append(f"{table.label}: {text} (directed=)")

    loops = np.count_nonzero(source == destination)
    if directed:
        say(f"the graph is directed, with one edge for each of {count(len(table), 'row')}")
        keys, weight = _sorted(pack(source, destination, relation), weight)
        if repeats := np.count_nonzero(keys[1:] == keys[:-1]):
            say(f"kept {count(repeats, 'repeated row')} as parallel edges")
    else:
        say(f"the graph is undirected, so each of {count(len(table), 'row')} gives an edge both ways")
        pairs = pack(np.minimum(source, destination), np.maximum(source, destination), relation)
        keys, weight = _merge(pairs * 2 + (source > destination), weight, say)
        source, destination, relation = unpack(keys)
        mirrored = source != destination
        keys = np.concatenate([keys, pack(destination, source, relation)[mirrored]])
        keys, weight = _sorted(keys, None if weight is None else np.concatenate([weight, weight[mirrored]]))
    if loops:
        say(f"kept the self-loops of {count(loops, 'row')}, each as one edge")
    source, destination, relation = unpack(keys)
    fields = {} if weight is None else {"weight": torch.from_numpy(weight).float()}
    if weight is not None and not fields["weight"].isfinite().all():
        raise InputError(
            f"{table.label}: the weights of repeated rows add up beyond float32; scale them down"
        )
    if globals:
        fields["relation"] = torch.from_numpy(np.broadcast_to(relation, keys.shape).copy())
    return Graph(torch.from_numpy(np.stack([source, destination])), size), fields, globals


def _sorted(keys: np.ndarray, weight: np.ndarray | None) -> tuple[np.ndarray, np.ndarray | None]:
    if weight is None:
        return np.sort(keys), None
    ordered, order = torch.from_numpy(keys).sort(stable=True)
    return ordered.numpy(), weight[order.numpy()]


def _merge(keys: np.ndarray, weight: np.ndarray | None, say: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """One key for each pair. The lowest bit of a given key is the way in which its row points."""
    keys, weight = _sorted(keys, weight)
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    if repeats := len(keys) - len(starts):
        added = "" if weight is None else ", adding up the weights"
        say(f"merged {count(repeats, 'repeated row')} with the first of its kind{added}")
        keys, weight = keys[starts], None if weight is None else np.add.reduceat(weight, starts)
    keys = keys >> 1
    second = np.flatnonzero(keys[1:] == keys[:-1]) + 1
    if len(second):
        how = ""
        if weight is not None and np.allclose(weight[second], weight[second - 1], rtol=1e-9, atol=0):
            how = ", with the weight that both rows give"
        elif weight is not None:
            how = ", adding up the two weights because some differ"
            weight[second - 1] += weight[second]
        say(f"counted {count(len(second), 'pair')} listed both ways once{how}")
        keys, weight = np.delete(keys, second), None if weight is None else np.delete(weight, second)
    return keys, weight
