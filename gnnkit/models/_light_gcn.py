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
    """The recommender of He et al. (2020): learned node embeddings, smoothed by `layers.LGConv`.

    ```text
    z           = sum(alpha[k] A^k embedding for k in 0..num_layers)
    score(i, j) = z[i] . z[j]
    ```

    It reads no features. Number users and items as one node set, and give each edge in both directions.
    `training.fit` does that itself for a bipartite graph, where `num_nodes` counts both sides.

    ```python
    split = gk.transforms.split_links(gk.datasets.load("karate"), seed=0)
    model = gk.models.LightGCN(34, 16, num_layers=2)
    gk.training.fit(model, split, epochs=10)
    best = model.recommend(split.train.graph, k=3)  # [34, 3]
    ```

    Args:
        num_nodes: The number of users and items together.
        embedding_dim: The width of an embedding.
        num_layers: The number of hops. With 0, the model is matrix factorisation.
        alpha: The weight of every term of the sum, or one for each. By default the sum is a mean.
        **kwargs: The arguments of each `layers.LGConv`.

    Attributes:
        alpha: The weights of the terms, `[num_layers + 1]`.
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
        """Compute `z`, of shape `[num_nodes, embedding_dim]`."""
        return self._smoothed(self.embedding.weight, self._graph(edge_index), edge_weight)

    def forward(
        self,
        edge_index: Graph | Tensor,
        edge_label_index: Graph | Tensor | None = None,
        edge_weight: Tensor | None = None,
    ) -> Tensor:
        """Give the scores `[P]` of the pairs `edge_label_index [2, P]`, which by default are the edges."""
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
        """Give 1 for each pair of `edge_label_index` that scores above 0, and 0 for the others.

        With `prob`, give the sigmoid of each score instead.
        """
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
        """Find the `k` best-scoring nodes for each source, as `[sources, k]`.

        Known links are not left out. Sources are scored in chunks, so the full score matrix is never stored.

        Args:
            src_index: The nodes to recommend for. By default, all.
            dst_index: The nodes to choose from. By default, all.
            sorted: Put the best first.
        """
        z = self.get_embedding(edge_index, edge_weight)
        nodes = torch.arange(self.num_nodes, device=z.device)
        sources, choices = (nodes if index is None else nodes[index] for index in (src_index, dst_index))
        if positive("k", k) > len(choices):
            raise InputError(f"k is {k}, but there are only {len(choices)} nodes to choose from; lower it")
        columns, blocks = z[choices].T, sources.split(max(1, _BLOCK_SCORES // len(choices)))
        return torch.cat([choices[(z[rows] @ columns).topk(k, sorted=sorted).indices] for rows in blocks])

    def link_pred_loss(self, pred: Tensor, edge_label: Tensor, **kwargs: Any) -> Tensor:
        """Compute the binary cross-entropy of the scores `pred` against the labels `edge_label`.

        The `kwargs` are those of `torch.nn.BCEWithLogitsLoss`.
        """
        return functional.binary_cross_entropy_with_logits(pred, edge_label.to(pred.dtype), **kwargs)

    def recommendation_loss(
        self,
        pos_edge_rank: Tensor,
        neg_edge_rank: Tensor,
        node_id: Tensor | None = None,
        lambda_reg: float = 1e-4,
    ) -> Tensor:
        """Compute the Bayesian personalised ranking (BPR) loss, with an L2 penalty on the embeddings.

        ```text
        mean(softplus(neg - pos)) + lambda_reg |embedding[node_id]|² / len(pos)
        ```

        Args:
            pos_edge_rank: The scores of real links.
            neg_edge_rank: The score of a sampled non-link for each of those.
            node_id: The nodes whose embeddings are penalised. By default, all.
            lambda_reg: The weight of the penalty.
        """
        penalised = self.embedding.weight if node_id is None else self.embedding.weight[node_id]
        penalty = lambda_reg * penalised.square().sum() / len(pos_edge_rank)
        return penalty - functional.logsigmoid(pos_edge_rank - neg_edge_rank).mean()
