"""Links of one edge type of a `HeteroData`: the types that repeat them, their negatives and their split."""

import functools
from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import EdgeType, Graph, HeteroData, reverse_of, take

from ._rebuild import is_in, pairs_of, sorted_set, stable_order
from ._times import EARLIEST, LATEST, Clock, parts_in_time

_ROUNDS = 40  # of drawing again the negatives that were links


def edge_type_of(data: HeteroData, given: Any) -> EdgeType:
    """The edge type that is named in full or by its relation; or with None, the only one and its reverse."""
    if given is None:
        own = [key for key in data.graphs if key not in map(reverse_of, data.graphs)]
        if len(own) != 1:
            raise InputError(f"say which links are predicted, with edge_type= as one of {own}")
        return own[0]
    found = [key for key in data.graphs if given in (key, key[1])]
    if len(found) != 1:
        raise InputError(f"edge_type is {given!r}; expected one of {found or data.edge_types}")
    return found[0]


def numbered(pairs: numpy.ndarray, num_src: int) -> numpy.ndarray:
    """Numbers that order the pairs by destination and then by source."""
    return pairs[1].astype(numpy.int64) * num_src + pairs[0]


def mirrors_of(data: HeteroData, key: EdgeType) -> list[tuple[EdgeType, bool]]:
    """The edge types from which a link of `key` could be read off, and whether each has it turned round.

    Those are the type itself, its reverse by name, and any type that joins exactly the same pairs.
    """

    @functools.cache
    def links(other: EdgeType, is_turned: bool) -> numpy.ndarray:
        return sorted_set(
            numbered(pairs_of(data.graphs[other])[:: -1 if is_turned else 1], data.graphs[key].num_src)
        )

    found = []
    for other in data.graphs:
        ways = [is_turned for is_turned in (False, True) if other[:: -2 if is_turned else 2] == key[::2]]
        is_named = other in (key, reverse_of(key)) or key == reverse_of(other)
        if is_named or any(numpy.array_equal(links(key, False), links(other, way)) for way in ways):
            found += [(other, way) for way in ways]  # within one type, a link is hidden both ways
    return found


class Negatives:
    """Draws other destinations for the sources of links, from those that they are not linked to.

    With times, a destination must exist before the link, by its own time or else by its first edge of the
    type, and a link that comes later does not count. Either would tell a model about the future.
    """

    def __init__(self, data: HeteroData, key: EdgeType, clock: Clock | None, first: int = 0) -> None:
        """The destinations below `first` are never drawn."""
        graph, self._is_one_type = data.graphs[key], key[0] == key[2]
        self._size, pairs = graph.num_src, pairs_of(graph)
        if graph.num_src * graph.num_dst >= 2**63:
            raise InputError(f"{key} has too many nodes to number its pairs in 64 bits")
        times = numpy.full(pairs.shape[1], EARLIEST) if clock is None else clock.of[key]
        if self._is_one_type:
            pairs, times = numpy.concatenate([pairs, pairs[::-1]], 1), numpy.tile(times, 2)
        born = numpy.full(graph.num_dst, EARLIEST if clock is None else LATEST)
        if clock is not None:
            numpy.minimum.at(born, pairs[1], times)
            born = clock.of.get(key[2], born)
        self._nodes = born[first:].argsort(kind="stable") + first
        self._born, self._links, self._times = born[self._nodes], pairs[0, :0], times[:0]
        self.know(pairs, times)

    def know(self, pairs: numpy.ndarray, times: numpy.ndarray | None) -> None:
        """Take these for links too."""
        numbers = numpy.concatenate([self._links, numbered(pairs, self._size)])
        times = numpy.full(pairs.shape[1], EARLIEST) if times is None else times
        order = stable_order(numbers)
        starts = numpy.flatnonzero(numpy.diff(numbers[order], prepend=-1))
        self._links = numbers[order[starts]]
        self._times = numpy.minimum.reduceat(numpy.concatenate([self._times, times])[order], starts)

    def draw(self, sources: numpy.ndarray, times: numpy.ndarray | None, rng: numpy.random.Generator) -> Any:
        """A destination for each source, or -1 if there seems to be none."""
        times = numpy.full(len(sources), LATEST) if times is None else times
        choices, found = self._born.searchsorted(times), numpy.full(len(sources), -1)
        rest = numpy.flatnonzero(choices)
        for _ in range(_ROUNDS):
            if not len(rest):
                break
            # A number is drawn for every source, so that no draw depends on how another fell.
            drawn = self._nodes[(rng.random(len(sources))[rest] * choices[rest]).astype(numpy.int64)]
            numbers = numbered(numpy.stack([sources[rest], drawn]), self._size)
            is_taken = is_in(numbers, self._links)
            is_taken[is_taken] = (
                self._times[self._links.searchsorted(numbers[is_taken])] <= times[rest[is_taken]]
            )
            is_taken |= self._is_one_type & (drawn == sources[rest])
            found[rest[~is_taken]], rest = drawn[~is_taken], rest[is_taken]
        return found


