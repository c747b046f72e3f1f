"""How a stack of one kind of layer is wired."""

from typing import Any

from torch import Tensor, nn

from gnnkit.base import InputError, check_choice, check_probability
from gnnkit.graph import Graph
from gnnkit.layers import (
    Activation,
    Dropout,
    JumpingKnowledge,
    Norm,
    Options,
    Width,
    both_widths,
    inferable,
    linear,
    normalisation,
    own_rows,
    positive,
)

from ._layered import EDGE_DATA, EdgeData, Graphs, Layered, State
from ._mlp import MLP


class Stack(Layered):
    """Layers of one type, with what lies between them. `gnnkit.models` describes the arguments."""

    _has_heads = False
    _layers_take_batch = False

    def __init__(
        self,
        in_channels: Width,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        act: Activation = "relu",
        act_first: bool = False,
        act_kwargs: Options = None,
        norm: Norm = None,
        norm_kwargs: Options = None,
        jk: str | None = None,
        *,
        input_dropout: float = 0.0,
        residual_blocks: bool = False,
        **layer_options: Any,
    ) -> None:
        super().__init__(act, act_first, act_kwargs, norm, norm_kwargs, input_dropout)
        _check_options(dropout, jk, act_first, residual_blocks)
        is_pair = isinstance(in_channels, (tuple, list))
        first: Any = both_widths(in_channels) if is_pair else inferable("in_channels", in_channels)
        self.in_channels = first[0] if is_pair else first
        self.hidden_channels = hidden = positive("hidden_channels", hidden_channels)
        self.num_layers = depth = positive("num_layers", num_layers)
        self.out_channels = hidden if out_channels is None else positive("out_channels", out_channels)
        self.dropout, self.residual_blocks = Dropout(dropout), residual_blocks
        self._inner_norm = (
            (norm, norm_kwargs) if isinstance(norm, str) and not residual_blocks else (None, None)
        )
        ends_in_map = residual_blocks or jk is not None
        self._has_output_layer = out_channels is not None and not ends_in_map

        self.convs = nn.ModuleList()
        later: Any = (hidden, hidden) if is_pair else hidden
        for position in range(depth):
            width = later if position or residual_blocks else first
            is_output = self._has_output_layer and position == depth - 1
            out_width = self.out_channels if is_output else hidden
            self.convs.append(self._layer(width, out_width, is_output, **layer_options))
        count = depth if ends_in_map else depth - 1
        self.norms = nn.ModuleList(normalisation(norm, hidden, norm_kwargs) for _ in range(count))
        self.jk = None if jk is None or jk == "last" else JumpingKnowledge(jk, hidden, depth)
        joined = hidden * depth if jk == "cat" else hidden
        self.lin = linear(joined, self.out_channels) if ends_in_map else None
        if residual_blocks:
            self.lin_in = linear(self.in_channels, hidden)
            self.feed_forwards = nn.ModuleList(self._feed_forward() for _ in range(depth))
            self.norm_out = normalisation(norm, hidden, norm_kwargs)

    @property
    def _depth(self) -> int:
        return len(self.convs)

    def _layer(self, in_channels: int, out_channels: int, is_output: bool, **options: Any) -> nn.Module:
        raise NotImplementedError

    def _feed_forward(self) -> nn.Module:
        """The rest of a two-layer MLP. A convolution without heads already ends in the first linear layer."""
        width = self.hidden_channels
        if not self._has_heads:
            return linear(width, width)
        return MLP([width] * 3, dropout=self.dropout.p, act=self.act, norm=None)

    def forward(
        self,
        x: Tensor,
        edge_index: Graphs,
        edge_weight: EdgeData = None,
        edge_attr: EdgeData = None,
        batch: Tensor | None = None,
        batch_size: int | None = None,
        *,
        edge_type: EdgeData = None,
    ) -> Tensor:
        """Map `x [N, in_channels]` to `[N, out_channels]`, or on a sample's blocks to a row for each seed."""
        edge_data = self._edge_arguments(edge_weight=edge_weight, edge_attr=edge_attr, edge_type=edge_type)
        return self._run(x, edge_index, edge_data, batch=batch, size=batch_size)

    def _enter(self, x: Tensor) -> State:
        """The state is the latest layer's result, and then those that `jk` will combine."""
        return [self.dropout(self.act(self.lin_in(x))) if self.residual_blocks else x]

    def _hop(
        self, depth: int, state: State, graph: Graph, batch: Any = None, size: Any = None, **edge_data: Any
    ) -> State:
        if self._norm_spans_graph and graph._is_sample:
            raise InputError(
                "this model's norm takes statistics over a whole graph, which a sample does not hold. Use "
                "norm='batch_norm', or 'layer_norm' with norm_kwargs={'mode': 'node'}"
            )
        x, conv = state[0], self.convs[depth]
        given = {**edge_data, "batch": batch, "batch_size": size} if self._layers_take_batch else edge_data
        if self.residual_blocks:
            change = conv(self._normalise(self.norms[depth], x, batch, size), graph, **given)
            change = change if self._has_heads else self.dropout(self.act(change))
            x = own_rows(graph, x) + self.dropout(self.feed_forwards[depth](change))
        else:
            x = conv(x, graph, **given)
            if depth < len(self.norms):
                x = self.dropout(self._activate(self.norms[depth], x, batch, size))
        if self.jk is None:
            return [x]
        return [x, *[own_rows(graph, h) for h in state[1:]], self._readable(x, batch, size)]

    def _leave(self, state: State, batch: Any = None, size: Any = None, **unused: Any) -> Tensor:
        x = self._readable(state[0], batch, size) if self.jk is None else self.jk(state[1:])
        return x if self.lin is None else self.lin(x)

    def _readable(self, x: Tensor, batch: Tensor | None, size: int | None) -> Tensor:
        """A layer's result as the output may read it: a residual sum has not been normalised yet."""
        return self._normalise(self.norm_out, x, batch, size) if self.residual_blocks else x

    def _unused_inputs(self) -> tuple[str, ...]:
        takes_none = self._has_heads and self.convs[0].edge_dim is None
        return tuple(name for name in EDGE_DATA if takes_none or name not in self._edge_data)


def _check_options(dropout: float, jk: str | None, act_first: bool, residual_blocks: bool) -> None:
    check_probability("dropout", dropout)
    if jk is not None:
        check_choice("jk", jk, ("last", "cat", "max", "lstm"))
    if act_first and residual_blocks:
        raise InputError("act_first is True, but a residual block always starts with its norm; leave it out")
