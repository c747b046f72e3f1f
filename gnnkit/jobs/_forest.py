"""The baseline for whole graphs: a random forest on a row of numbers for each, with no message passing."""

import dataclasses
from typing import Any

import numpy
import torch

from gnnkit import datasets
from gnnkit.graph import Batch
from gnnkit.ops import scatter
from gnnkit.training import Run, objective_for

_TREES, _MOST_ROWS = 200, 20_000  # rows for each tree, which bounds the time


def described(data: Batch) -> tuple[Any, str]:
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


def scored(rows: Any, data: Batch, run: Run) -> Run:
    """`run` with the forest's scores, by the same metric and with the same weights of the classes."""
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    fitted, train = run.fitted, data.train_mask.numpy()
    options = {"random_state": run.seed % 2**32, "n_jobs": torch.get_num_threads()}
    options |= {"max_samples": _MOST_ROWS} if train.sum() > _MOST_ROWS else {}
    is_class = fitted.task == "classification"
    forest = (
        RandomForestClassifier(_TREES, **options)
        if is_class
        else RandomForestRegressor(_TREES, max_features=0.3, **options)
    )
    forest.fit(rows[train], data.y.numpy()[train])

    def score(mask: torch.Tensor) -> dict[str, float]:
        if is_class:
            guess = numpy.zeros((int(mask.sum()), len(data.classes)))
            guess[:, forest.classes_] = forest.predict_proba(rows[mask.numpy()])
            for label, weight in enumerate(fitted.class_weights or ()):
                guess[:, label] *= weight
            guess /= guess.sum(1, keepdims=True)
        else:
            guess = forest.predict(rows[mask.numpy()])
        metric = objective_for(fitted.task).metrics(guess[0].size)[run.metric]
        return {run.metric: metric(torch.from_numpy(guess), data.y[mask])}

    return dataclasses.replace(run, validation=score(data.val_mask), test=score(data.test_mask))
