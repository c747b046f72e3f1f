"""A model's loss and metrics on one split of its feed."""

from collections.abc import Collection

import torch
from torch import Tensor

from gnnkit._errors import InputError, check_choice

from ._calling import evaluating
from ._data import about
from ._feeds import Feed


def scores(feed: Feed, split: str, names: Collection[str] | None = None) -> dict[str, float]:
    """The loss, and the named metrics or all."""
    with evaluating(feed.model):
        out, y = (torch.cat(parts) for parts in zip(*feed.steps(split), strict=True))
    return judged(feed, feed.group.joined(out), feed.group.joined(y), names)


def judged(feed: Feed, out: Tensor, y: Tensor, names: Collection[str] | None) -> dict[str, float]:
    predictions, labels = feed.objective.predictions(out).cpu(), y.cpu()
    if feed.fitted.task == "classification":
        check_classes(feed, predictions.shape[1], labels)
    loss, metrics = float(feed.objective.loss(out, y)), feed.objective.metrics(predictions[0].numel())
    for name in names or ():
        check_choice("metric", name, ("loss", *metrics))
    found = {
        name: metric(predictions, labels)
        for name, metric in metrics.items()
        if names is None or name in names
    }
    return {"loss": loss, **found}


def check_classes(feed: Feed, given: int, labels: Tensor) -> None:
    names = about(feed.data).get("classes")
    if labels.max() >= given:
        raise InputError(f"y has class {int(labels.max())}, but the model gives only {given} classes")
    if names is not None and given > max(len(names), 2):
        raise InputError(f"the data has {len(names)} classes, but the model gives {given} outputs")
