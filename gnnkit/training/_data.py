"""What training reads from any kind of data: its level, labels, task and class names."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit._errors import InputError, InputTypeError, check_choice, describe
from gnnkit._store import GraphStore
from gnnkit.graph import Batch, Data
from gnnkit.transforms import LinkSplit
from gnnkit.transforms._given import converted

from ._objectives import TASKS, task_of

SPLITS = ("train", "val", "test")
Labelled = Data | GraphStore
Dataset = Labelled | LinkSplit | Sequence[Data]


def as_dataset(data: Any) -> Labelled | LinkSplit:
    data = converted(data)
    if isinstance(data, (list, tuple)) and not isinstance(data, LinkSplit):
        return Batch(data)
    if not isinstance(data, (Data, GraphStore, LinkSplit)):
        raise InputTypeError(
            f"data is {describe(data)}; expected a Data, a Batch, a list of Data, a GraphStore or a LinkSplit"
        )
    return data


def is_bipartite(data: Labelled) -> bool:
    return isinstance(data, Data) and data.graph.is_bipartite


def labelled_level(data: Labelled) -> Any:
    """The fields beside y: a batch is labelled by graph, unless only its nodes are."""
    return (
        data.globals
        if isinstance(data, Batch) and ("y" in data.globals or "y" not in data.nodes)
        else data.nodes
    )


def level_of(data: Labelled | LinkSplit) -> str:
    if isinstance(data, LinkSplit):
        return "link"
    return "node" if labelled_level(data) is data.nodes else "graph"


def about(data: Labelled | LinkSplit) -> Any:
    """The facts that hold for all rows, such as the class names."""
    if isinstance(data, LinkSplit):
        return {"encoder": data.train.globals.get("encoder")}
    return data.info if isinstance(data, Batch) else data.globals


def labels_of(data: Labelled) -> Tensor:
    y = labelled_level(data).get("y")
    if not isinstance(y, Tensor):
        level = "globals" if isinstance(data, Batch) else "nodes"
        raise InputError(f"data.{level}['y'] is {describe(y)}; expected a tensor of labels")
    return y.long() if y.dtype is torch.bool else y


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
