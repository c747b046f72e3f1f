"""Pick the cheapest source of candidates for each graph: all pairs, a k-d tree or a matrix product."""

from collections.abc import Iterator

import numpy
import torch

from ._problem import BUDGET, Found, Search, check_size, merged, pieces
from ._tree import by_tree

# Up to this many coordinates in a graph, measuring every source costs less than a walk of SciPy's tree.
# Without images to shift it is twice as many, and twice that again for a tree's costlier nearest search.
_SCANNED = 1536
# With fewer destinations than this, no preparation pays for itself.
_FEW = 16


def neighbours(search: Search) -> Found:
    """Those of every destination, in order."""
    return merged(() if search.k == 0 else _parts(search), len(search.dst))


def _parts(search: Search) -> Iterator[Found]:
    sources, destinations = search.last - search.first, numpy.diff(search.ptr)
    check_size((search.room(sources) * destinations)[numpy.isinf(search.reach)].sum())
    work = sources * search.width
    # The kernel ranks by insertion, which is quadratic in k unless a tree hands it candidates in order.
    needs_order = numpy.minimum(sources, search.k or 0) ** 2 > 8 * numpy.maximum(work, _SCANNED)
    most = _SCANNED * (1 if search.images else 2 if search.k is None else 4)
    is_scanned = ((work <= most) | (destinations < _FEW)) & ~needs_order
    rows = numpy.flatnonzero(is_scanned[search.owners])
    lows, highs = search.first[search.owners[rows]], search.last[search.owners[rows]]
    for piece in pieces(search.room(highs - lows)):
        yield search.choose(rows[piece], lows[piece], highs[piece])
    for graph in numpy.flatnonzero(~is_scanned).tolist():
        # A tree prunes little until it has split every axis a few times.
        prunes = search.width <= 6 or int(sources[graph]) >> search.width >= 64
        yield from (by_tree if prunes or needs_order[graph] or search.images else _by_product)(search, graph)


def _by_product(search: Search, graph: int) -> Iterator[Found]:
    """``|a|² + |b|² - 2 a·b`` is fast but cancels, so it serves only as a lower bound on ``|a - b|²``."""
    low, high, stop = search.first[graph], search.last[graph], search.ptr[graph + 1]
    centre = search.src[low:high].mean(0)
    shrink = 1 - 8 * (search.width + 8) * numpy.finfo(float).eps

    def extended(points: numpy.ndarray, is_source: bool) -> torch.Tensor:
        points = points - centre
        norms, ones = shrink * numpy.einsum("nd,nd->n", points, points), numpy.ones(len(points))
        columns = [points, norms, ones] if is_source else [-2 * points, ones, norms]
        return torch.from_numpy(numpy.column_stack(columns))

    src, step = extended(search.src[low:high], True), max(BUDGET // (high - low), _FEW)
    for start in range(search.ptr[graph], stop, step):
        rows = numpy.arange(start, min(start + step, stop))
        floors = (extended(search.dst[rows], False) @ src.T).contiguous().numpy()
        yield search.choose(rows, numpy.full_like(rows, low), numpy.full_like(rows, high), floors=floors)
