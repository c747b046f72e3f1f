"""With every neighbour drawn, a sample of a heterogeneous graph gives the whole graph's values."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from gnnkit import layers, models
from gnnkit.loaders import NeighborLoader
from tests.hetero import shop

DATA = shop(40, 30, 9, (4, 4, 4)).with_reverses()
SEEDS = torch.tensor([5, 0, 8])


class Hops(nn.Module):
    def __init__(self, make):
        super().__init__()
        self.convs = nn.ModuleList([make(), make()])

    def forward(self, x, blocks):
        for conv, block in zip(self.convs, blocks, strict=False):
            x = conv(x, block)
        return x


def by_relation(make, aggr):
    return Hops(lambda: layers.HeteroConv({key: make(4, 4) for key in DATA.edge_types}, aggr))


def converted(model):
    return models.to_hetero(model, DATA.metadata())


def with_pygs_layers():
    return converted(Hops(lambda: pytest.importorskip("torch_geometric.nn").SAGEConv(4, 4)))


MODELS = [
    pytest.param(lambda: by_relation(layers.GraphConv, "sum"), id="HeteroConv"),
    pytest.param(lambda: by_relation(layers.GATConv, "max"), id="HeteroConv-max"),
    pytest.param(lambda: Hops(lambda: layers.HGTConv(4, 4, DATA.metadata(), 2)), id="HGTConv"),
    pytest.param(lambda: converted(Hops(lambda: layers.SAGEConv(4, 4))), id="own"),
    pytest.param(lambda: converted(models.GIN(4, 4, 2, norm="batch_norm", jk="cat")), id="GIN"),
    pytest.param(lambda: converted(models.GAT(4, 4, 2, residual_blocks=True)), id="GAT"),
    pytest.param(with_pygs_layers, id="PyG", marks=pytest.mark.parity),
]


@pytest.mark.parametrize("make", MODELS)
@pytest.mark.parametrize("kind", ["user", "shop"])
def test_seeds_get_the_whole_graphs_values(make, kind):
    model = make().eval()
    (sample,) = NeighborLoader(DATA, seeds=(kind, SEEDS), fanout=[-1, -1], batch_size=3, shuffle=False)
    expected, part = model(DATA.x_dict, [DATA.graphs] * 2)[kind][SEEDS], sample.subgraph()
    assert_close(model(part.x_dict, sample.blocks)[kind], expected, atol=1e-4, rtol=1e-4)
    assert_close(model(part.x_dict, [part.graphs] * 2)[kind][:3], expected, atol=1e-4, rtol=1e-4)
