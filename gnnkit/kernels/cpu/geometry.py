"""The inner loops of radius search, knn and farthest-point sampling.

`transforms._geometry` prepares their arrays and passes them by position. An absent array has the address 0. A
kernel's `fixed` is the number of coordinates if that is compiled in, and otherwise 0.
"""

from typing import Any

from .arrays import address_of, fixed_width, run
from .compiler import Loop, kernel
from .images import list_images, resolve_images
from .launch import launch

__all__ = [
    "address_of", "choose", "copy_runs", "farthest", "fixed_width", "launch", "list_images", "read_batch",
    "resolve_images", "run", "write_edges",
]  # fmt: skip

_REALS, _INTS = "float64", "int64"


@kernel
def read_batch(dtype: str) -> Loop:
    """Lay points and their graphs out for `choose`. ``reaches[0]`` is given, and copied for every graph.

    The last two arguments become the number of graphs and the size of the largest. They stay 0 if the
    graphs are out of order or a coordinate is beyond `bound`.
    """
    from . import vector as v
    from .scalars import exists

    unpack = v.arguments(dtype, _INTS, int, _REALS, _REALS, _REALS, _INTS, _INTS)

    def loop(begin: int, end: int, args: Any) -> None:
        x, batch, width, bounds, reaches, points, rows, ptr = unpack(args)
        bound, has_batch = bounds[0], exists(batch)
        faults = graphs = largest = ptr[0] = 0
        for place in range(end * width):
            points[place] = x[place]
            faults += not abs(x[place]) <= bound
        for row in range(end):
            rows[row] = row
            if row + 1 == end or (has_batch and batch[row + 1] != batch[row]):
                faults += has_batch and (batch[row] < 0 or (row + 1 < end and batch[row + 1] < batch[row]))
                reaches[graphs], largest = reaches[0], max(largest, row + 1 - ptr[graphs])
                graphs += 1
                ptr[graphs] = row + 1
        if not faults:
            args[8], args[9] = graphs, largest

    return loop


@kernel
def choose(fixed: int, is_periodic: bool, is_ranked: bool, is_listed: bool, has_floors: bool) -> Loop:
    """Measure each destination's candidate sources, and keep those within reach, or the `k` nearest of them.

    This is the only place where a distance decides an edge, so every search method gives the same graph. A
    task is one destination, and `Search.choose` describes the arguments. Each range of tasks writes its
    results end to end, so most of the output buffer is never touched.

    - `is_periodic`: the sources are periodic images.
    - `is_ranked`: keep only the `k` nearest, in order of distance.
    - `is_listed`: the candidates come from `listed`, and are not a plain range of sources.
    - `has_floors`: each candidate has a lower bound on its squared distance, so most need no measuring.
    """
    from . import vector as v
    from .scalars import exists, float_below, squared

    unpack = v.arguments(
        _REALS, _REALS, int, _INTS, int, _INTS, _INTS, _REALS, _INTS, int, int,
        _INTS, _INTS, _INTS, _INTS, _REALS,
        _INTS, int, _INTS, _INTS, _INTS, _REALS,
        _REALS, _INTS, _REALS, _REALS, _REALS,
    )  # fmt: skip

    def loop(begin: int, end: int, args: Any) -> None:
        (
            src, dst, any_width, ptr, graphs, firsts, lasts, reaches, own, skips, k,  # the search
            rows, lows, highs, listed, floors,  # the tasks and their candidates
            places, stride, starts, counts, kept, squares,  # the results
            points, origins, shifts, cells, slacks,  # the images
        ) = unpack(args)  # fmt: skip
        width, free = fixed if fixed else any_width, places[begin] if exists(places) else begin * stride
        graph = 0
        while graphs > 1:  # a binary search for the first row's graph
            graph += graphs >> 1 if ptr[graph + (graphs >> 1)] <= rows[begin] else 0
            graphs -= graphs >> 1
        for task in range(begin, end):
            row = rows[task]
            while ptr[graph + 1] <= row:
                graph += 1
            low, high = (lows[task], highs[task]) if exists(lows) else (firsts[graph], lasts[graph])
            reach, itself, here, first = reaches[graph], own[row] if skips else -1, row * width, free
            # The greatest square that is in reach. A reach too small to square still takes in duplicates.
            limit = float_below(reach * reach) if reach * reach else 0.0 if reach else -1.0
            # Loaded once by hand: LLVM cannot prove that the stores below leave `dst` alone.
            x, y, z = (dst[here], dst[here + 1], dst[here + 2]) if fixed else (0.0, 0.0, 0.0)
            if is_periodic and not is_listed:  # first drop the far images by their rounded positions
                rough, listed, near = squared(reach * (1 + 1e-9) + slacks[graph]), kept, first
                for source in range(low, high):
                    there, square = source * width, 0.0
                    if fixed:
                        square = (
                            squared(src[there] - x)
                            + squared(src[there + 1] - y)
                            + squared(src[there + 2] - z)
                        )
                    else:
                        for axis in range(width):
                            square += squared(src[there + axis] - dst[here + axis])
                    kept[near] = source
                    near += square <= rough
                low, high = first, near
            stop = first + min(k, high - low)
            for place in range(low, high):
                if has_floors and floors[task * (high - low) + place - low] > limit:
                    continue
                source = listed[place] if is_listed or is_periodic else place
                there, square, done = source * width, 0.0, 0
                if is_periodic:  # in this order, an edge and its reverse round alike
                    image = own[row]
                    for axis in range(width):
                        offset = 0.0
                        for vector in range(width):
                            shift = shifts[there + vector] - shifts[image * width + vector]
                            offset += shift * cells[(graph * width + vector) * width + axis]
                        gap = points[origins[source] * width + axis] - points[origins[image] * width + axis]
                        square += squared(gap + offset)
                elif fixed:
                    square = (
                        squared(src[there] - x) + squared(src[there + 1] - y) + squared(src[there + 2] - z)
                    )
                else:  # four sums, so that no addition waits for the last
                    a = b = c = d = 0.0
                    while done + 4 <= width:
                        a += squared(src[there + done] - dst[here + done])
                        b += squared(src[there + done + 1] - dst[here + done + 1])
                        c += squared(src[there + done + 2] - dst[here + done + 2])
                        d += squared(src[there + done + 3] - dst[here + done + 3])
                        done += 4
                    square = (a + b) + (c + d)
                    for axis in range(done, width):
                        square += squared(src[there + axis] - dst[here + axis])
                if not is_ranked:  # there is room for every candidate, so no branch is needed
                    kept[free] = source
                    free += (square <= limit) & (source != itself)
                    continue
                if square > limit or source == itself:
                    continue
                if free < stop:
                    free += 1
                elif square == limit and source > kept[stop - 1]:
                    continue
                at = free - 1  # insertion sort, with ties going to the lower index
                while at > first and (
                    squares[at - 1] > square or (squares[at - 1] == square and kept[at - 1] > source)
                ):
                    kept[at], squares[at] = kept[at - 1], squares[at - 1]
                    at -= 1
                kept[at], squares[at] = source, square
                if free == stop:
                    limit = squares[stop - 1]
            starts[task], counts[task] = first, free - first

    return loop


