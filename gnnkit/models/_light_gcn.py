"""A recommender with no weights but an embedding for each node."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gnnkit import layers
from gnnkit.base import InputError, check_count
from gnnkit.graph import Graph, as_graph
from gnnkit.layers import positive
from gnnkit.messages import edgewise, fn

from ._base import Model

_BLOCK_SCORES = 1 << 22


class LightGCN(Model):
    """The recommender of He et al. (2020): learned embeddings, smoothed by `layers.LGConv`.

    ``z = sum(alpha[k] A^k embedding for k in 0..num_layers)``, and a pair scores ``z[i] . z[j]``.
    Users and items are numbered as one node set, and the graph has each edge both ways.

    Args:
        num_nodes: The number of nodes, of all kinds.
        embedding_dim: The width of an embedding.
        num_layers: The number of hops. With 0 it is matrix factorisation.
        alpha: The weight of every term of the sum, or one for each. By default the sum is a mean.
        **kwargs: The arguments of each `layers.LGConv`.
    """

    alpha: Tensor

    def __init__(
        self,
        num_nodes: int,
        embedding_dim: int,
        num_layers: int,
        alpha: float | Sequence[float] | Tensor | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        check_count("num_layers", num_layers)
        self.num_nodes, self.num_layers = positive("num_nodes", num_nodes), num_layers
        self.embedding_dim = positive("embedding_dim", embedding_dim)
        terms, given = num_layers + 1, 1 / (num_layers + 1) if alpha is None else alpha
        shares = torch.as_tensor([given] * terms if isinstance(given, Real) else given)
        if shares.shape != (terms,):
            raise InputError(
                f"alpha has shape {list(shares.shape)}; expected one number, or {terms}: one for the "
                "embeddings and one for each layer"
            )
        self.register_buffer("alpha", shares.detach().to(torch.get_default_dtype(), copy=True))
        self.embedding = nn.Embedding(num_nodes, embedding_dim)
        self.convs = nn.ModuleList(layers.LGConv(**kwargs) for _ in range(num_layers))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.embedding.weight)

    def _graph(self, edge_index: Graph | Tensor) -> Graph:
        if isinstance(edge_index, Graph) and edge_index.is_bipartite:
            raise InputError(
                "the graph is bipartite, but LightGCN needs one node set; number the destinations after "
                "the sources, and give each edge both ways"
            )
        return as_graph(edge_index, self.num_nodes)

    def _smoothed(self, x: Tensor, graph: Graph, edge_weight: Tensor | None = None) -> Tensor:
        z = self.alpha[0] * x
        for share, conv in zip(self.alpha[1:], self.convs, strict=True):
            x = conv(x, graph, edge_weight)
            z = torch.addcmul(z, share, x)
        return z

    def get_embedding(self, edge_index: Graph | Tensor, edge_weight: Tensor | None = None) -> Tensor:
        """``z``, of shape ``[num_nodes, embedding_dim]``."""
        return self._smoothed(self.embedding.weight, self._graph(edge_index), edge_weight)

    def forward(
        self,
        edge_index: Graph | Tensor,
        edge_label_index: Graph | Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """The scores ``[P]`` of the pairs ``edge_label_index [2, P]``, or else of the edges."""
        z = self.get_embedding(edge_index, edge_weight)
        pairs = self._graph(edge_index if edge_label_index is None else edge_label_index)
        return edgewise(pairs, fn.src_dot_dst, src=z, dst=z).flatten()

    def predict_link(
        self,
        edge_index: Graph | Tensor,
        edge_label_index: Graph | Tensor | None = None,
        edge_weight: Tensor | None = None,
        prob: bool = False,
    ) -> Tensor:
        """For each pair, 1 if it scores above 0 and otherwise 0; or with `prob`, the score's sigmoid."""
        chances = torch.sigmoid(self(edge_index, edge_label_index, edge_weight))
        return chances if prob else torch.round(chances)

    @torch.no_grad()
    def recommend(
        self,
        edge_index: Graph | Tensor,
        edge_weight: Tensor | None = None,
        src_index: Tensor | None = None,
        dst_index: Tensor | None = None,
        k: int = 1,
        sorted: bool = True,
    ) -> Tensor:
        """The `k` best nodes of `dst_index` for each of `src_index`, as ``[sources, k]``.

        Both default to all nodes. Known links are not left out. Scores are made a block at a time.
        """
        z = self.get_embedding(edge_index, edge_weight)
        nodes = torch.arange(self.num_nodes, device=z.device)
        sources, choices = (nodes if index is None else nodes[index] for index in (src_index, dst_index))
        if positive("k", k) > len(choices):
            raise InputError(f"k is {k}, but there are only {len(choices)} nodes to choose from; lower it")
        columns, blocks = z[choices].T, sources.split(max(1, _BLOCK_SCORES // len(choices)))
        return torch.cat([choices[(z[rows] @ columns).topk(k, sorted=sorted).indices] for rows in blocks])

    def link_pred_loss(self, pred: Tensor, edge_label: Tensor, **kwargs: Any) -> Tensor:
        """The binary cross-entropy of scores. The keywords are those of `torch.nn.BCEWithLogitsLoss`."""
        return functional.binary_cross_entropy_with_logits(pred, edge_label.to(pred.dtype), **kwargs)

    def recommendation_loss(
        self,
        pos_edge_rank: Tensor,
        neg_edge_rank: Tensor,
        node_id: Tensor | None = None,
        lambda_reg: float = 1e-4,
    ) -> Tensor:
        """The BPR loss of links' scores against those of non-links, with a penalty on the embeddings.

        ``mean(softplus(neg - pos)) + lambda_reg |embedding[node_id]|² / len(pos)``, by default of all nodes.
        """
        penalised = self.embedding.weight if node_id is None else self.embedding.weight[node_id]
        penalty = lambda_reg * penalised.square().sum() / len(pos_edge_rank)
        return penalty - functional.logsigmoid(pos_edge_rank - neg_edge_rank).mean()
