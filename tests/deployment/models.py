"""Models and graphs for the tests of `deploy`."""

import torch
from torch import nn

import gnnkit as gk
from gnnkit import layers

# As (nodes, edges).
SIZES = [(14, 41), (40, 3), (5, 1), (5, 0), (1, 2), (1, 1), (1, 0), (0, 0)]


class Calling(nn.Module):
    """``call(module, *inputs)``."""

    def __init__(self, call, module=None):
        super().__init__()
        self.call, self.module = call, module

    def forward(self, *inputs):
        return self.call(self.module, *inputs)


class Three(nn.Module):
    """GCN, GAT and a user's message with an MLP. The widths leave a remainder in every vector register."""

    def __init__(self, width=19):
        super().__init__()
        self.gcn, self.gat = layers.GCNConv(width, width), layers.GATConv(width, 17, heads=2)
        self.mlp = nn.Sequential(nn.Linear(2 * width, 18), nn.ReLU(), nn.Linear(18, 3))

    def message(self, src, dst, edge):
        return self.mlp(torch.cat([dst, src - dst], 1))

    def forward(self, x, edge_index):
        own = gk.propagate(edge_index, self.message, src=x, dst=x)
        return self.gcn(x, edge_index), self.gat(x, edge_index), own


class Molecules(nn.Module):
    """Ids for torch's own embedding, edge features and a batch vector."""

    def __init__(self):
        super().__init__()
        self.embedding, self.dropout = nn.Embedding(5, 4), nn.Dropout(0.5)

    def forward(self, kinds, edge_index, edge_attr, batch):
        h = gk.propagate(edge_index, gk.fn.src_add_edge, src=self.embedding(kinds), edge=edge_attr)
        return layers.global_max_pool(self.dropout(h), batch)


def graph(nodes, edges, width=4):
    return torch.randn(nodes, width), torch.randint(max(nodes, 1), (2, edges))


def molecules(nodes, edges):
    kinds, batch = torch.randint(5, (nodes,)), torch.randint(3, (nodes,))
    return kinds, graph(nodes, edges)[1], torch.randn(edges, 4), batch


def edited(inputs, slot, value):
    """The inputs, with the last entry of one of them replaced."""
    changed = inputs[slot].clone()
    changed.view(-1)[-1] = value
    return *inputs[:slot], changed, *inputs[slot + 1 :]
