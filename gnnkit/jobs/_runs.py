"""One seeded run of a recipe, from the split to the test scores."""

import dataclasses
from pathlib import Path
from typing import Any

import torch

from gnnkit import transforms
from gnnkit.distributed import join
from gnnkit.graph import Batch, Data, Graph
from gnnkit.training import (
    Fitted,
    about,
    fit,
    labelled_level,
    labels_of,
    merit,
    objective_for,
    progress_bar,
    scorer,
    seeded,
    task_of,
)

from ._recipes import Recipe

FOLDS = 10


@dataclasses.dataclass
class Run:
    seed: int
    fitted: Fitted
    metric: str  # the one that is reported, which need not be the one that chose the epoch
    weight_decay: float
    validation: dict[str, float]
    test: dict[str, float]
    classes: dict[str, dict[str, int]] | None  # of each: its test rows, those found, and false alarms


def _split(data: Data, recipe: Recipe, seed: int) -> Any:
    if recipe.model == "gae":
        # Its authors reconstruct A + I, and weigh the edges equally with all other pairs together.
        # Each repeat of the edges brings as many more samples of those pairs.
        split, loops = (
            transforms.split_links(data, seed=seed),
            torch.arange(data.graph.num_nodes).expand(2, -1),
        )
        split.train.pairs = torch.cat([split.train.graph.edge_index, loops], 1).repeat(1, 3)
        split.train.labels = torch.ones(split.train.pairs.shape[1])
        return split
    if "train_mask" in labelled_level(data):
        return data
    if isinstance(data, Batch):  # ten seeds in a row are one cross-validation
        return transforms.split_graphs(data, folds=FOLDS, fold=seed % FOLDS, seed=seed // FOLDS)
    return transforms.split_nodes(data, seed=seed)


def _outputs(data: Data) -> int:
    y = labels_of(data)
    if task_of(y, None) != "classification":
        return y.shape[1:].numel()
    own = max(len(about(data).get("classes") or ()), int(y.max()) + 1 if len(y) else 0, 2)
    return max(join().gather(own))  # a part may lack some classes


def without_edges(data: Data) -> Data:
    """The rows that have labels, which on a bipartite graph are those of one side."""
    nodes = dict(labelled_level(data))
    return Data(Graph(torch.zeros(2, 0, dtype=torch.int64), len(nodes["y"])), nodes, None, data.globals)


def train_run(
    data: Data,
    recipe: Recipe,
    seed: int,
    device: torch.device,
    title: str | None = None,
    files: list[Path] | None = None,
    resume: bool = False,
) -> Run:
    """Train once, with one of `files` for each weight decay. The test labels are read only at the end."""
    parts, tried = _split(data, recipe, seed), []
    for position, decay in enumerate(recipe.weight_decays):
        with seeded(seed, device):
            model = recipe.build(data, 0 if recipe.model == "gae" else _outputs(data)).to(device)
        with progress_bar(title is not None and not join().rank, recipe.epochs, title or "") as report:
            fitted = fit(
                model, parts, epochs=recipe.epochs, patience=recipe.patience, metric=recipe.metric,
                optimizer=lambda model, decay=decay: recipe.optimiser(model, decay),  # type: ignore[misc]
                batch_size=recipe.batch_size, fanout=recipe.fanout,
                normalize_features=recipe.normalize_features,
                standardize_targets=True, use_weights=recipe.use_weights,
                balance_classes=recipe.balance_classes,
                seed=seed, progress=report,
                checkpoint=files[position] if files else None, resume=resume,
            )  # fmt: skip
        score = scorer(fitted, parts)
        tried.append((fitted, decay, score("val")[0], score))
    usual = "balanced_accuracy" if fitted.class_weights else objective_for(fitted.task).usual
    metric = usual if fitted.metric == "loss" else fitted.metric
    fitted, decay, validation, score = max(tried, key=lambda t: (merit(metric, t[2][metric]), -t[2]["loss"]))
    return Run(seed, fitted, metric, decay, validation, *score("test"))
