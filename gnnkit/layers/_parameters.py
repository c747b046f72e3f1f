"""Make and initialise a layer's own parameters, which may be waiting for the input width."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from ._base import MessagePassing


def weight_of(*shape: int) -> Tensor:
    """An unfilled parameter. If a size is -1, it waits for `materialise`."""
    return nn.UninitializedParameter() if -1 in shape else nn.Parameter(torch.empty(shape))


def materialise(parameter: Tensor | None, *shape: int) -> None:
    """Give a lazy parameter its shape and Glorot's values. Any other is left alone."""
    if isinstance(parameter, nn.UninitializedParameter):
        with torch.inference_mode(False):  # or it could never be trained
            parameter.materialize(shape)
            glorot_(parameter)


def glorot_(*parameters: Tensor | None) -> None:
    """Glorot's uniform values, taking the last two axes as the matrix."""
    for parameter in parameters:
        if parameter is not None and not nn.parameter.is_lazy(parameter):
            bound = math.sqrt(6 / sum(parameter.shape[-2:]))
            nn.init.uniform_(parameter, -bound, bound)


def zeros_(parameter: Tensor | None) -> None:
    if parameter is not None:
        nn.init.zeros_(parameter)


def reset(module: nn.Module) -> None:
    """Reinitialise every submodule that knows how to."""
    for child in module.children():
        method = getattr(child, "reset_parameters", None)
        if method is None or getattr(method, "__func__", None) is MessagePassing.reset_parameters:
            reset(child)
        else:
            method()


class LazyWeights(nn.Module):
    """Saves and loads a layer whose own parameters may still be waiting for the input width."""

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        # A lazy parameter cannot be detached.
        is_waiting = any(map(nn.parameter.is_lazy, self.parameters(recurse=False)))
        super()._save_to_state_dict(destination, prefix, keep_vars or is_waiting)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any, **kwargs: Any) -> None:
        for name, parameter in self._parameters.items():
            saved = state_dict.get(prefix + name)
            if saved is not None and not nn.parameter.is_lazy(saved):
                materialise(parameter, *saved.shape)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
