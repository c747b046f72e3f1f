"""The dot product of each edge's two end points, head by head."""

import triton.language as tl
from torch import Tensor

from .launch import kernel, launch, operand, vector_size
from .numbers import load, store, widen


@kernel("a_index", "b_index")
def _sddmm(
    a_index: tl.tensor, b_index: tl.tensor, a: tl.tensor, b: tl.tensor, out: tl.tensor,
    edges: tl.int64, b_rows: tl.int64, heads: tl.int64, chunks: tl.int64,
    COLUMNS: tl.constexpr, VECTOR: tl.constexpr, LANES: tl.constexpr,
) -> None:  # fmt: skip
    pair = tl.program_id(0).to(tl.int64) * LANES + tl.arange(0, LANES)
    edge = pair // heads
    head, exists = pair - edge * heads, edge < edges
    a_row = tl.load(a_index + edge, mask=exists, other=0).to(tl.int64)
    b_row = tl.load(b_index + edge, mask=exists, other=0).to(tl.int64)
    live = (exists & (b_row < b_rows))[:, None]  # padding is past the last node
    # As a product with VECTOR, the compiler can see that rows are aligned.
    a_at, b_at = (a_row * heads + head) * chunks * VECTOR, (b_row * heads + head) * chunks * VECTOR
    total = widen(tl.zeros((LANES, COLUMNS), a.dtype.element_ty))
    done = chunks.to(tl.int64) * 0
    while done * COLUMNS < chunks * VECTOR:
        column = (done * COLUMNS + tl.arange(0, COLUMNS))[None, :]
        mask = live & (column < chunks * VECTOR)
        total += load(a + a_at[:, None] + column, mask) * load(b + b_at[:, None] + column, mask)
        done += 1
    store(out + pair, tl.sum(total, 1), exists)


def sddmm(a_index: Tensor, b_index: Tensor, a: Tensor, b: Tensor, b_is_sorted: bool) -> Tensor:
    edges, (_, heads, width), dtype = a_index.shape[0], a.shape, a.dtype
    a, b = operand(a), operand(b)
    out, vector = a.new_empty(edges, heads), vector_size(a, width)
    columns = 1 if width == 1 else 8 if width <= 16 else 32
    launch(
        _sddmm, edges * heads, a_index, b_index, a, b, out, edges, b.shape[0], heads, width // vector,
        per_thread=min(columns, 8) / columns, COLUMNS=columns, VECTOR=vector,
    )  # fmt: skip
    return out.to(dtype)
