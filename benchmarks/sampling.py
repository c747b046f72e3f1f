"""Neighbour sampling, against DGL where DGL_PYTHON names an interpreter that has it."""

import statistics

import torch

from gnnkit import Graph
from gnnkit.loaders import LinkNeighborLoader, NeighborLoader

from . import dgl_peer
from .harness import seconds
from .workloads import skewed

FANOUT, BATCH, STEPS, ROUNDS = [15, 10, 5], 1024, 6, 5


def rate(loader):
    """Millions of sampled edges a second over one pass, with their ids in the graph."""
    counts = []
    spent = seconds(lambda: counts.extend(len(ids) for sample in loader for ids in sample.edge_ids))
    return sum(counts) / spent / 1e6


def main():
    edge_index, nodes = skewed(500_000, 10_000_000, by_destination=False)
    graph, weights = Graph(edge_index, nodes), torch.rand(edge_index.shape[1])
    seeds = torch.randperm(nodes)[: STEPS * BATCH]
    loaders = {
        "uniform": NeighborLoader(graph, seeds, FANOUT, BATCH),
        "weighted": NeighborLoader(graph, seeds, FANOUT, BATCH, weights=weights),
        "links": LinkNeighborLoader(graph, edge_index[:, : STEPS * BATCH], FANOUT, BATCH),
    }
    print(
        "\n### Sampling, millions of edges a second\n\n"
        "| Case | Threads | gnnkit | DGL | Ratio |\n|---|--:|--:|--:|--:|"
    )
    before = torch.get_num_threads()
    with dgl_peer.connect() as dgl:
        for threads in sorted({before, 1}, reverse=True):
            torch.set_num_threads(threads)
            for case, loader in loaders.items():
                if dgl:
                    dgl.set_up("sampling", case, threads, FANOUT, BATCH, edge_index, nodes, weights, seeds)
                rounds = [(rate(loader), dgl.run() if dgl else float("nan")) for _ in range(ROUNDS + 1)][1:]
                ours, theirs = map(statistics.median, zip(*rounds, strict=True))
                ratio = statistics.median(a / b for a, b in rounds)
                print(f"| {case} | {threads} | {ours:.1f} | {theirs:.1f} | {ratio:.1f} |", flush=True)
    torch.set_num_threads(before)
