"""Kernels for periodic neighbour search.

An *image* is a copy of a point, shifted by whole cell vectors. Each cell is padded with the images that lie
within reach of it, an ordinary search runs on those, and its results are mapped back to points and shifts.
"""

from typing import Any

from .compiler import Loop, kernel


@kernel
def list_images(fixed: int) -> Loop:
    """Count each graph's images, and list them too if there is an array for their positions.

    A point's images fill a box of shifts, listed in lexicographic order, which thus breaks ties.
    """
    from . import vector as v
    from .scalars import exists

    reals, ints = "float64", "int64"
    unpack = v.arguments(
        reals, reals, reals, int, ints, ints, reals, reals, ints, ints, reals, reals, ints, ints, reals
    )

    def loop(begin: int, end: int, args: Any) -> None:
        (x, along, homes, any_width, firsts, sizes, cells, pads, counts,
         starts, placed, shifts, origins, own, slacks) = unpack(args)  # fmt: skip
        width, lists = fixed if fixed else any_width, exists(placed)
        for graph in range(begin, end):
            free, extent = starts[graph] if lists else 0, 0.0
            for point in range(firsts[graph], firsts[graph] + sizes[graph]):
                here, total, itself = point * width, 1, 0
                for vector in range(width):
                    pad, at = pads[graph * width + vector], along[here + vector]
                    before, after = (int(pad + at), int(1 + pad - at)) if pad else (0, 0)
                    total, itself = total * (before + after + 1), itself * (before + after + 1) + before
                    if lists:
                        shifts[free * width + vector] = homes[here + vector] - before
                free += total
                if not lists:
                    continue
                own[point] = free - total + itself
                for image in range(free - total, free):
                    origins[image], there, carry = point, image * width, 1.0
                    for axis in range(width):
                        position, size = x[here + axis], abs(x[here + axis])
                        for vector in range(width):
                            move = shifts[there + vector] * cells[(graph * width + vector) * width + axis]
                            position, size = position + move, size + abs(move)
                        placed[there + axis], extent = position, max(extent, size)
                    if image + 1 == free:
                        break
                    for vector in range(width - 1, -1, -1):
                        pad, shift = pads[graph * width + vector], shifts[there + vector] + carry
                        limit = 1 + pad - along[here + vector] if pad else 0
                        is_past = shift - homes[here + vector] > limit
                        first = shifts[(free - total) * width + vector]
                        shifts[there + width + vector], carry = (first, 1.0) if is_past else (shift, 0.0)
            if lists:
                slacks[graph] = 1e-150 + 1e-13 * extent
            else:
                counts[graph] = free

    return loop


@kernel
def resolve_images(fixed: int) -> Loop:
    """For each image that was found: its point, and its shifts from the destination's own image."""
    from . import vector as v

    unpack = v.arguments(*["int64"] * 5, "float64", int, "int64", "int64")

    def loop(begin: int, end: int, args: Any) -> None:
        found, starts, places, own, origins, shifts, any_width, sources, moves = unpack(args)
        width = fixed if fixed else any_width
        for row in range(begin, end):
            ahead, here = starts[row] - places[row], own[row] * width
            for edge in range(places[row], places[row + 1]):
                image = found[edge + ahead]
                sources[edge] = origins[image]
                for vector in range(width):
                    moves[edge * width + vector] = int(shifts[image * width + vector] - shifts[here + vector])

    return loop
