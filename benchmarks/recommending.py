"""Recommending with the default settings: scores on MovieLens, and the cost of ten times the rows.

MovieLens is the ratings.csv of ml-latest-small, gzipped, as tables/movielens/ratings.csv.gz in GNNKIT_DATA.
Name "scores" or "cost" to run one part.
"""

import os
import sys
import time
from pathlib import Path

import numpy
import pandas

import gnnkit as gk

SEEDS, EPOCHS, GROUPS = range(3), 5, 50


def scores():
    path = Path(os.environ.get("GNNKIT_DATA", ""), "tables", "movielens", "ratings.csv.gz")
    if not path.exists():
        print(f"no scores, because there is no {path}")
        return
    print("| Split | Seed | Users | Unseen | Epoch | Recall | Popular | Ratio | NDCG | Popular | CPU s |")
    for time_column in ("none", "timestamp"):
        for seed in SEEDS:
            start = time.process_time()
            report = gk.train(
                edges=path, task="link", time_column=time_column, seed=seed, verbose=False
            ).report
            test, both = report["split"]["test"], (report["test_metrics"], report["baseline"]["test_metrics"])
            recalls, ndcgs = ([own[name] for own in both] for name in ("recall@20", "ndcg@20"))
            cells = [report["split"]["by"], seed, test["sources"], f"{test['unseen']} of {test['links']}"]
            cells += [report["results"][0]["best_epoch"], *(f"{value:.4f}" for value in recalls)]
            cells += [f"{recalls[0] / recalls[1]:.2f}", *(f"{value:.4f}" for value in ndcgs)]
            print("|", *(f"{cell} |" for cell in cells), f"{time.process_time() - start:.0f} |", flush=True)


def generated(rows):
    """A user for each 40 rows and an item for each 50. Four links in five stay within a group."""
    random = numpy.random.default_rng(0)
    users = random.integers(rows // 40, size=rows)
    groups = numpy.where(random.random(rows) < 0.8, users % GROUPS, random.integers(GROUPS, size=rows))
    places = (random.random(rows) ** 2 * (rows // 50 // GROUPS)).astype(int)
    return pandas.DataFrame({"user_id": users, "item_id": places * GROUPS + groups})


def cost():
    gk.train(edges=generated(10_000), task="link", epochs=1, verbose=False)  # which loads the kernels
    print(f"| Rows | Train for {EPOCHS} epochs and fit again, CPU s | Chosen epoch | Top 20 for all, CPU s |")
    for rows in (100_000, 1_000_000):
        table, start = generated(rows), time.process_time()
        trained = gk.train(edges=table, task="link", epochs=EPOCHS, verbose=False)
        middle = time.process_time()
        gk.predict(trained, edges=table, verbose=False)
        seconds = middle - start, time.process_time() - middle
        print(f"| {rows:,} | {seconds[0]:.1f} | {trained.fitted.best_epoch} | {seconds[1]:.1f} |", flush=True)


def main(parts=()):
    for part in parts or ("scores", "cost"):
        {"scores": scores, "cost": cost}[part]()


if __name__ == "__main__":
    main(sys.argv[1:])
