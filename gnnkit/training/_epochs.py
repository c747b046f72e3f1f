"""`Epochs`: the state of one training run, and the step that advances it."""

import copy
import math
from typing import Any

import torch
from torch import nn

from gnnkit._errors import InputError
from gnnkit.layers import MessagePassing
from gnnkit.models._base import Model
from gnnkit.transforms import LinkSplit

from ._calling import unwrapped
from ._checkpoint import fingerprint
from ._feeds import Feed
from ._fitted import Fitted
from ._objectives import LOWER_IS_BETTER
from ._using import scores


class Epochs:
    def __init__(self, feed: Feed, fitted: Fitted, optimiser: torch.optim.Optimizer) -> None:
        self.feed, self.fitted, self.model, self.optimiser = feed, fitted, feed.model, optimiser
        self.validates = feed.has("val")
        self.best_weights: dict[str, Any] = {}

    def _rank(self, row: dict[str, float]) -> tuple[float, ...]:
        if not self.validates:
            return (row["epoch"],)
        score = row[f"val_{self.fitted.metric}"] * (-1 if self.fitted.metric in LOWER_IS_BETTER else 1)
        return tuple(-math.inf if math.isnan(value) else value for value in (score, -row["val_loss"]))

    def epoch(self) -> None:
        fitted, losses, rows = self.fitted, [], 0
        self.model.train()
        with torch.enable_grad():
            for out, y in self.feed.steps("train", training=True):
                loss = self.feed.objective.loss(out, y)
                self.optimiser.zero_grad()
                loss.backward()
                self.optimiser.step()
                losses.append(loss.detach() * len(y))
                rows += len(y)
        row = {"epoch": len(fitted.history) + 1, "train_loss": float(torch.stack(losses).sum()) / rows}
        if not math.isfinite(row["train_loss"]):
            raise InputError(
                f"the training loss is {row['train_loss']} in epoch {row['epoch']}. Look for NaN or huge "
                "values in the features, or lower the learning rate"
            )
        if self.validates:
            row |= {f"val_{name}": value for name, value in scores(self.feed, "val", [fitted.metric]).items()}
        fitted.history.append(row)
        if not fitted.best_epoch or self._rank(row) > self._rank(fitted.history[fitted.best_epoch - 1]):
            fitted.best_epoch, self.best_weights = len(fitted.history), copy.deepcopy(self.model.state_dict())

    def identity(self) -> dict[str, Any]:
        """What a run has to share with the one that it continues."""
        data, fitted = self.feed.data, self.fitted
        # Only what a later torch or gnnkit will describe in the same way.
        settings = ("lr", "weight_decay", "betas", "momentum")
        groups = [[group.get(name) for name in settings] for group in self.optimiser.param_groups]
        shapes = {name: list(getattr(value, "shape", ())) for name, value in self.model.state_dict().items()}
        return {
            "data set": fingerprint(list(data) if isinstance(data, LinkSplit) else [data]),
            "model": [shapes, _settings(unwrapped(self.model))],
            "optimiser": [type(self.optimiser).__name__, repr(groups)],
            "task or metric": [fitted.task, fitted.metric, fitted.target_scale is None],
        }

    def state(self) -> dict[str, Any]:
        return {
            "weights": dict(self.model.state_dict()),
            "best_weights": dict(self.best_weights),
            "optimiser": self.optimiser.state_dict(),
            "history": self.fitted.history,
            "best_epoch": self.fitted.best_epoch,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.model.load_state_dict(state["weights"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.best_weights = state["best_weights"]
        self.fitted.history, self.fitted.best_epoch = state["history"], state["best_epoch"]


def _settings(value: Any) -> Any:
    """What a model was built with. Of a user's own, only its parts and their usual options show."""
    if isinstance(value, Model):
        args, keywords = value._arguments
        return [type(value).__name__, _settings(args), _settings(sorted(keywords.items()))]
    if isinstance(value, nn.Module):
        options = [getattr(value, name, None) for name in ("p", "dropout", "aggr", "K", "alpha")]
        plain = [option for option in options if isinstance(option, (int, float, str))]
        parts = [] if isinstance(value, MessagePassing) else list(value.children())
        return [type(value).__name__, plain, _settings(parts)]
    if isinstance(value, (list, tuple, dict)):
        return [_settings(item) for item in (value.items() if isinstance(value, dict) else value)]
    return getattr(value, "__name__", "") if callable(value) else str(value)
