"""One training step of each layer against PyG, on the skewed graph at width 128."""

import torch
from torch_geometric import nn as pyg

import gnnkit as gk
from gnnkit import layers

from .harness import heading, race
from .workloads import adjacency, skewed

WIDTH = 128


def step(layer, x, graph, *edge):
    def run():
        out = layer(x, graph, *edge)
        out.square().sum().backward()
        found = x.grad
        for tensor in (x, *edge, *layer.parameters()):  # so that each contender pays for freeing its own
            tensor.grad = None
        return out.detach(), found

    return run


def twins(name, *args, **options):
    ours, theirs = getattr(layers, name)(*args, **options), getattr(pyg, name)(*args, **options)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def main():
    torch.manual_seed(0)
    edge_index, nodes = skewed()
    graph, csr = gk.Graph(edge_index, nodes), ("PyG, CSR adjacency", adjacency(edge_index, nodes))
    x = torch.randn(nodes, WIDTH, requires_grad=True)

    def compare(case, pair, route, structure=graph):
        race(case, step(pair[0], x, structure), {route[0]: step(pair[1], x, route[1])}, rounds=15)

    heading("Layers, forward plus backward, width 128")
    gcn = twins("GCNConv", WIDTH, WIDTH, normalize=False)
    compare("GCN, `normalize=False`", gcn, csr)
    narrow = ("PyG, CSR adjacency with int32 indices", adjacency(edge_index.int(), nodes))
    compare("GCN, `normalize=False`", gcn, narrow)
    compare("The same, given a plain `edge_index`", gcn, csr, edge_index)
    compare("The same, given shuffled edges", gcn, csr, gk.Graph(skewed(by_destination=False)[0], nodes))
    # PyG's CSR route adds a loop even where there is one, so these edges have none.
    loop_free = edge_index[:, edge_index[0] != edge_index[1]]
    cached = ("PyG, CSR adjacency, cached", adjacency(loop_free, nodes))
    compare(
        "GCN, normalised", twins("GCNConv", WIDTH, WIDTH, cached=True), cached, gk.Graph(loop_free, nodes)
    )
    for aggr in ("mean", "max"):
        compare(f"SAGE {aggr}", twins("SAGEConv", WIDTH, WIDTH, aggr), csr)
    compare("SAGE mean", twins("SAGEConv", WIDTH, WIDTH), narrow)
    compare("GIN", (layers.GINConv(mlp := torch.nn.Linear(WIDTH, WIDTH)), pyg.GINConv(mlp)), csr)
