"""Attention in linear time, for `GPSConv`."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from gnnkit.base import widened

from ._arguments import positive
from ._linear import linear
from ._networks import check_module
from ._parameters import reset

_FLOOR = 1e-3  # keeps every feature, and so every denominator, above 0


class RandomFeatures(nn.Module):
    """`kernel(P x) + 0.001`, where the rows of `P` are random, and orthonormal in blocks."""

    projection_matrix: Tensor

    def __init__(self, width: int, kernel: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.kernel = kernel
        self.register_buffer("projection_matrix", torch.empty(int(width * math.log(width)), width))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for block in self.projection_matrix.split(self.projection_matrix.shape[1]):
            block.copy_(nn.init.orthogonal_(torch.empty(block.shape)))

    def forward(self, x: Tensor) -> Tensor:
        return widened(self.kernel(nn.functional.linear(x, self.projection_matrix))) + _FLOOR


class Performer(nn.Module):
    """The attention of Choromanski et al. (2021), on `[graphs, slots, channels]` and a mask of real nodes.

    In each head, `out[i] = sum(f(q[i]) . f(k[j]) v[j]) / sum(f(q[i]) . f(k[j]))` over the graph's nodes j.
    """

    def __init__(
        self,
        channels: int,
        heads: int,
        head_channels: int | None = 64,
        kernel: Callable[[Tensor], Tensor] = torch.relu,
        qkv_bias: bool = False,
        attn_out_bias: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        check_module("kernel", kernel)
        width = positive("head_channels", channels // heads if head_channels is None else head_channels, 2)
        self.heads, self.fast_attn = heads, RandomFeatures(width, kernel)
        self.q, self.k, self.v = (linear(channels, heads * width, qkv_bias) for _ in range(3))
        self.attn_out, self.dropout = linear(heads * width, channels, attn_out_bias), nn.Dropout(dropout)

    def reset_parameters(self) -> None:
        reset(self)

    def redraw_projection_matrix(self) -> None:
        self.fast_attn.reset_parameters()

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        q, k, v = (lin(x).unflatten(2, (self.heads, -1)).transpose(1, 2) for lin in (self.q, self.k, self.v))
        q, k = self.fast_attn(q), self.fast_attn(k) * mask[:, None, :, None]
        with torch.autocast(x.device.type, enabled=False):  # sums over a large graph overflow float16
            out = q @ (k.mT @ widened(v)) / (q @ k.sum(2).unsqueeze(3))
        return self.dropout(self.attn_out(out.transpose(1, 2).flatten(2).to(v.dtype)))
