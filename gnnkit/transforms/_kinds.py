"""Find two kinds of node, such as users and items, in a graph that numbers them as one set.

Two nodes of one kind are not linked, so a model that only tells the kinds apart would rank such a
pair below every link. It must not be a negative.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy

from ._rebuild import distinct, sorted_set

# With fewer links, or fewer independent cycles, the pattern may be chance. A cycle is even half of the time.
_LEAST_LINKS, _LEAST_CYCLES = 12, 8
_STRAYS = 0.05  # the share of links that may lie within a kind
_CHUNK = 1 << 16
Chunks = Callable[[], Iterator[numpy.ndarray]]


class Kinds(NamedTuple):
    """The nodes of each kind, ascending. A node without a link is of neither."""

    first: numpy.ndarray
    second: numpy.ndarray
    backward: float  # the share of links that lead from the second kind to the first

    def pairs(self, positions: numpy.ndarray, rng: numpy.random.Generator) -> numpy.ndarray:
        """The pairs of nodes at ``[2, P]`` positions in the two kinds, turned as often as links are."""
        pairs = numpy.stack([self.first[positions[0]], self.second[positions[1]]])
        return numpy.where(rng.random(pairs.shape[1]) < self.backward, pairs[::-1], pairs)

    def positions(self, links: numpy.ndarray) -> numpy.ndarray:
        """The inverse of `pairs`, for those of the links that join the two kinds."""
        is_backward = _is_in(links[0], self.second)
        return positions_among(self.first, self.second, numpy.where(is_backward, links[::-1], links))

    def extended(self, pairs: numpy.ndarray) -> "Kinds | None":
        """The kinds for predicting `pairs`, which may bring new nodes. None if many lie within a kind."""
        pairs = pairs[:, pairs[0] != pairs[1]]
        is_first, is_second = _is_in(pairs, self.first), _is_in(pairs, self.second)
        is_forward, is_backward = is_first[0] | is_second[1], is_second[0] | is_first[1]
        if (is_forward & is_backward).sum() > _STRAYS * pairs.shape[1]:
            return None
        forward, backward = pairs[:, is_forward & ~is_backward], pairs[:, is_backward & ~is_forward]
        across = numpy.concatenate([forward, backward[::-1]], 1)
        first = sorted_set(numpy.concatenate([self.first, across[0]]))
        second = sorted_set(numpy.concatenate([self.second, across[1]]))
        second = second[~_is_in(second, first)]
        return Kinds(first, second, backward.shape[1] / max(across.shape[1], 1))


class _Guess(NamedTuple):
    is_first: numpy.ndarray
    is_linked: numpy.ndarray
    least: int  # the distinct links that it takes to believe it


def places(nodes: numpy.ndarray, ascending: numpy.ndarray) -> numpy.ndarray:
    """Where each of `nodes` is in `ascending`, or -1."""
    size = int(ascending[-1]) + 1 if len(ascending) else 0
    if size > 8 * nodes.size:  # otherwise a table is several times faster than a search
        found = ascending.searchsorted(nodes)
        return numpy.where(ascending.take(found, mode="clip") == nodes, found, -1)
    table = numpy.full(size + 1, -1)
    table[ascending] = numpy.arange(len(ascending))
    return table.take(nodes, mode="clip")


def _is_in(nodes: numpy.ndarray, ascending: numpy.ndarray) -> numpy.ndarray:
    return places(nodes, ascending) >= 0


def positions_among(first: numpy.ndarray, second: numpy.ndarray, pairs: numpy.ndarray) -> numpy.ndarray:
    """The `places` of the ends of those pairs that lead from one of `first` to one of `second`."""
    ends = numpy.stack([places(pairs[0], first), places(pairs[1], second)])
    return ends.compress(numpy.minimum(*ends) >= 0, axis=1)


def slope(pairs: numpy.ndarray) -> int:
    """1 if every link leads to a higher number, as when each is stored once; -1 if to a lower; or else 0."""
    signs = numpy.sign(pairs[1] - pairs[0])
    rising, falling = (signs > 0).sum(), (signs < 0).sum()
    return 0 if (rising and falling) or rising + falling < _LEAST_LINKS else 1 if rising else -1


def kinds_in(pairs: numpy.ndarray, size: int) -> Kinds | None:
    """`two_kinds` for edges in memory, at a cost that does not grow with the nodes that have none."""
    if size <= 2 * pairs.size:
        return two_kinds(lambda start, stop: pairs[:, start:stop], pairs.shape[1], size)
    nodes, numbers = numpy.unique(pairs.ravel(), return_inverse=True)
    kinds = kinds_in(numbers.reshape(pairs.shape), len(nodes))
    return kinds and Kinds(nodes[kinds.first], nodes[kinds.second], kinds.backward)


def two_kinds(read: Callable[[int, int], numpy.ndarray], count: int, size: int) -> Kinds | None:
    """The kinds, if the links join one to the other. Self-loops are not links.

    That is so if nearly all lead from nodes that send to nodes that receive, or join the low numbers to
    the high ones; or if there are many cycles and all are even. A tree or a ring shows none of these.

    Args:
        read: Gives a range of the edges as ``[2, stop - start]``.
        count: The number of edges.
        size: The number of nodes.
    """

    def chunks() -> Iterator[numpy.ndarray]:
        step = max(size, _CHUNK)
        for start in range(0, count, step):
            pairs = read(start, min(start + step, count))
            yield pairs.compress(pairs[0] != pairs[1], axis=1)

    if (
        count < _LEAST_LINKS
        or (found := _by_degrees(chunks, count, size) or _by_cycles(chunks, size)) is None
    ):
        return None
    is_first, is_linked, least = found
    first, second = numpy.flatnonzero(is_first), numpy.flatnonzero(is_linked & ~is_first)
    if min(len(first), len(second)) < 2:  # a star
        return None
    edges, links = numpy.zeros((2, 2), dtype=numpy.int64)  # forward and backward
    for pairs in chunks():
        edges += _crossing(is_first, pairs)
        if links.max() < least:  # a link may be repeated, or stored both ways
            links += _crossing(is_first, pairs[:, distinct(pairs)[0]])
    return Kinds(first, second, float(edges[1] / edges.sum())) if links.max() >= least else None


def _crossing(is_first: numpy.ndarray, pairs: numpy.ndarray) -> tuple[int, int]:
    src, dst = is_first[pairs]
    return (src & ~dst).sum(), (~src & dst).sum()


def _by_degrees(chunks: Chunks, count: int, size: int) -> _Guess | None:
    sent, received, opened = numpy.zeros((3, size), dtype=numpy.int64)
    total = 0
    for pairs in chunks():
        sent += numpy.bincount(pairs[0], minlength=size)
        received += numpy.bincount(pairs[1], minlength=size)
        opened += numpy.bincount(numpy.minimum(*pairs), minlength=size)
        passing = (
            2 * opened - sent - received
        ).cumsum()  # the links from a number, or below it, to one above
        total += pairs.shape[1]
        # Both are lower bounds on the strays, and only grow, so most graphs are not read to the end.
        is_one_way = numpy.minimum(sent, received).sum() / 2 <= _STRAYS * count
        is_cut = total - passing.max() <= _STRAYS * count
        if not (is_one_way or is_cut):
            return None
    is_linked, is_first, enough = sent + received > 0, sent > received, (1 - _STRAYS) * total
    if is_one_way and sum(_crossing(is_first, pairs)[0] for pairs in chunks()) >= enough:
        return _Guess(is_first, is_linked, _LEAST_LINKS)
    if passing.max() >= enough:
        return _Guess(is_linked & (numpy.arange(size) <= passing.argmax()), is_linked, _LEAST_LINKS)
    return None


def _by_cycles(chunks: Chunks, size: int) -> _Guess | None:
    if (labels := _parities(chunks(), size)) is None:
        return None
    is_linked = numpy.bincount(labels.ravel())[labels[0]] > 1
    # In each component, the first kind is that of the lowest node.
    lowest = numpy.unique(labels.T, return_index=True)[1]
    in_a_forest = is_linked.sum() - len(sorted_set(labels[:, is_linked].ravel())) // 2
    is_first = is_linked & (lowest[labels[0]] < lowest[labels[1]])
    return _Guess(is_first, is_linked, max(_LEAST_LINKS, in_a_forest + _LEAST_CYCLES))


def _parities(chunks: Iterator[numpy.ndarray], size: int) -> numpy.ndarray | None:
    """``[2, N]``: the components of two copies of the nodes, where each link joins one copy to the other.

    A node's copies meet only if it has an odd cycle, which most graphs show in their first chunk. The
    result is then None.
    """
    from scipy.sparse import coo_array, csgraph

    labels = numpy.arange(2 * size).reshape(2, size)
    for source, destination in chunks:
        ends = labels[:, source].ravel(), labels[::-1, destination].ravel()
        links = coo_array((numpy.ones(len(ends[0]), dtype=bool), ends), (int(labels.max()) + 1,) * 2)
        labels = csgraph.connected_components(links, directed=False)[1][labels]
        if (labels[0] == labels[1]).any():
            return None
    return labels
