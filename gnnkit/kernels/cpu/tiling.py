"""Sizes that the kernels share, and how a row's columns are cut into SIMD registers.

A hand-written kernel handles one *span* of columns at a time, in the registers of a `Tile`. It is specialised
on the tile and not on the width, so a few compiled kernels serve every width. This tile is unrelated to the
tiles of edges in `stages`.
"""

import functools
from typing import NamedTuple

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

    layout: str  # the dtype of the pointers and indices
    batched: bool
    permuted: bool = False
    streams: bool = False  # it uses non-temporal stores
    fetch: int = 0  # the bytes between the prefetches of a row, or 0 for none
    hubs_only: bool = False  # it skips every row that is not a hub
    tiles: tuple[bool, ...] | None = None  # for a stage: which of its stored values, then inputs, are tiles


SCALAR = Tile(1, 1)
# Starting and storing a row takes about as long as this many edges.
ROW_COST = 4
# A longer row is taken in blocks of this many edges, which any thread may take, and the blocks
# are then combined in order. So a hub is shared, rounding does not depend on the thread count,
# and the error of a float32 sum stays that of one block.
BLOCK = 1024
# An input of up to CACHED_BYTES is taken to stay in the last-level cache. An output of STREAMED_BYTES or more
# would evict it, and so may be written with non-temporal stores.
CACHED_BYTES, STREAMED_BYTES = 8 << 20, 4 << 20


def accumulator(dtype: str) -> str:
    """The type in which a kernel computes on elements of `dtype`."""
    if dtype.endswith("64"):
        return dtype
    return "float32" if "float" in dtype else "int32"


@functools.cache
def is_zen() -> bool:
    """Whether the processor is one of AMD's."""
    return host_name().startswith("znver")


def register_bytes() -> int:
    return 64 if "+avx512f" in host_features() else 32


@functools.lru_cache(maxsize=4096)
def cut_row(dtype: str, width: int, registers: int = 8) -> Tiling:
    """Cut `width` columns into vectors of at most `registers` registers."""
    lanes = min(register_bytes() // (8 if dtype.endswith("64") else 4), 1 << (width.bit_length() - 1))
    count = -(-width // (lanes * registers))
    return Tiling(Tile(lanes, -(-width // (count * lanes))), count, *divmod(width, count))
