"""One-off costs: importing, compiling a kernel, and building a `Graph`."""

import os
import statistics
import subprocess
import sys
import tempfile

import torch

import gnnkit as gk

from .harness import seconds
from .workloads import skewed

_FIRST_CALL = """
import time, torch
start = time.perf_counter()
import gnnkit
imported = time.perf_counter()
gnnkit.layers.GCNConv(64, 64)(torch.randn(3, 64), torch.tensor([[0, 1], [1, 2]]))
called = time.perf_counter()
x, graph = torch.randn(100, 128, requires_grad=True), gnnkit.Graph(torch.randint(100, (2, 1000)), 100)
gnnkit.propagate(graph, gnnkit.fn.copy_src, src=x).sum().backward()
ready = time.perf_counter()
gnnkit.propagate(graph, lambda s, d, e: (s - d).tanh() * s, src=x, dst=x).sum().backward()
print(imported - start, called - imported, time.perf_counter() - ready)
"""


def first_call(cache):
    environment = {**os.environ, "GNNKIT_CACHE": cache}
    output = subprocess.check_output([sys.executable, "-c", _FIRST_CALL], env=environment)
    return [float(word) for word in output.split()]


def main():
    def row(label, values):
        print(f"| {label} | {1e3 * statistics.median(values):.2f} |")

    print("\n### One-off costs\n\n| Step | ms |\n|---|--:|")
    with tempfile.TemporaryDirectory() as cache:
        cold, warm = first_call(cache), [first_call(cache) for _ in range(5)]
    row("`import gnnkit`, after torch", [run[0] for run in warm])
    row("First `GCNConv` call, empty kernel cache", cold[1:2])
    row("First `GCNConv` call, warm kernel cache", [run[1] for run in warm])
    row("A new message, forward plus backward, empty kernel cache", cold[2:])
    row("The same, warm kernel cache", [run[2] for run in warm])
    graph, x = gk.Graph(torch.arange(2).expand(2, 2), 2), torch.randn(2, 8192)
    call = lambda: gk.propagate(graph, lambda s, d, e: (s - d).tanh() * s, src=x, dst=x)  # noqa: E731
    row("Each later forward call of it, on two edges", [seconds(call, 20) for _ in range(15)])
    for order, by_destination in (("sorted", True), ("shuffled", False)):
        edge_index, nodes = skewed(by_destination=by_destination)
        build = lambda e=edge_index, n=nodes: gk.Graph(e, n).in_degree()  # noqa: E731
        row(f"`Graph` with its CSR layout, 500,000 {order} edges", [seconds(build) for _ in range(15)])
