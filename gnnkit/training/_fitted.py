"""`Fitted`: a trained model with all that it takes to use it again."""

import dataclasses
from typing import Any

from torch import nn


@dataclasses.dataclass(repr=False)
class Fitted:
    """What `fit` returns, and what `evaluate`, `predict` and `gnnkit.save` take.

    Attributes:
        model: The model, with the weights of the best epoch, in evaluation mode.
        task: "classification", "multilabel", "regression", "link" or "forces".
        metric: The validation score that chose the epoch.
        best_epoch: That epoch, counted from 1.
        history: For each epoch: "epoch", "train_loss" and, if there is a validation split,
            "val_loss" and "val_" followed by the metric.
        classes: The class names, if the data had them.
        encoder: How the data's columns became features, if it came from `datasets.read_graph`.
        normalize_features: Whether the model takes rows of x that are scaled to unit L1 norm.
        target_scale: The means and deviations by which regression targets were standardised.
        use_weights: Whether the model is given ``edges["weight"]`` as its ``edge_weight``.
        level: What the model predicts for: "node", "graph" or "link".
        dataset: The name of the data set, if the command line trained on one.
        fanout: The fan-out with which it was trained, if it was sampled. A dict is kept as its items.
        side: For the nodes of a bipartite graph: 0 if it predicts for the sources, 1 for the destinations.
        class_weights: The weight of each class in the loss, if they were balanced.
        constant_score: What the best constant answer scores on the validation split.
        seen: Which rows were in each split, for `splits_of`.
        reference_energies: For forces: the energy that each atom adds to the model's, by atomic number.
        energy_weight: For forces: the weight of the energies in the loss.
        node_type, edge_type: On a `HeteroData`: the nodes or the links that it predicts for.
        time: The field of times that its samples keep to, if any.
        recent: Whether they take the latest neighbours.
    """

    model: nn.Module
    task: str
    metric: str
    best_epoch: int = 0
    history: list[dict[str, float]] = dataclasses.field(default_factory=list)
    classes: list[Any] | None = None
    encoder: dict[str, Any] | None = None
    normalize_features: bool = False
    target_scale: list[list[float]] | None = None
    use_weights: bool = False
    level: str | None = None
    dataset: str | None = None
    fanout: list[Any] | None = None
    side: int | None = None
    class_weights: list[float] | None = None
    constant_score: float | None = None
    seen: dict[str, Any] | None = None
    reference_energies: dict[int, float] | None = None
    energy_weight: float | None = None
    node_type: str | None = None
    edge_type: tuple[str, str, str] | None = None
    time: str | None = None
    recent: bool = False

    def __repr__(self) -> str:
        best = self.history[self.best_epoch - 1].get(f"val_{self.metric}") if self.history else None
        score = "" if best is None else f", val_{self.metric}={best:.4g}"
        score += "" if self.constant_score is None else f", constant_score={self.constant_score:.4g}"
        epochs = f"best_epoch={self.best_epoch} of {len(self.history)}"
        return f"Fitted({type(self.model).__name__}, task={self.task!r}, {epochs}{score})"
