"""Build a graph store from chunks, then train GraphSAGE from it, each in a process of its own. Linux only.

`python -m benchmarks.store 0.01` runs at that share of the full size. The full size takes 3 GB in TMPDIR.
"""

import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import torch

from gnnkit import models, training
from gnnkit.loaders import GraphStore

from .memory import megabytes

NODES, EDGES, FEATURES, CLASSES = 2_000_000, 60_000_000, 100, 10
NODE_CHUNK, EDGE_CHUNK = 50_000, 1_000_000


class PeakMemory(threading.Thread):
    """The most memory not backed by files, sampled every 5 ms. The kernel's own peak counts mapped pages."""

    def __init__(self):
        super().__init__(daemon=True)
        self.peak = 0.0
        self.start()

    def run(self):
        while True:
            self.peak = max(self.peak, megabytes("RssAnon") + megabytes("RssShmem"))
            time.sleep(0.005)


def popular(count, nodes):
    """Ranks drawn with probability proportional to (rank + 10) ** -0.7, as in `workloads.skewed`."""
    low, high = 10**0.3, (nodes + 10) ** 0.3
    ranks = torch.empty(count, dtype=torch.float64).uniform_(low, high) ** (1 / 0.3) - 10
    return ranks.long().clamp(0, nodes - 1)


def build(path, scale):
    """Half the edges stay within a class, and a node's own features say little, so the graph matters."""
    nodes, edges = round(NODES * scale / CLASSES) * CLASSES, round(EDGES * scale)
    node_of = torch.randperm(nodes)
    y = node_of.argsort() % CLASSES
    centres = 0.1 * torch.randn(CLASSES, FEATURES)
    generating = 0.0

    def timed(make, *arguments):
        nonlocal generating
        start = time.perf_counter()
        chunk = make(*arguments)
        generating += time.perf_counter() - start
        return chunk

    def edge_chunk(count):
        sources, destinations = popular(count, nodes), popular(count, nodes)
        alike = sources - sources % CLASSES + destinations % CLASSES
        return node_of[torch.stack([sources.where(torch.rand(count) < 0.5, alike), destinations])]

    def node_chunk(labels):
        x, lot = centres[labels] + torch.randn(len(labels), FEATURES), torch.rand(len(labels))
        return {"x": x, "y": labels, "train_mask": lot < 0.1, "val_mask": lot > 0.99}

    start = time.perf_counter()
    with GraphStore.writer(path, nodes) as writer:
        for done in range(0, edges, EDGE_CHUNK):
            writer.add_edges(timed(edge_chunk, min(EDGE_CHUNK, edges - done)))
        for labels in y.split(NODE_CHUNK):
            writer.add_nodes(**timed(node_chunk, labels))
    return {"nodes": nodes, "edges": edges, "seconds": time.perf_counter() - start - generating}


def train(path):
    model = models.GraphSAGE(FEATURES, 128, num_layers=2, out_channels=CLASSES)
    start = time.perf_counter()
    store = GraphStore(path)
    opened = time.perf_counter()
    fitted = training.fit(model, store, fanout=[15, 10], batch_size=1024, epochs=1)
    seconds = time.perf_counter() - opened
    return {"open": opened - start, "seconds": seconds, "accuracy": fitted.history[-1]["val_accuracy"]}


def measure(step, *arguments):
    torch.manual_seed(0)
    memory = PeakMemory()
    found = {"build": build, "train": train}[step](*arguments)
    print(json.dumps({**found, "peak": memory.peak}))


def in_new_process(*arguments):
    program = f"from benchmarks.store import measure; measure(*{arguments!r})"
    return json.loads(subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[1]))


def main(scales=(0.1, 1.0)):
    print("\n### GraphSAGE from a store: one epoch on a tenth of the nodes, fan-out 15 and 10\n")
    print("Peaks are of the whole process, beyond mapped files. Building leaves out generating the chunks.\n")
    print(
        "| Nodes | Edges | File, MB | Build, s | Build peak, MB | Open, s | Train, s | Train peak, MB "
        f"| Validation accuracy |\n{'|--:' * 9}|"
    )
    with tempfile.TemporaryDirectory() as folder:  # fill the kernel cache
        in_new_process("build", f"{folder}/graph.store", 0.05)
        in_new_process("train", f"{folder}/graph.store")
    for scale in scales:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "graph.store")
            built, trained = in_new_process("build", str(path), scale), in_new_process("train", str(path))
            print(
                f"| {built['nodes']:,} | {built['edges']:,} | {path.stat().st_size / 2**20:.0f} "
                f"| {built['seconds']:.1f} | {built['peak']:.0f} | {trained['open']:.2f} "
                f"| {trained['seconds']:.1f} | {trained['peak']:.0f} | {trained['accuracy']:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main([float(scale) for scale in sys.argv[1:]] or (0.1, 1.0))
