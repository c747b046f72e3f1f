"""Run a model to find out about it, and leave it and the random generators as they were."""

import copy
from typing import Any

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from gnnkit.base import evaluating
from gnnkit.graph import Data
from gnnkit.models import unwrapped

from ._calling import Forward
from ._data import device_of
from ._random import restoring_generators


class _OneRow(Exception):
    pass


def tried(model: nn.Module, forward: Forward, data: Data) -> Any:
    """The output in evaluation mode, or the exception."""
    model = unwrapped(model)
    if any(map(nn.parameter.is_lazy, [*model.parameters(), *model.buffers()])):
        model = copy.deepcopy(model)  # or the try would settle a width of -1
    try:
        with evaluating(model), restoring_generators(device_of(data)):
            return forward(model, data)
    except Exception as error:
        return error


def counting_norms(model: nn.Module) -> list[_BatchNorm]:
    """The batch norms that, in their present mode, take statistics of what they are given."""
    norms = (part for part in model.modules() if isinstance(part, _BatchNorm))
    return [norm for norm in norms if norm.training or norm.running_mean is None]


def starves_a_norm(model: nn.Module, forward: Forward, data: Data) -> bool:
    """Whether one of those would get a single row, be it of nodes, edges or graphs."""

    def check(norm: nn.Module, args: tuple[Tensor, ...]) -> None:
        if args and args[0].dim() > 1 and args[0].numel() == args[0].shape[1]:
            raise _OneRow

    hooks = [norm.register_forward_pre_hook(check) for norm in counting_norms(model)]
    try:
        return isinstance(tried(model, forward, data), _OneRow)
    finally:
        for hook in hooks:
            hook.remove()
