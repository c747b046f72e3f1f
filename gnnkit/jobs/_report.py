"""The report of `train`, as JSON values and as printed lines."""

import math
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from gnnkit.training import CONSTANT, Fitted, merit

from ._runs import Run

_BASELINES = {
    "mlp": "baseline without the graph (mlp)",
    "gradient boosting": "baseline on the row's own columns (gradient boosting)",
    "random forest": "baseline without message passing (random forest on {features})",
    "most-popular": "most-popular baseline",
    "common-neighbours": "common-neighbours baseline",
}


class Outcome(NamedTuple):
    """What a job's training gives."""

    fitted: Fitted
    report: dict[str, Any]
    checkpoints: list[Path]  # to remove once the model is saved


def best_of(results: list[Run]) -> Run:
    return max(results, key=lambda run: merit(run.metric, run.validation[run.metric]))


def mean_scores(scores: Sequence[tuple[float, float]]) -> dict[str, Any]:
    """`scores` has each run's validation and test score."""
    validations, tests = zip(*scores, strict=True)
    return {
        "test": statistics.fmean(tests),
        "test_std": statistics.stdev(tests) if len(tests) > 1 and all(map(math.isfinite, tests)) else None,
        "validation": statistics.fmean(validations),
    }


def run_means(results: list[Run], prefix: str = "") -> dict[str, Any]:
    name = prefix + results[0].metric
    return mean_scores([(run.validation[name], run.test[name]) for run in results])


def summary(model: str, results: list[Run]) -> dict[str, Any]:
    first = results[0]
    return {
        "model": model,
        "task": first.fitted.task,
        "metric": first.metric,
        **run_means(results),
        "constant": run_means(results, CONSTANT),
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


def lines(report: dict[str, Any]) -> Iterator[str]:
    """The summary that `train` prints."""
    metric = report["metric"]

    def number(value: float) -> str:
        if math.isnan(value):
            return "undefined"
        return f"{value:.4g}" if report["task"] == "regression" else f"{value:.1%}"

    def test(part: dict[str, Any]) -> str:
        spread = f" +/- {number(part['test_std'])} over {report['runs']} runs" if part["test_std"] else ""
        others = [
            f", {name} {number(v)}" for name, v in part.get("test_metrics", {}).items() if name != metric
        ]
        return f"test {metric.replace('_', ' ')} {number(part['test'])}{spread}{''.join(others)}"

    extra = f"validation {number(report['validation'])}, {report['seconds']:.1f} s"
    yield f"{report['model']} on {report['dataset']}: {test(report)} ({extra})"
    if "constant" in report:
        yield f"baseline of the best constant answer: {test(report['constant'])}"
    for baseline in (report.get("baseline", {}), *report.get("other_baselines", ())):
        if title := _BASELINES.get(baseline.get("model")):
            yield f"{title.format(**baseline)}: {test(baseline)}"
    classes = report.get("classes") or {}
    if untested := [repr(name) for name, counts in classes.items() if not counts["rows"]]:
        yield f"the test split has no row of {', '.join(untested[:8])}, so the score omits some classes"
    elif report.get("balanced_classes"):
        name, rare = min(classes.items(), key=lambda item: item[1]["rows"])
        yield (
            f"the classes are imbalanced, so each had equal weight; of the rarest, {name!r}, the model found "
            f"{rare['found']:,} of {rare['rows']:,} in the test split, with "
            f"{rare['false_alarms']:,} false positives"
        )
