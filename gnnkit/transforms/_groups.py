"""Groups of nodes that share one label. If one straddled a split, a model could score by recognising it."""

import numpy

from gnnkit.graph import Graph

MANY = 20  # fewer groups than this are more likely the classes themselves
_SAMPLE = 20_000


def _misses(codes: numpy.ndarray, labels: numpy.ndarray) -> int:
    """How many rows lack the commonest label of their code."""
    kinds = int(labels.max()) + 1
    pairs, times = numpy.unique(codes.astype(numpy.int64) * kinds + labels, return_counts=True)
    starts = numpy.flatnonzero(numpy.diff(pairs // kinds, prepend=-1))
    return len(codes) - int(numpy.maximum.reduceat(times, starts).sum())


def decides(codes: numpy.ndarray, labels: numpy.ndarray) -> bool:
    """Whether codes that repeat tell the label, with a hundredth of the mistakes that chance would leave."""
    if not len(codes) or 2 * numpy.count_nonzero(numpy.bincount(codes)) > len(codes):
        return False
    if _misses(codes[:_SAMPLE], labels[:_SAMPLE]) > _SAMPLE // 100:
        return False
    by_chance = _misses(codes, numpy.random.default_rng(0).permutation(labels))
    return by_chance >= 6 and _misses(codes, labels) <= by_chance / 100


def labelled_components(
    graph: Graph, rows: numpy.ndarray, labels: numpy.ndarray, are_classes: bool
) -> numpy.ndarray | None:
    """The connected component of each labelled row, if there are many and each has one label."""
    from scipy.sparse import coo_array, csgraph

    if graph.is_bipartite:
        return None
    label = numpy.full(graph.num_nodes, -1)
    label[rows] = labels
    ends = label[graph.edge_index[:, :_SAMPLE].cpu().numpy()]
    if ((ends[0] != ends[1]) & (ends.min(0) >= 0)).any():  # which settles it for most graphs
        return None
    pairs = graph.edge_index.cpu().numpy()
    matrix = coo_array((numpy.ones(pairs.shape[1], bool), tuple(pairs)), shape=(len(label),) * 2)
    codes = csgraph.connected_components(matrix, directed=False)[1][rows]
    is_many = len(numpy.unique(codes)) >= max(MANY, 2 * (labels.max(initial=0) + 1) * are_classes)
    return codes if is_many and decides(codes, labels) else None
