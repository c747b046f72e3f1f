"""Neighbour sampling for one hop, in four kernels.

They count the edges that each node will get, pick their positions, look up their sources, and give each new
source its number in the sample. `ex` holds the `Excluded` positions, and `key` seeds the random numbers.

The graph may be memory-mapped from files that someone could change, so every value read from it is clamped.
"""

import math
from typing import Any

import torch
from torch import Tensor

from gnnkit.kernels.spec import Excluded, Hop, Rows, index_dtype

from .compiler import Loop, kernel
from .launch import NAMES, address, launch, launch_balanced
from .memory import empty

_AHEAD = 24  # items between a prefetch and its use


@kernel
def _count(is_weighted: bool, has_bounds: bool) -> Loop:
    """Write each node's range of positions to `bounds`, and where its sampled edges go to `offsets`."""
    from . import scalars as s
    from . import vector as v

    unpack = v.arguments("int64", "float32", "int64", "int64", "int64", "int64", "int64", int, int, int)

    def loop(begin: int, end: int, args: Any) -> None:
        ptr, weights, ids, ex_ptr, ex, bounds, offsets, length, fanout, ex_rows = unpack(args)
        total = 0
        for i in range(begin, end):
            if has_bounds:
                first, last = bounds[2 * i], bounds[2 * i + 1]
            else:
                s.touch(ptr, ids[min(i + _AHEAD, end - 1)])
                first = min(max(ptr[ids[i]], 0), length)
                last = min(max(ptr[ids[i] + 1], first), length)
            skip, skips_end = (ex_ptr[i], ex_ptr[i + 1]) if i < ex_rows else (0, 0)
            count = max(0, min(last - first - (skips_end - skip), fanout))
            if is_weighted:
                count, p = 0, first
                while p < last and count < fanout:
                    if skip < skips_end and ex[skip] == p:
                        skip += 1
                    elif weights[p] > 0:
                        count += 1
                    p += 1
            bounds[2 * i], bounds[2 * i + 1], offsets[i] = first, last, total
            total += count
        offsets[end] = total

    return loop


@kernel
def _pick_uniform() -> Loop:
    from . import draws
    from . import vector as v

    unpack = v.arguments("int64", "int64", "int64", "int64", "int64", "int64", int, int)

    def loop(begin: int, end: int, args: Any) -> None:
        ids, ex_ptr, ex, bounds, offsets, picked, ex_rows, key = unpack(args)
        for i in range(begin, end):
            first, at, count = bounds[2 * i], offsets[i], offsets[i + 1] - offsets[i]
            skip, skips_end = (ex_ptr[i], ex_ptr[i + 1]) if i < ex_rows else (0, 0)
            degree, stream = bounds[2 * i + 1] - first - (skips_end - skip), draws.subkey(key, ids[i])
            if count == degree:
                for j in range(count):
                    picked[at + j] = first + j
            elif count <= 32 or count <= 8 * degree // count:  # Floyd's method, in count**2 steps
                for j in range(count):
                    top = degree - count + j
                    choice, is_taken = first + draws.below(stream, j, top + 1), False
                    for earlier in range(j):
                        is_taken |= picked[at + earlier] == choice
                    picked[at + j] = first + top if is_taken else choice
            else:  # selection sampling, in degree steps
                j = rank = 0
                while j < count:
                    picked[at + j] = first + rank
                    j += draws.below(stream, rank, degree - rank) < count - j
                    rank += 1
            if skip < skips_end:  # the draws were ranks among the edges that remain
                for j in range(at, at + count):
                    low, high = skip, skips_end
                    while low < high:
                        middle = (low + high) >> 1
                        if ex[middle] - (middle - skip) <= picked[j]:
                            low = middle + 1
                        else:
                            high = middle
                    picked[j] += low - skip

    return loop


@kernel
def _pick_weighted() -> Loop:
    """Each edge waits an exponential time at the rate of its weight, and the first few are drawn.

    A heap holds those so far, latest on top. One number is drawn for each change to it, not for
    each edge: the exponential jumps of Efraimidis and Spirakis (2006).
    """
    from . import draws
    from . import vector as v

    unpack = v.arguments(*["int64"] * 6, int, int, "float32", "float64")

    def loop(begin: int, end: int, args: Any) -> None:
        ids, ex_ptr, ex, bounds, offsets, picked, ex_rows, key, weights, times = unpack(args)
        for i in range(begin, end):
            at, count, stream = offsets[i], offsets[i + 1] - offsets[i], draws.subkey(key, ids[i])
            if count == 0:
                continue
            skip, skips_end = (ex_ptr[i], ex_ptr[i + 1]) if i < ex_rows else (0, 0)
            for j in range(at, at + count):
                times[j], picked[j] = math.inf, bounds[2 * i]
            latest, budget, used = math.inf, draws.exponential(stream, 0), 1
            for p in range(bounds[2 * i], bounds[2 * i + 1]):
                weight = weights[p]
                if skip < skips_end and ex[skip] == p:
                    skip += 1
                elif weight * latest > budget:
                    time, slot = budget / weight, 0
                    while 2 * slot + 1 < count:
                        child = 2 * slot + 1
                        if child + 1 < count and times[at + child + 1] > times[at + child]:
                            child += 1
                        if times[at + child] <= time:
                            break
                        times[at + slot] = times[at + child]
                        picked[at + slot], slot = picked[at + child], child
                    times[at + slot], picked[at + slot] = time, p
                    latest, budget, used = times[at], draws.exponential(stream, used), used + 1
                elif weight > 0:
                    budget -= weight * latest

    return loop


