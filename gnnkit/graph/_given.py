"""Take PyG's graphs wherever gnnkit's are taken."""

import sys
from typing import Any

import torch

from gnnkit.base import InputError

from ._data import Data
from ._hetero import HeteroData

_ANSWERS = ("y", "train_mask", "val_mask", "test_mask")


class UnclearLevel(InputError):
    """A field of PyG's could be of nodes, edges or graphs. The message ends with the `levels=` to pass."""


def converted(value: Any) -> Any:
    """PyG's ``Data`` or ``HeteroData``, or several, as gnnkit's. Anything else is as it was."""
    pyg = sys.modules.get("torch_geometric.data")  # whoever holds one of its objects has imported it
    if pyg is None:
        return value
    whole = value
    while isinstance(whole, torch.utils.data.Subset):
        whole = whole.dataset
    first = whole[0] if type(whole) in (list, tuple) and whole else whole
    if not isinstance(first, (pyg.Data, pyg.HeteroData, pyg.Dataset)):
        return value
    if not isinstance(value, (pyg.Data, pyg.HeteroData)):
        value = list(value)  # a data set may transform its graphs each time that they are read
    if isinstance(value[0] if isinstance(value, list) and value else value, pyg.HeteroData):
        return HeteroData.from_pyg(value)
    try:
        return Data.from_pyg(value, _evident_levels(value, pyg))
    except UnclearLevel as error:
        raise InputError(f"{error}, to Data.from_pyg, and pass on what that returns") from None


def pairs_field(data: Any) -> str | None:
    """The field in which PyG's ``RandomLinkSplit`` has put the pairs to score, if `data` has one."""
    names = (*data.globals, *data.edges, *data.nodes)
    return next((name for name in ("edge_label_index", "pos_edge_label_index") if name in names), None)


def _evident_levels(value: Any, pyg: Any) -> dict[str, str]:
    """The levels of labels and masks, whose length alone says nothing if there are as many nodes as edges."""
    is_one = not isinstance(value, (list, pyg.Batch))
    parts = value if isinstance(value, list) else [value]
    if not all(isinstance(part, pyg.Data) for part in parts) or hasattr(parts[0], "_gnnkit_levels"):
        return {}

    def fits(name: str, count: Any) -> bool:
        return all(getattr(getattr(part, name, None), "shape", ())[:1] == (count(part),) for part in parts)

    levels = {}
    for name in _ANSWERS:
        if not is_one and fits(name, lambda part: getattr(part, "num_graphs", 1)):
            levels[name] = "globals"
        elif fits(name, lambda part: part.num_nodes):
            levels[name] = "nodes"
    for name in ("edge_label", "pos_edge_label", "neg_edge_label"):  # a row for each pair, not for each edge
        if all(name in part and f"{name}_index" in part for part in parts):
            levels[name] = "globals"
    return levels
