"""The job of learning to recommend links from an edge table."""

import dataclasses
import itertools
import statistics
from typing import Any, cast

import torch
from torch import Tensor

from gnnkit.base import InputError, check_choice
from gnnkit.datasets import DIALECT, read_links
from gnnkit.models import LightGCN
from gnnkit.training import CUTOFF, Exam, LinkGraph, ranking_metric

from ._links_encoder import edge_source, encoder_of, model_rows
from ._recommender import LinkRecipe, fit_recommender
from ._report import Outcome, mean_scores
from ._request import TRAINING, Request

MODEL = "lightgcn"
_READING = ("source_column", "destination_column", "link_column", "split_column", "time_column", *DIALECT)
_MOST_SOURCES = {"validation": 2_000, "test": 10_000}
_BASELINES = {"most-popular": LinkGraph.by_popularity, "common-neighbours": LinkGraph.by_common_neighbours}
_ALL = ".all"  # ends the name of the checkpoint of a fit on all links
Scores = dict[str, float]


class _Stage:
    """The validation or test links (`exam`), and the earlier links from which they are ranked (`known`)."""

    def __init__(self, whole: LinkGraph, parts: Tensor, name: str, request: Request, label: str) -> None:
        part = 1 + list(_MOST_SOURCES).index(name)
        self.known, self.numbers = _among(whole, parts < part)
        held = torch.stack(
            [own[ends] for own, ends in zip(self.numbers, whole.links[:, parts == part], strict=True)]
        )
        seen, total = held[:, (held >= 0).all(0)], held.shape[1]
        if not seen.numel():
            raise InputError(
                f"{label}: each of the {total:,} {name} links has a source or destination with no earlier "
                "link, so none can be scored; add rows, or split at random with time_column=none or "
                "split_column=none"
            )
        self.exam = exam = Exam(self.known, seen, _MOST_SOURCES[name], request.seed)
        unseen = total - seen.shape[1]
        self.facts = {"links": total, "unseen": unseen, "sources": len(exam.sources)}
        sampled = f", sampled from {exam.num_sources:,}" * (exam.num_sources > len(exam.sources))
        request.voice.note(
            f"the {name} scores are means over {len(exam.sources):,} sources{sampled}"
            + f"; they leave out {unseen:,} of the {total:,} links, for a new source or destination"
            * bool(unseen)
        )


def _among(whole: LinkGraph, chosen: Tensor) -> tuple[LinkGraph, tuple[Tensor, Tensor]]:
    return LinkGraph(whole.links[:, chosen], whole.sizes, whole.kind).compacted()


def train(request: Request) -> Outcome:
    settings = [name for name in TRAINING if name not in ("dropout", "fanout")]
    options = ["edges", "task", "model", "directed", "bipartite", *_READING, *settings]
    request.allow(options, "for recommending, which learns from the links of edges= alone")
    check_choice("model=", request.model or MODEL, (MODEL,))
    check_choice("task=", request.reading.get("task", "link"), ("link",))
    label, device = edge_source(request), torch.device(request.device)
    recipe = LinkRecipe(**{**request.settings(), "metric": ranking_metric(request.metric)})
    reading = {name: value for name, value in request.reading.items() if name != "task"}
    table, split = read_links(request.edges, request.seed, **reading)
    request.voice.note(*table.assumptions)
    whole = LinkGraph(torch.from_numpy(table.links), (len(table.ids[0]), len(table.ids[1])), table.kind)
    parts = torch.from_numpy(split.parts)
    val, test = (_Stage(whole, parts, name, request, label) for name in _MOST_SOURCES)
    runs = [_run(val, test, recipe, request, run) for run in range(request.runs)]
    results = [result for result, _ in runs]
    names = list(_BASELINES)[: 1 if table.kind == "bipartite" else None]
    baselines = [_baseline(name, val, test, recipe.metric) for name in names]

    best, history = max(runs, key=lambda run: run[0]["validation"])
    known, numbers = _among(whole, parts <= 2)
    again, title = dataclasses.replace(recipe, epochs=best["best_epoch"]), request.voice.title("all links")
    file = request.checkpoint_of(results.index(best), _ALL)
    last = fit_recommender(known, None, again, best["seed"], device, title, file, request.resume)
    request.voice.note(
        f"after scoring, the model was retrained on all {known.links.shape[1]:,} links up to the best epoch, "
        f"{again.epochs}, so that it knows the latest sources and destinations"
    )
    ids = [[*itertools.compress(table.ids[side], (numbers[side] >= 0).tolist())] for side in (0, 1)]
    fitted = dataclasses.replace(last, history=history, encoder=encoder_of(table.kind, table.columns, ids))
    sizes = {"train": {"links": val.known.links.shape[1]}, "validation": val.facts, "test": test.facts}
    report = {"dataset": label, "model": MODEL, "task": "link", "metric": recipe.metric, **_means(results)}
    report |= {"baseline": baselines[0], "other_baselines": baselines[1:]}
    report |= {"split": {"by": split.how, **sizes}, "runs": len(results), "results": results}
    files = [request.checkpoint_of(run, ending) for run in range(request.runs) for ending in ("", _ALL)]
    return Outcome(fitted, report, [*filter(None, files)])


def _run(
    val: _Stage, test: _Stage, recipe: LinkRecipe, request: Request, run: int
) -> tuple[dict[str, Any], list[Scores]]:
    """One run's result and history. For the test, validation links join the graph as new rows do."""
    seed, title = request.seed + run, request.title_of(run)
    device, file = torch.device(request.device), request.checkpoint_of(run)
    fitted = fit_recommender(val.known, val.exam, recipe, seed, device, title, file, request.resume)
    places = [old[new >= 0] for old, new in zip(val.numbers, test.numbers, strict=True)]
    rows = model_rows(places, val.known.sizes[0], val.known.kind)
    scores = test.exam.scores(
        test.known.by_model(cast(LightGCN, fitted.model), rows), _metrics(recipe.metric)
    )
    validation = fitted.history[fitted.best_epoch - 1][f"val_{recipe.metric}"]
    result = {"seed": seed, "best_epoch": fitted.best_epoch, **_scored(validation, scores, recipe.metric)}
    return result, fitted.history


def _baseline(name: str, val: _Stage, test: _Stage, metric: str) -> dict[str, Any]:
    first, second = (own.exam.scores(_BASELINES[name](own.known), _metrics(metric)) for own in (val, test))
    return {"model": name, **_scored(first[metric], second, metric), "test_std": None}


def _metrics(chosen: str) -> list[str]:
    cutoffs = dict.fromkeys([chosen.partition("@")[2] or str(CUTOFF), str(CUTOFF)])
    return [*(f"{name}@{k}" for k in cutoffs for name in ("recall", "ndcg")), "auc"]


def _scored(validation: float, test: Scores, metric: str) -> dict[str, Any]:
    return {"validation": validation, "test": test[metric], "test_metrics": test}


def _means(results: list[dict[str, Any]]) -> dict[str, Any]:
    metrics = [run["test_metrics"] for run in results]
    means = {name: statistics.fmean(own[name] for own in metrics) for name in metrics[0]}
    return {**mean_scores([(run["validation"], run["test"]) for run in results]), "test_metrics": means}
