"""What sampling in time adds: each node's edges before a moment, and a numbering for each seed."""

from typing import Any

import torch
from torch import Tensor

from .compiler import Loop, kernel
from .launch import NAMES, address, launch, launch_balanced
from .memory import empty

_AHEAD = 16  # items between a prefetch and its use


@kernel
def _before(is_timed: bool) -> Loop:
    from . import draws as d
    from . import vector as v

    unpack = v.arguments(*["int64"] * 5)

    def loop(begin: int, end: int, args: Any) -> None:
        ptr, times, ids, limits, bounds = unpack(args)
        for i in range(begin, end):
            d.touch(ptr, ids[min(i + 2 * _AHEAD, end - 1)])
            first, last = ptr[ids[i]], ptr[ids[i] + 1]
            if is_timed:
                ahead = ids[min(i + _AHEAD, end - 1)]
                for quarter in range(1, 4):  # the first two steps of its search
                    d.touch(times, ptr[ahead] + ((ptr[ahead + 1] - ptr[ahead]) * quarter >> 2))
                low, size, limit = first, last - first, limits[i]
                while size > 1:  # with no branch on the times, which could not be predicted
                    half = size >> 1
                    low += half & -(times[low + half - 1] < limit)
                    size -= half
                last = low + (times[low] < limit) if size else low
            bounds[2 * i], bounds[2 * i + 1] = first, last

    return loop


def bounds_before(ptr: Tensor, times: Tensor | None, ids: Tensor, limits: Tensor | None) -> Tensor:
    """``[len(ids), 2]``: where each node's edges start, and where those from before its limit end.

    `times` ascend within each node's edges. Without them, every edge counts.
    """
    bounds = empty(torch.int64, len(ids), 2)
    launch_balanced(
        _before(times is not None), len(ids), 64, *map(address, (ptr, times, ids, limits, bounds))
    )
    return bounds


@kernel
def _number(dtype: str) -> Loop:
    from . import draws as d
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
                    d.touch(table, far[min(j + _AHEAD, length - 1)])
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
