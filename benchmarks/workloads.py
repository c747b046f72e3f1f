"""The graphs that the benchmarks run on."""

import os
from pathlib import Path

import torch

import gnnkit as gk


def skewed(nodes=20_000, edges=500_000, by_destination=True):
    """Both ends are drawn with probability proportional to (rank + 10) ** -0.7, over shuffled ids."""
    generator = torch.Generator().manual_seed(0)
    popularity = ((torch.arange(nodes) + 10.0) ** -0.7)[torch.randperm(nodes, generator=generator)]
    pairs = torch.multinomial(popularity, 2 * edges, True, generator=generator).view(2, edges)
    return (pairs[:, pairs[1].argsort(stable=True)] if by_destination else pairs), nodes


def adjacency(edge_index, nodes, weight=None):
    """The CSR matrix, rows as destinations, of sorted edges. Duplicates stay separate entries."""
    ptr = torch.searchsorted(edge_index[1].contiguous(), torch.arange(nodes + 1, device=edge_index.device))
    weight = torch.ones(edge_index.shape[1], device=edge_index.device) if weight is None else weight
    return torch.sparse_csr_tensor(
        ptr.to(edge_index.dtype), edge_index[0].contiguous(), weight, (nodes, nodes), check_invariants=False
    )


def star(nodes=20_000, edges=500_000):
    """One node receives half of all edges. The other ends are uniform."""
    pairs = torch.randint(nodes, (2, edges), generator=torch.Generator().manual_seed(0))
    pairs[1, : edges // 2] = nodes // 2
    return pairs, nodes


def _of(data):
    return data.graph.edge_index, data.graph.num_nodes


def github():
    folder = Path(os.environ.get("GNNKIT_DATA", "."))
    return _of(gk.datasets.read_graph(folder / "edgelists" / "github" / "git_edges.csv"))


WORKLOADS = {
    "small": lambda: _of(gk.datasets.load("proteins")[torch.arange(32) * 34]),
    "skewed": skewed,
    "star": star,
    "github": github,
    "tolokers": lambda: _of(gk.datasets.load("tolokers")),
    "large": lambda: skewed(169_343, 2_300_000),
}


def in_order(edge_index, order):
    """The edges "sorted" by destination and then source, or "shuffled"."""
    if order == "shuffled":
        return edge_index[:, torch.randperm(edge_index.shape[1], generator=torch.Generator().manual_seed(0))]
    return edge_index[:, (edge_index[1] * (int(edge_index.max()) + 1) + edge_index[0]).argsort()]
