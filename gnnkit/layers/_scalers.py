"""The aggregators and degree scalers of `PNAConv`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import InputError, check_choice, check_tensor, describe
from gnnkit.graph import Graph
from gnnkit.messages import Message, propagate

from ._samples import rescaled, whole_degree

_AGGREGATORS = ("sum", "add", "mean", "min", "max", "var", "std")
_SCALERS = ("identity", "amplification", "attenuation", "linear", "inverse_linear")
_LEAST_VARIANCE = 1e-5  # up to here std is 0, as in PyG: the root's slope grows without bound


class ScaledAggregates(nn.Module):
    """Every aggregate of each node's messages, times every function of its degree."""

    avg_deg_lin: Tensor
    avg_deg_log: Tensor

    def __init__(self, aggregators: Sequence[str], scalers: Sequence[str], deg: Tensor, learn: bool) -> None:
        super().__init__()
        self.aggregators = _names("aggregators", aggregators, _AGGREGATORS)
        self.scalers = _names("scalers", scalers, _SCALERS)
        check_tensor("deg", deg)
        if deg.dim() != 1 or (deg < 0).any() or not deg[1:].sum() > 0:
            raise InputError(
                f"deg is {describe(deg)}; expected the number of nodes of each in-degree, in graphs with "
                "at least one edge. Use PNAConv.get_degree_histogram"
            )
        shares = deg.cpu().double() / deg.sum().item()
        degrees = torch.arange(len(deg), dtype=shares.dtype, device=shares.device)
        self._initial = {
            "avg_deg_lin": float(shares @ degrees),
            "avg_deg_log": float(shares @ degrees.log1p()),
        }
        for name, value in self._initial.items():
            if learn:
                self.register_parameter(name, nn.Parameter(torch.tensor([value])))
            else:
                self.register_buffer(name, torch.tensor([value]))

    def reset_parameters(self) -> None:
        for name, value in self._initial.items():
            nn.init.constant_(getattr(self, name), value)

    def forward(self, graph: Graph, message: Message, src: Tensor, dst: Tensor, edge: Any) -> list[Tensor]:
        """A ``[N, aggregators * F]`` tensor for each scaler."""
        hows = ["var" if name == "std" else name for name in self.aggregators]
        found = propagate(graph, message, src=src, dst=dst, edge=edge, reduce=hows)
        pairs = zip(self.aggregators, found, strict=True)
        out = torch.cat([_root(h) if name == "std" else rescaled(graph, h, name) for name, h in pairs], 1)
        degree = whole_degree(graph).unsqueeze(1).to(out.dtype)
        return [out if name == "identity" else out * self._scale(name, degree) for name in self.scalers]

    def _scale(self, name: str, degree: Tensor) -> Tensor:
        if name == "amplification":
            return degree.log1p() / self.avg_deg_log
        if name == "attenuation":
            return self.avg_deg_log / degree.clamp(min=1).log1p()
        return degree / self.avg_deg_lin if name == "linear" else self.avg_deg_lin / degree.clamp(min=1)


def _names(argument: str, names: Any, choices: tuple[str, ...]) -> list[str]:
    if not isinstance(names, (list, tuple)) or not names:
        raise InputError(f"{argument} is {names!r}; expected a list of some of {', '.join(choices)}")
    for position, name in enumerate(names):
        check_choice(f"{argument}[{position}]", name, choices)
    return list(names)


def _root(variance: Tensor) -> Tensor:
    is_flat = variance <= _LEAST_VARIANCE
    return variance.masked_fill(is_flat, 1).sqrt().masked_fill(is_flat, 0)
