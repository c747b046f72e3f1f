"""`LinkGraph`: the links that a recommender knows, in the forms that training and ranking need."""

import functools
from collections.abc import Callable

import numpy
import torch
from torch import Tensor

from gnnkit.graph import Graph
from gnnkit.models import LightGCN

LINK_KINDS = ("bipartite", "undirected", "directed")
Scorer = Callable[[Tensor], Tensor]  # from sources [B] to a new tensor of scores [B, destinations]


class LinkGraph:
    """Distinct `links [2, L]`, each end numbered within its side. An undirected link is given once.

    The model's nodes are the sources and then the destinations. An undirected graph's nodes are both at
    once. A directed graph's nodes each have a row in either role, so that a -> b and b -> a can score
    differently, and an edge joins the two rows, so that each role learns from the other.
    """

    def __init__(self, links: Tensor, sizes: tuple[int, int], kind: str) -> None:
        self.links, self.sizes, self.kind = links, sizes, kind
        self.pairs = self.both_ways(links)
        self.first_destination = 0 if kind == "undirected" else sizes[0]
        self.num_nodes = self.first_destination + sizes[1]

    def both_ways(self, links: Tensor) -> Tensor:
        """The pairs that some links make, sorted by source and then destination."""
        pairs = torch.cat([links, links.flip(0)], 1) if self.kind == "undirected" else links
        return pairs[:, (pairs[0] * self.sizes[1] + pairs[1]).argsort()]

    def used(self, side: int) -> Tensor:
        """The nodes of a side that have a link."""
        return (self.links[side] if self.kind == "bipartite" else self.links).unique()

    def compacted(self) -> tuple["LinkGraph", tuple[Tensor, Tensor]]:
        """Without the nodes that have no link; and for each side, the new number of each node, or -1."""
        kept, numbers = [self.used(side) for side in (0, 1)], [torch.full((n,), -1) for n in self.sizes]
        for nodes, own in zip(kept, numbers, strict=True):
            own[nodes] = torch.arange(len(nodes))
        links = torch.stack([numbers[side][self.links[side]] for side in (0, 1)])
        return LinkGraph(links, (len(kept[0]), len(kept[1])), self.kind), (numbers[0], numbers[1])

    @functools.cached_property
    def graph(self) -> Graph:
        edges = self.pairs
        if self.kind == "directed":
            edges = torch.cat([edges, torch.arange(self.sizes[0]).expand(2, -1)], 1)
        if self.kind != "undirected":
            edges = edges + torch.tensor([[0], [self.first_destination]])
            edges = torch.cat([edges, edges.flip(0)], 1)
        return Graph(edges[:, (edges[1] * self.num_nodes + edges[0]).argsort()], self.num_nodes)

    @functools.cached_property
    def popularity(self) -> Tensor:
        """The number of links to each destination."""
        return self.pairs[1].bincount(minlength=self.sizes[1]).float()

    def sides(self, z: Tensor) -> tuple[Tensor, Tensor]:
        return z[: self.sizes[0]], z[self.first_destination :]

    @functools.cached_property
    def _starts(self) -> Tensor:
        return torch.searchsorted(self.pairs[0].contiguous(), torch.arange(self.sizes[0] + 1))

    def linked(self, sources: Tensor) -> tuple[Tensor, Tensor]:
        """For each link of some sources: the position of its source among those, and its destination."""
        starts = self._starts[sources]
        counts = self._starts[sources + 1] - starts
        rows = torch.repeat_interleave(counts)
        return rows, self.pairs[1][torch.arange(len(rows)) + (starts - counts.cumsum(0) + counts)[rows]]

    def without_known(self, scores: Tensor, sources: Tensor) -> Tensor:
        """`scores`, changed in place to -inf for a known link, and for a node with itself."""
        scores[self.linked(sources)] = -torch.inf
        if self.kind != "bipartite":
            scores[torch.arange(len(sources)), sources] = -torch.inf
        return scores

    @torch.no_grad()
    def embeddings(self, model: LightGCN, rows: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Those of the sources and of the destinations. A pair's score is their dot product.

        `rows` has each node's row in the model, or -1 for a new node, which starts from zeros and takes
        all that it has from its neighbours. A source that nothing reaches is left with zeros, and a last
        column then gives it the destinations in order of popularity.
        """
        x: Tensor = model.embedding.weight
        if rows is not None:
            x = x[rows := rows.to(x.device)] * (rows >= 0).unsqueeze(1)
        src, dst = self.sides(model._smoothed(x, self.graph.to(x.device)))
        is_blank, share = ~src.any(1, keepdim=True), (self.popularity / self.sizes[0]).to(x).unsqueeze(1)
        return torch.cat([src, is_blank.to(x)], 1), torch.cat([dst, share], 1)

    def by_model(self, model: LightGCN, rows: Tensor | None = None) -> Scorer:
        src, dst = self.embeddings(model, rows)
        return lambda sources: src[sources] @ dst.T

    def by_popularity(self) -> Scorer:
        return lambda sources: self.popularity.repeat(len(sources), 1)

    def by_common_neighbours(self) -> Scorer:
        """On one node set: the number of nodes linked to both, in any direction. Popularity breaks ties."""
        from scipy import sparse

        ends = tuple(torch.cat([self.links, self.links.flip(0)], 1).numpy())
        near = sparse.csr_array((numpy.ones(len(ends[0]), bool), ends), self.sizes).astype(numpy.float64)
        ties = self.popularity.double() / (self.sizes[0] + 1)
        return lambda sources: torch.from_numpy((near[sources.numpy()] @ near).toarray()) + ties
