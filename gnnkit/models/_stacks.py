"""The stacks. Each says how to build one of its layers; `Stack` has their arguments and wiring."""

from typing import Any

from torch import Tensor, nn

from gnnkit import layers
from gnnkit.base import InputError, check_probability, has_hooks
from gnnkit.graph import Graph
from gnnkit.layers import Features, LayerNorm, Size, is_sparse, own_rows, positive

from ._mlp import MLP
from ._stack import Stack


class GCN(Stack):
    """`layers.GCNConv` layers, after Kipf and Welling (2017). It takes `edge_weight`."""

    _edge_data = ("edge_weight",)

    def _layer(self, in_channels: int, out_channels: int, is_output: bool, **options: Any) -> nn.Module:
        return layers.GCNConv(in_channels, out_channels, **options)


class GraphSAGE(Stack):
    """`layers.SAGEConv` layers, after Hamilton et al. (2017)."""

    def _layer(self, in_channels: int, out_channels: int, is_output: bool, **options: Any) -> nn.Module:
        return layers.SAGEConv(in_channels, out_channels, **options)


class GIN(Stack):
    """`layers.GINConv` layers, after Xu et al. (2019), each around a two-layer `MLP`.

    As in PyG, a norm given by name is also put inside that MLP.

    Keyword Args:
        norm_per_graph: If False, a graph or layer norm inside the MLP takes a whole batch for one
            graph, which is what weights trained in PyG expect. By default True.
    """

    def _layer(self, in_channels: int, out_channels: int, is_output: bool, **options: Any) -> nn.Module:
        widths, (norm, norm_kwargs) = [in_channels, out_channels, out_channels], self._inner_norm
        per_graph = options.pop("norm_per_graph", True)
        self._layers_take_batch = bool(per_graph) and norm is not None and self._norm_spans_graph
        mlp = MLP(widths, act=self.act, act_first=self.act_first, norm=norm, norm_kwargs=norm_kwargs)
        if isinstance(inner := mlp.norms[0], LayerNorm):
            inner._adds_eps_last = True
        return self._around(mlp, **options)

    def _around(self, mlp: MLP, **options: Any) -> nn.Module:
        return _GINConvOnMLP(mlp, **options)


class GINE(GIN):
    """`GIN` with `layers.GINEConv` layers, after Hu et al. (2020). It needs `edge_attr`."""

    _edge_data = ("edge_attr",)

    def _around(self, mlp: MLP, **options: Any) -> nn.Module:
        return layers.GINEConv(mlp, **options)


class _GINConvOnMLP(layers.GINConv):
    """Keeps sparse features sparse, by moving the MLP's first map before the sum."""

    def forward(
        self,
        x: Features,
        edge_index: Graph | Tensor,
        size: Size = None,
        *,
        batch: Tensor | None = None,
        batch_size: int | None = None,
    ) -> Tensor:
        mlp: Any = self.nn
        first = mlp.lins[0]
        is_movable = self._is_linear() and not has_hooks(mlp)
        if not (isinstance(x, Tensor) and is_sparse(x) and is_movable):
            return super().forward(x, edge_index, size, batch=batch, batch_size=batch_size)
        graph = self._bind(x, edge_index, size)[0]
        h = first(x, with_bias=False)
        h = self._aggregate(graph, h) + (1 + self.eps).to(h.dtype) * own_rows(graph, h)
        return mlp._after_first_map(h + first.bias.to(h.dtype), batch, batch_size)


class _AttentionStack(Stack):
    _edge_data, _has_heads = ("edge_attr",), True

    def _heads(
        self,
        width: int,
        is_output: bool,
        heads: int = 1,
        concat: bool = True,
        output_heads: int | None = None,
        attention_dropout: float | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """The arguments, after `in_channels`, of a layer whose heads give `width` features in all."""
        heads = positive("heads", heads)
        if output_heads is not None and not self._has_output_layer:
            raise InputError(
                f"output_heads is {output_heads}, but there is no output layer. It needs out_channels, "
                "and neither jk nor residual_blocks"
            )
        if is_output:
            heads = heads if output_heads is None else positive("output_heads", output_heads)
            concat = heads == 1  # the mean of one head would only copy it
        if concat and width % heads:
            raise InputError(
                f"hidden_channels is {width}; {heads} heads cannot share it equally. Pass a multiple "
                f"of {heads}, or concat=False"
            )
        dropout = self.dropout.p if attention_dropout is None else attention_dropout
        check_probability("attention_dropout", dropout)
        each = width // heads if concat else width
        return {"out_channels": each, "heads": heads, "concat": concat, "dropout": dropout, **options}


class GAT(_AttentionStack):
    """`layers.GATConv` layers, after Veličković et al. (2018). With `edge_dim` it takes `edge_attr`.

    Keyword Args:
        v2: Use `layers.GATv2Conv`.
        heads: The number of heads, by default 1.
        concat: The heads share `hidden_channels`, which is the default. Otherwise each has that
            width, and they are averaged. Those of the layer that gives `out_channels` always are.
        output_heads: The number of heads in that layer, by default `heads`.
        attention_dropout: The probability of dropping an attention weight, by default `dropout`.
    """

    def _layer(self, in_channels: int, out_channels: int, is_output: bool, **options: Any) -> nn.Module:
        kind = layers.GATv2Conv if options.pop("v2", False) else layers.GATConv
        return kind(in_channels, **self._heads(out_channels, is_output, **options))


class GraphTransformer(_AttentionStack):
    """`layers.TransformerConv` layers, after Shi et al. (2021). With `edge_dim` it takes `edge_attr`.

    Its keywords are those of `GAT`, without `v2`. With `residual_blocks` and a norm, it is a
    pre-norm transformer whose attention follows the edges.
    """

    def _layer(self, in_channels: int, out_channels: int, is_output: bool, **options: Any) -> nn.Module:
        return layers.TransformerConv(in_channels, **self._heads(out_channels, is_output, **options))
