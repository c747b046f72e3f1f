import torch

import gnnkit as gk

NODES = 40


def awkward(order="shuffled", dtype=torch.float64):
    """A hub, repeated edges, repeated self-loops, and last nodes that no edge touches."""
    generator = torch.Generator().manual_seed(0)
    pairs = torch.randint(NODES - 3, (2, 110), generator=generator)
    pairs[1, :30] = 5
    pairs = torch.cat([pairs, pairs[:, 25:35], pairs[:, 40:50].flip(0), torch.tensor([[2, 2, 5, 9]] * 2)], 1)
    key = pairs[1] if order == "sorted" else torch.rand(pairs.shape[1], generator=generator)
    pairs = pairs[:, key.argsort(stable=True)]
    count = pairs.shape[1]
    nodes = {"x": torch.randn(NODES, 4, dtype=dtype, generator=generator), "y": torch.arange(NODES) % 3}
    edges = {
        "weight": torch.rand(count, dtype=dtype, generator=generator) + 0.5,
        "attr": torch.randn(count, 3, dtype=dtype, generator=generator),
    }
    return gk.Data(gk.Graph(pairs, NODES), nodes, edges)


def only(loader):
    (sample,) = loader
    return sample


def contents(sample):
    blocks = [block.edge_index.tolist() for block in sample.blocks]
    return sample.input_ids.tolist(), sample.seed_ids.tolist(), blocks, [e.tolist() for e in sample.edge_ids]
