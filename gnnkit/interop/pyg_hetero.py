"""Heterogeneous graphs to and from PyTorch Geometric."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, describe
from gnnkit.graph import HeteroBatch, HeteroData, are_positions, global_name

from .pyg_rules import added_by_batching, batch_of, is_changed_by_batching, listed_ids, pyg_data, rows_of

_STRUCTURE = {"nodes": ("num_nodes", "node_ids"), "edges": ("edge_index",)}
_ROW_FOR_EACH = {"nodes": ("x", "pos", "time"), "edges": ("edge_attr", "edge_weight", "edge_time", "time")}


def hetero_to_pyg(data: HeteroData) -> Any:
    if not isinstance(data, HeteroBatch):
        return _one_to_pyg(data, [kind for kind, ids in data.node_ids.items() if not are_positions(ids)])
    for key, fields in (*data.nodes.items(), *data.edges.items()):
        if names := [name for name in fields if is_changed_by_batching(str(name))]:
            raise InputError(
                f"rename the field {names[0]!r} of {key!r}: PyG's Batch takes that name for node indices"
            )
    return batch_of([_one_to_pyg(part, data._labelled) for part in data], data.info)


def _one_to_pyg(data: HeteroData, labelled: Sequence[str]) -> Any:
    result, whole = pyg_data().HeteroData(), dict(data.globals)
    for level, reserved in _STRUCTURE.items():
        for key, fields in getattr(data, level).items():
            store, prefix = result[key], global_name(key, "")
            if level == "edges":
                store.edge_index = fields._graph.edge_index
            else:
                store.num_nodes = fields._rows
            if key in labelled:
                store.node_ids = list(listed_ids(data.node_ids[key]))
            for name, value in fields.items():
                if not isinstance(name, str) or name in reserved:
                    raise InputError(f"rename the field {name!r} of {key!r}: PyG cannot use it")
                store[name] = value
            for name in [name for name in whole if str(name).startswith(prefix)]:
                store[name.removeprefix(prefix)] = whole.pop(name)
    for name, value in whole.items():
        if not isinstance(name, str) or name in data.nodes:
            raise InputError(f"rename globals[{name!r}]: PyG needs a string that is not a node type's name")
        result[name] = value.unsqueeze(0) if isinstance(value, Tensor) else value
    return result


def hetero_from_pyg(source: Any) -> HeteroData:
    pyg = pyg_data()
    is_batch = isinstance(source, pyg.Batch) and isinstance(source, pyg.HeteroData)
    is_many = is_batch or isinstance(source, (Sequence, pyg.Dataset))
    parts = _unbatched(source) if is_batch else list(source) if is_many else [source]
    if not parts or not all(isinstance(part, pyg.HeteroData) for part in parts):
        advice = ". For its Data, use Data.from_pyg" if parts and isinstance(parts[0], pyg.Data) else ""
        raise InputTypeError(
            f"data is {describe(source)}; expected PyG's HeteroData, or a Batch or data set of them{advice}"
        )
    stores = [_stores(part) for part in parts]
    # A field that fits its type in one graph only by chance must go where it goes in the others.
    loose = {
        (key, name)
        for own in stores
        for key, (rows, fields) in own.items()
        for name in fields
        if not _has_a_row_for_each(key, name, rows, fields)
    }
    ragged = {k for part in parts for k, value in part._global_store.items() if rows_of(value) != 1}
    converted = [_one_from_pyg(*pair, loose, ragged) for pair in zip(parts, stores, strict=True)]
    return HeteroBatch(converted, getattr(source, "_gnnkit_info", None)) if is_many else converted[0]


def _stores(part: Any) -> dict[Any, tuple[int, dict[str, Any]]]:
    """For each type, how many nodes or edges it has, and its other attributes."""
    found = {}
    for key, store in (*part.node_items(), *part.edge_items()):
        if isinstance(key, str):
            level, rows = "nodes", store.num_nodes
        elif "edge_index" not in store and ("adj_t" in store or "adj" in store):
            raise InputError(f"the edges of {key} are in a sparse matrix; give that type an edge_index")
        else:
            level, rows = "edges", store.edge_index.shape[-1] if "edge_index" in store else 0
        found[key] = rows, {name: value for name, value in store.items() if name not in _STRUCTURE[level]}
    for kind in (kind for key in list(found) for kind in ([key] if isinstance(key, str) else key[::2])):
        if found.get(kind, [None])[0] is None:
            raise InputError(f"the number of {kind!r} nodes is unknown; set data[{kind!r}].num_nodes")
    return found


def _has_a_row_for_each(key: Any, name: str, rows: int, fields: dict[str, Any]) -> bool:
    if name in _ROW_FOR_EACH["nodes" if isinstance(key, str) else "edges"] and rows_of(fields[name]):
        return True  # so a wrong length is an error
    is_for_pairs = "edge_label" in name and any(own.endswith("edge_label_index") for own in fields)
    runs_along_last = ("index" in name or name == "face") and getattr(fields[name], "ndim", 0) > 1
    return rows_of(fields[name]) == rows and not (is_for_pairs or runs_along_last or name == "input_id")


def _one_from_pyg(part: Any, stores: dict[Any, Any], loose: set[Any], ragged: set[str]) -> HeteroData:
    whole = {
        name: value[0] if isinstance(value, Tensor) and name not in ragged else value
        for name, value in part._global_store.items()
    }
    nodes: dict[Any, Any] = {}
    edges: dict[Any, Any] = {}
    for key, (_, fields) in stores.items():
        (nodes if isinstance(key, str) else edges)[key] = {
            name: value for name, value in fields.items() if (key, name) not in loose
        }
        whole.update({global_name(key, name): v for name, v in fields.items() if (key, name) in loose})
    none = torch.zeros(2, 0, dtype=torch.int64)
    graphs = {key: store.get("edge_index", none) for key, store in part.edge_items()}
    ids = {kind: listed_ids(store.node_ids) for kind, store in part.node_items() if "node_ids" in store}
    return HeteroData(graphs, nodes, edges, whole, ids, num_nodes={kind: stores[kind][0] for kind in nodes})


def _unbatched(source: Any) -> list[Any]:
    """The graphs of PyG's batch, whose record of where each one lies is stale after most transforms."""
    recorded = getattr(source, "_slice_dict", {})
    stores: list[Any] = [(None, source._global_store), *source.node_items(), *source.edge_items()]
    for key, store in stores:
        slices = recorded if key is None else recorded.get(key, {})
        bookkeeping = {"batch", "ptr", "num_nodes", *added_by_batching(slices)}
        for name, value in store.items():
            if name in bookkeeping:
                continue
            is_stale = name not in slices
            if not is_stale and isinstance(value, Tensor) and isinstance(slices[name], Tensor):
                is_stale = value.shape[source.__cat_dim__(name, value, store) or 0] != slices[name][-1]
            if not is_stale and name == "edge_index":
                owners = torch.arange(source.num_graphs).repeat_interleave(slices[name].diff())
                ends = zip(key[::2], value, strict=True)
                is_stale = any(not source[kind].batch[end].cpu().equal(owners) for kind, end in ends)
            if is_stale:
                raise InputError(
                    f"{name!r} of {key or 'the batch'!r} was added or changed after batching; transform the "
                    "graphs before batching"
                )
    # PyG records nothing for a type with no fields, and then fails to look it up.
    blank: dict[Any, Any] = {key: {} for key in (*source.node_types, *source.edge_types)}
    whole = copy.copy(source)
    whole._slice_dict, whole._inc_dict = blank | recorded, blank | getattr(source, "_inc_dict", {})
    return whole.to_data_list()
