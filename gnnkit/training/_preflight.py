"""Find mistakes in the splits, the model and the metric before the first epoch."""

import itertools
import math

import torch

from gnnkit.base import InputError, evaluating
from gnnkit.transforms import MASKS

from ._data import labelled_level
from ._feeds import Feed
from ._scoring import CONSTANT, check_classes, judged, scores


def check_splits(feed: Feed) -> None:
    y, fields = feed.labels("train"), labelled_level(feed.data)
    masks = {name: fields.get(name) for name in MASKS}
    given = [(name, mask) for name, mask in masks.items() if getattr(mask, "dtype", None) is torch.bool]
    for (one, first), (other, second) in itertools.combinations(given, 2):
        if first.shape == second.shape and (first & second).any():
            raise InputError(
                f"row {int((first & second).nonzero()[0, 0])} is in both {one} and {other}; keep it in one"
            )
    if feed.fitted.task == "classification" and len(y.unique()) == 1:
        raise InputError(
            f"every training row has class {int(y[0])}. Classes count from 0, and -1 means no label"
        )


def dry_run(feed: Feed) -> float | None:
    """Score the untrained model, which finds any mismatch with the labels and initialises lazy layers.

    It returns what the best constant answer scores on the validation split.
    """
    metric = feed.fitted.metric
    if feed.is_sampled:
        found = _dry_run_on_a_sample(feed)
    else:
        scores(feed, "train", [metric])
        found = scores(feed, "val", [metric, CONSTANT + metric]) if feed.has("val") else {}
    if found and math.isfinite(found["loss"]) and not math.isfinite(found[metric]):
        raise InputError(
            f"the validation labels are all the same, so {metric} is undefined; choose another metric"
        )
    return found.get(CONSTANT + metric)


def _dry_run_on_a_sample(feed: Feed) -> dict[str, float]:
    """One mini-batch shows the outputs' shape, and the labels alone decide the rest."""
    with evaluating(feed.model):
        out, y = map(feed.group.joined, next(feed.steps("train", True, 0)))
    judged(feed, out, y, [feed.fitted.metric])
    if feed.fitted.task == "classification":
        check_classes(feed, feed.objective.predictions(out).shape[1], feed.labels("train"))
    if not feed.has("val"):
        return {}
    y, names = feed.labels("val"), [feed.fitted.metric, CONSTANT + feed.fitted.metric]
    return judged(feed, out[:1].to(y.device).expand(len(y), *out.shape[1:]), y, names)
