"""For each task: which rows have a label, the loss, the predictions and the metrics."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from gnnkit.base import InputError, describe

Metric = Callable[[Tensor, Tensor], float]  # of predictions and labels, both on the CPU
# Classes are imbalanced if one has this share of the rows, or so many times the rows of another.
_LARGE_SHARE, _LARGE_RATIO = 0.7, 5


def merit(metric: str, score: float) -> float:
    """The score, with the sign that makes more of it better."""
    return -score if metric.endswith(("loss", "rmse", "mae")) else score


def _like(labels: Tensor, out: Tensor) -> Tensor:
    """Labels in float64 are still on the CPU if the model's device has none."""
    return labels.to(out.dtype).to(out.device)


def _ranking(name: str) -> Metric:
    """The mean of a score over the columns that have both outcomes, or NaN if none has."""

    def metric(chances: Tensor, labels: Tensor) -> float:
        from sklearn import metrics

        if not chances.isfinite().all():
            return math.nan
        columns = zip(chances.reshape(len(labels), -1).T, labels.reshape(len(labels), -1).T, strict=True)
        known = [(label[label >= 0].numpy(), chance[label >= 0].numpy()) for chance, label in columns]
        scores = [getattr(metrics, name)(*pair) for pair in known if 0 < pair[0].sum() < len(pair[0])]
        return float(sum(scores) / len(scores)) if scores else math.nan

    return metric


def _macro_f1(chances: Tensor, labels: Tensor) -> float:
    from sklearn.metrics import f1_score

    if not chances.isfinite().all():
        return math.nan
    return float(f1_score(labels.numpy(), chances.argmax(1).numpy(), average="macro", zero_division=0))


def _accuracy(chances: Tensor, labels: Tensor) -> float:
    return int((chances.argmax(1) == labels).sum()) / len(labels) if chances.isfinite().all() else math.nan


def _balanced_accuracy(chances: Tensor, labels: Tensor) -> float:
    """The mean recall of the classes that occur."""
    if not chances.isfinite().all() or labels.min() == labels.max():
        return math.nan
    found = labels[chances.argmax(1) == labels].long().bincount(minlength=chances.shape[1])
    return float((found.double() / labels.long().bincount(minlength=chances.shape[1])).nanmean())


_AUC, _AP = _ranking("roc_auc_score"), _ranking("average_precision_score")


class Objective:
    """`out` is a model's output for some rows and `y` their labels."""

    usual: str  # the metric that chooses an epoch

    def labelled(self, y: Tensor) -> Tensor:
        known = ~y.isnan() if y.is_floating_point() else y >= 0
        return known if known.dim() == 1 else known.flatten(1).any(1)

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        raise NotImplementedError

    def terms(self, y: Tensor) -> int:
        """How many values the loss is a mean of."""
        return int(self.labelled(y.flatten()).sum())

    def predictions(self, out: Tensor) -> Tensor:
        raise NotImplementedError

    def metrics(self, columns: int) -> dict[str, Metric]:
        """Those that apply to predictions with so many columns."""
        raise NotImplementedError

    def constant(self, predictions: Tensor, y: Tensor, metric: str) -> Tensor:
        """The predictions, the same for every row, that score best."""
        return torch.zeros_like(predictions)

    def _shaped(self, out: Tensor, y: Tensor) -> Tensor:
        """`out` in the shape of `y`, which broadcasting would otherwise get wrong in silence."""
        if out.numel() != y.numel():
            raise InputError(
                f"the model gives {list(out.shape[1:])} for each row, but y has {list(y.shape[1:])}; give "
                "it one output for each column of y"
            )
        return out.reshape(y.shape)


def class_logits(out: Tensor) -> Tensor:
    if out.dim() > 2:
        raise InputError(f"the model gives shape {list(out.shape)}; expected a logit for each class")
    out = out.unsqueeze(1) if out.dim() == 1 else out
    return F.pad(out, (1, 0)) if out.shape[1] == 1 else out  # one logit is that of class 1


class Classification(Objective):
    usual = "accuracy"

    def __init__(self, weights: list[float] | None = None) -> None:
        self.weights = weights

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        logits = class_logits(out)
        if self.weights is None:
            return F.cross_entropy(logits, y.long())
        weights = logits.new_tensor(self.weights + [1.0] * (logits.shape[1] - len(self.weights)))
        # Torch's own mean divides by the weights of the rows at hand, so mini-batches would not add up.
        return F.cross_entropy(logits, y.long(), weights, reduction="sum") / len(y)

    def constant(self, predictions: Tensor, y: Tensor, metric: str) -> Tensor:
        return y.long().bincount(minlength=predictions.shape[1]).to(predictions.dtype).expand_as(predictions)

    def predictions(self, out: Tensor) -> Tensor:
        return class_logits(out).softmax(1)

    def metrics(self, columns: int) -> dict[str, Metric]:
        found: dict[str, Metric] = {
            "accuracy": _accuracy,
            "balanced_accuracy": _balanced_accuracy,
            "macro_f1": _macro_f1,
        }
        binary: dict[str, Metric] = {"auc": lambda p, y: _AUC(p[:, 1], y), "ap": lambda p, y: _AP(p[:, 1], y)}
        return {**found, **binary} if columns == 2 else found


class Multilabel(Objective):
    usual = "auc"

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        known = y >= 0
        return F.binary_cross_entropy_with_logits(self._shaped(out, y)[known], _like(y[known], out))

    def terms(self, y: Tensor) -> int:
        return int((y >= 0).sum())

    def predictions(self, out: Tensor) -> Tensor:
        return out.sigmoid()

    def metrics(self, columns: int) -> dict[str, Metric]:
        return {"auc": _AUC, "ap": _AP}


