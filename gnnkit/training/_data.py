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


def _is_by_graph(data: Labelled) -> bool:
    """A batch is labelled by graph, unless only its nodes are."""
    return isinstance(data, Batch) and ("y" in data.globals or "y" not in data.nodes)


def labelled_side(data: Labelled | LinkSplit) -> int | None:
    """0 if the sources of a bipartite graph have the labels, 1 if its destinations do, and otherwise None."""
    if isinstance(data, LinkSplit) or not is_bipartite(data) or _is_by_graph(data):
        return None
    sides = [side for side, y in enumerate(data.nodes.get("y", ())) if y is not None]
    if len(sides) > 1:
        raise InputError(
            "both sides of the bipartite graph have labels, but a model learns those of one; keep one, as "
            "in data.y = (data.y[0], None)"
        )
    return sides[0] if sides else None


def labelled_level(data: Labelled) -> Any:
    """The fields beside y. On a bipartite graph, those are the labelled side's."""
    if _is_by_graph(data):
        return data.globals
    if not is_bipartite(data):
        return data.nodes
    side = labelled_side(data)
    return {
        name: pair[side] for name, pair in data.nodes.items() if side is not None and pair[side] is not None
    }


def level_of(data: Labelled | LinkSplit) -> str:
    if isinstance(data, LinkSplit):
        return "link"
    return "graph" if _is_by_graph(data) else "node"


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
