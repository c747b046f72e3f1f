"""Read the arguments `norm` and `norm_kwargs`. The modules have PyG's formulas and state_dict keys."""

import copy
import inspect

import torch
from torch import Tensor, nn

from gnnkit.base import InputError, InputTypeError, check_choice, widened
from gnnkit.messages import graph_means

from ._activations import Options, spelling
from ._formulas import zero_where
from ._graph_norm import GraphNorm
from ._networks import keep_trainable

Norm = str | nn.Module | None


def _check_flat(x: Tensor, name: str) -> None:
    if x.dim() != 2:
        raise InputError(f"the features have shape {list(x.shape)}; {name} takes [N, F]")


class BatchNorm(nn.Module):
    """`torch.nn.BatchNorm1d` over the nodes."""

    def __init__(
        self,
        channels: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
    ) -> None:
        super().__init__()
        self.module = nn.BatchNorm1d(channels, eps, momentum, affine, track_running_stats)

    def forward(self, x: Tensor) -> Tensor:
        _check_flat(x, "batch_norm")  # torch would take the nodes of [B, N, F] for the features
        return self.module(x)


class LayerNorm(nn.LayerNorm):
    """Standardise all the values of each graph together, or with `mode="node"` of each node."""

    # PyG adds eps after the root when it has no `batch`, and so always inside the layers of a GIN.
    _adds_eps_last = False

    def __init__(self, channels: int, eps: float = 1e-5, affine: bool = True, mode: str = "graph") -> None:
        check_choice("mode", mode, ("graph", "node"))
        super().__init__(channels, eps, affine)
        self.mode = mode

    def forward(self, x: Tensor, batch: Tensor | None = None, batch_size: int | None = None) -> Tensor:
        if self.mode == "node":
            return super().forward(x)
        _check_flat(x, "layer_norm with mode='graph'")
        mean, to_nodes = graph_means(self, x, batch, batch_size)
        values = widened(x).unsqueeze(0)
        gaps = values - to_nodes(mean(values.mean(2, keepdim=True)))
        variance = mean(gaps.square().mean(2, keepdim=True))
        if batch is None or self._adds_eps_last:
            spread = zero_where(variance == 0, torch.sqrt, variance) + self.eps
        else:
            spread = (variance + self.eps).sqrt()
        out = (gaps / to_nodes(spread)).squeeze(0)
        return (out * self.weight + self.bias if self.elementwise_affine else out).to(x.dtype)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape[0]}, mode={self.mode}"


_BY_NAME: dict[str, type[nn.Module]] = {"batch": BatchNorm, "layer": LayerNorm, "graph": GraphNorm}


def normalisation(norm: Norm, channels: int, options: Options) -> nn.Module:
    """A new module for one place in a model."""
    if isinstance(norm, str):
        kind = _BY_NAME.get(spelling(norm).removesuffix("norm"))
        if kind is None:
            raise InputError(f"norm is {norm!r}; expected batch_norm, layer_norm, graph_norm or a module")
        return kind(channels, **options or {})
    if options:
        raise InputError(f"norm_kwargs is {options}, but norm is not a name; leave norm_kwargs out")
    if not (norm is None or isinstance(norm, nn.Module)):
        raise InputTypeError(f"norm is {norm!r}; expected a name, a module instance or None")
    module = nn.Identity() if norm is None else copy.deepcopy(norm)
    keep_trainable(module)
    return module


def takes_batch(norm: nn.Module) -> bool:
    """Whether a norm is called as `norm(x, batch, batch_size)`."""
    return "batch" in inspect.signature(norm.forward).parameters
