"""gnnkit against itself: a plain edge_index, changing edges, one thread, and ten times the edges."""

import functools
import statistics

import torch

import gnnkit as gk
from gnnkit import fn, layers, ops

from .fusion import Function
from .harness import bandwidth, seconds
from .layers import WIDTH, step
from .workloads import skewed


def contenders(width=WIDTH):
    return {
        "Neighbour sum": Function(lambda x, graph: gk.propagate(graph, fn.copy_src, src=x)),
        "GCN": layers.GCNConv(width, width),
        "SAGE": layers.SAGEConv(width, width),
        "GAT": layers.GATConv(width, width // 4, heads=4),
        "GATv2": layers.GATv2Conv(width, width // 4, heads=4),
    }


def on_one_thread(call):
    def run():
        before = torch.get_num_threads()
        torch.set_num_threads(1)
        call()
        torch.set_num_threads(before)

    return run


def row(name, base, others, rounds=11):
    """The last of `others` is the large one. It runs apart, since it slows down whatever follows it."""
    # The first call of a round pays for the change in the number of threads, so it is not counted.
    times = [[seconds(call) for call in (base, base, *others[:-1])][1:] for _ in range(rounds + 1)][1:]
    own = statistics.median(each[0] for each in times)
    ratios = [statistics.median(each[i] / each[0] for each in times) for i in range(1, len(others))]
    ratios.append(statistics.median([seconds(others[-1]) for _ in range(4)][1:]) / own)
    print(f"| {name} | {1e3 * own:.1f} | {' | '.join(f'{ratio:.2f}' for ratio in ratios)} |", flush=True)


def beyond_the_cache():
    """The cache still holds the popular rows of the first graph, and few of the second."""
    times, speed = {}, bandwidth()
    for scale in (10, 100):
        graph = gk.Graph(*skewed(20_000 * scale, 500_000 * scale))
        x = torch.randn(graph.num_nodes, WIDTH // 2, requires_grad=True)
        runs = {name: step(layer, x, graph) for name, layer in contenders(WIDTH // 2).items()}
        runs["Neighbour sum, forward"] = functools.partial(gk.propagate, graph, fn.copy_src, src=x.detach())
        times.setdefault("Reading a row for each edge from memory", []).append(
            graph.num_edges * x[0].nbytes / speed
        )
        for name, run in runs.items():
            times.setdefault(name, []).append(statistics.median([seconds(run) for _ in range(4)][1:]))
    print("\n| Case, width 64 | 5 million edges, ms | 50 million edges, ms | Ratio |\n|---|--:|--:|--:|")
    for name, (small, large) in times.items():
        print(f"| {name} | {1e3 * small:.0f} | {1e3 * large:.0f} | {large / small:.1f} |")


def main():
    against_itself()
    beyond_the_cache()


def against_itself():
    torch.manual_seed(0)
    (edge_index, nodes), (more_edges, more_nodes) = skewed(), skewed(200_000, 5_000_000)
    graph, larger, shuffled = (
        gk.Graph(edge_index, nodes),
        gk.Graph(more_edges, more_nodes),
        skewed(by_destination=False)[0],
    )
    x, more_x = (torch.randn(rows, WIDTH, requires_grad=True) for rows in (nodes, more_nodes))
    print("\n### Time relative to a step on a sorted `Graph`, forward plus backward, width 128\n")
    print("| Case | ms | Plain `edge_index` | New shuffled edges | One thread | Ten times the graph |")
    print("|---|--:|--:|--:|--:|--:|")
    for name, layer in contenders().items():
        base = step(layer, x, graph)
        fresh = lambda layer=layer: step(layer, x, shuffled.clone())()  # noqa: E731
        row(name, base, [step(layer, x, edge_index), fresh, on_one_thread(base), step(layer, more_x, larger)])
    print("\n| Case | ms | One thread | Ten times the rows |\n|---|--:|--:|--:|")
    calls = [
        functools.partial(ops.segment_csr, torch.randn(pairs.shape[1], 64), ops.index_to_ptr(pairs[1], size))
        for pairs, size in ((edge_index, nodes), (more_edges, more_nodes))
    ]
    row("Segment sum, forward, width 64", calls[0], [on_one_thread(calls[0]), calls[1]])
    dense = step(Function(lambda x, lin: lin(x)), x, lin := torch.nn.Linear(WIDTH, WIDTH))
    row(
        "`torch.nn.Linear` alone",
        dense,
        [on_one_thread(dense), step(Function(lambda x, lin: lin(x)), more_x, lin)],
    )
