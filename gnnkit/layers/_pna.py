import functools
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import InputError, InputTypeError, describe, widened
from gnnkit.graph import Data, Graph, whole
from gnnkit.messages import pure

from ._activations import Activation, Options, activation_module, spelling
from ._arguments import inferable, positive
from ._convolution import Convolution, own_rows
from ._edge_data import edge_features, joined
from ._linear import autocast_dtype, infer, joint_linear, linear, wrong_width
from ._scalers import ScaledAggregates
from ._sparse import as_dense


class PNAConv(Convolution):
    """The principal neighbourhood aggregation of Corso et al. (2020).

    ```text
    m[j, i] = pre([x[i], x[j], W_e e[j, i]]), in each tower
    h[i]    = post([x[i], s(degree[i]) a(m[j, i] for j -> i) for each scaler s and aggregator a])
    out[i]  = W [h[i] of each tower] + b
    ```

    ```python
    data = gk.datasets.load("karate")
    deg = gk.layers.PNAConv.get_degree_histogram([data])
    conv = gk.layers.PNAConv(34, 8, ["mean", "max", "std"], ["identity", "attenuation"], deg)
    out = conv(data.x, data.graph)
    ```

    Args:
        out_channels: The output width, which the towers divide between them.
        aggregators: A list out of "sum", "mean", "min", "max", "var" and "std".
        scalers: A list out of "identity", "amplification", "attenuation", "linear" and "inverse_linear".
        deg: How many training nodes have each in-degree, from `get_degree_histogram`.
        towers: The number of towers.
        pre_layers: The number of linear layers in `pre`.
        post_layers: The number of linear layers in `post`.
        divide_input: Give each tower its own slice of `x`, instead of all of it.
        act: The activation between those layers: a module, its name in `torch.nn`, a function or None.
        act_kwargs: Arguments for an activation given by name.
        train_norm: Learn the average degrees that the scalers divide by.

    Differences from PyG:
        - Other aggregators are not offered, and a subclass cannot override `message`.
    """

    _calls_message = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        aggregators: Sequence[str],
        scalers: Sequence[str],
        deg: Tensor,
        edge_dim: int | None = None,
        towers: int = 1,
        pre_layers: int = 1,
        post_layers: int = 1,
        divide_input: bool = False,
        act: Activation = "relu",
        act_kwargs: dict[str, Any] | None = None,
        train_norm: bool = False,
        *,
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(flow=flow)
        self.in_channels = inferable("in_channels", in_channels)
        self.out_channels, self.towers = positive("out_channels", out_channels), positive("towers", towers)
        self.edge_dim, self.divide_input = edge_dim, divide_input
        self.aggr_module = ScaledAggregates(aggregators, scalers, deg, train_norm)
        width = self._share("in_channels", self.in_channels) if divide_input else self.in_channels
        out_width = self._share("out_channels", self.out_channels)
        _activation(act, act_kwargs)  # refuse a bad one even if no linear layer is followed by it

        def mlp(inputs: int, hidden: int, depth: int) -> nn.Sequential:
            chain = nn.Sequential(joint_linear([width] * inputs, hidden))
            for _ in range(depth - 1):
                chain.extend([_activation(act, act_kwargs), joint_linear([hidden], hidden)])
            return chain

        pre = 2 if edge_dim is None else 3, width, positive("pre_layers", pre_layers)
        post = 1 + len(aggregators) * len(scalers), out_width, positive("post_layers", post_layers)
        self.edge_encoder = (
            None if edge_dim is None else joint_linear([inferable("edge_dim", edge_dim)], width)
        )
        self.pre_nns = nn.ModuleList(mlp(*pre) for _ in range(towers))
        self.post_nns = nn.ModuleList(mlp(*post) for _ in range(towers))
        self.lin = linear(out_channels, out_channels)

    def forward(self, x: Tensor, edge_index: Graph | Tensor, edge_attr: Tensor | None = None) -> Tensor:
        """Map `x [N, in_channels]` to `[N, out_channels]`. `edge_attr` is required if `edge_dim` is set."""
        graph, x = self._bind_one(x, edge_index)
        self._check_flat(x)
        if self.in_channels != -1 and x.shape[1] != self.in_channels:
            raise wrong_width(self.in_channels, x)
        x, edge = as_dense(x), edge_features(self, graph, edge_attr, self.edge_dim)
        width = self._share("the width of x", x.shape[1]) if self.divide_input else x.shape[1]
        if self.edge_encoder is not None and edge is not None:
            infer(self.edge_encoder, edge.shape[1], width)
            edge = self.edge_encoder(edge)
        dtype = autocast_dtype(x) or x.dtype
        inputs, outs = x.split(width, 1) if self.divide_input else [x] * self.towers, []
        for h, pre, post in zip(inputs, self.pre_nns, self.post_nns, strict=True):
            for depth, step in enumerate(pre.children()):
                infer(step, width if depth else width * (2 if edge is None else 3), width)
            own = own_rows(graph, h)
            aggregates = self.aggr_module(graph, functools.partial(_message, pre=pre), h, own, edge)
            outs.append(post(torch.cat([part.to(dtype) for part in (own, *aggregates)], 1)))
        return self.lin(outs[0] if len(outs) == 1 else torch.cat(outs, 1))

    def _share(self, name: str, width: int) -> int:
        if width != -1 and width % self.towers:
            raise InputError(f"{name} is {width}; it must be a multiple of towers, which is {self.towers}")
        return width // self.towers

    @staticmethod
    def get_degree_histogram(loader: Iterable[Graph | Data]) -> Tensor:
        """Count the nodes of each in-degree, for the argument `deg`.

        Args:
            loader: The training set's `gk.Graph` or `gk.Data` objects.
        """
        counts = torch.zeros(1, dtype=torch.int64, device="cpu")
        for item in loader:
            graph = item.graph if isinstance(item, Data) else item
            if not isinstance(graph, Graph):
                raise InputTypeError(f"an item of loader is {describe(item)}; expected a Graph or a Data")
            degree = graph.in_degree().cpu()
            length = int(whole(graph).max(nn.functional.pad(degree + 1, (0, 1), value=len(counts))))
            counts = nn.functional.pad(counts, (0, length - len(counts)))
            counts += whole(graph).total(degree.bincount(minlength=length))
        return counts


@pure
def _message(src: Tensor, dst: Tensor, edge: Tensor | None, pre: Any) -> Tensor:
    return widened(pre(joined(dst, src, edge)))


def _activation(act: Any, options: Options) -> nn.Module:
    """Unlike the models, this layer takes the name of any activation in `torch.nn`."""
    if not isinstance(act, str):
        return activation_module(act, options)
    for name in nn.modules.activation.__all__:
        if name.lower() == spelling(act):
            return getattr(nn, name)(**options or {})
    raise InputError(f"act is {act!r}; expected the name of an activation in torch.nn, such as 'relu'")
