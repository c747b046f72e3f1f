"""`fit`."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gnnkit.base import InputError, InputTypeError, describe
from gnnkit.distributed import Group, join
from gnnkit.layers import positive
from gnnkit.models import unwrapped

from ._calling import Forward
from ._checkpoint import Checkpoint
from ._data import Dataset, about, as_dataset, choose_task, level_of
from ._edge_weights import uses_weights
from ._epochs import Epochs, settings_of
from ._feed_choice import Fanout, checked_fanout, checked_time, training_feed
from ._feeds import Feed
from ._fitted import Fitted
from ._forces import ForceFeed
from ._modules import trainable
from ._objectives import class_weights, is_uneven, objective_for
from ._preflight import check_splits, dry_run
from ._preparation import remember
from ._progress import Report, progress_bar
from ._random import seeded
from ._same_inputs import optional_inputs
from ._seen import seen_by
from ._target_scale import target_scale


def fit(
    model: nn.Module,
    data: Dataset,
    *,
    task: str | None = None,
    epochs: int = 200,
    patience: int | None = None,
    metric: str | None = None,
    lr: float | None = None,
    weight_decay: float = 0.0,
    optimizer: Callable[[nn.Module], torch.optim.Optimizer] | None = None,
    batch_size: int | None = None,
    fanout: Fanout = None,
    time: str | bool | None = None,
    recent: bool = False,
    normalize_features: bool = False,
    standardize_targets: bool | None = None,
    use_weights: bool | None = None,
    balance_classes: bool | None = None,
    energy_weight: float | None = None,
    average_weights: bool | None = None,
    forward: Forward | None = None,
    seed: int | None = None,
    device: torch.device | str | None = None,
    progress: bool | Callable[[dict[str, float]], None] = False,
    checkpoint: str | Path | None = None,
    resume: bool = False,
) -> Fitted:
    """Train a model in place, and keep the weights of the epoch with the best validation score.

    Test labels never affect training. Without a validation split, the last epoch is kept. Nodes and links
    train on the whole graph, one step an epoch, unless `fanout` is given.

    Under `torchrun` or in a process group, every rank must call `fit` with the same arguments. The ranks
    share each mini-batch, or each holds a part of the graph. All start from rank 0's weights and end with the
    same weights and history. Only rank 0's `progress`, `checkpoint` and `resume` are used.

    ```python
    data = gk.transforms.split_nodes(gk.datasets.load("karate"))
    model = gk.models.GCN(-1, 16, num_layers=2, out_channels=2)
    fitted = gk.training.fit(model, data, epochs=50, patience=10)
    print(gk.training.evaluate(fitted, data)["accuracy"])
    ```

    Args:
        model: Any module. Do not wrap it in `DistributedDataParallel`, which `fit` applies itself.
        epochs: The maximum number of passes over the training split.
        patience: Stop after this many epochs without a better validation score.
        metric: That score: `"loss"` or one of the task's metrics. The validation loss breaks ties. With
            imbalanced classes the default is `"balanced_accuracy"`, or `"loss"` if the validation split has
            only one class.
        lr: Adam's learning rate: by default 0.01, or 0.002 for forces.
        weight_decay: Adam's L2 penalty.
        optimizer: A function from the model to another optimiser. `lr` and `weight_decay` are then unused.
        batch_size: The size of a mini-batch, over all ranks: by default 32 graphs, or with `fanout` 1,024
            nodes or links. A single leftover seed node joins the last mini-batch. A graph that alone would
            give a batch norm one row joins the mini-batch beside it.
        fanout: Train on sampled neighbourhoods, as a `loaders.GraphStore` requires. Every epoch is validated
            on the same sample with this fan-out, so the scores in the history are estimates.
        time: The node or edge field of timestamps. Each labelled row then sees only strictly earlier nodes
            and edges, which needs a `fanout`. A `gk.HeteroData` uses its field `time` by default, and `False`
            turns that off. A plain `gk.Data` uses times only if they are named here, and not for links.
        recent: With times, sample each node's latest neighbours instead of random ones.
        normalize_features: Scale each row of `x` to unit L1 norm, as suits word counts.
        standardize_targets: For regression, learn targets that are standardised by the training split's mean
            and standard deviation. `predict` returns the original units, but the model itself does not. It is
            on by default if a target's deviation is under 0.05, its mean is over 5 deviations from 0, or its
            root mean square is over 300, unless the model already gives such values. For forces, `True`
            multiplies the model's output by the root mean square of the training forces.
        use_weights: Pass `edges["weight"]` to the model as `edge_weight`. It is on by default if the data has
            that field, except for a `gk.HeteroData` and for data whose `globals["use_weights"]` is `False`,
            such as the karate club. If one of gnnkit's models takes no weights, the default warns and `True`
            is an error.
        balance_classes: Weight the loss so that each class has an equal share. It is on by default if the
            classes are imbalanced and `metric` is not `"accuracy"`. They are imbalanced if one has 70% of the
            training rows, or five times the rows of another. A class with under 10 rows and under 1% of the
            rows does not count as that other.
        energy_weight: For forces, the weight of the energy error in the loss. The default is 1.
        average_weights: Validate and keep a moving average of the parameters, over about the last tenth of
            the steps and at most 1,000. By default it is on only for forces.
        seed: Seeds dropout, shuffling, sampling and negative links, but not the weights that the model
            already has. With a seed, torch's generators on the CPU and every GPU are left as they were.
        device: Where to train; by default, where the model is. The data follows, and a set of graphs moves
            one mini-batch at a time. Under `torchrun`, `"cuda"` is the GPU numbered `LOCAL_RANK`.
        progress: `True` for a bar on stderr, or a function to call with each epoch's row of the history.
        checkpoint: A file for the weights, optimiser, history and torch's random state. It is written after
            the first and last epochs, and between them as often as takes about 5% of the time. Each write is
            atomic. Without `resume`, an old checkpoint is overwritten, but never any other file.
        resume: Continue from `checkpoint`, if it exists. On the CPU the result is bit for bit that of an
            unbroken run, unless the model takes random numbers from NumPy or Python. The data, model and
            settings must be the same, but `epochs` may grow. For your own module, the shapes of the weights
            and the types of the submodules are compared, not the code.

    Returns:
        The model, in evaluation mode, with its history and all that is needed to use it again.

    Raises:
        InputError: If the masks overlap, the model does not fit the labels, the training loss is not finite,
            or the checkpoint is from another run.
    """
    with (group := join()).guard():
        if not isinstance(model, nn.Module):
            raise InputTypeError(f"model is {describe(model)}; expected a torch.nn.Module")
        if isinstance(model, nn.parallel.DistributedDataParallel):
            raise InputTypeError(
                "model is a DistributedDataParallel, which fit adds itself; pass model.module"
            )
        if resume and checkpoint is None:
            raise InputError("resume=True needs checkpoint=PATH")
        epochs, data = positive("epochs", epochs), as_dataset(data)
        patience = None if patience is None else positive("patience", patience)
        task, fanout = choose_task(data, task), checked_fanout(data, fanout)
        size = positive("batch_size", (1024 if fanout else 32) if batch_size is None else batch_size)
        _place(model, device, group)
        keeper = None if checkpoint is None or group.rank else Checkpoint(checkpoint)
        is_unweighted = group.from_first(lambda: bool(resume and keeper and keeper.is_unweighted))
        if is_unweighted:
            use_weights, balance_classes = bool(use_weights), bool(balance_classes)
        resumed = group.from_first(lambda: keeper.is_standardised if resume and keeper else None)
        standardize_targets = resumed if standardize_targets is None else standardize_targets
        if balance_classes and task != "classification":
            raise InputError(f"balance_classes is True, but the task is {task}; leave it out")
        use_weights = uses_weights(use_weights, model, data, forward)
        fitted = Fitted(model, task, metric or objective_for(task).usual, level=level_of(data), fanout=fanout)
        fitted.classes, fitted.encoder = about(data).get("classes"), about(data).get("encoder")
        fitted.normalize_features, fitted.use_weights = normalize_features, use_weights
        fitted.time, fitted.recent = checked_time(data, time, fanout, recent), bool(recent)
        fitted.energy_weight = _energy_weight(energy_weight, task)
        fitted.inputs, fitted.uses_forward = optional_inputs(fitted, data), forward is not None
        preparation = [bool(normalize_features), bool(use_weights)]
        settings: dict[str, Any] = {"seed": seed, "patience": patience, "batch size": size, "fan-out": fanout}
        # Without a fan-out, the data's digest is taken after it has been prepared.
        settings["normalize_features or use_weights"] = preparation if fanout else None
        settings["time or recent"] = fitted.time and [fitted.time, fitted.recent]
        if group.size > 1:
            kinds = {"kind of data": type(data).__name__, "model": settings_of(unwrapped(model))}
            goal = {"task or metric": [task, fitted.metric], "number of epochs": epochs}
            goal["preparation of the data"] = [*preparation, standardize_targets, balance_classes]
            group.check_same({**kinds, **goal, **settings})
        feed = training_feed(fitted, data, forward, size, group)
        if checkpoint is not None or group.size > 1:
            settings = {"data set": feed.digest(), **settings}
            group.check_same(settings)
        if task != "link":
            check_splits(feed)
        if task == "classification" and not is_unweighted and is_uneven(feed.labels("train")):
            # Validation rows of one class give no balanced accuracy.
            is_mixed = not feed.has("val") or len(feed.labels("val").unique()) > 1
            fitted.metric = metric or ("balanced_accuracy" if is_mixed else "loss")
            balance_classes = metric != "accuracy" if balance_classes is None else balance_classes
        if isinstance(feed, ForceFeed):
            fitted.metric = feed.metric_for(metric)
            fitted.target_scale = feed.scale() if standardize_targets else None
        if patience is not None and not feed.has("val"):
            raise InputError(
                f"patience is {patience}, but there is no validation split; add one, or leave it out"
            )

        with seeded(seed, feed.device), progress_bar(not group.rank and progress, epochs) as report:
            if task == "regression":
                fitted.target_scale = target_scale(feed, standardize_targets)
            _calibrate(feed)
            fitted.constant_score = dry_run(feed)
            fitted.class_weights = class_weights(feed.labels("train")) if balance_classes else None
            fitted.seen = None if task == "link" else seen_by(feed, data)
            optimiser = optimizer(model) if optimizer else _adam(feed, lr, weight_decay)
            averages = task == "forces" if average_weights is None else bool(average_weights)
            run = Epochs(feed, fitted, optimiser, averages)
            if keeper:
                keeper.identity, keeper.device = {**settings, **run.identity()}, feed.device
            if state := group.from_first(lambda: keeper.read() if keeper and resume else None):
                run.restore(state)
            if len(fitted.history) > epochs:
                raise InputError(
                    f"epochs is {epochs}, but {checkpoint} is already at {len(fitted.history)}; raise epochs"
                )
            _finish(run, epochs, patience, keeper, report)
            run.load(run.best_weights)
            _calibrate(feed)  # forces say nothing of a constant, so the model's will have drifted
    model.eval()
    remember(fitted)
    return fitted


def _place(model: nn.Module, device: torch.device | str | None, group: Group) -> None:
    if device is not None:
        model.to(group.place(torch.device(device)))
    elif (first := next(model.parameters(), None)) is not None and group.place(first.device) != first.device:
        model.to(group.place(first.device))


def _finish(
    run: Epochs, epochs: int, patience: int | None, keeper: Checkpoint | None, report: Report
) -> None:
    fitted = run.fitted

    def is_over() -> bool:
        return len(fitted.history) >= min(epochs, fitted.best_epoch + (patience or epochs))

    def record() -> None:
        if keeper:
            keeper.write(run.state(), is_over())
        report(fitted.history[-1])

    while not is_over():
        run.epoch()
        run.feed.group.from_first(record)


def _calibrate(feed: Feed) -> None:
    if isinstance(feed, ForceFeed):
        feed.fitted.reference_energies = feed.group.from_first(feed.reference_energies)


def _energy_weight(weight: float | None, task: str) -> float | None:
    if weight is None:
        return 1.0 if task == "forces" else None
    if task != "forces":
        raise InputError(f"energy_weight is {weight}, but the task is {task}; leave it out")
    if not 0 <= weight < math.inf:
        raise InputError(f"energy_weight is {weight}; expected a number of at least 0")
    return float(weight)


def _adam(feed: Feed, lr: float | None, weight_decay: float) -> torch.optim.Optimizer:
    if lr is None:
        lr = 0.002 if feed.fitted.task == "forces" else 0.01
    if not (parameters := trainable(feed.model)):
        raise InputError("the model has no parameters to train")
    fused = feed.device.type in ("cpu", "cuda") and all(p.is_floating_point() for p in parameters)
    return torch.optim.Adam(parameters, lr, weight_decay=weight_decay, fused=fused)
