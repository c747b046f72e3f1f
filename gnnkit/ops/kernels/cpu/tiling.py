"""How the columns of a row are cut into groups of SIMD registers.

Kernels are specialised on a `Tile`, not on the width, so a bounded number of them serves every
width.
"""

import functools
from typing import NamedTuple

from .compiler import host_features


class Tile(NamedTuple):
    lanes: int  # elements in a register
    parts: int  # registers in a vector
    head: int = 0  # columns in a head when a vector holds several whole heads, else 0


class Tiling(NamedTuple):
    """A row is `groups` runs of `width` columns, and a run is cut into `count` spans."""

    tile: Tile
    groups: int
    width: int
    count: int
    narrow: int  # columns in a span...
    wider: int  # ...and how many spans have one more


SCALAR = Tile(1, 1)


def accumulator(dtype: str) -> str:
    """The type in which a kernel computes on elements of `dtype`."""
    if dtype.endswith("64"):
        return dtype
    return "float32" if "float" in dtype else "int32"


def lookahead(tile: Tile) -> int:
    """Edges between a prefetch and its use: enough to keep about 32 cache lines in flight."""
    return min(32, max(8, 64 // tile.parts))


def _register_bytes() -> int:
    return 64 if "+avx512f" in host_features() else 32


@functools.lru_cache(maxsize=4096)
def plan(dtype: str, width: int, heads: int = 1, registers: int = 8) -> Tiling:
    """Cut `heads` runs of `width` columns into vectors of at most `registers` registers."""
    most = _register_bytes() // (8 if dtype.endswith("64") else 4)
    if width & (width - 1) == 0:
        # Narrow heads share a vector, so that each edge's index is read once for all of them.
        for together in range(min(heads, registers * most // width), 1, -1):
            columns = together * width
            lanes = min(most, columns & -columns)
            if heads % together == 0 and columns <= lanes * registers:
                tile = Tile(lanes, columns // lanes, width)
                return Tiling(tile, heads // together, columns, 1, columns, 0)
    lanes = min(most, 1 << (width.bit_length() - 1))
    count = -(-width // (lanes * registers))
    parts = -(-width // (count * lanes))
    return Tiling(Tile(lanes, parts), heads, width, count, *divmod(width, count))
