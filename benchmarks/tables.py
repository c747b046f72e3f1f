"""Reading ten million edges, and a million nodes, from CSV."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy
import pyarrow
from pyarrow import compute, csv

NODES, EDGES, ROUNDS = 1_000_000, 10_000_000, 2
PROGRAM = """
import sys, time, pandas, pyarrow.csv, scipy.sparse
from gnnkit.datasets import read_graph
start = time.perf_counter()
read_graph(*sys.argv[1:], target="label" if sys.argv[2:] else None)
print(time.perf_counter() - start)
"""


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


def seconds(files):
    return float(subprocess.check_output([sys.executable, "-c", PROGRAM, *files]))


def main():
    print("\n### Reading 10 million edges among 1 million nodes from CSV, undirected\n")
    print("| Ids | Tables | Seconds |\n|---|---|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for kind, prefix in (("Integers", ""), ("Text", "user")):
            files = write(Path(folder), prefix)
            for name, own in (("Edges", files[:1]), ("Edges, and nodes with a target", files)):
                print(f"| {kind} | {name} | {min(seconds(own) for _ in range(ROUNDS)):.1f} |", flush=True)
