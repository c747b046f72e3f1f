"""The stacks. Each says how to build one of its layers; `Stack` has their arguments and wiring."""

from typing import Any

from torch import nn

from gnnkit import layers
from gnnkit.base import InputError, check_probability
from gnnkit.layers import LayerNorm, positive

from ._mlp import MLP
from ._stack import Stack


class GCN(Stack):
    """A stack of `layers.GCNConv` (Kipf and Welling, 2017). It takes `edge_weight`."""

    _edge_data = ("edge_weight",)

    def _layer(self, in_channels: int, out_channels: int, is_output: bool, **options: Any) -> nn.Module:
        return layers.GCNConv(in_channels, out_channels, **options)


class GraphSAGE(Stack):
    """A stack of `layers.SAGEConv` (Hamilton et al., 2017). It takes no edge data."""

    def _layer(self, in_channels: int, out_channels: int, is_output: bool, **options: Any) -> nn.Module:
        return layers.SAGEConv(in_channels, out_channels, **options)


class GIN(Stack):
    """A stack of `layers.GINConv` (Xu et al., 2019), each around a two-layer `models.MLP`.

    It takes no edge data. As in PyG, a norm given by name is also put inside each MLP.

    Differences from PyG:
        - A graph or layer norm inside the MLPs works on each graph, so a graph gets the same output alone and
          in a batch. PyG treats the whole batch as one graph there. For weights that were trained in PyG,
          pass the keyword `norm_per_graph=False`.
    """

    _conv: type[nn.Module] = layers.GINConv

    def _layer(self, in_channels: int, out_channels: int, is_output: bool, **options: Any) -> nn.Module:
        widths, (norm, norm_kwargs) = [in_channels, out_channels, out_channels], self._inner_norm
        per_graph = options.pop("norm_per_graph", True)
        self._layers_take_batch = bool(per_graph) and norm is not None and self._norm_spans_graph
        mlp = MLP(widths, act=self.act, act_first=self.act_first, norm=norm, norm_kwargs=norm_kwargs)
        if isinstance(inner := mlp.norms[0], LayerNorm):
            inner._adds_eps_last = True
        return self._conv(mlp, **options)


class GINE(GIN):
    """`models.GIN` with `layers.GINEConv` layers (Hu et al., 2020). It needs `edge_attr`.

    Pass the width of the edge features as the keyword `edge_dim`.
    """

    _conv, _edge_data = layers.GINEConv, ("edge_attr",)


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
    """A stack of `layers.GATConv` (Veličković et al., 2018). With `edge_dim`, it takes `edge_attr`.

    It has these keywords beyond those of every stack. The last two are not in PyG.

    - `v2`: Use `layers.GATv2Conv`.
    - `heads`: The number of heads, by default 1.
    - `concat`: By default, the heads share `hidden_channels` equally. If False, each has the whole width, and
      they are averaged.
    - `output_heads`: The number of heads in the output layer, which always averages them. By default it is
      `heads`. That layer exists if `out_channels` is given without `jk` or `residual_blocks`.
    - `attention_dropout`: The probability of dropping an attention weight. By default it is `dropout`.

    `residual=True` is an option of each `GATConv`, as in PyG, and is not the same as `residual_blocks`. This
    is the paper's network:

    ```python
    gk.models.GAT(-1, 64, 2, 7, dropout=0.6, act="elu", input_dropout=0.6, heads=8, output_heads=1)
    ```
    """

    def _layer(self, in_channels: int, out_channels: int, is_output: bool, **options: Any) -> nn.Module:
        kind = layers.GATv2Conv if options.pop("v2", False) else layers.GATConv
        return kind(in_channels, **self._heads(out_channels, is_output, **options))


class GraphTransformer(_AttentionStack):
    """A stack of `layers.TransformerConv` (Shi et al., 2021). With `edge_dim`, it needs `edge_attr`.

    It has the keywords of `models.GAT`, without `v2`. With `residual_blocks` and a norm, it is a pre-norm
    transformer whose attention follows the edges.
    """

    def _layer(self, in_channels: int, out_channels: int, is_output: bool, **options: Any) -> nn.Module:
        return layers.TransformerConv(in_channels, **self._heads(out_channels, is_output, **options))
