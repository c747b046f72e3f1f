"""Run the CUDA tests, then time the Triton kernels: ``python -m benchmarks.gpu``."""

import argparse
import importlib.util
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import torch

import gnnkit as gk
from gnnkit import fn, ops

from .harness import heading, race, seconds
from .workloads import adjacency, skewed

# Building kernels takes most of the tests' time, so these run side by side, against a deadline.
TEST_GROUPS = [
    ["tests/kernels"],
    ["tests/ops/test_tables.py"],
    ["tests/ops", "--ignore=tests/kernels", "--ignore=tests/ops/test_tables.py"],
    ["tests/messages", "--ignore-glob=*/test_fused_*", "--ignore=tests/messages/test_products.py"],
    ["tests/messages/test_products.py"],
    ["tests/messages/test_fused_kernels.py", "-k", "broadcasts or heads"],
    ["tests/messages/test_fused_kernels.py", "-k", "not (broadcasts or heads)"],
    ["tests/messages/test_fused_functions.py", "-k", "random"],
    ["tests/messages/test_fused_functions.py", "-k", "not random"],
    ["tests/graph", "tests/layers"],
]
TEST_SECONDS = 300


def run_group(paths, device):
    command = [sys.executable, "-m", "pytest", *paths, "-q", "--backend", "triton", "--device", device]
    try:
        result = subprocess.run(command, capture_output=True, text=True, timeout=TEST_SECONDS)
    except subprocess.TimeoutExpired:
        print(f"{' '.join(paths)}: FAILED to finish in {TEST_SECONDS} s. Its kernels are kept; run it again.")
        return 1
    print(f"{' '.join(paths)}:\n{result.stdout}{result.stderr}", flush=True)
    return result.returncode


def run_tests(device):
    with ThreadPoolExecutor(len(TEST_GROUPS)) as pool:
        return int(any(list(pool.map(lambda paths: run_group(paths, device), TEST_GROUPS))))


def workloads(scale):
    yield "skewed", *skewed(20_000 // scale, 500_000 // scale)
    yield "large", *skewed(169_343 // scale, 2_300_000 // scale)
    edge_index, nodes = skewed(169_343 // scale, 2_300_000 // scale)
    edge_index[1, : edge_index.shape[1] // 2] = 0
    yield "star", edge_index, nodes


def time_kernels(name, edge_index, nodes, width, repeats):
    """Print the races, and return each case's time with the bytes that it has to move."""
    device, edges = edge_index.device, edge_index.shape[1]
    graph, index = gk.Graph(edge_index, nodes), edge_index[1].contiguous()
    src, x = (torch.randn(rows, width, device=device) for rows in (edges, nodes))
    weight, shuffled = torch.rand(edges, device=device), index[torch.randperm(edges, device=device)]
    matrix, ptr, rows = (
        adjacency(edge_index.int(), nodes, weight),
        ops.index_to_ptr(index, nodes),
        src.nbytes + x.nbytes,
    )

    def add(groups):
        return {"`index_add_`": lambda: torch.zeros_like(x).index_add_(0, groups, src)}

    def amax(groups):
        spread = groups[:, None].expand_as(src)
        return {
            "`scatter_reduce_`": lambda: torch.zeros_like(x).scatter_reduce_(
                0, spread, src, "amax", include_self=False
            )
        }

    cases = {
        "CSR sum, on a `Graph`": (lambda: gk.propagate(graph, fn.copy_edge, edge=src), add(index), rows),
        "CSR sum, checking `indptr`": (lambda: ops.segment_sum_csr(src, ptr), add(index), rows),
        "CSR max": (lambda: gk.propagate(graph, fn.copy_edge, edge=src, reduce="max"), amax(index), rows),
        "unsorted sum": (lambda: ops.scatter_sum(src, shuffled, 0, dim_size=nodes), add(shuffled), rows),
        "unsorted max": (lambda: ops.scatter_max(src, shuffled, 0, dim_size=nodes)[0], amax(shuffled), rows),
        "spmm": (
            lambda: gk.propagate(graph, fn.src_mul_edge, src=x, edge=weight),
            {"cached sparse product": lambda: matrix @ x},
            2 * x.nbytes + 8 * edges,
        ),
    }
    return {
        f"{name}, width {width}: {case}": (
            race(f"{name}, width {width}: {case}", ours, peers, rounds=7, repeats=repeats),
            moved,
        )
        for case, (ours, peers, moved) in cases.items()
    }


def time_layers(name, edge_index, nodes):
    from .layers import step, twins

    graph, x = (
        gk.Graph(edge_index, nodes),
        torch.randn(nodes, 128, device=edge_index.device, requires_grad=True),
    )
    attention = dict.fromkeys(["GATConv", "GATv2Conv", "TransformerConv"], (128, 32, 4))
    for layer, args in {"GCNConv": (128, 128), "SAGEConv": (128, 128), **attention}.items():
        options = {"cached": True} if layer == "GCNConv" else {}
        ours, theirs = (conv.to(x.device) for conv in twins(layer, *args, **options))
        race(f"{name}: {layer}", step(ours, x, graph), {"PyG": step(theirs, x, edge_index)}, rounds=7)


def benchmark(device, scale=1, repeats=10):
    graphs = [(name, edge_index.to(device), nodes) for name, edge_index, nodes in workloads(scale)]
    heading("Kernels, forward, float32")
    traffic = {}
    for name, edge_index, nodes in graphs:
        for width in (1, 7, 64, 256):
            traffic |= time_kernels(name, edge_index, nodes, width, repeats)

    block = torch.zeros(2**28 // scale, device=device)
    target = block.clone()
    copy = 2 * block.nbytes / min(seconds(lambda: target.copy_(block), repeats) for _ in range(5))
    print(f"\n### Bandwidth, beside a device copy at {copy / 1e9:.0f} GB/s")
    print("\n| Case | GB/s | Of copy |\n|---|--:|--:|")
    for case, (time, moved) in traffic.items():
        print(f"| {case} | {moved / time / 1e9:.0f} | {moved / time / copy:.0%} |")

    if not importlib.util.find_spec("torch_geometric"):
        print("\nThe layers are skipped: torch-geometric is not installed.")
        return
    heading("Layers, forward plus backward, width 128")
    for graph in graphs[:2]:  # on the star, PyG's float32 atomics are too coarse to compare with
        time_layers(*graph)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--skip-tests", action="store_true", help="only time the kernels")
    skip_tests = parser.parse_args().skip_tests
    if not torch.cuda.is_available():
        sys.exit("error: torch sees no GPU")
    warnings.filterwarnings("ignore", message="Sparse")
    warnings.filterwarnings("error", message=".*gnnkit uses plain torch")  # never time the fall-back
    ops.gather_coo(torch.ones(1).cuda(), torch.tensor([0]).cuda())  # stop now if Triton cannot build
    status = 0 if skip_tests else run_tests("cuda")
    print(f"\n{torch.cuda.get_device_name()}, torch {torch.__version__}")
    benchmark("cuda")
    sys.exit(status)


if __name__ == "__main__":
    main()
