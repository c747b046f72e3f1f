"""How rows are cut into blocks of edges, and their columns into groups of SIMD registers.

Hand-written kernels are specialised on a `Tile`, not on the width, so a bounded number of them serves
every width.
"""

import functools
import math
from typing import NamedTuple

from gnnkit.kernels.spec import Reduction

from .compiler import host_features, host_name


class Tile(NamedTuple):
    lanes: int  # elements in a register
    parts: int  # registers in a vector


class Tiling(NamedTuple):
    """A row is cut into `spans` spans."""

    tile: Tile
    spans: int
    narrow: int  # columns in a span...
    wider: int  # ...and how many spans have one more


class Variant(NamedTuple):
    """What a generated kernel is specialised on, besides its program."""

    layout: str  # its dtype
    batched: bool
    permuted: bool = False
    streams: bool = False  # it writes past the cache
    fetch: int = 0  # the bytes between the prefetches of a row, or 0 for none
    hubs_only: bool = False
    tiles: tuple[bool, ...] | None = None  # for a stage: which of its stored values, then inputs, are tiles


SCALAR = Tile(1, 1)
# Starting and storing a row takes about as long as this many edges.
ROW_COST = 4
# A longer row is taken in blocks of this many edges, which any thread may take, and the blocks
# are then combined in order. So a hub is shared, rounding does not depend on the thread count,
# and the error of a float32 sum stays that of one block.
BLOCK = 1024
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


@functools.cache
def is_zen() -> bool:
    """Whether the processor is one of AMD's."""
    return host_name().startswith("znver")


def register_bytes() -> int:
    return 64 if "+avx512f" in host_features() else 32


@functools.lru_cache(maxsize=4096)
def plan(dtype: str, width: int, registers: int = 8) -> Tiling:
    """Cut `width` columns into vectors of at most `registers` registers."""
    lanes = min(register_bytes() // (8 if dtype.endswith("64") else 4), 1 << (width.bit_length() - 1))
    count = -(-width // (lanes * registers))
    return Tiling(Tile(lanes, -(-width // (count * lanes))), count, *divmod(width, count))