class Regression(Objective):
    usual = "rmse"

    def __init__(self, scale: list[list[float]] | None = None) -> None:
        self.scale = scale

    def _affine(self, like: Tensor) -> Any:
        return (0, 1) if self.scale is None else like.new_tensor(self.scale)

    def labelled(self, y: Tensor) -> Tensor:
        return super().labelled(y if y.is_floating_point() else y.float())  # -1 is a value here

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        y = y if y.is_floating_point() else y.to(out.dtype)
        (mean, deviation), known = self._affine(y), ~y.isnan()
        return F.mse_loss(self._shaped(out, y)[known], _like(((y - mean) / deviation)[known], out))

    def predictions(self, out: Tensor) -> Tensor:
        if self.scale and any(
            abs(mean) > 1e3 * deviation for mean, deviation in zip(*self.scale, strict=True)
        ):
            out = out.cpu().double()  # float32 would round away much of the variation
        mean, deviation = self._affine(out)
        values = out * deviation + mean
        return values.squeeze(-1) if out.dim() > 1 else values

    def constant(self, predictions: Tensor, y: Tensor, metric: str) -> Tensor:
        y = y.double()
        return (y.nanmedian(0).values if metric == "mae" else y.nanmean(0)).expand_as(y)

    def metrics(self, columns: int) -> dict[str, Metric]:
        def errors(p: Tensor, y: Tensor) -> Tensor:
            return (p.reshape(y.shape).double() - y)[~y.isnan()]

        def r2(p: Tensor, y: Tensor) -> float:
            return float(1 - errors(p, y).square().sum() / (y - y.double().nanmean(0)).square().nansum())

        return {
            "rmse": lambda p, y: float(errors(p, y).square().mean().sqrt()),
            "mae": lambda p, y: float(errors(p, y).abs().mean()),
            "r2": r2,
        }


class Forces(Objective):
    """There is a row for each atom: its force (3 columns) and its structure's energy.

    `y` has two more columns: the number of atoms in that structure, and the atom's place among them.
    """

    usual = "force_mae"

    def __init__(self, energy_weight: float | None = None) -> None:
        self.energy_weight = 1.0 if energy_weight is None else energy_weight

    def labelled(self, y: Tensor) -> Tensor:
        return super().labelled(y[:, :4])

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        # Not squared, so that a few strained structures do not take over a step.
        errors = (out - y[:, :4]).masked_fill(y[:, :4].isnan(), 0)
        return (errors[:, :3].norm(dim=1) + self.energy_weight * errors[:, 3].abs() / y[:, 4]).mean()

    def terms(self, y: Tensor) -> int:
        return len(y)

    def predictions(self, out: Tensor) -> Tensor:
        return out

    def constant(self, predictions: Tensor, y: Tensor, metric: str) -> Tensor:
        labels = y[:, :3] if metric.startswith("force") else y[first_atoms(y), 3]
        return (labels.nanmedian() if metric.endswith("mae") else labels.nanmean()).expand_as(predictions)

    def metrics(self, columns: int) -> dict[str, Metric]:
        def force(p: Tensor, y: Tensor) -> Tensor:
            return (p[:, :3] - y[:, :3])[~y[:, :3].isnan()]

        def energy(p: Tensor, y: Tensor) -> Tensor:
            return (p[:, 3] - y[:, 3])[first_atoms(y) & ~y[:, 3].isnan()]

        return {
            "force_mae": lambda p, y: float(force(p, y).abs().mean()),
            "force_rmse": lambda p, y: float(force(p, y).square().mean().sqrt()),
            "energy_mae": lambda p, y: float(energy(p, y).abs().mean()),
            "energy_rmse": lambda p, y: float(energy(p, y).square().mean().sqrt()),
        }


def first_atoms(y: Tensor) -> Tensor:
    return y[:, 5] == 0


TASKS = ("classification", "multilabel", "regression", "link", "forces")


def objective_for(
    task: str,
    scale: list[list[float]] | None = None,
    weights: list[float] | None = None,
    energy_weight: float | None = None,
) -> Objective:
    if task == "forces":
        return Forces(energy_weight)
    if task == "regression":
        return Regression(scale)
    return Classification(weights) if task == "classification" else Multilabel()


def task_of(y: Tensor, task: str | None) -> str:
    """The task that labels imply, or `task` once it is known to fit them."""
    task = task or (
        "regression" if y.is_floating_point() else "multilabel" if y.dim() > 1 else "classification"
    )
    if task == "classification" and (y.is_floating_point() or y.dim() != 1):
        raise InputError(f"y is {describe(y)}; classification needs one integer for each row, or -1 for none")
    if task == "multilabel" and ((y != 0) & (y != 1) & (y >= 0)).any():
        raise InputError("y has values above 1; a multilabel task needs 0, 1, or -1 where unknown")
    if task == "regression" and y.isinf().any():
        raise InputError("y has an infinite value; mark an unknown one with NaN")
    return task


def is_uneven(y: Tensor) -> bool:
    """Whether a model could score a good accuracy and never find some class, a few stray rows aside."""
    sizes = y.unique(return_counts=True)[1]
    sizes = sizes[sizes >= min(10, len(y) / 100, int(sizes.max()))]
    return bool(sizes.max() >= _LARGE_SHARE * len(y) or sizes.max() >= _LARGE_RATIO * sizes.min())


def class_weights(y: Tensor) -> list[float]:
    """The weights, 1 on average over the rows, that give each class an equal share of the loss."""
    sizes = y.long().cpu().bincount().double()
    return torch.where(sizes > 0, len(y) / (sizes.count_nonzero() * sizes), 1).tolist()
