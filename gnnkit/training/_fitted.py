"""`Fitted`: a trained model with all that it takes to use it again."""

import dataclasses
from typing import Any

from torch import nn


@dataclasses.dataclass(repr=False)
class Fitted:
    """A trained model, with its history and how its data was prepared.

    `fit` returns it. Pass it to `evaluate`, `predict`, `predictor`, `importance`,
    `plot.history` or `gk.save`.

    Attributes:
        model: The model, with the weights of the best epoch, in evaluation mode.
        task: `"classification"`, `"multilabel"`, `"regression"`, `"link"` or `"forces"`.
        metric: The name of the validation score that chose the epoch.
        best_epoch: That epoch, counted from 1.
        history: A dict for each epoch, with `epoch`, `train_loss` and, if there is a validation split,
            `val_loss` and `val_<metric>`.
        classes: The class names, if the data had them.
        encoder: How the table columns became features, if the data was read from tables.
        normalize_features: Whether the rows of `x` are scaled to unit L1 norm.
        target_scale: `[means, deviations]` of the regression targets, if they were standardised. For forces,
            `target_scale[1][0]` is the factor on the model's output.
        use_weights: Whether the model gets `edges["weight"]` as its `edge_weight`.
        level: What the model predicts for: `"node"`, `"graph"` or `"link"`.
        dataset: The name of the data set, if the command line trained on one.
        fanout: The training fan-out, if there was one. A dict is kept as a list of its items.
        side: On a bipartite graph, 0 if the model predicts for the sources and 1 for the destinations.
        class_weights: Each class's weight in the loss, if the classes were balanced. Predicted probabilities
            then assume that all classes are equally common. To get them for the training split's proportions,
            divide by these weights and scale each row to sum to 1.
        constant_score: The validation score of the best constant prediction.
        seen: The rows of each split, as positions or as hashes of their ids. `splits_of` reads it.
        reference_energies: For forces, the energy that `predict` adds for each atom, by atomic number. They
            are fitted by least squares to the model's errors on the training energies, before the first epoch
            and again for the weights that are kept. `evaluate` may therefore give another energy error and
            loss than `history`. `gk.save` keeps them with the bare model too.
        energy_weight: For forces, the weight of the energy error in the loss.
        node_type: On a `gk.HeteroData`, the node type that the model predicts for.
        edge_type: On a `gk.HeteroData`, the edge type whose links the model predicts.
        time: The field of timestamps that sampling respects, if any.
        recent: Whether sampling takes the latest neighbours.
        inputs: The fields, such as `edge_attr`, that the model was trained with although its `forward` does
            not require them. Later data must have them too.
        uses_forward: Whether `fit` was given a `forward=` function. Later calls must pass it too.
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
    inputs: list[str] = dataclasses.field(default_factory=list)
    uses_forward: bool = False

    def __repr__(self) -> str:
        best = self.history[self.best_epoch - 1].get(f"val_{self.metric}") if self.history else None
        score = "" if best is None else f", val_{self.metric}={best:.4g}"
        score += "" if self.constant_score is None else f", constant_score={self.constant_score:.4g}"
        epochs = f"best_epoch={self.best_epoch} of {len(self.history)}"
        return f"Fitted({type(self.model).__name__}, task={self.task!r}, {epochs}{score})"
