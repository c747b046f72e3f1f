"""Products of a tall float32 matrix and a small one, as in a linear layer on node features.

torch uses MKL, which ignores AVX-512 on AMD processors and so runs at half their speed. There this kernel
takes over. Elsewhere torch computes the product, and the only gain is that its output comes from `memory`'s
pool.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from .compiler import Loop, kernel
from .launch import address, dense, launch_balanced
from .memory import LEAST_POOLED, empty
from .tiling import Tile, Tiling, cut_row, is_zen, register_bytes

# The register block: six rows of totals, one row of `b` and one broadcast element of `a`.
_ROWS = 6
# The cache block: this many rows of the tall matrix are multiplied by all of the other before the next.
_BLOCK = 96
_MOST_WEIGHTS = 1 << 18  # a larger matrix overflows the second-level cache
_MOST_PIECES = 16
_LEAST_ROWS, _LEAST_TERMS = 512, 1 << 22  # to pay for transposing the small matrix, and for the Python


@kernel
def _multiply(tile: Tile, transposes: bool, adds: bool) -> Loop:
    """A task is a block of rows of ``a @ b``, or with `transposes` a piece of the sum in ``a.T @ b``."""
    from . import vector as v

    unpack = v.arguments(*["float32"] * 4, *[int] * 8)
    span_at = v.spans(tile)

    def loop(begin: int, end: int, args: Any) -> None:
        a, b, start, all_out, tall, short, width, start_stride, piece, count, narrow, wider = unpack(args)
        row_step, term_step = (1, short) if transposes else (short, 1)
        for task in range(begin, end):
            out = v.advance(all_out, task * short * width if transposes else 0)
            for first in range(task * piece, min((task + 1) * piece, tall), _BLOCK):
                last = min(first + _BLOCK, tall)
                low, high, terms, stop = (0, short, first, last) if transposes else (first, last, 0, short)
                for t in range(count):
                    span = span_at(0, t, narrow, wider)
                    for r0 in range(low, high, _ROWS):
                        # Past the end, the last row is computed again.
                        r1, r2, r3 = min(r0 + 1, high - 1), min(r0 + 2, high - 1), min(r0 + 3, high - 1)
                        r4, r5 = min(r0 + 4, high - 1), min(r0 + 5, high - 1)
                        t0 = t1 = t2 = t3 = t4 = t5 = v.fill(b, span, 0)
                        for term in range(terms, stop):
                            row, column = b[term * width, span], v.advance(a, term * term_step)
                            t0 += v.repeated(column, r0 * row_step, span) * row
                            t1 += v.repeated(column, r1 * row_step, span) * row
                            t2 += v.repeated(column, r2 * row_step, span) * row
                            t3 += v.repeated(column, r3 * row_step, span) * row
                            t4 += v.repeated(column, r4 * row_step, span) * row
                            t5 += v.repeated(column, r5 * row_step, span) * row
                        if first > task * piece if transposes else adds:
                            old, step = (out, width) if transposes else (start, start_stride)
                            t0, t1 = t0 + old[r0 * step, span], t1 + old[r1 * step, span]
                            t2, t3 = t2 + old[r2 * step, span], t3 + old[r3 * step, span]
                            t4, t5 = t4 + old[r4 * step, span], t5 + old[r5 * step, span]
                        out[r0 * width, span], out[r1 * width, span], out[r2 * width, span] = t0, t1, t2
                        out[r3 * width, span], out[r4 * width, span], out[r5 * width, span] = t3, t4, t5

    return loop


@functools.cache
def beats_torch() -> bool:
    return torch.backends.mkl.is_available() and is_zen() and register_bytes() == 64


def takes_product(tall: int, short: int, width: int) -> bool:
    """Whether ``[tall, short] @ [short, width]`` is large enough to gain from `product`."""
    if short < 2 or width < 2 or tall < _LEAST_ROWS:
        return False
    if _is_ours(short, width):
        return tall * max(short, 16) * max(width, 16) >= _LEAST_TERMS
    return 4 * tall * max(short, width) >= LEAST_POOLED


def takes_long_sum(tall: int, short: int, width: int, repeats: bool) -> bool:
    """Whether to use `transposed_product`: for speed, or with `repeats` for reproducible rounding."""
    fits = min(short, width) >= 2 and short * width <= _MOST_WEIGHTS and tall >= _LEAST_ROWS
    return fits and (repeats or (beats_torch() and takes_product(tall, short, width)))


def _is_ours(short: int, width: int) -> bool:
    return short * width <= _MOST_WEIGHTS and beats_torch()


def _tiling(width: int) -> Tiling:
    return cut_row("float32", width, register_bytes() // 16)


def product(a: Tensor, b: Tensor, start: Tensor | None = None) -> Tensor:
    """``start + a @ b``, where none is empty and `start` is one row or as many as `a` has."""
    (tall, short), width = a.shape, b.shape[1]
    out = empty(torch.float32, tall, width)
    if not _is_ours(short, width):
        return torch.mm(a, b, out=out) if start is None else torch.addmm(start, a, b, out=out)
    a, b, start, tiling = dense(a), dense(b), None if start is None else dense(start), _tiling(width)
    launch_balanced(
        _multiply(tiling.tile, False, start is not None), -(-tall // _BLOCK), _cost(_BLOCK, short, width),
        a.data_ptr(), b.data_ptr(), address(start), out.data_ptr(), tall, short, width,
        width if start is not None and start.dim() == 2 else 0, _BLOCK, *tiling[1:],
    )  # fmt: skip
    return out


def transposed_product(a: Tensor, b: Tensor) -> Tensor:
    """``a.T @ b`` for two tall matrices. The thread count plays no part, so it cannot change the rounding."""
    (tall, short), width = a.shape, b.shape[1]
    piece = _BLOCK * max(-(-tall // (_BLOCK * _MOST_PIECES)), 2)
    a, b, pieces, tiling = dense(a), dense(b), -(-tall // piece), _tiling(width)
    parts = empty(torch.float32, pieces, short, width)
    launch_balanced(
        _multiply(tiling.tile, True, False), pieces, _cost(piece, short, width),
        a.data_ptr(), b.data_ptr(), 0, parts.data_ptr(), tall, short, width, 0, piece, *tiling[1:],
    )  # fmt: skip
    return parts.sum(0)


def _cost(rows: int, short: int, width: int) -> int:
    return rows * short * (width // 16 + 1)
