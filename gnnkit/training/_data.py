"""What training reads from any kind of data: its level, labels, task and class names."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, check_choice, describe
from gnnkit.graph import Batch, Data, HeteroBatch, HeteroData, converted, pairs_field
from gnnkit.storage import GraphStore
from gnnkit.transforms import FORCE_FIELDS, LinkSplit, has_force_labels

from ._objectives import TASKS, task_of

SPLITS = ("train", "val", "test")
Labelled = Data | GraphStore | HeteroData
Dataset = Labelled | LinkSplit | Sequence[Data]


def as_dataset(data: Any) -> Labelled | LinkSplit:
    if type(data) in (list, tuple) and len(data) == 3 and all(map(_is_pyg_link_part, data)):
        return LinkSplit(*map(_link_part, SPLITS, data))
    data = converted(data)
    if isinstance(data, (list, tuple)) and not isinstance(data, LinkSplit):
        return Batch(data)
    if not isinstance(data, (Data, GraphStore, HeteroData, LinkSplit)):
        raise InputTypeError(
            f"data is {describe(data)}; expected a Data, a Batch, a list of Data, a GraphStore, a HeteroData "
            "or a LinkSplit. For ASE's structures, call datasets.read_atoms first"
        )
    return data


def _is_pyg_link_part(part: Any) -> bool:
    return isinstance(ours := converted(part), Data) and pairs_field(ours) is not None


def _link_part(split: str, part: Any) -> Data:
    """One of the three results of PyG's ``RandomLinkSplit``. Training draws its own negatives."""
    data = converted(part)
    fields = dict(data.globals)
    names = [name for name in ("edge_label", "pos_edge_label", "neg_edge_label") if f"{name}_index" in fields]
    pairs = torch.cat([fields.pop(f"{name}_index") for name in names], 1)
    labels = torch.cat([fields.pop(name, torch.empty(0)).flatten().float() for name in names])
    if len(labels) != pairs.shape[1] or ((labels != 0) & (labels != 1)).any():
        raise InputError(f"the {split} part's {names[0]} must be 1 for each link and 0 for each non-edge")
    if split == "train":
        pairs, labels = pairs[:, labels == 1], labels[labels == 1]
    elif labels.all() and len(labels):
        raise InputError(f"the {split} part has no negatives; split with neg_sampling_ratio=1.0")
    return Data(data.graph, data.nodes, data.edges, {**fields, "pairs": pairs, "labels": labels})


def device_of(data: Data | HeteroData) -> torch.device:
    graphs = data.graphs.values() if isinstance(data, HeteroData) else [data.graph]
    return next((graph.device for graph in graphs), torch.device("cpu"))


def is_bipartite(data: Labelled) -> bool:
    return isinstance(data, Data) and data.graph.is_bipartite


def _is_by_graph(data: Labelled) -> bool:
    """A batch is labelled by graph, unless only its nodes are."""
    if isinstance(data, HeteroBatch):
        return "y" in data.globals or all("y" not in fields for fields in data.nodes.values())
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


def whole_of(data: Labelled | LinkSplit) -> Any:
    """The data itself, or the training part of a link split."""
    return data.train if isinstance(data, LinkSplit) else data


def typed_part(data: Labelled | LinkSplit) -> HeteroData | None:
    return whole if isinstance(whole := whole_of(data), HeteroData) else None


def labelled_type(data: Labelled | LinkSplit) -> str | None:
    """The type of node that has the labels, or that the global ``seed_ids`` are of."""
    if not isinstance(data, HeteroData) or _is_by_graph(data):
        return None
    if "seed_ids" in data.globals:
        return data.globals.get("seed_type", data.node_types[0] if len(data.nodes) == 1 else None)
    kinds = [kind for kind, fields in data.nodes.items() if "y" in fields]
    kinds = [kind for kind in kinds if "train_mask" in data.nodes[kind]] or kinds
    if len(kinds) > 1:
        raise InputError(
            f"the node types {kinds} all have labels, but a model learns those of one; keep one y"
        )
    return kinds[0] if kinds else None


def labelled_level(data: Labelled) -> Any:
    """The fields beside y. On a bipartite or typed graph, those are the labelled side's or type's."""
    if _is_by_graph(data) or (isinstance(data, HeteroData) and "seed_ids" in data.globals):
        return data.globals
    if isinstance(data, HeteroData):
        return data.nodes.get(labelled_type(data) or "", {})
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
    return data.info if isinstance(data, (Batch, HeteroBatch)) else data.globals


def labels_of(data: Labelled) -> Tensor:
    y = labelled_level(data).get("y")
    if not isinstance(y, Tensor):
        level = "globals" if isinstance(data, Batch) else "nodes[type]" if typed_part(data) else "nodes"
        raise InputError(f"data.{level}['y'] is {describe(y)}; expected a tensor of labels")
    return y.long() if y.dtype is torch.bool else y


def _may_have_energy_in_y(data: Labelled | LinkSplit) -> bool:
    if not isinstance(data, Batch) or "pos" not in data.nodes or "energy" in data.globals:
        return False
    is_real = isinstance(y := data.globals.get("y"), Tensor) and y.is_floating_point()
    return is_real and any(name in data.nodes for name in FORCE_FIELDS)


def choose_task(data: Labelled | LinkSplit, task: str | None) -> str:
    if task is not None:
        check_choice("task", task, TASKS)
    if task in (None, "forces") and _may_have_energy_in_y(data):
        raise InputError(
            "the structures have forces and y, but no energy. If y holds the energies, name it energy. "
            "Otherwise pass task='regression' to learn y, or remove y to learn the forces"
        )
    if task == "forces" or (task is None and has_force_labels(data)):
        return "forces"
    if isinstance(data, (Data, HeteroData)) and {"pairs", "labels"} <= data.globals.keys():
        raise InputError(
            "data is one part of a LinkSplit; pass the whole split, and name the part with split="
        )
    is_for_links = task == "link" or (task is None and not hasattr(data, "train_mask"))
    if is_for_links and isinstance(data, Data) and pairs_field(data):
        raise InputError(
            "data is one part of PyG's link split; pass all three that RandomLinkSplit returned, as "
            "(train, val, test)"
        )
    if isinstance(data, LinkSplit) != (task == "link") and task is not None:
        raise InputError(
            f"the task is {task}, but the data is a {type(data).__name__}; a LinkSplit goes with links only"
        )
    return "link" if isinstance(data, LinkSplit) else task_of(labels_of(data), task)
