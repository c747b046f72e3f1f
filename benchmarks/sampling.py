"""Neighbour sampling, against DGL where DGL_PYTHON names an interpreter that has it."""

import multiprocessing
import re
import statistics
from pathlib import Path

import torch

from gnnkit import Graph, HeteroData
from gnnkit.loaders import LinkNeighborLoader, NeighborLoader

from . import dgl_peer
from .harness import seconds
from .workloads import skewed

FANOUT, BATCH, STEPS, ROUNDS = [15, 10, 5], 1024, 6, 5


def drawn(sample):
    """An edge of a typed sample is drawn once and is in each further block, so only the first counts."""
    ids = sample.edge_ids
    return sum(map(len, ids[0].values() if isinstance(ids[0], dict) else ids))


def rate(loader):
    """Millions of sampled edges a second over one pass, with their ids in the graph."""
    counts = []
    spent = seconds(lambda: counts.extend(map(drawn, loader)))
    return sum(counts) / spent / 1e6


def in_types(edges):
    """As many nodes and edges as the usual graph has, in two types of each, with random times."""
    edge_index, nodes = skewed(edges // 40, edges, by_destination=False)
    parts = zip(("user", "item"), ("item", "user"), edge_index.chunk(2, 1), strict=True)
    graphs = {(src, "to", dst): Graph(pairs, (nodes, nodes)) for src, dst, pairs in parts}
    return HeteroData(
        graphs, None, {key: {"time": torch.randint(10**9, (edges // 2,))} for key in graphs}
    ), nodes


def typed():
    edge_index, nodes = skewed(500_000, 10_000_000, by_destination=False)
    data, users = in_types(10_000_000)
    seeds = torch.randperm(users)[: STEPS * BATCH]
    options = {"data": data, "seeds": ("user", seeds), "fanout": FANOUT, "batch_size": BATCH}
    times = torch.randint(10**9, seeds.shape)
    plain = NeighborLoader(Graph(edge_index, nodes), seeds, FANOUT, BATCH)
    loaders = {
        "types": NeighborLoader(**options, time=False),
        "types and times": NeighborLoader(**options, seed_times=times),
        "types and times, latest": NeighborLoader(**options, seed_times=times, recent=True),
    }
    print("\n| Case | Millions of edges a second | One type, no times | Ratio |\n|---|--:|--:|--:|")
    for case, loader in loaders.items():
        rounds = [(rate(loader), rate(plain)) for _ in range(3 * ROUNDS)][1:]
        ours, theirs = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"| {case} | {ours:.1f} | {theirs:.1f} | {statistics.median(a / b for a, b in rounds):.2f} |",
            flush=True,
        )


def one_pass(edges):
    """Seconds to sort and to sample from one user in 20, and the peak of added memory in MB."""
    small, _ = in_types(200_000)
    rate(NeighborLoader(small, "user", FANOUT, seed_times=torch.randint(10**9, (5000,)), recent=True))
    data, nodes = in_types(edges)
    seeds, loaders = torch.randperm(nodes)[: nodes // 20], []
    times = torch.randint(10**9, seeds.shape)
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak
    start = kilobytes("VmRSS")
    built = seconds(
        lambda: loaders.append(
            NeighborLoader(data, ("user", seeds), FANOUT, 256, seed_times=times, recent=True)
        )
    )
    return built, seconds(lambda: rate(loaders[0])), (kilobytes("VmHWM") - start) / 1000


def kilobytes(name):
    return int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def growth():
    print("\n| Edges | Sorting, s | A pass, s | Added memory, MB |\n|--:|--:|--:|--:|")
    for edges in (10**6, 10**7, 10**8):
        with multiprocessing.get_context("spawn").Pool(1) as fresh:
            print(
                "| {:,} | {:.2f} | {:.2f} | {:.0f} |".format(edges, *fresh.apply(one_pass, [edges])),
                flush=True,
            )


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
    typed()
    growth()
