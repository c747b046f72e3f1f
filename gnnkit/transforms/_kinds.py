"""Find two kinds of node, such as users and items, in a graph that numbers them as one set.

Two nodes of one kind are not linked, so a model that only tells the kinds apart would rank such a
pair below every link. It must not be a negative.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy

from ._rebuild import distinct

# With fewer links, or fewer independent cycles, the pattern may be chance. A cycle is even half of the time.
_LEAST_LINKS, _LEAST_CYCLES = 12, 8
_STRAYS = 0.05  # the share of links that may lie within a kind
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
        """The inverse of `pairs`, for those of the links that join the two kinds."""
        ends = numpy.where(_is_in(links[0], self.second), links[::-1], links)
        ends = ends[:, _is_in(ends[0], self.first) & _is_in(ends[1], self.second)]
        return numpy.stack([self.first.searchsorted(ends[0]), self.second.searchsorted(ends[1])])

    def extended(self, pairs: numpy.ndarray) -> "Kinds | None":
        """The kinds for predicting `pairs`, which may bring new nodes. None if many lie within a kind."""
        pairs = pairs[:, pairs[0] != pairs[1]]
        is_first, is_second = _is_in(pairs, self.first), _is_in(pairs, self.second)
        is_forward, is_backward = is_first[0] | is_second[1], is_second[0] | is_first[1]
        if (is_forward & is_backward).sum() > _STRAYS * pairs.shape[1]:
            return None
        forward, backward = pairs[:, is_forward & ~is_backward], pairs[:, is_backward & ~is_forward]
        across = numpy.concatenate([forward, backward[::-1]], 1)
        first = numpy.union1d(self.first, across[0])
        second = numpy.setdiff1d(numpy.union1d(self.second, across[1]), first)
        return Kinds(first, second, backward.shape[1] / max(across.shape[1], 1))


def _is_in(nodes: numpy.ndarray, ascending: numpy.ndarray) -> numpy.ndarray:
    return ascending.take(ascending.searchsorted(nodes), mode="clip") == nodes


def slope(pairs: numpy.ndarray) -> int:
    """1 if every link leads to a higher number, as when each is stored once; -1 if to a lower; or else 0."""
    signs = numpy.sign(pairs[1] - pairs[0])
    rising, falling = (signs > 0).sum(), (signs < 0).sum()
    return 0 if (rising and falling) or rising + falling < _LEAST_LINKS else 1 if rising else -1


def kinds_in(pairs: numpy.ndarray, size: int) -> Kinds | None:
    """`two_kinds` for edges in memory, at a cost that does not grow with the nodes that have none."""
    if size <= 2 * pairs.size:
        return two_kinds(lambda start, stop: pairs[:, start:stop], pairs.shape[1], size)
    nodes, places = numpy.unique(pairs.ravel(), return_inverse=True)
    kinds = kinds_in(places.reshape(pairs.shape), len(nodes))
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
            yield pairs[:, pairs[0] != pairs[1]]

    if count < _LEAST_LINKS:
        return None
    sent, received, lower, higher = counts = numpy.zeros((4, size), dtype=numpy.int64)
    for pairs in chunks():
        counts += [numpy.bincount(ends, minlength=size) for ends in (*pairs, pairs.min(0), pairs.max(0))]
    is_linked, total = counts.any(0), sent.sum()
    is_first, enough = sent > received, (1 - _STRAYS) * total
    passing = (lower - higher).cumsum()  # the links from a number, or one below it, to one above
    if sum((is_first[src] & ~is_first[dst]).sum() for src, dst in chunks()) >= enough:
        least = _LEAST_LINKS
    elif passing.max() >= enough:
        is_first, least = is_linked & (numpy.arange(size) <= passing.argmax()), _LEAST_LINKS
    elif (labels := _parities(chunks(), size)) is not None:
        # In each component, the first kind is that of the lowest node.
        lowest = numpy.unique(labels.T, return_index=True)[1]
        is_first = is_linked & (lowest[labels[0]] < lowest[labels[1]])
        in_a_forest = is_linked.sum() - len(numpy.unique(labels[:, is_linked])) // 2
        least = max(_LEAST_LINKS, in_a_forest + _LEAST_CYCLES)
    else:
        return None
    first, second = numpy.flatnonzero(is_first), numpy.flatnonzero(is_linked & ~is_first)
    if min(len(first), len(second)) < 2:  # a star
        return None
    forward = backward = 0
    for pairs in chunks():
        src, dst = is_first[pairs[:, distinct(pairs)[0]]]
        forward, backward = forward + (src & ~dst).sum(), backward + (~src & dst).sum()
    if max(forward, backward) < least:  # a link may be stored both ways
        return None
    return Kinds(first, second, float(backward / (forward + backward)))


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
