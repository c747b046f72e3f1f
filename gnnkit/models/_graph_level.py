"""`GraphPredictor`: one output for each graph of a batch."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from gnnkit import layers
from gnnkit.base import InputError, InputTypeError, check_choice, check_integers, describe
from gnnkit.graph import Graph
from gnnkit.layers import check_ids, positive

from ._base import Model
from ._mlp import MLP
from ._stack import Stack

_POOLS = {"sum": layers.global_add_pool, "mean": layers.global_mean_pool, "max": layers.global_max_pool}


class _Categories(nn.Module):
    """For each row, the sum of a learned vector for the category in each of its columns."""

    sizes: Tensor
    starts: Tensor

    def __init__(self, name: str, sizes: Sequence[int], width: int | None) -> None:
        super().__init__()
        if width is None or width < 1:
            argument = "in_channels" if name == "x" else "edge_dim"
            raise InputError(f"{name} is to be embedded, so give the encoder a positive {argument}")
        sizes = [positive(f"a category count of {name}", size) for size in sizes]
        self.name, self.weight = name, nn.Parameter(torch.empty(sum(sizes), width))
        self.register_buffer("sizes", torch.tensor(sizes))
        self.register_buffer("starts", torch.tensor([0, *itertools.accumulate(sizes)][:-1]))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=len(self.sizes) ** -0.5)

    def forward(self, ids: Tensor) -> Tensor:
        if check_integers(self.name, ids).shape[1:] != self.sizes.shape:
            raise InputError(f"{self.name} has shape {list(ids.shape)}; expected {len(self.sizes)} columns")
        ids = check_ids(self.name, ids, self.sizes, "categories in the columns")
        # The tables are small, and a product's backward pass is faster than an embedding's.
        hot = self.weight.new_zeros(ids.shape[0], len(self.weight)).scatter_(1, ids.long() + self.starts, 1)
        return hot @ self.weight


class GraphPredictor(Model):
    """A model with one output for each graph of a batch: a stack, a global pool and a two-layer MLP.

    ```python
    motifs = gk.datasets.load("motifs")
    model = gk.models.GraphPredictor(gk.models.GIN(-1, 16, 3), len(motifs.classes))
    logits = model(motifs.x, motifs.graph, motifs.batch)  # a row for each graph
    ```

    Args:
        encoder: A stack, such as `models.GIN`.
        pool: "sum", "mean" or "max".
        dropout: The dropout probability inside the MLP.
        node_categories: If `x` holds integer categories, as for atoms, the number in each column. They are
            embedded at the encoder's `in_channels`, which must not be -1.
        edge_categories: The same for `edge_attr`, at the encoder's `edge_dim`.
    """

    def __init__(
        self,
        encoder: Stack,
        out_channels: int,
        pool: str = "sum",
        dropout: float = 0.0,
        *,
        node_categories: Sequence[int] | None = None,
        edge_categories: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(encoder, Stack):
            raise InputTypeError(f"encoder is {describe(encoder)}; expected a stack such as models.GIN")
        check_choice("pool", pool, tuple(_POOLS))
        self.encoder, self.pool, self.out_channels = encoder, pool, out_channels
        edge_width = getattr(encoder.convs[0], "edge_dim", None)
        self.nodes = (
            None if node_categories is None else _Categories("x", node_categories, encoder.in_channels)
        )
        self.edges = (
            None if edge_categories is None else _Categories("edge_attr", edge_categories, edge_width)
        )
        self.head = MLP(
            [encoder.out_channels, encoder.out_channels, out_channels], dropout=dropout, norm=None
        )

    def _unused_inputs(self) -> tuple[str, ...]:
        return self.encoder._unused_inputs()

    def forward(
        self,
        x: Tensor,
        edge_index: Graph | Tensor,
        batch: Tensor | None = None,
        batch_size: int | None = None,
        edge_weight: Tensor | None = None,
        edge_attr: Tensor | None = None,
        edge_type: Tensor | None = None,
    ) -> Tensor:
        """Give `[graphs, out_channels]`. Edge data goes to the encoder."""
        x = x if self.nodes is None else self.nodes(x)
        edge_attr = edge_attr if self.edges is None else self.edges(edge_attr)
        types = {} if edge_type is None else {"edge_type": edge_type}
        h = self.encoder(x, edge_index, edge_weight, edge_attr, batch, batch_size, **types)
        return self.head(_POOLS[self.pool](h, batch, batch_size))