def check_link_times(data: HeteroData, key: EdgeType, time: str) -> None:
    for other, _ in mirrors_of(data, key):
        if time not in data.edges[other]:
            raise InputError(
                f"the graph has timestamps in {time!r}, but the edges of {other} have none, so they would "
                "leak later links; give them that field, or pass time=False"
            )


def _kept(data: HeteroData, stays: dict[EdgeType, numpy.ndarray], task: dict[str, Any]) -> HeteroData:
    graphs, edges = dict(data.graphs), dict[EdgeType, Any](data.edges)
    for key, mask in stays.items():
        rows = torch.from_numpy(numpy.flatnonzero(mask)).to(graphs[key].device)
        graphs[key] = Graph(graphs[key].edge_index[:, rows], graphs[key]._size())
        edges[key] = {name: take(value, rows) for name, value in edges[key].items()}
    return data._with(graphs, data.nodes, edges, {**data.globals, **task})


def without_held_out(data: HeteroData, key: EdgeType, parts: Any) -> list[HeteroData]:
    """The three `parts` of the split of one edge type, with the rest of the graph."""
    size, stays = data.graphs[key].num_src, dict[EdgeType, Any]()
    held = torch.cat([part.pairs[:, part.labels == 1] for part in parts[1:]], 1).cpu().numpy()
    for other, is_turned in mirrors_of(data, key):
        ends = pairs_of(data.graphs[other])[:: -1 if is_turned else 1]
        is_held = is_in(numbered(ends, size), sorted_set(numbered(held, size)))
        stays[other] = stays.get(other, True) & ~is_held
    rest = _kept(data, stays, {"edge_type": key})
    return [_kept(rest, {}, {"pairs": part.pairs, "labels": part.labels}) for part in parts]


def split_in_time(
    data: HeteroData, key: EdgeType, time: str, val: float, test: float, rng: numpy.random.Generator
) -> list[HeteroData]:
    """The latest links are held out. A held-out part has no edge, of any type, from its own period on."""
    check_link_times(data, key, time)
    clock, graph = Clock(data, time), data.graphs[key]
    times, pairs, negatives = clock.of[key], pairs_of(graph), Negatives(data, key, clock)
    numbers, parts = parts_in_time(times, f"links of {key}", val, test), []
    for number in range(3):
        rows, start = (
            numpy.flatnonzero(numbers == number),
            times[numbers >= max(number, 1)].min(initial=LATEST),
        )
        drawn = negatives.draw(pairs[0, rows], times[rows], rng) if number else numpy.full(len(rows), -1)
        both = numpy.concatenate([rows, rows[drawn >= 0]])
        ends = numpy.stack([pairs[0, both], numpy.concatenate([pairs[1, rows], drawn[drawn >= 0]])])
        task: dict[str, Tensor] = {"pairs": torch.from_numpy(ends), "labels": torch.zeros(len(both))}
        task["labels"][: len(rows)] = 1
        task["seed_times"] = take(data.edges[key][time], torch.from_numpy(both)).flatten()
        stays = {other: clock.of[other] < start for other in data.graphs if other in clock.of}
        parts.append(
            _kept(data, stays, {"edge_type": key, **{k: v.to(graph.device) for k, v in task.items()}})
        )
    return parts
