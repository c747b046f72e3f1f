"""An epoch of a five-layer GIN on PROTEINS at batch size 32, batching included, against PyG."""

import torch
import torch_geometric
from torch import nn

import gnnkit as gk

from .harness import assert_agree, heading, race


class Network(nn.Module):
    """The same torch modules on both sides, around each library's convolution and pool."""

    def __init__(self, library, width, norm):
        super().__init__()
        mlps = [
            nn.Sequential(
                nn.Linear(n, width), *[nn.BatchNorm1d(width)] * norm, nn.ReLU(), nn.Linear(width, width)
            )
            for n in (3, *[width] * 4)
        ]
        self.convs, self.pool = nn.ModuleList(map(library.GINConv, mlps)), library.global_add_pool
        self.head = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 2))

    def forward(self, x, graph, batch, size):
        for conv in self.convs:
            x = conv(x, graph).relu()
        return self.head(self.pool(x, batch, size))


def epoch(model, loader, structure, fused):
    optimiser = torch.optim.Adam(model.parameters(), 1e-3, fused=fused)

    def run():
        for batch in loader:
            optimiser.zero_grad()
            out = model(batch.x, getattr(batch, structure), batch.batch, batch.num_graphs)
            nn.functional.cross_entropy(out, batch.y).backward()
            optimiser.step()

    return run


def main():
    try:
        graphs = gk.datasets.load("proteins")
    except gk.datasets.DatasetError as error:
        print(f"\nPROTEINS is skipped: {error}")
        return
    listed = [torch_geometric.data.Data(g.x, g.graph.edge_index, y=g.y[None]) for g in graphs]
    loaders = gk.loaders.DataLoader(graphs, 32, True), torch_geometric.loader.DataLoader(listed, 32, True)
    heading("An epoch of five-layer GIN on PROTEINS, batch size 32")
    for width, norm, fused in ((32, True, True), (64, True, True), (64, True, False), (64, False, False)):
        ours, theirs = (Network(library, width, norm) for library in (gk.layers, torch_geometric.nn))
        ours.load_state_dict(theirs.state_dict())
        x, graph, batch = (first := graphs[:32]).x, first.graph, first.batch
        assert_agree(ours(x, graph, batch, 32), theirs(x, graph.edge_index, batch, 32))
        case = f"Width {width}{', BatchNorm' * norm}, {'fused' if fused else 'default'} Adam"
        peer = {"PyG": epoch(theirs, loaders[1], "edge_index", fused)}
        race(case, epoch(ours, loaders[0], "graph", fused), {}, peer, rounds=9)
