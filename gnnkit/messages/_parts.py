"""Message passing on one part of a graph, whose other parts are in other processes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError, never_compiled
from gnnkit.graph import Graph, Parent, wrap


class Ranks(Parent):
    """The parent of a part. Every rank must call the same methods, in the same order."""

    exchanges = True

    def gathered(self, value: Tensor) -> Tensor:
        """Every rank's `value`, as ``[ranks, ...]``."""
        raise NotImplementedError

    def total(self, value: Tensor) -> Tensor:
        return self.gathered(value).sum(0)

    @never_compiled
    def mean(self, values: Tensor, axis: int = 0) -> Tensor:
        """The mean over an axis that is spread over the ranks, which is kept with a size of 1."""
        count = int(self.total(torch.tensor(values.shape[axis], device=values.device)))
        return self.total(values.sum(axis, keepdim=True)) / max(count, 1)

    @never_compiled
    def max(self, rows: Tensor) -> Tensor:
        greatest = self.gathered(Parent.max(self, rows.detach())).amax(0)
        if not rows.requires_grad:
            return greatest
        wins = rows == greatest
        return greatest + self.total((rows - rows.detach()).where(wins, 0).sum(0)) / self.total(wins.sum(0))

    def node_ids(self, count: int, device: torch.device) -> Tensor:
        raise InputError("x is None, which stands for every node's id; on a part, pass part.global_ids")

    @never_compiled
    def check_layouts(self, *features: Tensor | None) -> None:
        """Layers send sparse features after their linear layer and dense ones before, so ranks must agree."""
        own = torch.tensor([x is not None and x.layout is not torch.strided for x in features], device="cpu")
        if (self.gathered(own) != own).any():
            raise InputError("x is sparse on some ranks and dense on others; give it one layout on all")


@never_compiled
def with_boundary(
    run: Callable[..., Any], graph: Graph, how: str, messages: Any, operands: Any, *rest: Any
) -> Any:
    """Run messages on a part, with the other ranks' rows added to the sources."""
    parent: Any = graph._parent
    done: dict[int, Tensor] = {}

    def extended(operand: Any) -> Any:
        if isinstance(operand, (tuple, list)):
            return tuple(map(extended, operand))
        if isinstance(operand, Tensor) and id(operand) not in done:
            done[id(operand)] = parent.exchange(operand)
        return done.get(id(operand), operand)

    src, dst, edge, *values = operands
    return run(wrap(graph._end, True), how, messages, (extended(src), dst, edge, *extended(values)), *rest)
