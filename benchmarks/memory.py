"""The resident memory of one GATv2 step and of a long run, each in a process of its own. Linux only."""

import itertools
import re
import subprocess
import sys
from pathlib import Path

import torch

from .workloads import skewed

GRAPHS = [(20_000, 500_000), (169_343, 2_300_000), (200_000, 5_000_000)]


def megabytes(field):
    return int(re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(library, nodes, edges):
    """Print what a first step adds to the process, with its layouts and loaded kernels, and the peak."""
    if library == "gnnkit":
        from gnnkit.layers import GATv2Conv
    else:
        from torch_geometric.nn import GATv2Conv
    conv, edge_index = GATv2Conv(128, 32, heads=4), skewed(nodes, edges)[0]
    x = torch.randn(nodes, 128, requires_grad=True)
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    before = megabytes("VmRSS")
    conv(x, edge_index).square().sum().backward()
    print(megabytes("VmHWM") - before, megabytes("VmHWM"))


def long_run(steps=6000):
    """Print the resident memory as a model trains on samples, and on a new edge_index at every step."""
    import gnnkit as gk

    edge_index, nodes = skewed()
    data = gk.Data(gk.Graph(edge_index, nodes), {"x": torch.randn(nodes, 32)})
    model = torch.nn.ModuleList([gk.models.GAT(32, 32, 2, heads=4), gk.models.GCN(32, 32, 2)])
    optimiser, loader = (
        torch.optim.Adam(model.parameters()),
        gk.loaders.NeighborLoader(data, None, [5, 5], 64, shuffle=True, num_workers=1),
    )
    samples = itertools.chain.from_iterable(itertools.repeat(loader))
    for done, sample in enumerate(itertools.islice(samples, steps), 1):
        optimiser.zero_grad()
        outs = model[0](sample.x, sample.blocks), model[1](sample.x, sample.subgraph().graph.edge_index)
        sum(out.square().mean() for out in outs).backward()
        optimiser.step()
        if done in (steps // 10, steps // 2, steps):
            print(f"| {done:,} | {megabytes('VmRSS'):.0f} |")


def main():
    print("\n### Peak memory of a GATv2 step, 4 heads of 32\n")
    print("| Nodes | Edges | Counted | gnnkit, MB | PyG, MB | Ratio |\n|--:|--:|---|--:|--:|--:|")
    for nodes, edges in GRAPHS:
        found = {}
        for library in ("gnnkit", "gnnkit", "pyg"):  # the first run fills the kernel cache
            command = [sys.executable, "-m", __name__, library, str(nodes), str(edges)]
            found[library] = map(float, subprocess.check_output(command).split())
        for what, ours, theirs in zip(("The step", "The whole process"), *found.values(), strict=True):
            print(f"| {nodes:,} | {edges:,} | {what} | {ours:.0f} | {theirs:.0f} | {theirs / ours:.1f} |")
    print("\n### A long run\n\n| Steps | Resident, MB |\n|--:|--:|", flush=True)
    subprocess.run([sys.executable, "-m", __name__], check=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(sys.argv[1], *map(int, sys.argv[2:]))
    else:
        long_run()
