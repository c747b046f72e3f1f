"""The aggregations of `GENConv` that lie between a mean and a max, and its message norm."""

from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import widened
from gnnkit.graph import Graph
from gnnkit.messages import Message, attend, propagate

_POWER_RANGE = 1e-4, 100.0  # PyG's, in which its weights were trained


class Setting(nn.Module):
    """One number under a `name`, which is a parameter if it is learned."""

    def __init__(self, name: str, value: float, learn: bool) -> None:
        super().__init__()
        self._name, self._initial, self.learn = name, float(value), learn
        setattr(self, name, nn.Parameter(torch.tensor([self._initial])) if learn else self._initial)

    def reset_parameters(self) -> None:
        if self.learn:
            nn.init.constant_(getattr(self, self._name), self._initial)


def softmax_mean(graph: Graph, message: Message, t: Any, fixes_weights: bool, **operands: Any) -> Tensor:
    """`sum(softmax(t m) m)` over each node's messages: attention with a head for each feature."""

    def score(src: Any, dst: Any, edge: Any) -> Tensor:
        scores = t * widened(message(src, dst, edge))
        return scores.detach() if fixes_weights else scores

    def value(src: Any, dst: Any, edge: Any) -> Tensor:
        return message(src, dst, edge).unsqueeze(-1)

    return attend(graph, score, value, **operands).squeeze(-1)


def power_mean(graph: Graph, message: Message, p: Any, **operands: Any) -> Tensor:
    """`mean(m ** p) ** (1 / p)` over each node's messages, in at least float32."""
    if not isinstance(p, Tensor) and p == 1:
        return propagate(graph, message, reduce="mean", **operands)

    def power(src: Any, dst: Any, edge: Any) -> Tensor:
        return widened(message(src, dst, edge)).clamp(*_POWER_RANGE) ** p

    return propagate(graph, power, reduce="mean", **operands).clamp(*_POWER_RANGE) ** (1 / p)


class MessageNorm(nn.Module):
    """`scale |x[i]| m[i] / |m[i]|`: each aggregate at the length of its node's own features."""

    def __init__(self, learn_scale: bool) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(1), requires_grad=learn_scale)

    def reset_parameters(self) -> None:
        nn.init.ones_(self.scale)

    def forward(self, x: Tensor, m: Tensor) -> Tensor:
        length = widened(x).norm(dim=-1, keepdim=True)
        return (self.scale * length * nn.functional.normalize(widened(m), dim=-1)).to(m.dtype)
