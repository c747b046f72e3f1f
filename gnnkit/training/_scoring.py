"""A model's loss and metrics on one split of its feed."""

from collections.abc import Collection

import torch
from torch import Tensor

from gnnkit.base import InputError, check_choice, evaluating

from ._data import about
from ._feeds import Feed

CONSTANT = "constant_"


def outputs_of(feed: Feed, split: str) -> tuple[Tensor, Tensor]:
    """The model's outputs for a split's labelled rows, and their labels."""
    with evaluating(feed.model):
        out, y = (torch.cat(parts) for parts in zip(*feed.steps(split), strict=True))
    return feed.group.joined(out), feed.group.joined(y)


def scores(feed: Feed, split: str, names: Collection[str] | None = None) -> dict[str, float]:
    return judged(feed, *outputs_of(feed, split), names)


def judged(feed: Feed, out: Tensor, y: Tensor, names: Collection[str] | None = None) -> dict[str, float]:
    """The loss, and the named metrics; or every metric, and then what the best constant scores in each.

    That score of a metric is named "constant_" and the metric's name.
    """
    objective = feed.objective
    predictions, labels = objective.predictions(out).cpu(), y.cpu()
    if feed.fitted.task == "classification":
        check_classes(feed, predictions.shape[1], labels)
    found, metrics = {"loss": float(objective.loss(out, y))}, objective.metrics(predictions[0].numel())
    for name in names or [*metrics, *(CONSTANT + name for name in metrics)]:
        metric = name.removeprefix(CONSTANT)
        if metric != "loss":
            check_choice("metric", metric, ("loss", *metrics))
            guess = predictions if name == metric else objective.constant(predictions, labels, metric)
            found[name] = metrics[metric](guess, labels)
    return found


def check_classes(feed: Feed, given: int, labels: Tensor) -> None:
    names = about(feed.data).get("classes")
    if labels.max() >= given:
        raise InputError(
            f"y has class {int(labels.max())}, but the model gives only {given} classes; give it one "
            "output for each class"
        )
    if names is not None and given > max(len(names), 2):
        raise InputError(
            f"the data has {len(names)} classes, but the model gives {given} outputs; give it one "
            "output for each class"
        )