@kernel
def write_edges(dtype: str) -> Loop:
    """Fill an edge list from each destination's run of sources, on one thread.

    The last two arguments become the number of self-loops, and of sources below the one before.
    Without a list to fill, `length` becomes the number of edges.
    """
    from . import vector as v
    from .scalars import exists

    unpack = v.arguments(_INTS, _INTS, _INTS, dtype, int)

    def loop(begin: int, end: int, args: Any) -> None:
        values, starts, counts, pairs, length = unpack(args)
        edge = loops = falls = 0
        if not exists(pairs):
            for row in range(begin, end):
                edge += counts[row]
            args[4] = edge
            return
        for row in range(begin, end):
            start, count = starts[row], counts[row]
            for step in range(count):
                pairs[edge + step], pairs[length + edge + step] = values[start + step], row
            edge += count
        for edge in range(length):  # apart from the short runs, so that these are vectorised
            loops += pairs[edge] == pairs[length + edge]
        for edge in range(1, length):
            falls += pairs[edge] < pairs[edge - 1]
        args[5], args[6] = loops, falls

    return loop


@kernel
def copy_runs() -> Loop:
    """Copy ``counts[task]`` values from ``values[starts[task]:]`` to ``out[places[task]:]``."""
    from . import vector as v

    unpack = v.arguments(*[_INTS] * 5)

    def loop(begin: int, end: int, args: Any) -> None:
        values, starts, counts, out, places = unpack(args)
        for task in range(begin, end):
            start, place = starts[task], places[task]
            for step in range(counts[task]):
                out[place + step] = values[start + step]

    return loop


@kernel
def farthest(fixed: int) -> Loop:
    """Farthest-point sampling, a graph to a task. A graph's points lie in blocks with bounding boxes.

    A pick changes no block whose box is further from it than the block's farthest point is from
    earlier picks. Rounding is monotonic, so skipping those blocks is exact.
    """
    from . import vector as v
    from .scalars import squared

    unpack = v.arguments(_REALS, _INTS, int, _INTS, _INTS, *[_REALS] * 4, *[_INTS] * 4)

    def loop(begin: int, end: int, args: Any) -> None:
        (points, ids, any_width, graph_ptr, block_ptr, lows, highs, squares, tops, leaders,
         firsts, out_ptr, out) = unpack(args)  # fmt: skip
        width = fixed if fixed else any_width
        for graph in range(begin, end):
            pick = firsts[graph]
            for slot in range(out_ptr[graph], out_ptr[graph + 1]):
                out[slot], squares[pick] = ids[pick], -1.0  # below any duplicate that is still free
                here, best, following = pick * width, -1.0, pick
                for block in range(graph_ptr[graph], graph_ptr[graph + 1]):
                    low, high, square = block_ptr[block], block_ptr[block + 1], 0.0
                    for axis in range(width):
                        value, corner = points[here + axis], block * width + axis
                        square += squared(max(lows[corner] - value, value - highs[corner], 0.0))
                    if square < tops[block] or low <= pick < high:
                        top, leader = -1.0, low
                        for point in range(low, high):  # ids rise within a block, so the first wins a tie
                            square = 0.0
                            for axis in range(width):
                                square += squared(points[point * width + axis] - points[here + axis])
                            squares[point] = square = min(square, squares[point])
                            if square > top:
                                top, leader = square, point
                        tops[block], leaders[block] = top, leader
                    top, leader = tops[block], leaders[block]
                    if top > best or (top == best and ids[leader] < ids[following]):
                        best, following = top, leader
                pick = following

    return loop
