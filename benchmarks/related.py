"""RelBench's three Formula 1 tasks, with default settings.

GNNKIT_DATA names a folder with tables/f1 in it. A label sees every row from before its date.
"""

import os
import sys
from pathlib import Path

import gnnkit as gk

TASKS, RUNS = ("driver-dnf", "driver-top3", "driver-position"), 3


def main(tasks=()):
    folder = Path(os.environ["GNNKIT_DATA"]) / "tables" / "f1"
    print("\n| Task | Metric | gnnkit | Boosting | Seconds a run |\n|---|---|--:|--:|--:|")
    for task in tasks or TASKS:
        labels = folder / "labels" / f"{task}.csv"
        report = gk.train(tables=folder, labels=labels, target="y", runs=RUNS, verbose=False).report
        scale = 100 if report["metric"] == "auc" else 1
        mean, spread, boosted = (
            scale * n for n in (report["test"], report["test_std"], report["baseline"]["test"])
        )
        print(
            f"| {task} | {report['metric']} | {mean:.2f} ± {spread:.2f} | {boosted:.2f} | "
            f"{report['seconds'] / RUNS:.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(sys.argv[1:])
