"""Models that ignore the edges, scored by the same metric on the same split as the graph model."""

import dataclasses
from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit import datasets
from gnnkit.graph import Batch, Data, HeteroData
from gnnkit.ops import scatter
from gnnkit.training import CONSTANT, merit, objective_for

from ._recipes import Recipe
from ._report import mean_scores, run_means
from ._runs import Run, train_run, without_edges

_TREES, _MOST_ROWS = 200, 20_000  # rows for each tree of the forest, which bounds the time
_STAGES = (5, 10, 25, 50, 100, 200)  # the numbers of boosted trees that are compared


def for_nodes(
    data: Data, recipe: Recipe, results: list[Run], device: torch.device, title: str | None
) -> dict[str, Any]:
    """An MLP that is trained in the same way, or the constant if all the features come from the edges."""
    if data.encoder.get("structural"):
        return {"model": "constant", **run_means(results, CONSTANT)}
    fitted = results[0].fitted
    goal: Any = {"metric": fitted.metric, "balance_classes": bool(fitted.class_weights)}
    plain = dataclasses.replace(recipe, model="mlp", layers=2, use_weights=False, options=(), **goal)
    rows = without_edges(data)
    return {"model": "mlp", **run_means([train_run(rows, plain, r.seed, device, title) for r in results])}


def for_graphs(data: Batch, results: list[Run]) -> dict[str, Any]:
    """A random forest on one row of numbers for each graph."""
    rows, features = _graph_rows(data)
    scores = [_forest_scores(rows, data, run) for run in results]
    return {"model": "random forest", "features": features, **mean_scores(scores)}


def for_related(data: HeteroData, run: Run) -> dict[str, Any]:
    """Gradient boosting on the labelled row's own columns. The validation set chooses the number of trees."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    settings = {"max_iter": _STAGES[-1], "learning_rate": 0.05, "early_stopping": False, "random_state": 0}
    if run.fitted.classes is None:
        loss = "absolute_error" if run.metric == "mae" else "squared_error"
        trees = HistGradientBoostingRegressor(loss=loss, **settings)
        staged = trees.staged_predict
    else:
        weights = "balanced" if run.fitted.class_weights else None
        trees = HistGradientBoostingClassifier(class_weight=weights, **settings)
        staged = trees.staged_predict_proba
    x, train = _own_columns(data), data.train_mask.numpy()
    trees.fit(x[train], data.y.numpy()[train])

    def scores(mask: Tensor) -> list[float]:
        stages = enumerate(staged(x[mask.numpy()]), 1)
        return [_score(run, trees, guess, data.y[mask]) for count, guess in stages if count in _STAGES]

    both = zip(scores(data.val_mask), scores(data.test_mask), strict=True)
    best = max(both, key=lambda pair: merit(run.metric, pair[0]))
    return {"model": "gradient boosting", **mean_scores([best])}


def _score(run: Run, estimator: Any, guess: numpy.ndarray, y: Tensor) -> float:
    if run.fitted.classes is not None:  # scikit-learn has no column for a class that training lacks
        known, guess = guess, numpy.zeros((len(guess), len(run.fitted.classes)))
        guess[:, estimator.classes_] = known
    return objective_for(run.fitted.task).metrics(guess[0].size)[run.metric](torch.from_numpy(guess), y)


def _graph_rows(data: Batch) -> tuple[Any, str]:
    """A row for each graph, and what it holds."""
    if "smiles_column" in data.encoder:
        return datasets.fingerprints(data.smiles), "fingerprints and descriptors"
    sizes = data.ptr.diff().unsqueeze(1).float()
    if data.encoder["structural"]:  # those features come from the edges
        return sizes.numpy(), "the number of nodes"
    pooled = [
        scatter(data.x, data.batch, 0, dim_size=len(data), reduce=how) for how in ("sum", "mean", "max")
    ]
    return torch.cat([sizes, *pooled], 1).numpy(), "pooled node features"


def _forest_scores(rows: Any, data: Batch, run: Run) -> tuple[float, float]:
    """The validation and test scores, with the classes weighted as they were in `run`."""
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    train, is_class = data.train_mask.numpy(), run.fitted.task == "classification"
    options = {"random_state": run.seed % 2**32, "n_jobs": torch.get_num_threads()}
    options |= {"max_samples": _MOST_ROWS} if train.sum() > _MOST_ROWS else {}
    forest = (
        RandomForestClassifier(_TREES, **options)
        if is_class
        else RandomForestRegressor(_TREES, max_features=0.3, **options)
    )
    forest.fit(rows[train], data.y.numpy()[train])

    def score(mask: Tensor) -> float:
        guess = (forest.predict_proba if is_class else forest.predict)(rows[mask.numpy()])
        if run.fitted.class_weights:
            guess *= numpy.array(run.fitted.class_weights)[forest.classes_]
            guess /= guess.sum(1, keepdims=True)
        return _score(run, forest, guess, data.y[mask])

    return score(data.val_mask), score(data.test_mask)


def _own_columns(data: HeteroData) -> numpy.ndarray:
    """Each label's row, with its dates as ages. A date after the label's is missing."""
    fields, now = data.nodes[data.seed_type], data.seed_times.unsqueeze(1)
    moments = [
        fields[name][data.seed_ids].reshape(len(now), -1) for name in ("time", "dates") if name in fields
    ]
    ages = [(now - own).where((own < now) & own.isfinite(), torch.nan) for own in moments]
    x = torch.cat([fields["x"][data.seed_ids].double(), *ages], 1)
    # The column of zeros stands in for a table that has no features.
    return torch.cat([x[:, ~x[data.train_mask].isnan().all(0)], torch.zeros_like(now)], 1).numpy()
