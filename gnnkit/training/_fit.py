"""`fit`."""

import contextlib
import itertools
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import nn

from gnnkit._errors import InputError, InputTypeError, describe
from gnnkit.layers._linear import positive

from ._calling import Forward
from ._checkpoint import Checkpoint
from ._epochs import Epochs
from ._feeds import Dataset, Feed, about, as_dataset, labelled_level, labels_of, level_of
from ._fitted import Fitted
from ._objectives import objective_for
from ._progress import progress_bar
from ._using import choose_task, scores


def fit(
    model: nn.Module,
    data: Dataset,
    *,
    task: str | None = None,
    epochs: int = 200,
    patience: int | None = None,
    metric: str | None = None,
    lr: float = 0.01,
    weight_decay: float = 0.0,
    optimizer: Callable[[nn.Module], torch.optim.Optimizer] | None = None,
    batch_size: int = 32,
    normalize_features: bool = False,
    standardize_targets: bool = False,
    use_weights: bool = False,
    forward: Forward | None = None,
    seed: int | None = None,
    device: torch.device | str | None = None,
    progress: bool | Callable[[dict[str, float]], None] = False,
    checkpoint: str | Path | None = None,
    resume: bool = False,
) -> Fitted:
    """Train `model` in place, and leave it with the weights of the epoch that validated best.

    Test labels are never read. Without a validation split, the last epoch is kept.

    Args:
        model: Any module. It is given ``x``, the graph, and whichever of ``batch``, ``batch_size``
            and the data's fields its ``forward`` names. A first parameter called ``data`` gets the
            whole `Data` instead.
        data: A `Data` with ``y``, ``train_mask`` and usually ``val_mask`` on its nodes; a `Batch`
            or list of graphs with those as globals; or a `transforms.LinkSplit`.
        task: "classification", "multilabel", "regression" or "link". By default integers ``[rows]``
            are classes, integers ``[rows, T]`` are labels, and floats are values.
        epochs: The most passes over the training split.
        patience: Stop once so many epochs have passed without a better validation score.
        metric: That score: "loss", or a name that `evaluate` gives. By default accuracy, AUC or
            RMSE. The validation loss breaks ties.
        lr: The learning rate of Adam.
        weight_decay: Its L2 penalty.
        optimizer: A function from the model to an optimiser, to use instead of that Adam.
        batch_size: The number of graphs in a mini-batch.
        normalize_features: Scale each row of x to unit L1 norm, as suits word counts.
        standardize_targets: Learn regression targets with the training rows' mean and deviation
            taken out.
        use_weights: Give the model ``edges["weight"]`` as its ``edge_weight``. The returned `Fitted`
            remembers these three options; the bare model does not.
        forward: A function of ``(model, data)`` that calls the model some other way.
        seed: Seeds dropout, shuffling and negative links, and leaves torch's own generator as it
            was. The initial weights are those that the model has.
        device: Where to train. By default, where the model is.
        progress: Show a bar on stderr; or a function, which is given each epoch's row of the history.
        checkpoint: A file in which to keep the run's state. A kill at any moment leaves it whole.
        resume: Continue from that file, if it exists, to the result of an unbroken run.
    """
    if not isinstance(model, nn.Module):
        raise InputTypeError(f"model is {describe(model)}; expected a torch.nn.Module")
    if resume and checkpoint is None:
        raise InputError("resume=True needs checkpoint=PATH")
    epochs, data = positive("epochs", epochs), as_dataset(data)
    patience = None if patience is None else positive("patience", patience)
    task, model = choose_task(data, task), model if device is None else model.to(device)
    fitted = Fitted(model, task, metric or objective_for(task).usual, level=level_of(data))
    fitted.classes, fitted.encoder = about(data).get("classes"), about(data).get("encoder")
    fitted.normalize_features, fitted.use_weights = normalize_features, use_weights
    feed = Feed(fitted, data, forward, positive("batch_size", batch_size))
    if task != "link":
        _check_splits(feed)
    if standardize_targets and task == "regression":
        fitted.target_scale = _scale(labels_of(feed.data)[feed.rows("train")])
    if patience is not None and not feed.has("val"):
        raise InputError(f"patience is {patience}, but there is no validation split")

    with _seeded(seed, feed.device), progress_bar(progress, epochs) as report:
        _rehearse(feed)
        run = Epochs(feed, fitted, optimizer(model) if optimizer else _adam(feed, lr, weight_decay))
        keeper = None
        if checkpoint is not None:
            settings = {"seed": seed, "patience": patience, "batch size": batch_size}
            keeper = Checkpoint(checkpoint, {**run.identity(), **settings}, feed.device)
        if keeper and resume and (state := keeper.read()):
            run.restore(state)
            if len(fitted.history) > epochs:
                raise InputError(f"epochs is {epochs}, but {checkpoint} is already at {len(fitted.history)}")

        def is_over() -> bool:
            return len(fitted.history) >= min(
                epochs, math.inf if patience is None else fitted.best_epoch + patience
            )

        while not is_over():
            run.epoch()
            if keeper:
                keeper.write(run.state(), is_over())
            report(fitted.history[-1])
    model.load_state_dict(run.best_weights)
    model.eval()
    return fitted


def _adam(feed: Feed, lr: float, weight_decay: float) -> torch.optim.Optimizer:
    parameters = [p for p in feed.model.parameters() if p.requires_grad and not nn.parameter.is_lazy(p)]
    if not parameters:
        raise InputError("the model has no parameters to train")
    fused = feed.device.type in ("cpu", "cuda") and all(p.is_floating_point() for p in parameters)
    return torch.optim.Adam(parameters, lr, weight_decay=weight_decay, fused=fused)


def _check_splits(feed: Feed) -> None:
    y, fields = labels_of(feed.data)[feed.rows("train")], labelled_level(feed.data)
    masks = {name: fields.get(name) for name in ("train_mask", "val_mask", "test_mask")}
    given = [(name, mask) for name, mask in masks.items() if getattr(mask, "dtype", None) is torch.bool]
    for (one, first), (other, second) in itertools.combinations(given, 2):
        if first.shape == second.shape and (first & second).any():
            raise InputError(f"row {int((first & second).nonzero()[0, 0])} is in both {one} and {other}")
    if feed.fitted.task == "classification" and len(y.unique()) == 1:
        raise InputError(
            f"every training row has class {int(y[0])}. Classes count from 0, and -1 means no label"
        )


def _rehearse(feed: Feed) -> None:
    """Meet any mismatch of model, labels and metric before training. This also settles lazy widths."""
    metric = feed.fitted.metric
    scores(feed, "train", [metric])
    found = scores(feed, "val", [metric]) if feed.has("val") else {}
    if found and math.isfinite(found["loss"]) and not math.isfinite(found[metric]):
        raise InputError(
            f"the validation labels are all alike, so they give no {metric}; choose another metric"
        )


def _scale(y: torch.Tensor) -> list[list[float]]:
    y = y.double().reshape(len(y), -1)
    mean = y.nanmean(0).nan_to_num(0)
    deviation = (y - mean).square().nanmean(0).sqrt().nan_to_num(0)
    return [mean.tolist(), deviation.masked_fill(deviation == 0, 1).tolist()]


@contextlib.contextmanager
def _seeded(seed: int | None, device: torch.device) -> Iterator[None]:
    devices = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(
        devices, enabled=seed is not None, device_type="cuda" if not devices else device.type
    ):
        if seed is not None:
            torch.manual_seed(seed)
        yield
