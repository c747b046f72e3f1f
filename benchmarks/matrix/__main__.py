import argparse
import warnings
from pathlib import Path

import pandas

from ..workloads import WORKLOADS
from . import __doc__ as description
from . import report, run
from .cases import CASES

AXES = {
    "cases": list(CASES),
    "workloads": list(WORKLOADS),
    "widths": [1, 7, 16, 64, 100, 256],
    "dtypes": ["float32", "bfloat16"],
    "orders": ["sorted", "shuffled"],
}

parser = argparse.ArgumentParser(prog="python -m benchmarks.matrix", description=description)
for axis, values in AXES.items():
    choices = None if axis == "widths" else values
    parser.add_argument(f"--{axis}", nargs="+", type=type(values[0]), choices=choices, default=values)
parser.add_argument("--out", type=Path, help="a CSV file, to which each cell is added as it is measured")
parser.add_argument("--read", type=Path, help="report on such a file, and measure nothing")
parser.add_argument("--chart", type=Path, help="a PNG file to draw")
options = parser.parse_args()
warnings.filterwarnings("ignore", message="Sparse")

rows = []
for row in () if options.read else run.cells(*(getattr(options, axis) for axis in AXES)):
    rows.append(row)
    if options.out:
        pandas.DataFrame([row]).to_csv(options.out, mode="a", header=not options.out.exists(), index=False)
cells = pandas.read_csv(options.read) if options.read else pandas.DataFrame(rows)
report.tables(cells)
if options.chart:
    report.chart(cells, options.chart)
