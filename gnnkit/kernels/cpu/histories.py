"""Kernels for temporal sampling, in which a seed node sees only the edges from before its time.

Each node's edges are sorted by time once, so those that a seed may see are a prefix, found by binary search.
Seeds with different times must not share nodes, so each group of seeds numbers its nodes separately.
"""

from typing import Any

import torch
from torch import Tensor

from gnnkit.kernels.spec import index_dtype

from .compiler import Loop, kernel
from .launch import NAMES, address, launch, launch_balanced
from .memory import empty

_AHEAD = 16  # items between a prefetch and its use
_TOGETHER = 64  # searches that advance in step, so that their cache misses overlap
_RUN = 8  # edges that are sorted by insertion, before they are merged


@kernel
def _sort_rows(dtype: str) -> Loop:
    """A stable merge sort of each row's positions by time."""
    from . import vector as v

    unpack = v.arguments("int64", "int64", dtype, dtype)

    def loop(begin: int, end: int, args: Any) -> None:
        ptr, times, order, spare = unpack(args)
        for row in range(begin, end):
            first, last, is_sorted = ptr[row], ptr[row + 1], True
            for p in range(first, last):
                place = p
                while (place - first) % _RUN and times[order[place - 1]] > times[p]:
                    order[place], place = order[place - 1], place - 1
                order[place] = p
                is_sorted &= times[max(p - 1, first)] <= times[p]
            width = _RUN
            while width < last - first and not is_sorted:
                for start in range(first, last - width, 2 * width):
                    middle, stop = start + width, min(start + 2 * width, last)
                    for p in range(start, middle):
                        spare[p] = order[p]
                    left, right = start, middle
                    while left < middle and right < stop:
                        a, b = spare[left], order[right]
                        takes_right = times[b] < times[a]
                        order[left + right - middle] = b if takes_right else a
                        left, right = left + 1 - takes_right, right + takes_right
                    for p in range(left, middle):
                        order[p + right - middle] = spare[p]
                width *= 2

    return loop


def order_in_time(ptr: Tensor, times: Tensor) -> Tensor:
    """The positions that put each node's edges in order of time, keeping the order of ties."""
    order, spare = (empty(index_dtype(len(times)), len(times)) for _ in range(2))
    rows = len(ptr) - 1
    cost = 64 * (1 + len(times) // max(rows, 1))
    launch_balanced(_sort_rows(NAMES[order.dtype]), rows, cost, *map(address, (ptr, times, order, spare)))
    return order


@kernel
def _before(is_timed: bool) -> Loop:
    from . import scalars as s
    from . import vector as v

    unpack = v.arguments(*["int64"] * 6, int)

    def loop(begin: int, end: int, args: Any) -> None:
        ptr, times, ids, limits, bounds, latest, most = unpack(args)
        for start in range(begin, end, _TOGETHER):
            stop, longest = min(start + _TOGETHER, end), 0
            for i in range(start, stop):  # during a search, the bounds hold its size and its lowest position
                s.touch(ptr, ids[min(i + _TOGETHER, end - 1)])
                low, size = ptr[ids[i]], ptr[ids[i] + 1] - ptr[ids[i]]
                bounds[2 * i], bounds[2 * i + 1], longest = size, low, max(longest, size)
                if is_timed:
                    s.touch(times, low + (size >> 1))
            while is_timed and longest > 1:
                longest -= longest >> 1
                for i in range(start, stop):  # with no branch on the times, which could not be predicted
                    half, low = bounds[2 * i] >> 1, bounds[2 * i + 1]
                    low += half & -(times[max(low + half - 1, 0)] < limits[i])
                    bounds[2 * i], bounds[2 * i + 1] = bounds[2 * i] - half, low
                    s.touch(times, low + (bounds[2 * i] >> 1))
            for i in range(start, stop):
                size, first, last = bounds[2 * i], ptr[ids[i]], bounds[2 * i + 1]
                last += int(size > 0 and times[last] < limits[i]) if is_timed else size
                bounds[2 * i], bounds[2 * i + 1] = first, last
                if most:
                    latest[2 * i], latest[2 * i + 1] = max(first, last - most), last

    return loop


def bounds_before(
    ptr: Tensor, times: Tensor | None, ids: Tensor, limits: Tensor | None, most: int = 0
) -> tuple[Tensor, Tensor]:
    """``[len(ids), 2]``: where each node's edges start, and where those from before its limit end.

    `times` ascend within each node's edges. Without them, every edge counts. The second result is the same
    for the latest `most` of those edges, or with 0 for all.
    """
    bounds = empty(torch.int64, count := ids.shape[0], 2)
    latest = empty(torch.int64, count, 2) if most else bounds
    launch_balanced(
        _before(times is not None), count, 64, *map(address, (ptr, times, ids, limits, bounds, latest)), most
    )
    return bounds, latest


@kernel
def _number(dtype: str) -> Loop:
    from . import scalars as s
    from . import vector as v

    unpack = v.arguments(int, dtype, "int64", dtype, int, "int64", int, "int64", int, "int64", int)

    def loop(begin: int, end: int, args: Any) -> None:
        count, table, ids, far, length, known, hops, parts, relations, new, groups = unpack(args)
        for group in range(groups):
            new[group] = count
            for at in range(group, hops * (groups + 1), groups + 1):
                for k in range(known[at], known[at + 1]):
                    table[ids[k]] = k + 1
            for at in range(group, relations * (groups + 1), groups + 1):
                for j in range(parts[at], parts[at + 1]):
                    s.touch(table, far[min(j + _AHEAD, length - 1)])
                    node = far[j]
                    number = table[node]
                    ids[count] = node  # it stays only if the node is new
                    count += number == 0
                    number = count if number == 0 else number
                    table[node], far[j] = number, number - 1
            for at in range(group, hops * (groups + 1), groups + 1):
                for k in range(known[at], known[at + 1]):
                    table[ids[k]] = 0
            for k in range(new[group], count):
                table[ids[k]] = 0
        new[groups] = count

    return loop


def number_apart(
    table: Tensor, ids: Tensor, known: Tensor, far: Tensor, parts: Tensor
) -> tuple[Tensor, Tensor]:
    """Replace the nodes in `far` by their numbers in a sample whose groups of seeds share no node.

    Group g has the nodes ``ids[known[h, g]:known[h, g + 1]]`` from each earlier hop h, and the edges
    ``far[parts[r, g]:parts[r, g + 1]]`` from each relation r. `table` has a zero for each node of the graph,
    and is left so. This gives `ids` with the new nodes after them, and a further row for `known`.
    """
    groups = known.shape[1] - 1
    grown = empty(torch.int64, len(ids) + min(len(far), groups * len(table)) + 1)
    grown.numpy()[: len(ids)] = ids.numpy()
    new = empty(torch.int64, groups + 1)
    launch(
        _number(NAMES[table.dtype]), 1, 0, len(ids), table.data_ptr(), grown.data_ptr(), far.data_ptr(),
        len(far), known.data_ptr(), len(known), parts.data_ptr(), len(parts), new.data_ptr(), groups,
    )  # fmt: skip
    return grown[: int(new[-1])], new
