"""`evaluate` and `predict`."""

import contextlib
from collections.abc import Collection, Iterator

import torch
from torch import Tensor, nn

from gnnkit._errors import InputError, InputTypeError, check_choice, describe
from gnnkit.graph import Data
from gnnkit.graph._graph import check_edge_index
from gnnkit.transforms import LinkSplit

from ._calling import Forward
from ._feeds import Dataset, Feed, as_dataset, labelled_level, labels_of
from ._fitted import Fitted
from ._objectives import TASKS, objective_for, task_of


@contextlib.contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode and no gradients, after which each submodule has the mode that it had."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes:
            module.training = mode


def choose_task(data: Data | LinkSplit, task: str | None) -> str:
    if task is not None:
        check_choice("task", task, TASKS)
    if isinstance(data, LinkSplit) != (task == "link") and task is not None:
        raise InputError(
            f"the task is {task}, but the data is a {type(data).__name__}; a LinkSplit goes with links only"
        )
    return "link" if isinstance(data, LinkSplit) else task_of(labels_of(data), task)


def scores(feed: Feed, split: str, names: Collection[str] | None = None) -> dict[str, float]:
    """The loss, and the named metrics or all."""
    with evaluating(feed.model):
        out, y = (torch.cat(parts) for parts in zip(*feed.steps(split), strict=True))
    predictions, labels = feed.objective.predictions(out).cpu(), y.cpu()
    if feed.objective.usual == "accuracy" and labels.max() >= predictions.shape[1]:
        raise InputError(
            f"y has class {int(labels.max())}, but the model gives only {predictions.shape[1]} classes"
        )
    loss, metrics = float(feed.objective.loss(out, y)), feed.objective.metrics(predictions[0].numel())
    for name in names or ():
        check_choice("metric", name, ("loss", *metrics))
    found = {
        name: metric(predictions, labels)
        for name, metric in metrics.items()
        if names is None or name in names
    }
    return {"loss": loss, **found}


def _feed(
    model: nn.Module | Fitted, data: Data | LinkSplit, task: str, forward: Forward | None, size: int
) -> Feed:
    fitted = model if isinstance(model, Fitted) else Fitted(model, task, "")
    if not isinstance(fitted.model, nn.Module):
        raise InputTypeError(f"model is {describe(model)}; expected a torch.nn.Module or the result of fit")
    encoder = data.globals.get("encoder") if isinstance(data, Data) else None
    if None not in (fitted.encoder, encoder) and fitted.encoder != encoder:
        raise InputError(
            "the data was encoded otherwise than in training; read it with encoder=fitted.encoder"
        )
    return Feed(
        fitted.model, data, objective_for(task, fitted.target_scale), forward, size, fitted.normalize_features
    )


def evaluate(
    model: nn.Module | Fitted,
    data: Dataset,
    split: str = "test",
    *,
    task: str | None = None,
    batch_size: int = 256,
    forward: Forward | None = None,
) -> dict[str, float]:
    """The loss and every metric of the task, on the labelled rows of "train", "val", "test" or "all".

    The other arguments are as for `fit`. A metric that the rows cannot give, such as the AUC of one
    class, is NaN.
    """
    data = as_dataset(data)
    task = choose_task(data, task or getattr(model, "task", None) if isinstance(model, Fitted) else task)
    return scores(_feed(model, data, task, forward, batch_size), split)


def predict(
    model: nn.Module | Fitted,
    data: Dataset,
    pairs: Tensor | None = None,
    *,
    task: str | None = None,
    batch_size: int = 256,
    forward: Forward | None = None,
) -> Tensor:
    """A prediction for every node or graph, with or without a label, or for ``pairs [2, P]`` of nodes.

    Classification gives the probabilities ``[rows, classes]``, whose argmax is the class. A
    multilabel task gives a probability for each label, regression the values, and links a
    probability for each pair. The result is on the CPU. The other arguments are as for `fit`.
    """
    given = as_dataset(data)
    data = given.test if isinstance(given, LinkSplit) else given
    task = task or (model.task if isinstance(model, Fitted) else None)
    if task is None and (pairs is not None or isinstance(given, LinkSplit)):
        task = "link"
    if task is None and "y" not in labelled_level(data):
        raise InputError(
            "neither the model nor the data says what to predict; pass task=, or the result of fit"
        )
    task = task or choose_task(data, None)
    check_choice("task", task, TASKS)
    if (pairs is None) == (task == "link"):
        raise InputError(
            f"the task is {task}, but pairs is {describe(pairs)}; links need pairs [2, P], and only they do"
        )
    feed = _feed(model, data, task, forward, batch_size)
    with evaluating(feed.model):
        if pairs is None:
            out = torch.cat([out for out, _ in feed.outputs(None)])
        else:
            out = feed.link_scores(feed.data, check_edge_index(pairs))
    return feed.objective.predictions(out).cpu()
