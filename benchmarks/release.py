"""Time a random sample of the matrix against an earlier commit: ``python -m benchmarks.release a2ef5d3``.

That commit is unpacked under another name, so both versions run in one process, in turn.
"""

import argparse
import importlib
import io
import itertools
import random
import statistics
import subprocess
import sys
import tarfile
import tempfile
import warnings
from pathlib import Path

import pandas
import torch

from .harness import assert_agree, seconds
from .matrix import cases
from .matrix.run import MOST_ELEMENTS, Contender
from .workloads import WORKLOADS, in_order

WIDTHS, DTYPES, ORDERS = (1, 7, 16, 64, 100, 256), ("float32", "bfloat16"), ("sorted", "shuffled")


def earlier_cases(commit, folder):
    archive = subprocess.check_output(
        ["git", "archive", commit, "gnnkit", "benchmarks"], cwd=Path(__file__).parents[1]
    )
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    for path in folder.rglob("*.py"):
        path.write_text(path.read_text("utf-8").replace("gnnkit", "gnnkit_earlier"), "utf-8")
    for name in ("gnnkit", "benchmarks"):
        (folder / name).rename(folder / f"{name}_earlier")
    sys.path.insert(0, str(folder))
    return importlib.import_module("benchmarks_earlier.matrix.cases")


def cell(versions, settings, name, width, dtype):
    """For each direction, the median of the earlier version's time over this one's, and this one's time."""
    functions = []
    for version, setting in zip(versions, settings, strict=True):
        torch.manual_seed(0)
        functions.append((case := version.CASES[name](setting, width, dtype)).ours)
    rows = getattr(settings[0], case.reads)
    x = (
        torch.randn(min(rows, 1 << 14), width)
        .to(dtype)
        .repeat(-(-rows // (1 << 14)), 1)[:rows]
        .requires_grad_()
    )
    with torch.no_grad():
        grad = functions[0](x)
        assert_agree(grad[:10_000], functions[1](x)[:10_000])
    for direction in ("forward", "backward"):
        now, then = (
            Contender(function, x, None if direction == "forward" else grad) for function in functions
        )
        spent = min(seconds(call) for call in (now, then, now, then))
        repeats, rounds = 1 + int(1e-3 / spent), 3 if spent > 0.05 else 5 if spent > 0.005 else 11
        times = [(seconds(now, repeats), seconds(then, repeats)) for _ in range(rounds)]
        yield direction, statistics.median(b / a for a, b in times), statistics.median(a for a, _ in times)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.release", description=__doc__)
    parser.add_argument("commit")
    parser.add_argument("--cases", nargs="+", choices=cases.CASES, default=list(cases.CASES))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument(
        "--sample", type=int, default=2, help="widths and dtypes for each case, graph and order"
    )
    parser.add_argument("--out", type=Path, help="a CSV file for every cell")
    options, draw, rows = parser.parse_args(), random.Random(0), []
    warnings.filterwarnings("ignore", message="Sparse")
    with tempfile.TemporaryDirectory() as folder:
        versions = cases, earlier_cases(options.commit, Path(folder))
        for workload, order in itertools.product(options.workloads, ORDERS):
            edge_index, nodes = WORKLOADS[workload]()
            settings = [version.Setting(in_order(edge_index, order), nodes) for version in versions]
            choices = [
                pair
                for pair in itertools.product(WIDTHS, DTYPES)
                if pair[0] * edge_index.shape[1] <= MOST_ELEMENTS
            ]
            for name in options.cases:
                for width, dtype in draw.sample(choices, options.sample):
                    found = cell(versions, settings, name, width, getattr(torch, dtype))
                    rows += [(name, workload, order, width, dtype, *result) for result in found]
    table = pandas.DataFrame(rows, columns="case workload order width dtype direction ratio seconds".split())
    if options.out:
        table.to_csv(options.out, index=False)
    mean = statistics.geometric_mean
    print(f"{len(table)} cells. Each figure is a geometric mean of {options.commit}'s time over ours.\n")
    print(table.pivot_table("ratio", "case", "workload", mean, margins=True, sort=False).round(2).to_string())


if __name__ == "__main__":
    main()
