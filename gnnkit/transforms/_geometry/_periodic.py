"""Search periodic cells: move each point into its cell, and surround the cell with images."""

import math

import numpy
from numpy import ndarray

from gnnkit.base import InputError
from gnnkit.graph import offsets
from gnnkit.kernels import cpu_backend

from ._problem import Found, Images, Search, check_size, merged, pieces
from ._search import neighbours

# In cells. Within this distance of the origin, rounding stays well below the margin.
_FARTHEST, _MARGIN = 2**30, 1e-5
# For one graph, unless it is large and has few images of each point.
_MOST_IMAGES, _IMAGES_EACH = 2**24, 27


class Crystals:
    """Points ``ptr[g]:ptr[g + 1]`` repeat along the nonzero rows of ``cells[g]``, which `repeats` marks."""

    def __init__(self, x: ndarray, ptr: ndarray, cells: ndarray, repeats: ndarray, names: ndarray) -> None:
        self.x, self.ptr, self.cells, self.repeats, self.names = x, ptr, cells, repeats, names
        self.sizes = numpy.diff(ptr)
        self.owners = numpy.arange(len(cells)).repeat(self.sizes)
        left, values, right = numpy.linalg.svd(cells)
        is_used = numpy.arange(x.shape[1]) < repeats.sum(1, keepdims=True)
        if (flat := numpy.flatnonzero((is_used & (values <= 1e-9 * values[:, :1])).any(1))).size:
            raise InputError(
                f"the cell of graph {names[flat[0]]} is flat: its periodic vectors "
                f"{cells[flat[0], repeats[flat[0]]].tolist()} span no volume. Set pbc to False for any that "
                "does not repeat"
            )
        self.scales = numpy.where(is_used, values, 1)
        # The pseudo-inverse, transposed: row v gives a position's coordinate along lattice vector v.
        duals = (left * (is_used / self.scales)[:, None, :]) @ right * repeats[:, :, None]
        self.cells_per_length = numpy.linalg.norm(duals, axis=2)
        along = numpy.einsum("nvd,nd->nv", duals[self.owners], x)
        if (far := numpy.flatnonzero(~(abs(along) < _FARTHEST).all(1))).size:
            raise InputError(
                f"x[{far[0]}] is {x[far[0]].tolist()}, over {_FARTHEST} cells from the origin; "
                "check that x and cell have the same units"
            )
        self.homes = -numpy.floor(along)  # the shift that brings each point into the cell
        self.along = along + self.homes

    def search(self, r: float, k: int | None, loop: bool) -> tuple[Found, ndarray]:
        """The neighbours of every point, end to end, and the shifts of each edge."""
        is_periodic = self.repeats.any(1)
        reach = numpy.full(len(self.cells), r)
        if k is not None:
            reach[is_periodic] = numpy.minimum(self._likely_reach(k)[is_periodic], r)
            if math.isinf(r):
                check_size(float(k) * self.sizes[is_periodic].sum())
        rows, parts, edges = numpy.arange(len(self.x)), [], 0
        sources, shifts = [rows[:0]], [numpy.empty((0, self.x.shape[1]), dtype=numpy.int64)]
        while len(rows):
            graphs, sizes = numpy.unique(self.owners[rows], return_counts=True)
            ptr, again = offsets(sizes), []
            for piece in pieces(self._count_images(graphs, reach)):
                some = rows[ptr[piece.start] : ptr[piece.stop]]
                found, shift = self._within(graphs[piece], sizes[piece], some, reach, k, loop)
                is_done = (reach[self.owners[some]] >= r) | (found.counts == k)
                counts, source = found.counts[is_done], found.sources
                if len(counts) == len(self.x):
                    return found, shift
                if not is_done.all():
                    source, shift = (part[is_done.repeat(found.counts)] for part in (source, shift))
                numbers = numpy.arange(edges, edges + len(source))
                parts.append(Found(some[is_done], counts, offsets(counts)[:-1], numbers))
                check_size(edges := edges + len(source))
                sources.append(source)
                shifts.append(shift)
                again.append(some[~is_done])
            rows, reach = numpy.concatenate(again), numpy.minimum(1.5 * reach, r)
        found = merged(parts, len(self.x))
        source, shift = (numpy.concatenate(values).take(found.sources, 0) for values in (sources, shifts))
        return found._replace(sources=source), shift

    def _likely_reach(self, k: int) -> ndarray:
        """A little more than the radius that holds k neighbours at the cell's mean density."""
        axes = numpy.maximum(self.repeats.sum(1), 1)
        balls = [n / 2 * math.log(math.pi) - math.lgamma(n / 2 + 1) for n in range(self.x.shape[1] + 1)]
        volumes = numpy.log(self.scales).sum(1) + numpy.log((k + 1) / self.sizes)
        return 1.25 * numpy.exp((volumes - numpy.take(balls, axes)) / axes)

    def _pads(self, graphs: ndarray, reach: ndarray) -> ndarray:
        """How many cells deep the images must lie along each vector."""
        lengths = numpy.where(self.repeats[graphs], reach[graphs, None], 0)
        return lengths * self.cells_per_length[graphs] * (1 + _MARGIN) + _MARGIN

    def _count_images(self, graphs: ndarray, reach: ndarray) -> ndarray:
        """An upper bound for each graph."""
        with numpy.errstate(over="ignore"):
            each = numpy.where(self.repeats[graphs], numpy.ceil(1 + 2 * self._pads(graphs, reach)), 1).prod(1)
            counts = each * self.sizes[graphs]
        if (crowded := numpy.flatnonzero((counts > _MOST_IMAGES) & (each > _IMAGES_EACH))).size:
            graph = graphs[crowded[0]]
            raise InputError(
                f"to reach a distance of {reach[graph]:g}, graph {self.names[graph]} needs "
                f"{each[crowded[0]]:.2g} images of its cell {self.cells[graph].tolist()}. Check the units of "
                "r and cell, ask for fewer neighbours, or use a less slanted cell of the same lattice"
            )
        return counts.astype(numpy.int64)

    def _images(self, graphs: ndarray, reach: ndarray) -> tuple[Images, ndarray, ndarray, ndarray]:
        """The images that `graphs` need, their positions, each graph's bounds, and each point's own image."""
        loops, width = cpu_backend().geometry, self.x.shape[1]
        loop = loops.list_images(loops.fixed_width(width))
        cells, sizes = self.cells[graphs], self.sizes[graphs]
        pads, counts = self._pads(graphs, reach) * self.repeats[graphs], numpy.empty(len(graphs), "i8")
        given = self.x, self.along, self.homes, width, self.ptr[graphs], sizes, cells, pads, counts
        loops.run(loop, len(graphs), 4 * width * sizes.sum() // len(graphs), *given, *[None] * 6)
        bounds = offsets(counts)
        placed, shifts = numpy.empty((2, bounds[-1], width))
        origins, own = numpy.empty(bounds[-1], "i8"), numpy.empty(len(self.x), "i8")
        slacks, cost = numpy.empty(len(graphs)), 8 * placed.size // len(graphs)
        loops.run(loop, len(graphs), cost, *given, bounds, placed, shifts, origins, own, slacks)
        return Images(self.x, origins, shifts, cells, slacks), placed, bounds, own

    def _within(
        self, graphs: ndarray, sizes: ndarray, rows: ndarray, reach: ndarray, k: int | None, loop: bool
    ) -> tuple[Found, ndarray]:
        """Search for `rows`, of which each of `graphs` has `sizes`."""
        images, placed, bounds, own = self._images(graphs, reach)
        own, ranges = own[rows], (offsets(sizes), bounds[:-1], bounds[1:])
        found = neighbours(Search(placed, placed.take(own, 0), *ranges, reach[graphs], own, loop, k, images))
        loops, width, places = cpu_backend().geometry, self.x.shape[1], offsets(found.counts)
        sources, shifts = numpy.empty(places[-1], "i8"), numpy.empty((places[-1], width), "i8")
        loops.run(
            loops.resolve_images(loops.fixed_width(width)), len(rows), 2 * shifts.size // len(rows),
            found.sources, found.starts, places, own, images.origins, images.shifts, width, sources, shifts,
        )  # fmt: skip
        return Found(rows, found.counts, places[:-1], sources), shifts
