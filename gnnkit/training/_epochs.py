"""`Epochs`: the state of one training run, and the step that advances it."""

import contextlib
import copy
import math
from typing import Any

import torch
from torch import nn

from gnnkit.base import InputError
from gnnkit.layers import MessagePassing
from gnnkit.models import Model, unwrapped

from ._averaging import Average
from ._checkpoint import CLASS_WEIGHTS
from ._feeds import Feed
from ._fitted import Fitted
from ._objectives import merit
from ._parallel import Replicas
from ._scoring import scores


class Epochs:
    def __init__(
        self, feed: Feed, fitted: Fitted, optimiser: torch.optim.Optimizer, averages: bool = False
    ) -> None:
        self.feed, self.fitted, self.model, self.optimiser = feed, fitted, feed.model, optimiser
        self.validates = feed.has("val")
        self.best_weights: dict[str, Any] = {}
        self.replicas: Replicas | None = None
        self.averages = averages
        if feed.group.size > 1:
            feed.group.check_same(self.identity())
            self.replicas = Replicas(feed)
        self.average = Average(self.model) if averages else None

    def _rank(self, row: dict[str, float]) -> tuple[float, ...]:
        if not self.validates:
            return (row["epoch"],)
        score = merit(self.fitted.metric, row[f"val_{self.fitted.metric}"])
        return tuple(-math.inf if math.isnan(value) else value for value in (score, -row["val_loss"]))

    def _train(self, drawn: Any) -> float:
        """One pass over the training split, and its mean loss."""
        objective, losses, rows = self.feed.objective, [], 0
        self.model.train()
        with torch.enable_grad():
            for out, y in self.feed.steps("train", True, drawn):
                own = out[:0].sum() if self.replicas and not objective.terms(y) else objective.loss(out, y)
                tracked, loss, count = self.replicas.pooled(own, y) if self.replicas else (own, own, len(y))
                self.optimiser.zero_grad()
                tracked.backward()
                self.optimiser.step()
                if self.average:
                    self.average.update()
                losses.append(loss.detach() * count)
                rows += count
        return float(torch.stack(losses).sum()) / rows

    def epoch(self) -> None:
        fitted, group = self.fitted, self.feed.group
        number, drawn = len(fitted.history) + 1, group.from_first(self.feed.draw)
        with self.replicas.epoch(number) if self.replicas else contextlib.nullcontext():
            row = {"epoch": number, "train_loss": self._train(drawn)}
        if not math.isfinite(row["train_loss"]):
            raise InputError(
                f"the training loss is {row['train_loss']} in epoch {row['epoch']}. Look for NaN or huge "
                "values in the features, or lower the learning rate"
            )
        with self.average.applied() if self.average else contextlib.nullcontext():
            self._judge(row)

    def _judge(self, row: dict[str, float]) -> None:
        """Validate the model's weights, and keep them if they are the best so far."""
        fitted, group = self.fitted, self.feed.group
        if self.validates:
            row |= {f"val_{name}": value for name, value in scores(self.feed, "val", [fitted.metric]).items()}
        # Other processors may round otherwise, and all must stop at the same epoch.
        row = group.from_first(lambda: row)
        fitted.history.append(row)
        if not fitted.best_epoch or self._rank(row) > self._rank(fitted.history[fitted.best_epoch - 1]):
            fitted.best_epoch, self.best_weights = len(fitted.history), copy.deepcopy(_weights(self.model))

    def identity(self) -> dict[str, Any]:
        """What a run has to share with the one that it continues, besides the data and `fit`'s options."""
        fitted = self.fitted
        # Only what a later torch or gnnkit will describe in the same way.
        settings = ("lr", "weight_decay", "betas", "momentum")
        groups = [[group.get(name) for name in settings] for group in self.optimiser.param_groups]
        shapes = {name: list(getattr(value, "shape", ())) for name, value in _weights(self.model).items()}
        return {
            "model": [shapes, settings_of(unwrapped(self.model))],
            "optimiser": [type(self.optimiser).__name__, repr(groups)],
            "task or metric": [fitted.task, fitted.metric, fitted.target_scale is None],
            CLASS_WEIGHTS: fitted.class_weights,
            "energy_weight": fitted.energy_weight,
            "average_weights": self.averages or None,
        }

    def state(self) -> dict[str, Any]:
        return {
            "weights": _weights(self.model),
            "best_weights": dict(self.best_weights),
            "optimiser": self.optimiser.state_dict(),
            "history": self.fitted.history,
            "best_epoch": self.fitted.best_epoch,
            "average": self.average and self.average.state(),
            "reference_energies": self.fitted.reference_energies,
        }

    def load(self, weights: dict[str, Any]) -> None:
        whole = self.model.state_dict()  # it carries the modules' versions
        whole.update(weights)
        self.model.load_state_dict(whole)

    def restore(self, state: dict[str, Any]) -> None:
        self.load(state["weights"])
        self.optimiser.load_state_dict(state["optimiser"])
        self.best_weights = state["best_weights"]
        self.fitted.history, self.fitted.best_epoch = state["history"], state["best_epoch"]
        # These depend on the weights that the run began with.
        self.fitted.reference_energies = state.get("reference_energies")
        if self.average:
            self.average.restore(state["average"])


def _weights(model: nn.Module) -> dict[str, Any]:
    """The state, less any lazy parameter that no input has reached."""
    return {name: value for name, value in model.state_dict().items() if not nn.parameter.is_lazy(value)}


def settings_of(value: Any) -> Any:
    """What a model was built with. Of a user's own, only its parts and their usual options show."""
    if isinstance(value, Model):
        args, keywords = value._arguments
        return [type(value).__name__, settings_of(args), settings_of(sorted(keywords.items()))]
    if isinstance(value, nn.Module):
        options = [getattr(value, name, None) for name in ("p", "dropout", "aggr", "K", "alpha")]
        plain: list[Any] = [option for option in options if isinstance(option, (int, float, str))]
        plain += value.aggr if isinstance(value, MessagePassing) and isinstance(value.aggr, list) else []
        parts = [] if isinstance(value, MessagePassing) else list(value.children())
        return [type(value).__name__, plain, settings_of(parts)]
    if isinstance(value, (list, tuple, dict)):
        return [settings_of(item) for item in (value.items() if isinstance(value, dict) else value)]
    return getattr(value, "__name__", "") if callable(value) else str(value)
