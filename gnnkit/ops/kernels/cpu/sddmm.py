"""The dot product of each edge's two end points, head by head."""

from typing import Any

from torch import Tensor

from .compiler import Loop, kernel
from .launch import NAMES, dense, empty, launch_balanced
from .tiling import SCALAR, Tile, lookahead, plan


@kernel
def _sddmm(dtype: str, index: str, tile: Tile, per_column: bool, single: bool) -> Loop:
    from . import vector as v

    unpack = v.arguments(index, index, dtype, dtype, dtype, *[int] * 10)
    span_at, distance = v.spans(tile), lookahead(tile) if single else 4
    heads_per_span, scalar_at = tile.heads, v.spans(SCALAR)

    def loop(begin: int, end: int, args: Any) -> None:
        (a_index, b_index, a, b, out, edges, b_rows, width, heads, b_is_sorted, groups, group_width,
         count, narrow, wider) = unpack(args)  # fmt: skip
        for edge in range(begin, end):
            if not v.in_range(b_index[edge], b_rows):  # padding
                for head in range(heads):
                    out[edge * heads, scalar_at(head, 0, 1, 0)] = v.fill(out, scalar_at(0, 0, 1, 0), 0)
                continue
            ahead = min(edge + distance, edges - 1)
            a_row, b_row = a_index[edge] * width, b_index[edge] * width
            a_next, b_next = a_index[ahead] * width, b_index[ahead] * width
            for group in range(groups):
                total = v.fill(a, span_at(0, 0, narrow, wider), 0)
                for t in range(1 if single else count):
                    span = span_at(group * group_width, t, narrow, wider)
                    v.prefetch(a, a_next, span)
                    if not b_is_sorted:
                        v.prefetch(b, b_next, span)
                    product = a[a_row, span] * b[b_row, span]
                    if per_column:
                        out[edge * width, span] = product
                    elif single:
                        total = v.without_overlap(product, span)
                    else:
                        total += v.without_overlap(product, span)
                if not per_column:
                    v.store_head_sums(out, edge * heads + group * heads_per_span, total)

    return loop


def sddmm(a_index: Tensor, b_index: Tensor, a: Tensor, b: Tensor, b_is_sorted: bool) -> Tensor:
    edges, (_, heads, columns) = len(a_index), a.shape
    out = empty(a.dtype, edges, heads)
    if not out.numel() or not columns:
        return out.zero_()
    a, b, dtype = dense(a), dense(b), NAMES[a.dtype]
    tiling = plan(dtype, heads) if columns == 1 else plan(dtype, columns, heads)
    launch_balanced(
        _sddmm(dtype, NAMES[a_index.dtype], tiling.tile, columns == 1, tiling.spans == 1),
        edges, heads * columns,
        a_index.data_ptr(), b_index.data_ptr(), a.data_ptr(), b.data_ptr(), out.data_ptr(),
        edges, b.shape[0], heads * columns, heads, b_is_sorted, *tiling[1:],
    )  # fmt: skip
    return out
