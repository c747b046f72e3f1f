"""The baseline for related tables: gradient boosting on the columns of the row that is asked about."""

from typing import Any

import numpy
import torch

from gnnkit.graph import HeteroData
from gnnkit.training import Run, merit, objective_for


def own_columns(data: HeteroData) -> numpy.ndarray:
    """Each label's row, with its dates as ages. One that is still to come is missing."""
    fields, now = data.nodes[data.seed_type], data.seed_times.unsqueeze(1)
    moments = [
        fields[name][data.seed_ids].reshape(len(now), -1) for name in ("time", "dates") if name in fields
    ]
    ages = [(now - own).where((own < now) & own.isfinite(), torch.nan) for own in moments]
    x = torch.cat([fields["x"][data.seed_ids].double(), *ages], 1)
    return torch.cat([x[:, ~x[data.train_mask].isnan().all(0)], torch.zeros_like(now)], 1).numpy()


def baseline(data: HeteroData, results: list[Run]) -> dict[str, Any]:
    """Its number of trees is chosen on the validation split, as the model's epoch is."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    fitted, metric, x, y = results[0].fitted, results[0].metric, own_columns(data), data.y
    train, val, test = (data.globals[f"{split}_mask"].numpy() for split in ("train", "val", "test"))
    settings = {"max_iter": 200, "learning_rate": 0.05, "early_stopping": False, "random_state": 0}
    if fitted.classes is None:
        trees = HistGradientBoostingRegressor(
            loss="absolute_error" if metric == "mae" else "squared_error", **settings
        )
    else:
        trees = HistGradientBoostingClassifier(class_weight=fitted.class_weights and "balanced", **settings)
    trees.fit(x[train], y.numpy()[train])

    def scores(rows: numpy.ndarray) -> list[float]:
        stages = (
            trees.staged_predict(x[rows]) if fitted.classes is None else trees.staged_predict_proba(x[rows])
        )
        judge, found = objective_for(fitted.task).metrics(len(fitted.classes or [0]))[metric], []
        for number, values in enumerate(stages, 1):
            if number in (5, 10, 25, 50, 100, 200):
                full = torch.from_numpy(values)
                if fitted.classes is not None:  # training may lack a class
                    full = full.new_zeros(len(full), len(fitted.classes)).index_copy(
                        1, torch.from_numpy(trees.classes_), full
                    )
                found.append(judge(full, y[rows]))
        return found

    validation = scores(val)
    best = max(range(len(validation)), key=lambda stage: merit(metric, validation[stage]))
    return {
        "model": "gradient boosting",
        "test": scores(test)[best],
        "test_std": None,
        "validation": validation[best],
    }
