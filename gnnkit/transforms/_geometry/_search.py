"""Pick the cheapest source of candidates for each graph: all pairs, a k-d tree or a matrix product."""

from collections.abc import Iterator

import numpy
import torch

from ._problem import BUDGET, Found, Search, check_size, merged, pieces
from ._tree import by_tree

# Up to this many coordinates in a graph, measuring every source costs less than a walk of SciPy's tree.
# For a plain radius it is twice as many, and twice that again for a tree's costlier nearest search.
_SCANNED = 1536
# With fewer destinations than this, no preparation pays for itself.
_FEW = 16


def _most_scanned(k: int | None, has_images: bool) -> int:
    return _SCANNED * (1 if has_images else 2 if k is None else 4)


def is_one_scan(size: int, largest: int, width: int, k: int | None, has_images: bool) -> bool:
    """Whether `size` destinations, with at most `largest` sources each, need no other route and no pieces."""
    is_small = largest * width <= _most_scanned(k, has_images) and largest * size <= BUDGET
    return is_small and (k is None or min(largest, k) ** 2 <= 8 * _SCANNED)


def neighbours(search: Search) -> Found:
    """Those of every destination, in order."""
    sources, (size, width) = search.last - search.first, search.dst.shape
    if search.k == 0 or not size:
        return merged((), size)
    if is_one_scan(size, largest := int(sources.max()), width, search.k, bool(search.images)):
        return search.choose(numpy.arange(size), largest)
    return merged(_parts(search, sources), size)


def _parts(search: Search, sources: numpy.ndarray) -> Iterator[Found]:
    destinations, width = numpy.diff(search.ptr), search.src.shape[1]
    edges = destinations * (sources if search.k is None else numpy.minimum(sources, search.k))
    check_size(edges[numpy.isinf(search.reach)].sum())
    work, most = sources * width, _most_scanned(search.k, bool(search.images))
    # The kernel ranks by insertion, which is quadratic in k unless a tree hands it candidates in order.
    needs_order = numpy.minimum(sources, search.k or 0) ** 2 > 8 * numpy.maximum(work, _SCANNED)
    is_cheap = (work <= most) | (destinations < _FEW)
    if search.images:  # a tree pays for every image. With very many, it says early if the edges cannot fit
        is_cheap |= (destinations * width <= most) & (destinations * sources <= 16 * BUDGET)
    is_scanned = is_cheap & ~needs_order
    rows = numpy.flatnonzero(is_scanned.repeat(destinations))
    sizes = sources[is_scanned].repeat(destinations[is_scanned])
    for piece in pieces(search.room(sizes)):
        yield search.choose(rows[piece], sizes[piece])
    for graph in numpy.flatnonzero(~is_scanned).tolist():
        # A tree prunes little until it has split every axis a few times.
        prunes = width <= 6 or int(sources[graph]) >> width >= 64
        yield from (by_tree if prunes or needs_order[graph] or search.images else _by_product)(search, graph)


def _by_product(search: Search, graph: int) -> Iterator[Found]:
    """``|a|² + |b|² - 2 a·b`` is fast but cancels, so it serves only as a lower bound on ``|a - b|²``."""
    low, high, stop = search.first[graph], search.last[graph], search.ptr[graph + 1]
    centre = search.src[low:high].mean(0)
    shrink = 1 - 8 * (search.src.shape[1] + 8) * numpy.finfo(float).eps

    def extended(points: numpy.ndarray, is_source: bool) -> torch.Tensor:
        points = points - centre
        norms, ones = shrink * numpy.einsum("nd,nd->n", points, points), numpy.ones(len(points))
        columns = [points, norms, ones] if is_source else [-2 * points, ones, norms]
        return torch.from_numpy(numpy.column_stack(columns))

    src, step = extended(search.src[low:high], True), max(BUDGET // (high - low), _FEW)
    for start in range(search.ptr[graph], stop, step):
        rows = numpy.arange(start, min(start + step, stop))
        floors = (extended(search.dst[rows], False) @ src.T).contiguous().numpy()
        yield search.choose(rows, int(high - low), floors=floors)
