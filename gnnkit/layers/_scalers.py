"""The aggregators and degree scalers of `PNAConv`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import InputError, check_tensor, describe
from gnnkit.graph import Graph
from gnnkit.messages import Message

from ._aggregation import AGGREGATIONS, aggregate, checked_names
from ._samples import whole_degree

_SCALERS = ("identity", "amplification", "attenuation", "linear", "inverse_linear")


class ScaledAggregates(nn.Module):
    """Every aggregate of each node's messages, times every function of its degree."""

    avg_deg_lin: Tensor
    avg_deg_log: Tensor

    def __init__(self, aggregators: Sequence[str], scalers: Sequence[str], deg: Tensor, learn: bool) -> None:
        super().__init__()
        self.aggregators = checked_names("aggregators", aggregators, AGGREGATIONS)
        self.scalers = checked_names("scalers", scalers, _SCALERS)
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
        """A `[N, aggregators * F]` tensor for each scaler."""
        out = aggregate(graph, message, self.aggregators, True, src=src, dst=dst, edge=edge)
        degree = whole_degree(graph).unsqueeze(1).to(out.dtype)
        return [out if name == "identity" else out * self._scale(name, degree) for name in self.scalers]

    def _scale(self, name: str, degree: Tensor) -> Tensor:
        if name == "amplification":
            return degree.log1p() / self.avg_deg_log
        if name == "attenuation":
            return self.avg_deg_log / degree.clamp(min=1).log1p()
        return degree / self.avg_deg_lin if name == "linear" else self.avg_deg_lin / degree.clamp(min=1)
