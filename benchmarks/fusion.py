"""Fused messages against PyG, DGL and plain torch: one training step on the skewed graph at width 128."""

import torch
from torch_geometric import nn as pyg

import gnnkit as gk
from gnnkit import layers

from . import dgl_peer
from .harness import assert_agree, heading, race
from .layers import WIDTH, step, twins
from .workloads import skewed


def message(src, dst, edge):
    return torch.tanh(src - dst) * src * edge


def gather_and_scatter(x, edge_index, edge):
    messages = message(x.index_select(0, edge_index[0]), x.index_select(0, edge_index[1]), edge)
    return torch.zeros_like(x).scatter_add(0, edge_index[1, :, None].expand_as(messages), messages)


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def compiled_against_eager(x, graph):
    conv = layers.GATv2Conv(WIDTH, WIDTH // 4, heads=4)
    compiled = step(torch.compile(conv, fullgraph=True), x, graph)
    race("GATv2, `fullgraph=True`", compiled, {"gnnkit, eager": step(conv, x, graph)})


def main():
    torch.manual_seed(0)
    edge_index, nodes = skewed()
    graph, x = gk.Graph(edge_index, nodes), torch.randn(nodes, WIDTH, requires_grad=True)
    fixed = torch.randn(graph.num_edges, WIDTH)
    learned = fixed.clone().requires_grad_()

    def compare(
        case, ours, theirs, *edge, name="PyG", structure=graph, given=edge_index, compiled=True, dgl=None
    ):
        peers = {name: theirs, **({f"{name}, compiled": torch.compile(theirs)} if compiled else {})}
        steps = {label: step(peer, x, given, *edge) for label, peer in peers.items()}
        race(case, step(ours, x, structure, *edge), steps, dgl and {"DGL": dgl.run}, rounds=3, pause=0.3)

    heading("Fused messages, forward plus backward, width 128")
    with dgl_peer.connect() as dgl:
        for name in ("GAT", "GATv2", "Transformer"):
            ours, theirs = twins(name + "Conv", WIDTH, WIDTH // 4, heads=4)
            if dgl:
                assert_agree(
                    step(ours, x, graph)(), dgl.set_up("attention", name, theirs.state_dict(), x, edge_index)
                )
            compare(f"{name}, 4 heads", ours, theirs, dgl=dgl)
    compiled_against_eager(x, graph)
    shuffled = skewed(by_destination=False)[0]
    gatv2 = twins("GATv2Conv", WIDTH, WIDTH // 4, heads=4)
    compare(
        "GATv2, shuffled edges", *gatv2, structure=gk.Graph(shuffled, nodes), given=shuffled, compiled=False
    )
    mlp = torch.nn.Linear(WIDTH, WIDTH)
    compare("GINE", layers.GINEConv(mlp), pyg.GINEConv(mlp), fixed)
    compare("GINE, edge features with a gradient", layers.GINEConv(mlp), pyg.GINEConv(mlp), learned)
    ours = Function(lambda x, graph, edge: gk.propagate(graph, message, src=x, dst=x, edge=edge))
    cases = {"`[E, 128]`": fixed, "`[E, 128]` with a gradient": learned}
    for case, edge in cases.items():
        compare(f"The tanh message, `edge` {case}", ours, Function(gather_and_scatter), edge, name="torch")
