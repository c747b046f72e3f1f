"""`evaluate` and `predict`."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator

import torch
from torch import Tensor, nn

from gnnkit._errors import InputError, InputTypeError, check_choice, describe
from gnnkit.graph import Batch, Data
from gnnkit.graph._graph import _as_tensor
from gnnkit.layers._linear import positive
from gnnkit.models import GraphPredictor
from gnnkit.transforms import LinkSplit

from ._calling import Forward
from ._feeds import Dataset, Feed, about, as_dataset, labelled_level, labels_of
from ._fitted import Fitted
from ._objectives import TASKS, task_of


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
    if isinstance(data, Data) and {"pairs", "labels"} <= data.globals.keys():
        raise InputError(
            "data is one part of a LinkSplit; pass the whole split, and name the part with split="
        )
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
    if feed.fitted.task == "classification":
        given, names_given = predictions.shape[1], about(feed.data).get("classes")
        if labels.max() >= given:
            raise InputError(f"y has class {int(labels.max())}, but the model gives only {given} classes")
        if names_given is not None and given > max(len(names_given), 2):
            raise InputError(f"the data has {len(names_given)} classes, but the model gives {given} outputs")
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
    encoder, classes = about(data).get("encoder"), about(data).get("classes")
    if None not in (fitted.encoder, encoder) and fitted.encoder != encoder:
        raise InputError(
            "the data was encoded otherwise than in training; read it with encoder=fitted.encoder"
        )
    if fitted.classes is not None and classes is not None and list(fitted.classes) != list(classes):
        raise InputError(
            f"the model's classes are {list(fitted.classes)[:9]}, but the data's are {list(classes)[:9]}"
        )
    return Feed(dataclasses.replace(fitted, task=task), data, forward, positive("batch_size", size))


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
    probability for each pair, by default a split's test pairs. The result is on the CPU.
    The other arguments are as for `fit`.
    """
    given = as_dataset(data)
    data = given.test if isinstance(given, LinkSplit) else given
    pairs = data.pairs if pairs is None and isinstance(given, LinkSplit) else pairs
    pools = model.level == "graph" if isinstance(model, Fitted) else isinstance(model, GraphPredictor)
    data = Batch([data]) if pools and not isinstance(data, Batch) else data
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
            out = feed.link_scores(feed.data, _checked_pairs(pairs))
    predictions, y = feed.objective.predictions(out).cpu(), labelled_level(data).get("y")
    if len(bad := (~predictions.isfinite()).nonzero()):
        raise InputError(
            f"the model gives {predictions[tuple(bad[0])]} for row {int(bad[0, 0])}. Look for NaN or huge "
            "values in the features of that row or of its neighbours"
        )
    fits = task in ("regression", "multilabel") and isinstance(y, Tensor) and y.numel() == predictions.numel()
    return predictions.reshape(y.shape) if fits else predictions


def _checked_pairs(pairs: Tensor) -> Tensor:
    pairs = _as_tensor("pairs", pairs)
    if pairs.dim() != 2 or len(pairs) != 2 or pairs.is_floating_point():
        raise InputError(f"pairs is {describe(pairs)}; expected integers [2, P]")
    return pairs
