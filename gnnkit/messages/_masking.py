"""Weigh each edge's message, in whatever calls a model makes, to see which edges it depends on."""

import contextlib
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.graph import Graph
from gnnkit.structure import Edges, End

from . import fn
from ._matching import Match, Matcher
from ._operands import padded


class _Scope(threading.local):
    def __init__(self) -> None:
        self.mask: EdgeMask | None = None


scope = _Scope()


class EdgeMask:
    """Multiplies the messages on one graph's edges, and on those that layers derive from them.

    A message is weighed just before it is reduced, and a value after the softmax. Degrees and attention
    weights therefore stay those of the whole graph, and what a graph keeps of them is never touched.

    Attributes:
        reached: For each call in the last `applied` that was weighed, whether it ran against the edges.
        missed: The graphs of the calls that were not, as their edges are not the graph's.
    """

    def __init__(self, graph: Graph) -> None:
        self._matcher = Matcher(graph)
        self._known: weakref.WeakKeyDictionary[Edges, dict[int, Match | None]] = weakref.WeakKeyDictionary()
        self._weights = torch.empty(0)
        self.reached: list[bool] = []
        self.missed: list[str] = []

    @contextlib.contextmanager
    def applied(self, weights: Tensor) -> Iterator[None]:
        """In this thread, weigh by ``weights [E]``. An edge that a layer adds has the weight 1."""
        self._weights, self.reached, self.missed = torch.cat([weights, weights.new_ones(1)]), [], []
        outer, scope.mask = scope.mask, self
        try:
            yield
        finally:
            scope.mask = outer

    def _match(self, end: End) -> Match | None:
        known = self._known.setdefault(end.edges, {})
        if end.side not in known:
            known[end.side] = self._matcher.match(end)
        return known[end.side]

    def weights_for(self, graph: Graph, message: Any, edge: Any) -> Tensor | None:
        """A weight for each edge of a call, or None if it is to run as it is."""
        if message is fn.copy_edge and isinstance(edge, Tensor) and edge.dim() == 1:  # a weighted degree
            return None
        match = self._match(graph._end)
        if match is None:
            self.missed.append(f"{graph.num_edges} edges from {graph.num_src} nodes to {graph.num_dst}")
        if match is None or match.positions is None:
            return None
        self.reached.append(match.is_reversed)
        return self._weights.index_select(0, match.positions)


def _times(rows: Any, weights: Tensor) -> Any:
    if isinstance(rows, tuple):
        return tuple(_times(part, weights) for part in rows)
    if not (rows.is_floating_point() or rows.is_complex()):  # ids and counts cannot be scaled
        return rows
    return rows * padded(weights if weights.dtype is rows.dtype else weights.to(rows.dtype), rows)


def _extended(operand: Any, last: Tensor) -> tuple[tuple[Any, ...], Callable[[Any], Any]]:
    """An operand with one more tensor, and the function that takes its rows back to the form that it had."""
    if isinstance(operand, (tuple, list)):
        return (*operand, last), lambda rows: rows[:-1]
    return (operand, last), lambda rows: rows[0]


def weighed(messages: Sequence[Any], operands: Sequence[Any], how: str, weights: Tensor) -> tuple[Any, Any]:
    """The messages and operands of a call, with `weights` as more edge data, so that it is still fused."""
    src, dst, edge, *values = operands
    if how != "softmax" and isinstance(src, Tensor) and src.is_floating_point():  # these keep their kernel
        if messages[0] is fn.copy_src:
            return (fn.src_mul_edge,), (src, None, weights.to(src.dtype))
        if messages[0] is fn.src_mul_edge and isinstance(edge, Tensor) and edge.is_floating_point():
            return messages, (src, None, _times(edge, weights))
    edge, own_edge = _extended(edge, weights)
    src, own_src = _extended(src, values[0]) if values else (src, lambda rows: rows)

    def score(s: Any, d: Any, e: Any) -> Any:
        return messages[0](own_src(s), d, own_edge(e))

    def value(s: Any, d: Any, e: Any) -> Any:
        return _times(s[-1] if values else messages[-1](s, d, own_edge(e)), e[-1])

    return (score, value) if how == "softmax" else (value,), (src, dst, edge)
