"""Candidates for one large graph, from SciPy's k-d tree.

The tree rounds in its own way and breaks ties as it likes, so it is asked for a little too much.
"""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy
import torch
from numpy import ndarray

from gnnkit.graph import offsets

from ._problem import BUDGET, Found, Search, check_size, pieces

_FIRST_TRIAL = 64


def _tree(points: ndarray) -> Any:
    from scipy.spatial import cKDTree

    return cKDTree(points)


def _widened(distance: Any, slack: float) -> Any:
    return distance * (1 + 1e-9) + slack


def by_tree(search: Search, graph: int) -> Iterator[Found]:
    sources, rows = numpy.arange(search.first[graph], search.last[graph]), slice(*search.ptr[graph:][:2])
    if search.k is not None:
        sources = _without_surplus_copies(search, sources, search.k + 1)
    src, dst = search.src[sources], search.dst[rows]
    slack = search.images.slacks[graph] if search.images else 1e-150
    tree = _tree(src)
    reach = _widened(float(search.reach[graph]), slack)
    # Finding each pair once is several times less work, but only one thread can do it.
    if search.k is None and search.own is not None and len(src) * torch.get_num_threads() <= 4 * len(dst):
        ptr, found = _all_pairs(tree, search.own[rows] - sources[0], reach)
        found += sources[0]
        for piece in pieces(sizes := numpy.diff(ptr)):
            yield search.choose(rows.start + numpy.r_[piece], sizes[piece], ptr[piece], found)
        return
    # Destinations that follow one another in a tree's order find their sources in the cache.
    order = (tree if numpy.array_equal(src, dst) else _tree(dst)).indices
    dst = dst[order]
    walk = _all_within(tree, dst, reach) if search.k is None else _nearest(tree, dst, reach, search.k, slack)
    for part, lows, highs, found in walk:
        yield search.choose(rows.start + order[part], highs - lows, lows, sources.take(found, mode="clip"))


def _without_surplus_copies(search: Search, sources: ndarray, most: int) -> ndarray:
    """Only the first `most` copies of a point can be chosen, and a tree is quadratic in the rest."""
    if images := search.images:
        points = numpy.hstack([images.points[images.origins[sources]], images.shifts[sources]])
    else:
        points = search.src[sources]
    keys = numpy.sort(numpy.einsum("nd,d->n", points, numpy.cos(numpy.arange(points.shape[1]))))
    if not (keys[most:] == keys[:-most]).any():
        return sources
    order = numpy.lexsort(points.T)
    points = points[order]
    return numpy.delete(sources, order[most:][(points[most:] == points[:-most]).all(1)])


def _nearest(tree: Any, dst: ndarray, reach: float, k: int, slack: float) -> Iterator[Any]:
    # One more for the destination itself, and another to see whether the last is tied.
    asked, threads = min(k, tree.n) + 2, torch.get_num_threads()
    # A query costs what it asks for, and a cap is often far above any degree, so ask for less first.
    left, trial = numpy.arange(len(dst)), _FIRST_TRIAL
    while reach < numpy.inf and 4 * trial <= asked:
        is_full = numpy.empty(len(left), dtype=bool)
        for piece in pieces(numpy.full(len(left), trial)):
            found = tree.query(dst[left[piece]], trial, distance_upper_bound=reach, workers=threads)[1]
            counts = (found < tree.n).sum(1)
            is_full[piece] = counts == trial
            done = numpy.flatnonzero(counts < trial)
            yield left[piece][done], done * trial, done * trial + counts[done], found.ravel()
        left, trial = left[is_full], 4 * trial
    for piece in pieces(numpy.full(len(left), asked)):
        rows = left[piece]
        distances, found = tree.query(dst[rows], asked, distance_upper_bound=reach, workers=threads)
        bounds = _widened(distances[:, -2], slack)
        is_tied = (distances[:, -1] <= bounds) & (found[:, -1] < tree.n)
        lows = numpy.flatnonzero(~is_tied) * asked
        yield rows[~is_tied], lows, lows + (found < tree.n).sum(1)[~is_tied], found.ravel()
        if is_tied.any():
            lists = tree.query_ball_point(dst[rows[is_tied]], bounds[is_tied], workers=threads)
            ptr = offsets(numpy.fromiter(map(len, lists), numpy.int64))
            flat = numpy.fromiter(itertools.chain.from_iterable(lists), numpy.int64, ptr[-1])
            yield rows[is_tied], ptr[:-1], ptr[1:], flat


def _mean_degree(tree: Any, dst: ndarray, reach: float) -> float:
    """An estimate, which also stops a search that could never fit in memory."""
    degree = tree.query_ball_point(dst[:: max(len(dst) // 256, 64)], reach, return_length=True).mean()
    check_size(degree * len(dst) / 2)
    return float(degree)


def _grouped(keys: ndarray, rows: int, bits: int) -> tuple[ndarray, ndarray]:
    """Pointers and ascending sources, from ``destination << bits | source``. This overwrites `keys`."""
    keys.sort()
    ptr = keys.searchsorted(numpy.arange(rows + 1, dtype=numpy.int64) << bits)
    keys &= (1 << bits) - 1
    return ptr, keys


def _all_pairs(tree: Any, own: ndarray, reach: float) -> tuple[ndarray, ndarray]:
    """The candidates of destinations that are the tree's own points `own`."""
    _mean_degree(tree, tree.data[own], reach)
    pairs, bits = tree.query_pairs(reach, output_type="ndarray"), tree.n.bit_length()
    high = numpy.full(tree.n, len(own) << bits, dtype=numpy.int64)  # the other points sort after the last row
    high[own] = numpy.arange(len(own), dtype=numpy.int64) << bits
    keys = numpy.concatenate([high[own] | own, (high.take(pairs) | pairs[:, ::-1]).ravel()])
    return _grouped(keys, len(own), bits)


def _all_within(tree: Any, dst: ndarray, reach: float) -> Iterator[Any]:
    threads, bits = torch.get_num_threads(), tree.n.bit_length()
    step = max(min(int(BUDGET / 4 / (_mean_degree(tree, dst, reach) + 1)), -(-len(dst) // threads)), 1)

    # Walking two trees gives arrays, where a query for each point would give Python lists.
    def candidates(start: int) -> Any:
        part = _tree(dst[start : start + step])
        pairs = part.sparse_distance_matrix(tree, reach, output_type="ndarray")
        ptr, found = _grouped(pairs["i"] << bits | pairs["j"], part.n, bits)
        return slice(start, start + step), ptr[:-1], ptr[1:], found

    starts = range(0, len(dst), step)
    with ThreadPoolExecutor(threads) as pool:
        for wave in range(0, len(starts), threads):
            # Each wave ends before its kernels start, so that no more than `threads` are busy.
            yield from list(pool.map(candidates, starts[wave : wave + threads]))
