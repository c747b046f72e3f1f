"""RelBench's three Formula 1 tasks with default settings, beside the mean of each driver's last ten races.

GNNKIT_DATA names a folder with tables/f1 in it. History is rolling: a label sees every row from before its date.
"""

import os
import sys
from pathlib import Path

import gnnkit as gk

TASKS, RUNS = ("driver-dnf", "driver-top3", "driver-position"), 3


def main():
    folder = Path(os.environ["GNNKIT_DATA"]) / "tables" / "f1"
    print(
        "| Task | Metric | gnnkit | Boosting on the driver's columns | Seconds a run |\n|---|---|--:|--:|--:|"
    )
    for task in sys.argv[1:] or TASKS:
        labels = folder / "labels" / f"{task}.csv"
        report = gk.train(tables=folder, labels=labels, target="y", runs=RUNS, verbose=False).report
        scale = 100 if report["metric"] == "auc" else 1
        scores = f"{scale * report['test']:.2f} ± {scale * report['test_std']:.2f} | {scale * report['baseline']['test']:.2f}"
        print(f"| {task} | {report['metric']} | {scores} | {report['seconds'] / RUNS:.0f} |", flush=True)


if __name__ == "__main__":
    main()
