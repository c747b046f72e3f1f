"""Weighted in-degrees of some nodes of a large graph, which GCN needs to normalise a sampled mini-batch."""

from typing import Any

import torch
from torch import Tensor

from gnnkit.kernels.spec import Rows

from .compiler import Loop, kernel
from .launch import NAMES, address, launch_balanced, readable
from .memory import empty


@kernel
def _add_up(source_dtype: str, order_dtype: str, dtype: str) -> Loop:
    from . import scalars as s
    from . import vector as v

    unpack = v.arguments(
        "int64", source_dtype, int, order_dtype, int, dtype, int, "int64", "int64", int, "float64"
    )

    def loop(begin: int, end: int, args: Any) -> None:
        ptr, sources, length, order, has_order, weights, stride, ids, bounds, has_bounds, out = unpack(args)
        for i in range(begin, end):
            # Three loads depend on one another: a node's pointer, its row, and the weights of that.
            s.touch(ptr, ids[min(i + 8, end - 1)])
            s.touch(sources, ptr[ids[min(i + 4, end - 1)]])
            if has_order:
                s.touch(order, ptr[ids[min(i + 4, end - 1)]])
                ahead = ids[min(i + 1, end - 1)]
                for p in range(max(ptr[ahead], 0), min(ptr[ahead + 1], ptr[ahead] + 64, length)):
                    s.touch(weights, order[p] * stride)
            else:
                s.touch(weights, ptr[ids[min(i + 4, end - 1)]] * stride)
            others = loops = last = 0.0
            stop = bounds[2 * i + 1] if has_bounds else min(ptr[ids[i] + 1], length)
            for p in range(max(ptr[ids[i]], 0), stop):
                edge = min(max(order[p], 0), length - 1) if has_order else p
                weight = weights[edge * stride]
                if sources[p] == ids[i]:
                    loops, last = loops + weight, weight
                else:
                    others += weight
            out[3 * i], out[3 * i + 1], out[3 * i + 2] = others, loops, last

    return loop


def weighted_degrees(
    rows: Rows, order: Tensor | None, weights: Tensor, ids: Tensor, bounds: Tensor | None = None
) -> Tensor:
    """``[len(ids), 3]``: the weight of each node's edges from others, of its loops, and of its last loop.

    `weights` has any stride. `order` gives the edge at each position of `rows`, or is None if they agree.
    `bounds`, from `bounds_before`, cut each node's edges short.
    """
    out, weights, length = empty(torch.float64, len(ids), 3), readable(weights), len(rows.sources)
    dtypes = rows.sources.dtype, (rows.sources if order is None else order).dtype, weights.dtype
    launch_balanced(
        _add_up(*(NAMES[dtype] for dtype in dtypes)), len(ids), 4 * length // max(len(rows.ptr) - 1, 1),
        rows.ptr.data_ptr(), rows.sources.data_ptr(), length, address(order), order is not None,
        weights.data_ptr(), weights.stride(0), ids.data_ptr(), address(bounds), bounds is not None,
        out.data_ptr(),
    )  # fmt: skip
    return out
