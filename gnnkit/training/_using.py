"""`evaluate` and `predict`."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterator, Sequence

import torch
from torch import Tensor, nn

from gnnkit._errors import InputError, InputTypeError, check_choice, describe
from gnnkit._store import GraphStore
from gnnkit.distributed._group import Group, join
from gnnkit.graph import Batch, Data
from gnnkit.graph._graph import as_tensor
from gnnkit.layers._linear import positive
from gnnkit.loaders._passes import fanout_counts
from gnnkit.models import GraphPredictor
from gnnkit.transforms import LinkSplit

from ._calling import Forward, takes_blocks
from ._feeds import Dataset, Feed, Labelled, about, as_dataset, labelled_level, labels_of, level_of
from ._fitted import Fitted
from ._objectives import TASKS, task_of
from ._parts import PartFeed, is_part
from ._sampled import SampledFeed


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


def choose_task(data: Labelled | LinkSplit, task: str | None) -> str:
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


def checked_fanout(data: Labelled | LinkSplit, fanout: Sequence[int] | None) -> list[int] | None:
    if fanout is None:
        return None
    if level_of(data) == "graph":
        raise InputError(f"fanout is {fanout}, but each graph of a set is taken whole; leave it out")
    if is_part(data):
        raise InputError(
            f"fanout is {fanout}, but parts are run as one whole graph; leave it out, or sample a GraphStore"
        )
    return fanout_counts(fanout)


def _group_for(data: Labelled | LinkSplit) -> Group:
    """Only a part needs the other ranks. On other data, any one of them may evaluate by itself."""
    return join() if is_part(data) else Group()


def feed_for(
    model: nn.Module | Fitted,
    data: Labelled | LinkSplit,
    task: str,
    forward: Forward | None = None,
    batch_size: int | None = None,
    fanout: Sequence[int] | None = None,
) -> Feed:
    """The feed of a trained model. Without `fanout`, its outputs are those on the whole graph."""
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
    fitted, fanout = dataclasses.replace(fitted, task=task), checked_fanout(data, fanout)
    size = None if batch_size is None else positive("batch_size", batch_size)
    if is_part(data):
        return PartFeed(fitted, data, forward, 1, join())
    # A model that takes no blocks is exact, whatever it does, only on the whole graph.
    needs_blocks = fitted.fanout and forward is None and takes_blocks(fitted.model)
    if isinstance(data, GraphStore) or fanout or needs_blocks:
        return SampledFeed(fitted, data, forward, size, Group(), fanout)
    return Feed(fitted, data, forward, size or 256, Group())


def evaluate(
    model: nn.Module | Fitted,
    data: Dataset,
    split: str = "test",
    *,
    task: str | None = None,
    batch_size: int | None = None,
    fanout: Sequence[int] | None = None,
    forward: Forward | None = None,
) -> dict[str, float]:
    """The loss and every metric of the task, on the labelled rows of "train", "val", "test" or "all".

    A metric that the rows cannot give, such as the AUC of one class, is NaN. A store, or a model that
    was trained on samples, is run a mini-batch at a time and with every neighbour, unless `fanout` asks
    for a sample, which is the same on each call. On a `distributed.Part`, every rank must call this, and
    gets the scores of the whole graph. The other arguments are as for `fit`.
    """
    data = as_dataset(data)
    with _group_for(data).guard():
        task = choose_task(data, task or model.task if isinstance(model, Fitted) else task)
        return scores(feed_for(model, data, task, forward, batch_size, fanout), split)


def predict(
    model: nn.Module | Fitted,
    data: Dataset,
    pairs: Tensor | None = None,
    *,
    task: str | None = None,
    batch_size: int | None = None,
    fanout: Sequence[int] | None = None,
    forward: Forward | None = None,
) -> Tensor:
    """A prediction for every node or graph, with or without a label, or for ``pairs [2, P]`` of nodes.

    Classification gives the probabilities ``[rows, classes]``, whose argmax is the class. A
    multilabel task gives a probability for each label, regression the values, and links a
    probability for each pair, by default a split's test pairs. The result is on the CPU.
    On a `distributed.Part`, each rank gets the rows of its own nodes, ``part.global_ids``.
    The other arguments are as for `evaluate`.
    """
    given = as_dataset(data)
    data = given.test if isinstance(given, LinkSplit) else given
    pairs = data.pairs if pairs is None and isinstance(given, LinkSplit) else pairs
    pools = model.level == "graph" if isinstance(model, Fitted) else isinstance(model, GraphPredictor)
    data = Batch([data]) if pools and not isinstance(data, Batch) else data  # type: ignore[list-item]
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
    with _group_for(data).guard():
        predictions = _predictions(feed_for(model, data, task, forward, batch_size, fanout), pairs)
    y = labelled_level(data).get("y")
    fits = task in ("regression", "multilabel") and isinstance(y, Tensor) and y.numel() == predictions.numel()
    return predictions.reshape(y.shape) if fits else predictions


def _predictions(feed: Feed, pairs: Tensor | None) -> Tensor:
    with evaluating(feed.model):
        if pairs is None:
            parts = [feed.objective.predictions(out).cpu() for out, _ in feed.outputs(None)]
        else:
            parts = [
                feed.objective.predictions(
                    feed.link_scores(feed.data, _checked_pairs(pairs, feed.data))
                ).cpu()
            ]
    predictions = parts[0] if len(parts) == 1 else torch.cat(parts)
    if len(bad := (~predictions.isfinite()).nonzero()):
        raise InputError(
            f"the model gives {predictions[tuple(bad[0])]} for row {int(bad[0, 0])}. Look for NaN or huge "
            "values in the features of that row or of its neighbours"
        )
    return predictions


def _checked_pairs(pairs: Tensor, data: Labelled) -> Tensor:
    pairs = as_tensor("pairs", pairs)
    if pairs.dim() != 2 or len(pairs) != 2 or pairs.is_floating_point():
        raise InputError(f"pairs is {describe(pairs)}; expected integers [2, P]")
    size = data.num_nodes if isinstance(data, GraphStore) else data.graph.num_nodes
    if len(outside := pairs[(pairs < 0) | (pairs >= size)]):
        raise InputError(
            f"pairs has the node {int(outside[0])}, which is out of range: there are {size} nodes"
        )
    return pairs
