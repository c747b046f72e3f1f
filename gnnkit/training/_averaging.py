"""A moving average of a model's weights, which has less noise than those of any one step."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from ._modules import trainable

_LEAST_SHARE = 1e-3


class Average:
    """It spans about the last tenth of the steps so far, and at most 1,000.

    Unlike a falling learning rate, it need not know when the run will end, so a run can be extended.
    """

    def __init__(self, model: nn.Module) -> None:
        self.weights = trainable(model)
        self.means, self.steps = [weight.detach().clone() for weight in self.weights], 0

    @torch.no_grad()
    def update(self) -> None:
        share = max(10 / (10 + self.steps), _LEAST_SHARE)
        for mean, weight in zip(self.means, self.weights, strict=True):
            mean.lerp_(weight, share)
        self.steps += 1

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """Inside, the model has the averaged weights."""
        latest = [weight.detach().clone() for weight in self.weights]
        _copy(self.weights, self.means)
        try:
            yield
        finally:
            _copy(self.weights, latest)

    def state(self) -> dict[str, Any]:
        return {"means": self.means, "steps": self.steps}

    def restore(self, state: dict[str, Any]) -> None:
        _copy(self.means, state["means"])
        self.steps = state["steps"]


@torch.no_grad()
def _copy(targets: list[Any], values: list[torch.Tensor]) -> None:
    for target, value in zip(targets, values, strict=True):
        target.copy_(value)
