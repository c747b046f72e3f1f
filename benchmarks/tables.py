"""Reading ten million edges, and a million nodes, from CSV."""

import tempfile
from pathlib import Path

import numpy
import pyarrow
from pyarrow import compute, csv

from gnnkit import datasets

from .harness import seconds

NODES, EDGES = 1_000_000, 10_000_000


def write(folder, prefix):
    random = numpy.random.default_rng(0)
    ids = compute.binary_join_element_wise(
        prefix, pyarrow.array(random.permutation(NODES)).cast("string"), ""
    )
    edges = {name: ids.take(random.integers(NODES, size=EDGES)) for name in ("source", "target")}
    nodes = {"id": ids, **{f"f{n}": random.random(NODES).round(4) for n in range(4)}}
    nodes["label"] = random.integers(5, size=NODES)
    for name, columns in (("edges.csv", edges), ("nodes.csv", nodes)):
        csv.write_csv(pyarrow.table(columns), folder / name, csv.WriteOptions(quoting_style="none"))
    return folder / "edges.csv", folder / "nodes.csv"


def main():
    print("\n### Reading 10 million edges among 1 million nodes from CSV, undirected\n")
    print("| Ids | Edges alone, s | With a node table and a target, s |\n|---|--:|--:|")
    for kind, prefix in (("Integers", ""), ("Text", "user")):
        with tempfile.TemporaryDirectory() as folder:
            edges, nodes = write(Path(folder), prefix)
            alone = seconds(lambda e=edges: datasets.read_graph(e))
            both = seconds(lambda e=edges, n=nodes: datasets.read_graph(e, n, target="label"))
        print(f"| {kind} | {alone:.1f} | {both:.1f} |")
