"""One row of a model's output, as a function of a weight on each edge and on each feature."""

import contextlib
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from gnnkit.base import InputError, describe, widened
from gnnkit.graph import Data, Graph, take
from gnnkit.messages import EdgeMask

Score = Callable[[Tensor], Tensor]  # from a row of outputs to one number


class Question:
    """The output for `node`, or with None for the one graph of `data`.

    `edge_ids` and `node_ids` say where a neighbourhood lies in the graph that it was cut from.
    """

    def __init__(self, call: Callable[[Data], Tensor], data: Data, node: int | None) -> None:
        self.call, self.data, self.node, self.mask = call, data, node, EdgeMask(data.graph)
        x, graph = data.nodes.get("x"), data.graph
        self.x = x.detach().to_dense() if isinstance(x, Tensor) and x.is_floating_point() else None
        self.edge_ids = torch.arange(graph.num_edges, device=graph.device)
        self.node_ids = torch.arange(graph.num_nodes, device=graph.device)
        with torch.no_grad():  # with no mask, as a layer may keep what its first call computes
            self.answer = self._row(None)

    def ones(self) -> list[Tensor]:
        """The weights that change nothing: ``[E]``, and the shape of x if that has real numbers."""
        shapes = [self.edge_ids.shape] + ([] if self.x is None else [self.x.shape])
        return [self.answer.new_ones(shape, device=self.data.graph.device) for shape in shapes]

    def _row(self, weights: Tensor | None) -> Tensor:
        data = self.data
        if self.x is not None:
            x = self.x if weights is None else (self.x * weights).to(self.x.dtype)
            data = data._with(data.graph, {**data.nodes, "x": x}, data.edges, data.globals)
        out = self.call(data)
        rows = 1 if self.node is None else data.graph.num_nodes
        if not isinstance(out, Tensor) or not out.is_floating_point():
            raise InputError(
                f"the model's output is {describe(out)}; expected one floating-point tensor. Pick it with "
                "forward=lambda model, data: ..."
            )
        if out.shape[:1] != (rows,):
            wanted = "one graph; to explain a node, pass node=" if self.node is None else f"{rows} nodes"
            raise InputError(f"the model's output is {describe(out)}, but expected a row for {wanted}")
        return widened(out[self.node or 0]).flatten()

    def value(self, score: Score, kind: int, weights: Tensor) -> Tensor:
        """The score with `weights` on the edges if `kind` is 0, or on the features if it is 1."""
        with torch.no_grad(), contextlib.nullcontext() if kind else self.mask.applied(weights):
            return score(self._row(weights if kind else None))

    def slope(self, score: Score, kind: int, weights: Tensor) -> Tensor:
        """The derivative of `value`."""
        (found,) = self._slopes(score, *((None, weights) if kind else (weights, None)))
        return torch.zeros_like(weights) if found is None else found

    def slopes(self, score: Score) -> list[Tensor | None]:
        """The score's derivative by each of `ones`, or None if it does not depend on that."""
        return self._slopes(score, *self.ones())

    def _slopes(
        self, score: Score, edges: Tensor | None, features: Tensor | None = None
    ) -> list[Tensor | None]:
        edges, features = (None if w is None else w.detach().requires_grad_() for w in (edges, features))
        leaves = [leaf for leaf in (edges, features) if leaf is not None]
        # The backward pass is inside, as it runs a checkpointed layer again.
        with torch.enable_grad(), contextlib.nullcontext() if edges is None else self.mask.applied(edges):
            value = score(self._row(features))
            if not value.requires_grad:
                return [None] * len(leaves)
            return list(torch.autograd.grad(value, leaves, allow_unused=True))

    def narrowed(self, score: Score, slopes: Sequence[Tensor | None]) -> "Question":
        """The same question on the node's neighbourhood, if that is much smaller and answers alike.

        `slopes` are from the last call, whose number of message passes bounds the hops.
        """
        if self.node is None or not self.mask.reached:
            return self
        pairs, ways = self.data.graph.edge_index, list(self.mask.reached)
        near = torch.zeros_like(self.node_ids, dtype=torch.bool)
        near[self.node] = True
        for hop in range(len(ways) + 1):  # the last is for the degrees of the farthest nodes
            kept = torch.stack([near[pairs[0 if way else 1]] for way in set(ways)]).any(0)
            near[pairs[:, kept]] = True
            if 2 * int(kept.sum()) > len(kept):
                break
            # A model may be tied to the whole graph, as by a parameter for each node, and fail in any way.
            with contextlib.suppress(Exception):
                if hop >= len(ways) - 1 and self._agrees(part := self._cut(pairs, near, kept), score, slopes):
                    return part
        return self

    def _cut(self, pairs: Tensor, near: Tensor, kept: Tensor) -> "Question":
        nodes, edges, numbers = self.node_ids[near], self.edge_ids[kept], near.cumsum(0) - 1
        fields = {**self.data.nodes, **({} if self.x is None else {"x": self.x})}
        data = Data(
            Graph(numbers[pairs[:, edges]], len(nodes)),
            {name: take(value, nodes) for name, value in fields.items()},
            {name: take(value, edges) for name, value in self.data.edges.items()},
            self.data.globals,
        )
        part = Question(self.call, data, int(numbers[self.node]))
        part.edge_ids, part.node_ids = edges, nodes
        return part

    def _agrees(self, part: "Question", score: Score, slopes: Sequence[Tensor | None]) -> bool:
        if not _is_close(part.answer, self.answer):
            return False
        found = part.slopes(score)
        for ids, own, whole in zip((part.edge_ids, part.node_ids), found, slopes, strict=False):
            if own is None or whole is None:
                if own is not whole:
                    return False
            elif whole[ids].count_nonzero() < whole.count_nonzero() or not _is_close(own, whole[ids]):
                return False
        return True


def _is_close(found: Tensor, wanted: Tensor) -> bool:
    slack = math.sqrt(torch.finfo(wanted.dtype).eps) / 10 * float(wanted.abs().max()) if wanted.numel() else 0
    return torch.allclose(found, wanted, rtol=0, atol=slack)
