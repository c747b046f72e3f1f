"""From the rows of an edge table to a sorted graph."""

from typing import Any

import numpy as np
import torch

from gnnkit.graph import Graph

from . import _values
from ._edges import EdgeList
from ._table import Table, count, first, listing, show

Weight = np.ndarray | None


def build(
    edges: EdgeList, ends: list[Any], size: int | tuple[int, int], encoder: dict[str, Any], is_new: bool
) -> tuple[Graph, dict[str, Any], dict[str, Any]]:
    """The graph, its edge fields and its globals. `ends` is the two nodes of each row.

    A new encoder is given the relations and the rule for pairs that are listed both ways.
    """
    table, weight, globals = edges.table, None, {}
    rows, kept = (slice(None), True) if edges.kept is None else (edges.kept, edges.kept)
    source, destination, bits = ends[0][rows], ends[1][rows], int(np.max(size)).bit_length()
    if edges.weight is not None:
        weight = _values.numbers(table, edges.weight, fix := "pass weight_column= as none")
        if (row := first(np.isnan(weight) & kept)) is not None:
            raise table.error(f"{table.title(edges.weight)} has no weight; fill it in or {fix}", row)
        weight = weight[rows]
    kinds, relation = 1, np.zeros(1, np.int64)
    if edges.relation is not None and (len(table) or "relations" in encoder):
        names = encoder.get("relations") or sorted(_values.categories(table, edges.relation)[0])
        relation, unseen = _values.positions(table, edges.relation, names)
        if (row := first((relation < 0) & kept)) is not None:
            names = listing([*map(show, unseen)])
            raise table.error(f"the encoder knows no relation {names}; remove such rows or train again", row)
        globals["relations"], kinds, relation = list(names), len(names), relation[rows]
        encoder |= {"relation_column": table.names[edges.relation], "relations": names} if is_new else {}
        if 4**bits * kinds >= 2**62:
            raise table.error(f"there are too many relations ({kinds:,}) for {np.max(size):,} nodes")

    def pack(source: np.ndarray, destination: np.ndarray, relation: np.ndarray) -> np.ndarray:
        keys = destination << bits | source
        return keys if kinds == 1 else keys * kinds + relation

    def unpack(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keys, relation = (keys, keys[:1] * 0) if kinds == 1 else np.divmod(keys, kinds)
        pairs = keys >> np.array([[0], [bits]])
        return np.bitwise_and(pairs, 2**bits - 1, out=pairs), relation

    loops = 0 if isinstance(size, tuple) else np.count_nonzero(source == destination)
    each = f"each of {count(len(source), 'row')}"
    if encoder["directed"]:
        table.say(f"the graph is directed, with one edge for {each}", "directed")
        keys, weight = _sorted(pack(source, destination, relation), weight)
        if repeats := np.count_nonzero(keys[1:] == keys[:-1]):
            table.say(f"kept {count(repeats, 'repeated row')} as parallel edges", "directed")
    elif isinstance(size, tuple):
        keys, weight = _merge_repeats(pack(source, destination, relation), weight, table)
    else:
        table.say(f"the graph is undirected, so {each} gives an edge both ways", "directed")
        pairs = pack(np.minimum(source, destination), np.maximum(source, destination), relation)
        keys, weight = _merge_repeats(pairs * 2 + (source > destination), weight, table)
        keys, weight = _merge_reverses(keys >> 1, weight, table, encoder if is_new else dict(encoder))
        (source, destination), relation = unpack(keys)
        mirrored = source != destination
        keys = np.concatenate([keys, pack(destination, source, relation)[mirrored]])
        keys, weight = _sorted(keys, None if weight is None else np.concatenate([weight, weight[mirrored]]))
    if loops:
        table.say(f"kept the self-loops of {count(loops, 'row')}, each as one edge", "directed")
    pairs, relation = unpack(keys)
    fields = {} if weight is None else {"weight": torch.from_numpy(weight).float()}
    if fields and not fields["weight"].isfinite().all():
        raise table.error(
            "the weights of repeated rows add up to more than float32 can hold; scale them down"
        )
    if globals:
        fields["relation"] = torch.from_numpy(np.broadcast_to(relation, keys.shape).copy())
    return Graph(torch.from_numpy(pairs), size), fields, globals


def _sorted(keys: np.ndarray, weight: Weight) -> tuple[np.ndarray, Weight]:
    if weight is None:
        keys.sort()
        return keys, None
    ordered, order = torch.from_numpy(keys).sort(stable=True)
    return ordered.numpy(), weight[order.numpy()]


def _merge_repeats(keys: np.ndarray, weight: Weight, table: Table) -> tuple[np.ndarray, Weight]:
    keys, weight = _sorted(keys, weight)
    if repeats := np.count_nonzero(is_repeat := keys[1:] == keys[:-1]):
        starts = np.flatnonzero(np.r_[True, ~is_repeat])
        added = "" if weight is None else ", adding up the weights"
        table.say(f"merged {count(repeats, 'repeated row')} into earlier ones{added}", "directed")
        keys, weight = keys[starts], None if weight is None else np.add.reduceat(weight, starts)
    return keys, weight


def _merge_reverses(keys: np.ndarray, weight: Weight, table: Table, rules: Any) -> tuple[np.ndarray, Weight]:
    """One key for each pair. The weights of its two rows give their "mean" or "sum", as `rules` say."""
    second, how = np.flatnonzero(keys[1:] == keys[:-1]) + 1, ""
    if weight is not None:
        agree = len(second) and np.allclose(weight[second], weight[second - 1], rtol=1e-9, atol=0)
        rule = rules.setdefault("both_ways", "mean" if agree else "sum")
        weight[second - 1] = (weight[second - 1] + weight[second]) / (2 if rule == "mean" else 1)
        how = f", with the {rule} of the two weights"
    if len(second):
        pairs = f"{count(len(second), 'pair')} {'is' if len(second) == 1 else 'are'}"
        table.say(f"{pairs} listed in both directions; each counts once{how}", "directed")
        keys, weight = np.delete(keys, second), None if weight is None else np.delete(weight, second)
    return keys, weight
