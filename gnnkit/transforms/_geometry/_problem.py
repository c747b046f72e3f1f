"""`Search`: what to look for, and the one way to turn candidates into neighbours."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy
from numpy import ndarray

from gnnkit.base import InputError
from gnnkit.graph import offsets
from gnnkit.kernels import cpu_backend

# Candidates that are held at once. Work is cut into pieces of about this size.
BUDGET = 1 << 20
MOST_EDGES = 2**31


class Found(NamedTuple):
    """Some destinations, how many neighbours each has, and where those start in `sources`."""

    rows: ndarray
    counts: ndarray
    starts: ndarray
    sources: ndarray


class Images(NamedTuple):
    """Source s of a periodic search stands at ``points[origins[s]] + shifts[s] @ cells[graph]``.

    The search's own positions are those sums, rounded by less than ``slacks[graph]``.
    """

    points: ndarray
    origins: ndarray
    shifts: ndarray
    cells: ndarray
    slacks: ndarray


class Search(NamedTuple):
    """Destinations ``ptr[g]:ptr[g + 1]`` look among sources ``first[g]:last[g]``, closer than ``reach[g]``.

    Each keeps the `k` nearest, or all if that is None. Unless the two sets are unrelated, ``own[row]``
    is the destination itself among the sources, which counts only with `loop`.
    """

    src: ndarray
    dst: ndarray
    ptr: ndarray
    first: ndarray
    last: ndarray
    reach: ndarray
    own: ndarray | None
    loop: bool
    k: int | None
    images: Images | None = None

    def room(self, candidates: Any) -> Any:
        """What `choose` needs for so many. It sifts images in that room before it ranks them."""
        return candidates if self.k is None or self.images else numpy.minimum(candidates, self.k)

    def choose(
        self,
        rows: ndarray,
        sizes: ndarray | int,
        lows: ndarray | None = None,
        listed: ndarray | None = None,
        floors: ndarray | None = None,
    ) -> Found:
        """The neighbours of ``rows[t]`` among ``sizes[t]`` candidates: ``listed[lows[t]:]``, or its graph's.

        With `listed` the rows are of one graph. Without it they ascend, and `sizes` may be one bound for all.
        Without `k` the neighbours keep the candidates' order. ``floors[t]`` has a lower bound on the squared
        distance of each candidate, which spares measuring most.
        """
        src, dst, ptr, first, last, reach, own, loop, k, images = self
        tasks, width, room = len(rows), src.shape[1], self.room(sizes)
        if isinstance(sizes, int):
            places, stride, length, mean = None, room, tasks * room, sizes
        else:
            places, stride = offsets(room), 0
            length, mean = places[-1], sizes.sum() // max(tasks, 1)
        starts, counts, kept = numpy.empty(tasks, "i8"), numpy.empty(tasks, "i8"), numpy.empty(length, "i8")
        loops, options = cpu_backend().geometry, (k is not None, listed is not None, floors is not None)
        loops.run(
            loops.choose(loops.fixed_width(width), images is not None, *options), tasks, 4 * width * mean,
            src, dst, width, ptr, len(first), first, last, reach, own, own is not None and not loop, k, rows,
            lows, None if lows is None else lows + sizes, listed, floors, places, stride,
            starts, counts, kept, None if k is None else numpy.empty(length), *(images or [None] * 5),
        )  # fmt: skip
        return Found(rows, counts, starts, kept)


def _copy_runs(part: Found, out: ndarray, places: ndarray) -> None:
    loops, tasks = cpu_backend().geometry, len(part.rows)
    cost = part.counts.sum() // max(tasks, 1)
    loops.run(loops.copy_runs(), tasks, cost, part.sources, part.starts, part.counts, out, places)


def _packed(part: Found) -> Found:
    """`part`, without the room that it did not need."""
    places = offsets(part.counts)
    if places[-1] == len(part.sources):
        return part
    sources = numpy.empty(places[-1], dtype=numpy.int64)
    _copy_runs(part, sources, places)
    return Found(part.rows, part.counts, places[:-1], sources)


def pieces(sizes: ndarray) -> Iterator[slice]:
    """Consecutive ranges of items whose `sizes` add up to about `BUDGET`."""
    totals, start = offsets(sizes), 0
    while start < len(sizes):
        stop = max(int(totals.searchsorted(totals[start] + BUDGET, side="right")) - 1, start + 1)
        yield slice(start, stop)
        start = stop


def check_size(edges: float) -> None:
    if edges > MOST_EDGES:
        raise InputError(
            f"the graph would have some {edges:.2g} edges or more, and one call makes at most {MOST_EDGES}. "
            "Check the units of r, or ask for fewer neighbours with k or max_num_neighbors"
        )


def merged(parts: Iterable[Found], size: int) -> Found:
    """The neighbours of all `size` destinations, in order. No row may be in two parts."""
    held, counts, total = [], numpy.zeros(size, dtype=numpy.int64), 0
    for part in map(_packed, parts):
        check_size(total := total + len(part.sources))
        counts[part.rows] = part.counts
        held.append(part)
    if len(held) == 1 and numpy.array_equal(held[0].rows, numpy.arange(size)):
        return held[0]
    places, sources = offsets(counts), numpy.empty(total, dtype=numpy.int64)
    while held:
        part = held.pop()
        _copy_runs(part, sources, places[part.rows])
    return Found(numpy.arange(size), counts, places[:-1], sources)
