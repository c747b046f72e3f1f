"""Which feed runs a model on the data: the whole of it, samples, or a part."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from torch import nn

from gnnkit.base import InputError, InputTypeError, describe
from gnnkit.distributed import Group, join
from gnnkit.layers import positive
from gnnkit.loaders import fanout_counts
from gnnkit.storage import GraphStore
from gnnkit.transforms import SIDES, LinkSplit

from ._calling import Forward, takes_blocks
from ._data import Labelled, about, labelled_side, level_of
from ._defaults import as_fitted
from ._feeds import Feed
from ._fitted import Fitted
from ._forces import ForceFeed
from ._parts import PartFeed, is_part
from ._sampled import SampledFeed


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


def group_for(data: Labelled | LinkSplit) -> Group:
    """Only a part needs the other ranks. On other data, any one of them may evaluate by itself."""
    return join() if is_part(data) else Group()


def training_feed(fitted: Fitted, data: Any, forward: Forward | None, batch_size: int, group: Group) -> Feed:
    if fitted.task == "forces":
        return ForceFeed(fitted, data, forward, batch_size, group)
    fitted.side = labelled_side(data)
    if fitted.fanout:
        return SampledFeed(fitted, data, forward, batch_size, group, fitted.fanout)
    if is_part(data):
        return PartFeed(fitted, data, forward, batch_size, group)
    if isinstance(data, GraphStore):
        raise InputError(
            "a GraphStore is trained on samples; give a number of neighbours for each layer, as in "
            "fanout=[15, 10], or load all of it with store.to_data()"
        )
    if group.size > 1 and fitted.level != "graph":
        mend = "" if fitted.level == "link" else ", or give each a part of a partition"
        raise InputError(
            f"each of the {group.size} processes would repeat the same work on the whole graph; share "
            f"mini-batches between them, as with fanout=[15, 10]{mend}"
        )
    return Feed(fitted, data, forward, batch_size, group)


def feed_for(
    model: nn.Module | Fitted,
    data: Labelled | LinkSplit,
    task: str,
    forward: Forward | None = None,
    batch_size: int | None = None,
    fanout: Sequence[int] | None = None,
) -> Feed:
    """The feed of a trained model. Without `fanout`, its outputs are those on the whole graph."""
    if not isinstance(model.model if isinstance(model, Fitted) else model, nn.Module):
        raise InputTypeError(f"model is {describe(model)}; expected a torch.nn.Module or the result of fit")
    fitted = model if isinstance(model, Fitted) else as_fitted(model, task, data, forward)
    encoder, classes = about(data).get("encoder"), about(data).get("classes")
    if None not in (fitted.encoder, encoder) and fitted.encoder != encoder:
        raise InputError(
            "the data was encoded otherwise than in training; read it with encoder=fitted.encoder"
        )
    if fitted.classes is not None and classes is not None and list(fitted.classes) != list(classes):
        raise InputError(
            f"the model's classes are {list(fitted.classes)[:9]}, but the data's are {list(classes)[:9]}"
        )
    side = None if task == "link" else labelled_side(data)
    if side is None:
        side = fitted.side
    elif fitted.side not in (None, side):
        raise InputError(
            f"the model predicts for the {SIDES[1 - side]}, but the {SIDES[side]} have the labels"
        )
    fitted, fanout = dataclasses.replace(fitted, task=task, side=side), checked_fanout(data, fanout)
    size = None if batch_size is None else positive("batch_size", batch_size)
    if task == "forces":  # which keeps what a backward pass needs, so its mini-batches are as in training
        return ForceFeed(fitted, data, forward, size or 32, Group())
    if is_part(data):
        return PartFeed(fitted, data, forward, 1, join())
    # A model that takes no blocks is exact, whatever it does, only on the whole graph.
    needs_blocks = fitted.fanout and forward is None and takes_blocks(fitted.model)
    if isinstance(data, GraphStore) or fanout or needs_blocks:
        return SampledFeed(fitted, data, forward, size, Group(), fanout)
    return Feed(fitted, data, forward, size or 256, Group())
