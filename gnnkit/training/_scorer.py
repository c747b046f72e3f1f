"""Score the splits of one data set in turn."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from gnnkit.distributed import join

from ._feed_choice import feed_for
from ._fitted import Fitted
from ._parts import is_part
from ._scoring import judged, outputs_of


def scorer(fitted: Fitted, data: Any) -> Callable[[str], Any]:
    """`evaluate` by split, with one pass over a large graph for all of them, and on one rank if it can."""
    feed = feed_for(fitted, data, fitted.task)

    def score(split: str) -> tuple[dict[str, float], Any]:
        out, y = outputs_of(feed, split)
        counts = (
            _counts(fitted, feed.objective.predictions(out), y) if fitted.task == "classification" else None
        )
        return judged(feed, out, y), counts

    return score if is_part(data) else lambda split: join().from_first(lambda: score(split))


def _counts(fitted: Fitted, chances: Tensor, y: Tensor) -> dict[str, dict[str, int]]:
    guess, names = chances.argmax(1), list(fitted.classes or ())
    parts = {"rows": y, "found": y[guess == y], "false_alarms": guess[guess != y]}
    counts = {key: part.long().bincount(minlength=chances.shape[1]).tolist() for key, part in parts.items()}
    names += range(len(names), chances.shape[1])
    return {str(names[n]): {key: own[n] for key, own in counts.items()} for n in range(chances.shape[1])}
