"""How the columns of a row are cut into groups of SIMD registers.

Kernels are specialised on a `Tile`, not on the width, so a bounded number of them serves every
width.
"""

import functools
import math
from typing import NamedTuple

from torch import Tensor

from gnnkit.ops.kernels.spec import Reduction

from .compiler import host_features


class Tile(NamedTuple):
    lanes: int  # elements in a register
    parts: int  # registers in a vector
    head: int = 0  # columns in a head when a vector holds several whole heads, else 0

    @property
    def heads(self) -> int:
        """How many heads a vector touches."""
        return self.lanes * self.parts // self.head if self.head else 1


class Tiling(NamedTuple):
    """A row is `groups` runs of `width` columns, and a run is cut into `spans` spans."""

    tile: Tile
    groups: int
    width: int
    spans: int
    narrow: int  # columns in a span...
    wider: int  # ...and how many spans have one more


SCALAR = Tile(1, 1)
# About what a table may take of the last-level cache, and what an output must reach to crowd it.
CACHED_BYTES, STREAMED_BYTES = 8 << 20, 4 << 20


def accumulator(dtype: str) -> str:
    """The type in which a kernel computes on elements of `dtype`."""
    if dtype.endswith("64"):
        return dtype
    return "float32" if "float" in dtype else "int32"


def identity(reduction: Reduction, dtype: str) -> float:
    """What a reduction's total starts from."""
    if not reduction.selects:
        return 1 if reduction.name == "mul" else 0
    if "float" in dtype:
        if reduction.skips_nan:
            return math.nan  # any number replaces it, and a group of only NaN keeps it
        return -math.inf if reduction.name == "max" else math.inf
    limit = 2**63 if accumulator(dtype) == "int64" else 2**31
    return -limit if reduction.name == "max" else limit - 1


def lookahead(tile: Tile) -> int:
    """Edges between a prefetch and its use: more for narrow rows, which take less time each."""
    return min(32, max(12, 64 // tile.parts))


def register_bytes() -> int:
    return 64 if "+avx512f" in host_features() else 32


@functools.lru_cache(maxsize=4096)
def plan(dtype: str, width: int, heads: int = 1, registers: int = 8) -> Tiling:
    """Cut `heads` runs of `width` columns into vectors of at most `registers` registers."""
    most = register_bytes() // (8 if dtype.endswith("64") else 4)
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


def should_stream(out: Tensor, elements: int, tiling: Tiling) -> bool:
    """Whether an output of so many elements is large, and every span of it is whole cache lines."""
    if elements * out.element_size() < STREAMED_BYTES or tiling.wider or out.data_ptr() % 64:
        return False
    return tiling.narrow % tiling.tile.lanes == 0 and tiling.narrow * out.element_size() % 64 == 0
