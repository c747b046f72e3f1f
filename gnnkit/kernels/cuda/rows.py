"""Share the rows of a CSR layout between threads.

A thread owns up to 16 bytes of one row's columns and walks that row's edges in order. Adjacent
threads own adjacent columns, so loads coalesce at any width, and a program holds as many short
rows as fit. No thread ever reads another's total, which is why the results are reproducible.

A row of over BLOCK edges is cut into blocks that are walked like rows of their own. The host does
not know the row lengths, so it launches two *slots* for every BLOCK positions: at most one first
block and one later block start among them. A slot finds its block by binary search.
"""

import triton
import triton.language as tl

BLOCK = tl.constexpr(128)
# Edges whose loads are in flight at once in a thread.
UNROLL = tl.constexpr(4)


def slot_count(edges: int) -> int:
    return 2 * (edges // BLOCK.value + 1) if edges > BLOCK.value else 0


@triton.jit
def split_lane(chunks: tl.tensor, units: tl.tensor, LANES: tl.constexpr) -> tuple[tl.tensor, ...]:
    """Each thread's batch, unit (a row or a slot) and chunk of columns, in 64 bits."""
    lane = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    unit = lane // chunks
    batch = unit // units
    return batch, unit - batch * units, lane - unit * chunks


@triton.jit
def claim(
    ptr: tl.tensor, unit: tl.tensor, live: tl.tensor, rows: tl.tensor, slots: tl.tensor
) -> tuple[tl.tensor, ...]:
    """The row of each unit, its first position, its length, and whether it has work at all.

    Slots come first, so that the longest work starts first.
    """
    is_slot = unit < slots
    searches = live & is_slot
    # A long row that starts in window w covers the first position of window w + 1.
    probe = (unit + 1) // 2 * BLOCK
    low = tl.zeros_like(unit)
    high = tl.where(searches, low + rows, low)
    remaining = tl.max(high, 0)
    while remaining > 0:
        is_open, middle = low < high, (low + high) // 2
        is_beyond = tl.load(ptr + middle + 1, mask=is_open, other=0) > probe
        high = tl.where(is_open & is_beyond, middle, high)
        low = tl.where(is_open & ~is_beyond, middle + 1, low)
        remaining = remaining // 2
    row = tl.where(is_slot, low, unit - slots)
    live = live & (row < rows)
    begin = tl.load(ptr + row, mask=live, other=0).to(tl.int64)
    end = tl.load(ptr + row + 1, mask=live, other=0).to(tl.int64)
    is_long, window = end - begin > BLOCK, unit // 2
    first = tl.where(is_slot, window * BLOCK + begin % BLOCK, begin)
    is_mine = tl.where(unit % 2 == 1, begin // BLOCK == window, begin // BLOCK < window)
    works = live & tl.where(is_slot, is_long & is_mine & (first < end), ~is_long)
    return row, first, tl.where(works, tl.minimum(end - first, BLOCK), 0).to(tl.int32), works


@triton.jit
def follow(table: tl.tensor, position: tl.tensor, live: tl.tensor, exists: tl.tensor) -> tl.tensor:
    """``table[position]`` if there is a table, and otherwise the position itself."""
    # Triton 3.9's interpreter makes `live & (exists != 0)` an integer, and then refuses it as a mask.
    found = tl.load(table + position, mask=tl.where(exists != 0, live, False), other=0)
    return tl.where(exists != 0, found, position)
