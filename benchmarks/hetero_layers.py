"""`HGTConv` and `to_hetero` against PyG's, forward and backward: ``python -m benchmarks.hetero_layers``."""

import torch
from torch_geometric import nn as pyg

import gnnkit as gk

from .harness import heading, race

WIDTH, HEADS = 64, 4
NODES = {"user": 20_000, "item": 10_000, "shop": 500}
EDGES = {
    ("user", "buys", "item"): 150_000,
    ("user", "follows", "user"): 50_000,
    ("shop", "sells", "item"): 10_000,
}


def generated():
    graphs = {
        key: torch.stack([torch.randint(NODES[kind], (count,)) for kind in key[::2]])
        for key, count in EDGES.items()
    }
    return gk.HeteroData(
        graphs, {kind: {"x": torch.randn(n, WIDTH)} for kind, n in NODES.items()}
    ).with_reverses()


def step(model, x, graphs):
    def call():
        model.zero_grad()
        out = torch.cat([h for _, h in sorted(model(x, graphs).items())])
        out.square().mean().backward()
        return out.detach()

    return call


def main():
    torch.manual_seed(0)
    data = generated()
    x, metadata = data.x_dict, data.metadata()
    cases = {
        "HGTConv": [library.HGTConv(WIDTH, WIDTH, metadata, HEADS) for library in (gk.layers, pyg)],
        "to_hetero(GraphSAGE)": [
            own.to_hetero(own.GraphSAGE(WIDTH, WIDTH, 2), metadata) for own in (gk.models, pyg)
        ],
    }
    heading(
        f"{data.num_nodes:,} nodes and {data.num_edges:,} edges of {len(data.graphs)} types, width {WIDTH}"
    )
    for name, (ours, theirs) in cases.items():
        ours.load_state_dict(theirs.state_dict())
        race(name, step(ours, x, data.graphs), {"PyG": step(theirs, x, data.edge_index_dict)}, rounds=5)


if __name__ == "__main__":
    main()
