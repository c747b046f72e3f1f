"""The graphs that the benchmarks run on."""

import torch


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
