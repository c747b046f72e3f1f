"""Pooling that keeps the best-scoring nodes of each graph, and the edges among them."""

import numbers
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import InputError, check_device, check_tensor, describe, widened
from gnnkit.graph import Graph, as_graph
from gnnkit.messages import graphs_of, over_rows
from gnnkit.runtime import count, gather, index_of, reduce, softmax
from gnnkit.structure import Groups

from ._activations import Activation, activation
from ._arguments import positive
from ._edge_data import per_edge
from ._graph_conv import GraphConv
from ._guard import Guarded
from ._linear import compute_dtype
from ._networks import check_module
from ._parameters import reset, weight_of

# The kept nodes' features, edges, edge features, graphs, old positions and scores.
Pooled = tuple[Tensor, Any, Tensor | None, Tensor, Tensor, Tensor]
_NEARLY_BEST = 1e-7


class Selection(nn.Module):
    """Scores the nodes, and gives the positions and the scores of those to keep."""

    def __init__(self, width: int, ratio: Any, min_score: float | None, nonlinearity: Activation) -> None:
        super().__init__()
        if min_score is None:
            _check_ratio(ratio)
        self.ratio, self.min_score = ratio, min_score
        self.act, self.weight = activation(nonlinearity, None, "nonlinearity"), weight_of(1, width)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset(self)
        nn.init.uniform_(self.weight, -(self.weight.shape[1] ** -0.5), self.weight.shape[1] ** -0.5)

    def forward(self, attn: Tensor, graphs: Groups) -> tuple[Tensor, Tensor]:
        compute_dtype(attn, self.weight)
        weight = widened(self.weight)
        score = (widened(attn) * weight).sum(1)  # not a product, which autocast would round into ties
        if self.min_score is None:
            score = self.act(score / weight.norm())
            kept = self._best(score.detach(), graphs)
        else:
            score = over_rows(softmax, graphs, score)
            best = over_rows(gather, graphs, over_rows(reduce, graphs, score.detach(), "max"))
            kept = (~(score <= (best - _NEARLY_BEST).clamp(max=self.min_score))).nonzero().flatten()  # or NaN
        return kept, score[kept]

    def _best(self, score: Tensor, graphs: Groups) -> Tensor:
        sizes, order = count(graphs).flatten(), score.argsort(descending=True, stable=True)
        owners, by_graph = index_of(graphs).flatten()[order].sort(stable=True)
        place = torch.arange(score.shape[0], device=score.device) - (sizes.cumsum(0) - sizes)[owners]
        quota = (
            int(self.ratio) if self.ratio >= 1 else (self.ratio * sizes.to(score.dtype)).ceil().long()[owners]
        )
        return order[by_graph[place < quota]]


def _check_ratio(ratio: Any) -> None:
    is_number = isinstance(ratio, numbers.Real)
    if not is_number or not (0 < ratio < 1 or (ratio >= 1 and ratio % 1 == 0)):
        raise InputError(f"ratio is {ratio!r}; expected a share between 0 and 1, or a number of nodes")
    if ratio == 1 and not isinstance(ratio, numbers.Integral):
        raise InputError("ratio is 1.0, which would keep one node of each graph, not all; write 1 for that")


class _Pooling(Guarded):
    """What `TopKPooling` and `SAGPooling` share."""

    select: Selection

    def __init__(
        self, in_channels: int, ratio: float | None, min_score: float | None, multiplier: float
    ) -> None:
        super().__init__()
        self.in_channels, self.ratio = in_channels, ratio
        self.min_score, self.multiplier = min_score, multiplier

    def reset_parameters(self) -> None:
        """Initialise the weights again."""
        reset(self)

    def _scored(self, attn: Tensor, edge_index: Graph | Tensor) -> Tensor:
        return attn

    def forward(
        self,
        x: Tensor,
        edge_index: Graph | Tensor,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        attn: Tensor | None = None,
    ) -> Pooled:
        """Keep the best nodes of each graph, and the edges among them.

        Args:
            attn: Scored instead of `x`, if it is given.

        Returns:
            A tuple `(x, edge_index, edge_attr, batch, perm, score)` for what is kept. `edge_index` is a
            `gk.Graph` if you passed one, and `perm` holds the old positions of the nodes.
        """
        graph = self._bind(x, edge_index, edge_attr)
        graphs = graphs_of(x, 0, batch, None, "the number of graphs")
        perm, score = self.select(self._scored(_rows_for(x, attn), edge_index), graphs)
        out = (x[perm] * (self.multiplier * score).unsqueeze(1)).to(x.dtype)
        pairs, is_kept = _among(graph, perm)
        owners = index_of(graphs).flatten()[perm].long()
        if hasattr(batch, "_num_graphs"):  # a Batch that ends in graphs with no nodes
            vars(owners)["_num_graphs"] = graphs.size
        edges = Graph(pairs, perm.shape[0]) if isinstance(edge_index, Graph) else pairs
        return out, edges, None if edge_attr is None else edge_attr[is_kept], owners, perm, score.to(x.dtype)

    def _bind(self, x: Tensor, edge_index: Graph | Tensor, edge_attr: Tensor | None) -> Graph:
        name = type(self).__name__
        if isinstance(edge_index, Graph) and (edge_index.is_bipartite or edge_index._narrows):
            raise InputError(f"{name} needs one node set, but the graph is bipartite or a block")
        check_tensor("x", x)
        if x.dim() != 2 or not x.is_floating_point():
            raise InputError(f"x is {describe(x)}; {name} takes floating point [N, F]")
        graph = as_graph(edge_index, x.shape[0])
        check_device("x", x, "the graph", graph.device)
        if edge_attr is not None:
            per_edge("edge_attr", graph, edge_attr)
        return graph


