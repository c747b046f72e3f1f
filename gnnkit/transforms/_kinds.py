"""Find two kinds of node, such as users and items, in a graph that numbers them as one set.

Two nodes of one kind are never linked, so a model that only tells the kinds apart would rank such a
pair below every link. It must not be a negative.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy

from ._rebuild import distinct

# With fewer links, or fewer independent cycles, the pattern may be chance. A cycle is even half of the time.
_LEAST_LINKS, _LEAST_CYCLES = 12, 8
_CHUNK = 1 << 20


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
        """The inverse of `pairs`."""
        ends = numpy.where(_is_in(links[0], self.second), links[::-1], links)
        return numpy.stack([self.first.searchsorted(ends[0]), self.second.searchsorted(ends[1])])

    def extended(self, pairs: numpy.ndarray) -> "Kinds | None":
        """The kinds for predicting `pairs`, which may bring new nodes. None if one is within a kind."""
        pairs = pairs[:, pairs[0] != pairs[1]]
        is_first, is_second = _is_in(pairs, self.first), _is_in(pairs, self.second)
        is_forward, is_backward = is_first[0] | is_second[1], is_second[0] | is_first[1]
        first = numpy.union1d(self.first, numpy.append(pairs[0, is_forward], pairs[1, is_backward]))
        second = numpy.union1d(self.second, numpy.append(pairs[1, is_forward], pairs[0, is_backward]))
        if _is_in(first, second).any():
            return None
        return Kinds(first, second, float(is_backward.sum() / max((is_forward | is_backward).sum(), 1)))


def _is_in(nodes: numpy.ndarray, ascending: numpy.ndarray) -> numpy.ndarray:
    return ascending.take(ascending.searchsorted(nodes), mode="clip") == nodes


def kinds_in(pairs: numpy.ndarray, size: int) -> Kinds | None:
    """`two_kinds` for edges in memory, at a cost that does not grow with the nodes that have none."""
    if size <= 2 * pairs.size:
        return two_kinds(lambda start, stop: pairs[:, start:stop], pairs.shape[1], size)
    nodes, places = numpy.unique(pairs.ravel(), return_inverse=True)
    kinds = kinds_in(places.reshape(pairs.shape), len(nodes))
    return kinds and Kinds(nodes[kinds.first], nodes[kinds.second], kinds.backward)


def two_kinds(read: Callable[[int, int], numpy.ndarray], count: int, size: int) -> Kinds | None:
    """The kinds, if every link joins one to the other. Self-loops are not links.

    That is so if no source is a destination, if each link joins the low numbers to the high ones, or if
    there are many cycles and all are even. A tree or a ring shows none of these.

    Args:
        read: Gives a range of the edges as ``[2, stop - start]``.
        count: The number of edges.
        size: The number of nodes.
    """

    def chunks() -> Iterator[numpy.ndarray]:
        step = max(size, _CHUNK)
        for start in range(0, count, step):
            pairs = read(start, min(start + step, count))
            yield pairs[:, pairs[0] != pairs[1]]

    if count < _LEAST_LINKS or (labels := _parities(chunks(), size)) is None:
        return None
    sends, receives, is_lower, is_higher = numpy.zeros((4, size), dtype=bool)
    rising = falling = 0
    for pairs in chunks():
        sends[pairs[0]] = receives[pairs[1]] = is_lower[pairs.min(0)] = is_higher[pairs.max(0)] = True
        source, destination = pairs[:, distinct(pairs)[0]]
        rising, falling = rising + (source < destination).sum(), falling + (source > destination).sum()
    is_linked = sends | receives
    is_one_way = not (sends & receives).any()
    links = rising + falling if is_one_way else max(rising, falling)  # at least
    if links < _LEAST_LINKS:
        return None
    if is_one_way:
        is_first = sends
    elif numpy.flatnonzero(is_lower)[-1] < is_higher.argmax():
        is_first = is_lower
    elif links - is_linked.sum() + len(numpy.unique(labels[:, is_linked])) // 2 >= _LEAST_CYCLES:
        # In each component, the first kind is that of the lowest node.
        lowest = numpy.unique(labels.T, return_index=True)[1]
        is_first = is_linked & (lowest[labels[0]] < lowest[labels[1]])
    else:
        return None
    first, second = numpy.flatnonzero(is_first), numpy.flatnonzero(is_linked & ~is_first)
    if min(len(first), len(second)) == 1:  # a star
        return None
    backward, total = numpy.sum([(is_first[pairs[1]].sum(), pairs.shape[1]) for pairs in chunks()], 0)
    return Kinds(first, second, float(backward / total))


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
