from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import Graph
from gnnkit.messages import private

from ._arguments import Width, both_widths
from ._convolution import Features
from ._edge_data import edge_features
from ._heads import MultiHead
from ._linear import infer, linear, plus_map
from ._parameters import reset


class TransformerConv(MultiHead):
    """The graph transformer layer of Shi et al. (2021).

    ```text
    q, k, v     = W_q x, W_k x, W_v x, for each head
    alpha[:, i] = softmax(q[i] . (k[j] + W_e e[j, i]) / sqrt(out_channels) for j -> i)
    m[i]        = sum(alpha[j, i] (v[j] + W_e e[j, i]) for j -> i)
    out[i]      = m[i] + W_skip x[i]
    ```

    Args:
        beta: Blend `m[i]` and `W_skip x[i]` by a learned gate, instead of adding them.
        dropout: The probability of dropping an attention weight in training.
        bias: Give the linear layers on `x` learned biases.

    Differences from PyG:
        - `return_attention_weights=False` returns only the output. PyG returns the weights too.
        - `edge_attr` is an error without `edge_dim`. PyG adds it to the values if the shapes broadcast.
        - `beta=True` is an error with `root_weight=False`. PyG ignores it.
    """

    _returns_dropped_weights = False

    def __init__(
        self,
        in_channels: Width,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        beta: bool = False,
        dropout: float = 0.0,
        edge_dim: int | None = None,
        bias: bool = True,
        root_weight: bool = True,
        *,
        aggr: str = "sum",
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(in_channels, out_channels, heads, concat, dropout, edge_dim, aggr, flow)
        if beta and not root_weight:
            raise InputError("beta=True gates the root term, so it needs root_weight=True")
        self.beta, self.root_weight = beta, root_weight
        src_width, dst_width = both_widths(in_channels)
        self.lin_key = self._to_heads(src_width, bias, glorot=False)
        self.lin_query = self._to_heads(dst_width, bias, glorot=False)
        self.lin_value = self._to_heads(src_width, bias, glorot=False)
        self.lin_edge = None if edge_dim is None else self._to_heads(edge_dim, glorot=False)
        self.lin_skip = linear(dst_width, self._out_width, bias)  # in PyG's state_dict even if unused
        self.lin_beta = linear(3 * self._out_width, 1, bias=False) if beta else None

    def reset_parameters(self) -> None:
        reset(self)

    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        """Map `x [N, in_channels]`, or a pair, to `[N, heads * out_channels]`.

        `edge_attr` is required if `edge_dim` is set. Returned attention weights are those before dropout, as
        in PyG. With edge features, returning them also stores a value for each edge.
        """
        graph, x_src, x_dst = self._bind_both(x, edge_index)
        edge = edge_features(self, graph, edge_attr, self.edge_dim)
        query, key = self._split(self.lin_query(x_dst)), self._split(self.lin_key(x_src))
        value: Any = self._split(self.lin_value(x_src))
        src: Any = key
        if self.lin_edge is not None:
            src, value, edge = (key, value), _value_with_edge, self._split(self.lin_edge(edge))
        out, alpha = self._attend(graph, _score, value, src, query, edge, return_attention_weights)
        if self.lin_beta is not None:
            own = self.lin_skip(x_dst)
            out = torch.lerp(out, own, self.lin_beta(torch.cat([out, own, out - own], 1)).sigmoid())
        elif self.root_weight:
            out = plus_map(out, self.lin_skip, x_dst)
        else:
            infer(self.lin_skip, x_dst.shape[1])
        return self._result(out, graph, alpha)


@private
def _score(src: Any, query: Tensor, edge: Tensor | None) -> Tensor:
    key = src if edge is None else src[0] + edge
    return (key * query).sum(-1) * query.shape[-1] ** -0.5


@private
def _value_with_edge(src: tuple[Tensor, Tensor], dst: Tensor, edge: Tensor) -> Tensor:
    return src[1] + edge
