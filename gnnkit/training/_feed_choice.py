"""Which feed runs a model on the data: the whole of it, samples, or a part."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn

from gnnkit.base import InputError, InputTypeError, describe
from gnnkit.distributed import Group, join
from gnnkit.layers import positive
from gnnkit.loaders import fanout_counts
from gnnkit.storage import GraphStore
from gnnkit.transforms import SIDES, LinkSplit, edge_type_of, time_field

from ._calling import Forward
from ._data import (
    Labelled,
    about,
    labelled_level,
    labelled_side,
    labelled_type,
    level_of,
    typed_part,
    whole_of,
)
from ._feeds import Feed
from ._fitted import Fitted
from ._forces import ForceFeed
from ._modules import names_of, takes_blocks
from ._parts import PartFeed, is_part
from ._preparation import as_fitted
from ._same_inputs import check_same_call
from ._sampled import SampledFeed
from ._typed_feed import TypedFeed

Fanout = Sequence[int] | Mapping[tuple[str, str, str], Sequence[int]] | None


def checked_fanout(data: Labelled | LinkSplit, fanout: Fanout) -> list[Any] | None:
    if fanout is None:
        return None
    if level_of(data) == "graph":
        raise InputError(f"fanout is {fanout}, but the graphs of a Batch are not sampled; leave it out")
    if is_part(data):
        raise InputError(
            f"fanout is {fanout}, but parts are run as one whole graph; leave it out, or sample a GraphStore"
        )
    if isinstance(fanout, Mapping) and typed_part(data):
        return [(key, fanout_counts(counts)) for key, counts in fanout.items()]
    return fanout_counts(fanout)


def checked_time(
    data: Labelled | LinkSplit, time: str | bool | None, fanout: Any, recent: bool
) -> str | None:
    """The field of times to keep to."""
    whole = whole_of(data)
    if level_of(data) == "graph" and time is None:
        time = False
    if isinstance(data, LinkSplit) and "seed_times" not in whole.globals:
        if time:
            raise InputError(
                f"time is {time!r}, but the links were not split by time; make the split from a HeteroData, "
                "with split_links(data, time=...)"
            )
        time = False
    name = time_field(
        whole, time, time is None and typed_part(data) is not None and "seed_times" in whole.globals
    )
    if name is None and recent:
        raise InputError("recent is True, but there are no times; name their field with time=")
    if name is not None and not fanout:
        raise InputError(
            f"the graph has timestamps in {name!r}, and without sampling every node would see its future; "
            "pass fanout= with a number of earlier neighbours for each layer, or time=False"
        )
    has_own = (
        isinstance(data, LinkSplit) or name is None or not (level := labelled_level(data)) or name in level
    )
    if not has_own and "seed_times" not in level:
        fix = "give them that field" + ", list them in the globals seed_ids and seed_times" * bool(
            typed_part(data)
        )
        raise InputError(
            f"the graph has timestamps in {name!r}, but the labelled nodes have none; {fix}, or pass "
            "time=False"
        )
    return name


def group_for(data: Labelled | LinkSplit) -> Group:
    """Only a part needs the other ranks. On other data, any one of them may evaluate by itself."""
    return join() if is_part(data) else Group()


def training_feed(fitted: Fitted, data: Any, forward: Forward | None, batch_size: int, group: Group) -> Feed:
    if fitted.task == "forces":
        return ForceFeed(fitted, data, forward, batch_size, group)
    if typed := typed_part(data):
        if group.size > 1:
            raise InputError("a HeteroData is trained in one process; run this without torchrun")
        fitted.node_type = labelled_type(data)
        fitted.edge_type = (
            edge_type_of(typed, typed.globals.get("edge_type")) if fitted.task == "link" else None
        )
        return TypedFeed(fitted, data, forward, batch_size, fitted.fanout)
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
        fix = "" if fitted.level == "link" else ", or give each a part of a partition"
        raise InputError(
            f"each of the {group.size} processes would repeat the same work on the whole graph; share "
            f"mini-batches between them, as with fanout=[15, 10]{fix}"
        )
    return Feed(fitted, data, forward, batch_size, group)


def feed_for(
    model: nn.Module | Fitted,
    data: Labelled | LinkSplit,
    task: str,
    forward: Forward | None = None,
    batch_size: int | None = None,
    fanout: Fanout = None,
) -> Feed:
    """The feed of a trained model. Without `fanout`, its outputs are those on the whole graph."""
    if not isinstance(model.model if isinstance(model, Fitted) else model, nn.Module):
        raise InputTypeError(f"model is {describe(model)}; expected a torch.nn.Module or the result of fit")
    fitted = model if isinstance(model, Fitted) else as_fitted(model, task, data, forward)
    check_same_call(fitted, data, forward)
    encoder, classes = about(data).get("encoder"), about(data).get("classes")
    if None not in (fitted.encoder, encoder) and fitted.encoder != encoder:
        raise InputError(
            "the data's columns were encoded differently from the training data's; read it with "
            "encoder=fitted.encoder"
        )
    if fitted.classes is not None and classes is not None and list(fitted.classes) != list(classes):
        raise InputError(
            f"the model's classes are {list(fitted.classes)[:9]}, but the data's are {list(classes)[:9]}; "
            "use data with the same classes in the same order"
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
    is_untrained = not isinstance(model, Fitted) and fitted.node_type is fitted.edge_type is None
    if fitted.time is not None or (typed_part(data) and is_untrained):
        fanout = fanout or fitted.fanout  # each seed has its own copy of its neighbours, so all are too many
        fitted.time = checked_time(data, fitted.time, fanout, fitted.recent)
    if typed_part(data):
        return _typed_feed(fitted, data, forward, size, fanout)
    if task == "forces":  # which keeps what a backward pass needs, so its mini-batches are as in training
        return ForceFeed(fitted, data, forward, size or 32, Group())
    if is_part(data):
        return PartFeed(fitted, data, forward, 1, join())
    # A model that takes no blocks is exact, whatever it does, only on the whole graph.
    needs_blocks = fitted.fanout and forward is None and takes_blocks(fitted.model)
    if isinstance(data, GraphStore) or fanout or needs_blocks:
        return SampledFeed(fitted, data, forward, size, Group(), fanout)
    return Feed(fitted, data, forward, size or 256, Group())


def _typed_feed(fitted: Fitted, data: Any, forward: Forward | None, size: int | None, fanout: Any) -> Feed:
    whole: Any = typed_part(data)
    if fitted.task == "link":
        fitted.edge_type = edge_type_of(whole, fitted.edge_type or whole.globals.get("edge_type"))
    elif (kind := labelled_type(data)) is not None:
        if fitted.node_type not in (None, kind):
            raise InputError(f"the model predicts for {fitted.node_type!r}, but {kind!r} has the labels")
        fitted.node_type = kind
    if not fanout and fitted.fanout and forward is None and "blocks" in names_of(fitted.model):
        # Every neighbour, except by the edge types that training left out.
        every = [
            -1 if isinstance(own, int) else (own[0], [-bool(n) for n in own[1]]) for own in fitted.fanout
        ]
        return TypedFeed(fitted, data, forward, size, every)
    return TypedFeed(fitted, data, forward, size, fanout)