@kernel
def _look_up(source_dtype: str, dtype: str) -> Loop:
    from . import scalars as s
    from . import vector as v

    unpack = v.arguments(source_dtype, "int64", "int64", dtype, dtype, int, int)

    def loop(begin: int, end: int, args: Any) -> None:
        sources, offsets, picked, far, near, size, length = unpack(args)
        last = offsets[end]
        for j in range(offsets[begin], last):
            s.touch(sources, picked[min(j + _AHEAD, last - 1)])
            picked[j] = min(picked[j], length - 1)
            far[j] = min(max(sources[picked[j]], 0), size - 1)
        for i in range(begin, end):
            for j in range(offsets[i], offsets[i + 1]):
                near[j] = i

    return loop


@kernel
def _number(table_dtype: str, dtype: str) -> Loop:
    from . import scalars as s
    from . import vector as v

    unpack = v.arguments(int, int, table_dtype, "int64", dtype, dtype, int)

    def loop(begin: int, end: int, args: Any) -> None:
        count, loops, table, ids, far, near, length = unpack(args)
        for j in range(length):
            s.touch(table, far[min(j + _AHEAD, length - 1)])
            node = far[j]
            number = table[node]
            ids[count] = node  # it stays only if the node is new; a branch here would often be wrong
            count += number == 0
            number = count if number == 0 else number
            table[node] = number
            is_loop = node == ids[near[j]]  # a seed that is listed twice has a loop on each row
            far[j] = near[j] if is_loop else number - 1
            loops += is_loop
        args[0], args[1] = count, loops

    return loop


@kernel
def _mark(table_dtype: str) -> Loop:
    from . import vector as v

    unpack = v.arguments(table_dtype, "int64", int, int)

    def loop(begin: int, end: int, args: Any) -> None:
        table, ids, count, keep = unpack(args)
        for i in range(count):
            table[ids[i]] = (i + 1) * keep

    return loop


def mark(table: Tensor, ids: Tensor, keep: bool) -> None:
    """Enter `ids` in `table`, or clear them. ``table [N]`` holds 1 + a node's number in the sample, or 0."""
    launch(_mark(NAMES[table.dtype]), 1, 0, table.data_ptr(), ids.data_ptr(), len(ids), keep)


def draw_edges(
    rows: Rows, ids: Tensor, fanout: int, key: int, ex: Excluded | None, within: Tensor | None = None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Sample up to `fanout` edges into each of `ids`, without replacement, or with -1 take them all.

    `within` is ``[len(ids), 2]``: the range of positions to sample from for each node, by default its whole
    row. Gives:

    - the offset of each node's first sampled edge;
    - ``[2, edges]``, with each source's id in the graph and each destination's index in `ids`;
    - the edges' positions in `rows`;
    - the ranges that were sampled from.
    """
    size, length, count = len(rows.ptr) - 1, len(rows.sources), len(ids)
    size = size if within is None else torch.iinfo(rows.sources.dtype).max  # those sources need no clamping
    weights = rows.weights if fanout >= 0 else None
    offsets = torch.zeros(count + 1, dtype=torch.int64, device="cpu")
    bounds = empty(torch.int64, count, 2) if within is None else within
    ex_args, ex_rows = ((0, 0), 0) if ex is None else (tuple(map(address, ex)), len(ex.ptr) - 1)
    shared = ids.data_ptr(), *ex_args, bounds.data_ptr(), offsets.data_ptr()
    limit = length if fanout < 0 else min(fanout, length)
    launch(
        _count(weights is not None, within is not None), count, None,
        rows.ptr.data_ptr(), address(weights), *shared, length, limit, ex_rows,
    )  # fmt: skip

    total = int(offsets[-1])
    dtype = index_dtype(total + count + len(rows.ptr))
    dtype = dtype if within is None else torch.promote_types(dtype, rows.sources.dtype)
    cost = 32 * (1 + total // max(count, 1))
    picked, pairs = empty(torch.int64, total), empty(dtype, 2, total)
    far, near = pairs.data_ptr(), pairs.data_ptr() + total * pairs.element_size()
    if weights is None:
        launch_balanced(_pick_uniform(), count, cost, *shared, picked.data_ptr(), ex_rows, key)
    else:
        times = empty(torch.float64, total)
        args = picked.data_ptr(), ex_rows, key, weights.data_ptr(), times.data_ptr()
        launch_balanced(_pick_weighted(), count, 8 * cost, *shared, *args)
    launch_balanced(
        _look_up(NAMES[rows.sources.dtype], NAMES[dtype]), count, cost,
        rows.sources.data_ptr(), offsets.data_ptr(), picked.data_ptr(), far, near, size, length,
    )  # fmt: skip
    return offsets, pairs, picked, bounds


def sample_hop(rows: Rows, ids: Tensor, fanout: int, key: int, table: Tensor, ex: Excluded | None) -> Hop:
    """`draw_edges`, and number the nodes that they reach. `table` must have `ids` marked."""
    offsets, pairs, picked, bounds = draw_edges(rows, ids, fanout, key, ex)
    count, total, dtype = len(ids), len(picked), pairs.dtype
    far, near = pairs.data_ptr(), pairs.data_ptr() + total * pairs.element_size()
    grown = empty(torch.int64, count + min(total, len(table)) + 1)
    grown.numpy()[:count] = ids.numpy()
    loop = _number(NAMES[table.dtype], NAMES[dtype])
    found, loops = launch(loop, 1, 0, count, 0, table.data_ptr(), grown.data_ptr(), far, near, total)[:2]
    return Hop(offsets.to(dtype)[None], pairs, picked, grown[:found], loops, bounds)
