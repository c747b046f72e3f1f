"""Groups of nodes that share one label. If one straddled a split, a model could score by recognising it."""

import numpy

from gnnkit.graph import Graph

from ._sides import ends_of

_SAMPLE = 20_000


def _misses(codes: numpy.ndarray, labels: numpy.ndarray) -> int:
    """How many rows lack the commonest label of their code."""
    kinds = int(labels.max()) + 1
    pairs, times = numpy.unique(codes.astype(numpy.int64) * kinds + labels, return_counts=True)
    starts = numpy.flatnonzero(numpy.diff(pairs // kinds, prepend=-1))
    return len(codes) - int(numpy.maximum.reduceat(times, starts).sum())


def decides(codes: numpy.ndarray, labels: numpy.ndarray) -> bool:
    """Whether codes that repeat tell the label, with a thirtieth of the mistakes that chance would leave."""
    if not len(codes) or _misses(codes[:_SAMPLE], labels[:_SAMPLE]) > _SAMPLE // 30:
        return False
    by_chance = _misses(codes, numpy.random.default_rng(0).permutation(labels))
    # Among many rows and few codes, three rare labels do not come together by chance.
    least = 3 if len(codes) >= 50 * len(numpy.unique(codes)) else 6
    return by_chance >= least and _misses(codes, labels) <= by_chance / 30


def are_many(codes: numpy.ndarray, num_classes: int, least: int = 6) -> bool:
    """Fewer groups than three for each class are more likely the classes themselves."""
    return bool(numpy.count_nonzero(numpy.bincount(codes) > 1) >= max(least, 3 * num_classes))


def without_giants(codes: numpy.ndarray, labels: numpy.ndarray) -> numpy.ndarray:
    """The groups, numbered from 0. One that is most of its class, or too large to hold out, is broken up."""
    _, groups, sizes = numpy.unique(codes, return_inverse=True, return_counts=True)
    own = sizes[groups]
    is_giant = (own > 3 * sizes[sizes > 1].mean()) & (own > len(codes) / 5)
    is_giant |= (own > 5 * numpy.median(sizes[sizes > 1])) & (own > numpy.bincount(labels)[labels] / 2)
    apart = numpy.where(is_giant, len(sizes) + numpy.arange(len(codes)), groups)
    return numpy.unique(apart, return_inverse=True)[1]


def labelled_components(
    graph: Graph, rows: numpy.ndarray, labels: numpy.ndarray, are_classes: bool
) -> numpy.ndarray | None:
    """The connected component of each labelled row, if there are many and each has one label."""
    from scipy.sparse import coo_array, csgraph

    if graph.is_bipartite:
        return None
    label = numpy.full(graph.num_nodes, -1)
    label[rows] = labels
    pairs = ends_of(graph)
    ends = numpy.stack([label[end[:_SAMPLE]] for end in pairs])
    if ((ends[0] != ends[1]) & (ends.min(0) >= 0)).sum() > ends.shape[1] / 30:  # as in most graphs
        return None
    matrix = coo_array((numpy.ones(graph.num_edges, bool), tuple(pairs)), shape=(len(label),) * 2)
    codes = csgraph.connected_components(matrix, directed=False)[1][rows]
    is_many = are_many(codes, int(labels.max(initial=0) + 1) * are_classes)
    return without_giants(codes, labels) if is_many and decides(codes, labels) else None
