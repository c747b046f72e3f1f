"""The CPU loops of the geometry searches and of `fps`."""

from typing import Any

import numpy

from .compiler import Loop, kernel
from .launch import launch_balanced


def run(define: Any, constants: tuple[Any, ...], tasks: int, cost: int, *args: Any) -> None:
    """Launch a kernel of this file on arrays, integers, and None for an array that it will not read."""
    held = [_packed(a) if isinstance(a, numpy.ndarray) else a for a in args]
    words = [a.ctypes.data if isinstance(a, numpy.ndarray) else int(a or 0) for a in held]
    launch_balanced(define(*constants), tasks, int(cost), *words)


def _packed(array: numpy.ndarray) -> numpy.ndarray:
    """Outputs pass as they are. An input may be strided, or int32, the default of NumPy 1 on Windows."""
    return numpy.ascontiguousarray(array, numpy.float64 if array.dtype.kind == "f" else numpy.int64)


def fixed_width(width: int) -> int:
    """The number of coordinates if a kernel should be specialised on it, and otherwise 0."""
    return width if width == 3 else 0


def _tools() -> tuple[Any, Any, Any]:
    """Casts of an address to float64 and int64 pointers, and a square: ``** 2`` would link to Python."""
    from numba import types
    from numba.extending import intrinsic

    def cast(pointer: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(pointer))

        return intrinsic(lambda _, address: (pointer(types.int64), emit))

    def square(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fmul(args[0], args[0])

    squared = intrinsic(lambda _, value: (types.float64(types.float64), square))
    return cast(types.CPointer(types.float64)), cast(types.CPointer(types.int64)), squared


@kernel
def choose(fixed: int, is_periodic: bool, is_ranked: bool, is_listed: bool, has_floors: bool) -> Loop:
    """Measure each destination's candidates, and keep those in reach, or the nearest that there is room for.

    This is the only place where a distance decides an edge, so every route gives the same graph.
    """
    reals, ints, squared = _tools()

    def loop(begin: int, end: int, args: Any) -> None:
        src, dst, width = reals(args[0]), reals(args[1]), fixed if fixed else args[2]
        src_shifts, dst_shifts, cells = reals(args[3]), reals(args[4]), reals(args[5])
        owners, skipped, limits = ints(args[6]), ints(args[7]), reals(args[8])
        rows, lows, highs, listed = ints(args[9]), ints(args[10]), ints(args[11]), ints(args[12])
        floors, starts, counts = reals(args[13]), ints(args[14]), ints(args[15])
        kept, squares = ints(args[16]), reals(args[17])
        for task in range(begin, end):
            row, low, high = rows[task], lows[task], highs[task]
            graph, itself, first, stop = owners[row], skipped[row], starts[task], starts[task + 1]
            limit, here, free = limits[graph], row * width, first
            for place in range(low, high):
                if has_floors and floors[task * (high - low) + place - low] > limit:
                    continue
                source = listed[place] if is_listed else place
                there, square, done = source * width, 0.0, 0
                if not fixed and not is_periodic:  # four sums, so that no addition waits for the last
                    a = b = c = d = 0.0
                    while done + 4 <= width:
                        a += squared(src[there + done] - dst[here + done])
                        b += squared(src[there + done + 1] - dst[here + done + 1])
                        c += squared(src[there + done + 2] - dst[here + done + 2])
                        d += squared(src[there + done + 3] - dst[here + done + 3])
                        done += 4
                    square = (a + b) + (c + d)
                for axis in range(done, width):
                    gap = src[there + axis] - dst[here + axis]
                    if is_periodic:  # in this order, an edge and its reverse round alike
                        offset = 0.0
                        for vector in range(width):
                            shift = src_shifts[there + vector] - dst_shifts[here + vector]
                            offset += shift * cells[(graph * width + vector) * width + axis]
                        gap += offset
                    square += gap * gap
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
                at = free - 1
                while at > first and (
                    squares[at - 1] > square or (squares[at - 1] == square and kept[at - 1] > source)
                ):
                    kept[at], squares[at] = kept[at - 1], squares[at - 1]
                    at -= 1
                kept[at], squares[at] = source, square
                if free == stop:
                    limit = squares[stop - 1]
            counts[task] = free - first

    return loop


@kernel
def copy_runs() -> Loop:
    ints = _tools()[1]

    def loop(begin: int, end: int, args: Any) -> None:
        values, starts, counts = ints(args[0]), ints(args[1]), ints(args[2])
        out, places = ints(args[3]), ints(args[4])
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
    reals, ints, squared = _tools()

    def loop(begin: int, end: int, args: Any) -> None:
        points, ids, width = reals(args[0]), ints(args[1]), fixed if fixed else args[2]
        graph_ptr, block_ptr, lows, highs = ints(args[3]), ints(args[4]), reals(args[5]), reals(args[6])
        squares, tops, leaders = reals(args[7]), reals(args[8]), ints(args[9])
        firsts, out_ptr, out = ints(args[10]), ints(args[11]), ints(args[12])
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
