"""`Search`: what to look for, and the one way to turn candidates into neighbours."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy
from numpy import ndarray

from gnnkit.base import InputError
from gnnkit.graph import offsets
from gnnkit.kernels import cpu_backend

# Candidates that are held at once. Work is cut into pieces of about this size.
BUDGET = 1 << 20
MOST_EDGES = 2**31


class Found(NamedTuple):
    """Some destinations, how many neighbours each has, and those neighbours in a row."""

    rows: ndarray
    counts: ndarray
    sources: ndarray


class Images(NamedTuple):
    """Each point of a periodic search stands at its position plus its shifts times its graph's cell."""

    src_shifts: ndarray
    dst_shifts: ndarray
    cells: ndarray


@dataclass
class Search:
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

    def __post_init__(self) -> None:
        self.width = self.src.shape[1]
        self.owners = numpy.arange(len(self.first)).repeat(numpy.diff(self.ptr))
        self.skipped = numpy.full(len(self.dst), -1) if self.own is None or self.loop else self.own
        # The greatest square that is in reach. A reach too small to square still takes in duplicates.
        with numpy.errstate(over="ignore", under="ignore"):
            self.limits = numpy.where(self.reach > 0, numpy.nextafter(self.reach**2, 0), -1.0)

    def room(self, candidates: ndarray) -> ndarray:
        return candidates if self.k is None else numpy.minimum(candidates, self.k)

    def choose(
        self,
        rows: ndarray,
        lows: ndarray,
        highs: ndarray,
        listed: ndarray | None = None,
        floors: ndarray | None = None,
    ) -> Found:
        """The neighbours of ``rows[t]`` among sources ``lows[t]:highs[t]``, or that part of `listed`.

        Without `k` they keep the candidates' order. ``floors[t]`` has a lower bound on the squared
        distance of each candidate, which spares measuring most.
        """
        starts, counts = offsets(self.room(highs - lows)), numpy.empty(len(rows), dtype=numpy.int64)
        kept = numpy.empty(starts[-1], dtype=numpy.int64)
        squares = None if self.k is None else numpy.empty(len(kept))
        options = (part is not None for part in (self.images, self.k, listed, floors))
        loops = cpu_backend().geometry
        loops.run(
            loops.choose, (loops.fixed_width(self.width), *options),
            len(rows), 4 * self.width * (highs - lows).sum() // max(len(rows), 1),
            self.src, self.dst, self.width, *(self.images or [None] * 3), self.owners, self.skipped,
            self.limits, rows, lows, highs, listed, floors, starts, counts, kept, squares,
        )  # fmt: skip
        places = offsets(counts)
        if places[-1] == len(kept):
            return Found(rows, counts, kept)
        sources = numpy.empty(places[-1], dtype=numpy.int64)
        _copy_runs(kept, starts, counts, sources, places)
        return Found(rows, counts, sources)


def _copy_runs(values: ndarray, starts: ndarray, counts: ndarray, out: ndarray, places: ndarray) -> None:
    cost = len(values) // max(len(counts), 1)
    loops = cpu_backend().geometry
    loops.run(loops.copy_runs, (), len(counts), cost, values, starts, counts, out, places)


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
    for part in parts:
        check_size(total := total + len(part.sources))
        counts[part.rows] = part.counts
        held.append(part)
    if len(held) == 1 and numpy.array_equal(held[0].rows, numpy.arange(size)):
        return held[0]
    places, sources = offsets(counts), numpy.empty(total, dtype=numpy.int64)
    while held:
        part = held.pop()
        _copy_runs(part.sources, offsets(part.counts), part.counts, sources, places[part.rows])
    return Found(numpy.arange(size), counts, sources)
