"""How a generated kernel divides the rows of a CSR layout between GPU threads.

A *lane* is a few threads that read one row's edges in order. Each thread owns up to 16 bytes of the row's
columns. Adjacent threads own adjacent columns, so loads coalesce at any width, and one Triton program holds
as many short rows as fit. No lane reads another's total, which is why the results are reproducible.

A *hub*, a row of over BLOCK edges, is cut into blocks that are reduced like rows of their own, and a second
kernel merges them in order. The block length grows with the square root of the row's, which keeps that merge
short.

Reading the row lengths on the host would synchronise. So the positions are cut into *windows* of BLOCK, and
the host launches two *slots* for each window, which is enough for any hub. A hub's blocks take consecutive
slots, starting with those of the window in which it begins. A slot that gets no block does nothing.
"""

import triton
import triton.language as tl

BLOCK = tl.constexpr(64)


@triton.jit
def _bounds(ptr: tl.tensor, row: tl.tensor, live: tl.tensor) -> tuple[tl.tensor, ...]:
    """A row's start and length, and the length of its blocks, which grows to keep their merge short."""
    start = tl.load(ptr + row, mask=live, other=0)
    degree = tl.load(ptr + row + 1, mask=live, other=0) - start
    return start, degree, tl.maximum((tl.sqrt(degree.to(tl.float32)) * 0.5).to(degree.dtype), BLOCK)


@triton.jit
def claim(
    ptr: tl.tensor, owners: tl.tensor, unit: tl.tensor, live: tl.tensor, rows: tl.tensor, slots: tl.tensor
) -> tuple[tl.tensor, ...]:
    """The work of one unit, which is a slot or a row. Slots come first, so the longest work starts first.

    Gives the row, its length, the first position and the number of positions to read, and whether the result
    is that of a whole row or of a block.
    """
    is_slot = unit < slots
    row = tl.where(is_slot, tl.load(owners + unit // 2, mask=live & is_slot, other=0) - 1, unit - slots)
    live = live & (row >= 0) & (row < rows)
    start, degree, block = _bounds(ptr, row, live)
    skipped = tl.where(is_slot, unit - start // BLOCK * 2, 0) * block
    is_block = live & is_slot & (degree > BLOCK) & (skipped < degree)
    is_row = live & ~is_slot & (degree <= BLOCK)
    length = tl.where(is_block | is_row, tl.minimum(degree - skipped, block), 0).to(tl.int32)
    return row, degree, (start + skipped).to(start.dtype), length, is_row, is_block


@triton.jit
def claim_hub(
    ptr: tl.tensor, owners: tl.tensor, window: tl.tensor, live: tl.tensor, rows: tl.tensor, slots: tl.tensor
) -> tuple[tl.tensor, ...]:
    """`claim` for merging: the hub that starts in a window, if one does, and the run of its slots."""
    live = live & (2 * window < slots)
    row = tl.load(owners + window, mask=live, other=0).to(tl.int64) - 1
    start, degree, block = _bounds(ptr, row, live & (row >= 0) & (row < rows))
    is_hub = (degree > BLOCK) & (start // BLOCK == window)
    blocks = tl.where(is_hub, (degree - 1) // block + 1, 0).to(tl.int32)
    return row, degree, 2 * window, blocks, is_hub, is_hub
