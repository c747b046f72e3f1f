"""What `train` reports. No score stands without that of an answer that takes no learning."""

import dataclasses
import math
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from gnnkit.graph import Batch, Data
from gnnkit.training import CONSTANT, Fitted, Recipe, Run, merit, train_run, without_edges

from . import _forest


def best_of(results: list[Run]) -> Run:
    return max(results, key=lambda run: merit(run.metric, run.validation[run.metric]))


def _means(results: list[Run], prefix: str = "") -> dict[str, Any]:
    name = prefix + results[0].metric
    tests = [run.test[name] for run in results]
    return {
        "test": statistics.fmean(tests),
        "test_std": statistics.stdev(tests) if len(tests) > 1 and all(map(math.isfinite, tests)) else None,
        "validation": statistics.fmean(run.validation[name] for run in results),
    }


def summary(model: str, results: list[Run]) -> dict[str, Any]:
    first = results[0]
    return {
        "model": model,
        "task": first.fitted.task,
        "metric": first.metric,
        **_means(results),
        "constant": _means(results, CONSTANT),
        "balanced_classes": first.fitted.class_weights is not None,
        "classes": best_of(results).classes,
        "runs": len(results),
        "results": [
            {
                "seed": run.seed,
                "best_epoch": run.fitted.best_epoch,
                "weight_decay": run.weight_decay,
                "validation": run.validation[first.metric],
                "test": run.test[first.metric],
                "test_metrics": run.test,
            }
            for run in results
        ],
    }


def baseline(
    data: Data, recipe: Recipe, results: list[Run], device: torch.device, title: str | None
) -> dict[str, Any]:
    """The same training with no edges, and so without features that come from the edges."""
    if isinstance(data, Batch):
        rows, features = _forest.described(data)
        runs = [_forest.scored(rows, data, run) for run in results]
        return {"model": "random forest", "features": features, **_means(runs)}
    if data.encoder.get("structural"):
        return {"model": "constant", **_means(results, CONSTANT)}
    fitted = results[0].fitted
    goal: Any = {"metric": fitted.metric, "balance_classes": bool(fitted.class_weights)}
    plain = dataclasses.replace(recipe, model="mlp", layers=2, use_weights=False, options=(), **goal)
    rows = without_edges(data)
    return {"model": "mlp", **_means([train_run(rows, plain, r.seed, device, title) for r in results])}


def lines(report: dict[str, Any]) -> Iterator[str]:
    """The summary for people."""

    def number(value: float) -> str:
        if math.isnan(value):
            return "undefined"
        return f"{value:.4g}" if report["task"] == "regression" else f"{value:.1%}"

    def test(part: dict[str, Any]) -> str:
        spread = f" +/- {number(part['test_std'])} over {report['runs']} runs" if part["test_std"] else ""
        return f"test {report['metric'].replace('_', ' ')} {number(part['test'])}{spread}"

    extra = f"validation {number(report['validation'])}, {report['seconds']:.1f} s"
    yield (f"{report['model']} on {report['dataset']}: {test(report)} ({extra})")
    yield (f"baseline of the best constant answer: {test(report['constant'])}")
    if report.get("baseline", {}).get("model") == "mlp":
        yield (f"baseline without the graph (mlp): {test(report['baseline'])}")
    if report.get("baseline", {}).get("model") == "gradient boosting":
        yield f"baseline on the row's own columns (gradient boosting): {test(report['baseline'])}"
    if features := report.get("baseline", {}).get("features"):
        yield (f"baseline without message passing (random forest on {features}): {test(report['baseline'])}")
    classes = {name: own for name, own in (report["classes"] or {}).items() if own["rows"]}
    if untested := [repr(name) for name in report["classes"] or () if name not in classes]:
        yield (f"the test split has no row of {', '.join(untested[:8])}, so the score says nothing of that")
    elif report["balanced_classes"]:
        name, rare = min(classes.items(), key=lambda item: item[1]["rows"])
        yield (
            f"the classes are uneven, so each had equal weight; of the rarest, {name!r}, it found "
            f"{rare['found']:,} of {rare['rows']:,} in the test split, with "
            f"{rare['false_alarms']:,} false alarms"
        )


class Outcome(NamedTuple):
    """What a job's training gives."""

    fitted: Fitted
    report: dict[str, Any]
    checkpoints: list[Path]  # which are of no use once the model is saved
    lines: Callable[[dict[str, Any]], Iterator[str]] = lines
