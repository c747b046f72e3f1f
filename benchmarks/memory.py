"""The peak resident memory of one GATv2 step, each in a process of its own. Linux only."""

import re
import subprocess
import sys
from pathlib import Path

import torch

from .workloads import skewed

GRAPHS = [(80_000, 2_000_000), (169_343, 2_300_000)]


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


if __name__ == "__main__":
    measure(sys.argv[1], *map(int, sys.argv[2:]))