def _rows_for(x: Tensor, attn: Tensor | None) -> Tensor:
    if attn is None:
        return x
    check_tensor("attn", attn)
    if attn.dim() not in (1, 2) or attn.shape[0] != x.shape[0]:
        raise InputError(f"attn has shape {list(attn.shape)}; expected [{len(x)}] or [{len(x)}, in_channels]")
    return attn if attn.dim() == 2 else attn.unsqueeze(1)


def _among(graph: Graph, nodes: Tensor) -> tuple[Tensor, Tensor]:
    """The edges among `nodes`, as positions in that list, and a mask of those edges."""
    position = nodes.new_full((graph.num_dst,), -1)
    position[nodes] = torch.arange(nodes.shape[0], device=nodes.device)
    pairs = position[graph.edge_index]
    is_kept = (pairs >= 0).all(0)
    return pairs[:, is_kept], is_kept


class TopKPooling(_Pooling):
    """The top-k pooling of Gao and Ji (2019), which keeps the best-scoring nodes of each graph.

    ```text
    score  = tanh(x p / |p|)
    out[i] = multiplier * score[i] * x[i], for each node i that is kept
    ```

    The nodes come back by graph, best first. The first node wins a tie.

    ```python
    data = gk.datasets.load("karate")
    x, graph, edge_attr, batch, perm, score = gk.layers.TopKPooling(34, ratio=0.5)(data.x, data.graph)
    assert graph.num_nodes == 17
    ```

    Args:
        in_channels: The width of what is scored. It cannot be inferred.
        ratio: The fraction of each graph's nodes to keep, rounded up, or a whole number of nodes.
        min_score: Use `score = softmax(x p)` within each graph instead, and keep the nodes that score above
            this, or at least the best. They keep their order. `ratio` and `nonlinearity` are then not used.
        multiplier: A factor on the pooled features.
        nonlinearity: What replaces tanh: a name, a function or a module.

    Attributes:
        select: The module that scores and picks the nodes. Its `weight` is `p`.

    Differences from PyG:
        - `ratio=1.0` is an error, and so is one such as 2.5. PyG keeps 1 node, or 2.
    """

    def __init__(
        self,
        in_channels: int,
        ratio: float | None = 0.5,
        min_score: float | None = None,
        multiplier: float = 1.0,
        nonlinearity: Activation = "tanh",
    ) -> None:
        super().__init__(positive("in_channels", in_channels), ratio, min_score, multiplier)
        self.select = Selection(self.in_channels, ratio, min_score, nonlinearity)


class SAGPooling(_Pooling):
    """The self-attention pooling of Lee et al. (2019), which scores the nodes with a convolution.

    It is `layers.TopKPooling` with `gnn(x, edge_index)` scored instead of `x`, and has the same `ratio`,
    `min_score`, `multiplier` and `nonlinearity`.

    Args:
        GNN: The class of that convolution, which is built as `GNN(in_channels, 1, **kwargs)`.

    Attributes:
        select: The module that scores and picks the nodes.
    """

    def __init__(
        self,
        in_channels: int,
        ratio: float | None = 0.5,
        GNN: Callable[..., nn.Module] = GraphConv,
        min_score: float | None = None,
        multiplier: float = 1.0,
        nonlinearity: Activation = "tanh",
        **kwargs: Any,
    ) -> None:
        super().__init__(in_channels, ratio, min_score, multiplier)
        if isinstance(GNN, nn.Module):
            raise InputError(f"GNN is a layer; pass its class, {type(GNN).__name__}")
        check_module("GNN", GNN)
        self.gnn = GNN(in_channels, 1, **kwargs)
        self.select = Selection(1, ratio, min_score, nonlinearity)

    def _scored(self, attn: Tensor, edge_index: Graph | Tensor) -> Tensor:
        out = self.gnn(attn, edge_index)
        if out.shape != (len(attn), 1):
            raise InputError(f"GNN gives shape {list(out.shape)}; expected one score for each node, [N, 1]")
        return out
