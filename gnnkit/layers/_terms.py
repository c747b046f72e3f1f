"""A linear map of ``[x[i], x[j], e]`` side by side, without building that tensor for every edge.

``W [a, b, c] = W_a a + W_b b + W_c c``, so each block of columns goes to its own nodes or edges
first. What is left for the message is a sum, which fuses.
"""

import functools
import operator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import Graph
from gnnkit.messages import edgewise, private

from ._linear import as_dense, infer, is_plain, project


class Terms(NamedTuple):
    """Operands of a message, whose `total` is the map's result on each edge."""

    src: Tensor | None
    dst: Tensor | None
    edge: Tensor | None

    @property
    def dtype(self) -> torch.dtype:
        return [term.dtype for term in self if term is not None][-1]


@private
def total(src: Tensor | None, dst: Tensor | None, edge: Tensor | None) -> Tensor:
    return functools.reduce(operator.add, [term for term in (src, dst, edge) if term is not None])


def terms(
    lin: Any,
    graph: Graph,
    *,
    dst: Tensor | None = None,
    src: Tensor | None = None,
    edge: Tensor | None = None,
) -> Terms:
    """`lin` of the given ones of `dst`, `src` and `edge`, joined in that order."""
    widths = [0 if part is None else part.shape[1] for part in (dst, src, edge)]
    infer(lin, sum(widths))
    if edge is None and (src is None or dst is None):
        return Terms(None if src is None else lin(src), None if dst is None else lin(dst), None)
    if not is_plain(lin):
        src, dst = (None if x is None else as_dense(x) for x in (src, dst))
        return Terms(None, None, lin(edgewise(graph, joined, src=src, dst=dst, edge=edge)))
    if sum(widths) != lin.in_features:
        found = " + ".join([str(width) for width in widths if width])
        raise InputError(f"the layer takes {lin.in_features} features on each edge, but got {found}")
    for_dst, for_src, for_edge = lin.weight.split(widths, 1)
    return Terms(
        None if src is None else project(src, for_src, lin.bias if dst is None else None),
        None if dst is None else project(dst, for_dst, lin.bias),
        None if edge is None else project(edge, for_edge),
    )


def joined(src: Tensor | None, dst: Tensor | None, edge: Tensor | None) -> Tensor:
    return torch.cat([part for part in (dst, src, edge) if part is not None], 1)
