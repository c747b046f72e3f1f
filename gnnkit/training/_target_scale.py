"""Whether regression targets are standardised, and by what."""

import torch

from gnnkit.base import evaluating

from ._feeds import Feed
from ._scoring import judged


def target_scale(feed: Feed, asked: bool | None) -> list[list[float]] | None:
    """``[means, deviations]`` of the training targets, or None to learn them as they are."""
    if asked is not None and not asked:
        return None
    y = feed.labels("train").cpu().double()
    y = y.reshape(len(y), -1)
    mean = y.nanmean(0).nan_to_num(0)
    deviation = (y - mean).square().nanmean(0).sqrt().nan_to_num(0)
    deviation = deviation.masked_fill(deviation == 0, 1)
    size = mean.hypot(deviation)
    # A new network gives values near 1, and Adam's steps are too short for these, or too coarse.
    is_far = (deviation < 0.05) | (size > 300) | (mean.abs() > 5 * deviation)
    if asked or (is_far.any() and not _is_in_their_units(feed, float(size.max()), float(deviation.max()))):
        return [mean.tolist(), deviation.tolist()]
    return None


def _is_in_their_units(feed: Feed, size: float, deviation: float) -> bool:
    """Whether the model already gives such values, as one does that is trained or scales its own output."""
    with evaluating(feed.model):
        out, y = map(feed.group.joined, next(feed.steps("train")))
    is_close = judged(feed, out, y, ["rmse"])["rmse"] <= 3 * deviation
    return is_close and float(torch.linalg.vector_norm(out, torch.inf)) >= size / 10
