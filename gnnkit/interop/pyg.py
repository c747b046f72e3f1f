"""Graphs to and from PyTorch Geometric, whose fields do not say what level they belong to."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, check_choice, describe
from gnnkit.graph import LEVELS, Batch, Data, Graph

from .pyg_batch import fitting_level, unbatched
from .pyg_rules import batch_of, is_changed_by_batching, listed_ids, pyg_data, rows_of

_STRUCTURE = ("edge_index", "num_nodes", "node_ids")
# The names whose level PyG itself defines.
_DEFINED = {
    **dict.fromkeys(("x", "pos"), "nodes"),
    **dict.fromkeys(("edge_attr", "edge_weight", "edge_type"), "edges"),
}


def to_pyg(data: Data) -> Any:
    if data.graph.is_bipartite:
        raise InputError("this graph is bipartite, which PyG's Data cannot hold; build a HeteroData instead")
    levels: dict[str, str] = {}
    for level in LEVELS:
        for name in getattr(data, level):
            if not isinstance(name, str) or name in _STRUCTURE:
                raise InputError(f"rename {level}[{name!r}]: PyG cannot use it")
            if name in levels:
                raise InputError(f"rename {level}[{name!r}]: {levels[name]}[{name!r}] has that name too")
            if isinstance(data, Batch):
                _check_shift(f"{level}[{name!r}]", name, name in getattr(data, level)._positions)
            levels[name] = level
    if isinstance(data, Batch):
        result = batch_of([_one_to_pyg(part, data._has_ids) for part in data], data.info)
    else:
        result = _one_to_pyg(data, data.node_ids != range(data.graph.num_nodes))
    result._gnnkit_levels = levels  # for `from_pyg`
    result._gnnkit_positions = [name for names in data._positions.values() for name in names]
    return result


def _check_shift(field: str, name: str, holds_positions: bool) -> None:
    if holds_positions and not is_changed_by_batching(name):
        raise InputError(
            f"{field} holds node indices, but PyG's Batch would not shift them; convert the graphs one by one"
        )
    if is_changed_by_batching(name) and not holds_positions:
        raise InputError(f"rename {field}: PyG's Batch takes that name for node indices, and shifts it")


def _one_to_pyg(data: Data, has_ids: bool) -> Any:
    result = pyg_data().Data(edge_index=data.graph.edge_index, num_nodes=data.graph.num_nodes)
    whole = dict(data.globals)
    for name, value in whole.items():
        # PyG joins node positions along their last axis, so they need no other.
        if isinstance(value, Tensor) and not (value.dim() and name in data.globals._positions):
            whole[name] = value.unsqueeze(0)
    ids = {"node_ids": list(data.node_ids)} if has_ids else {}
    for name, value in {**data.nodes, **data.edges, **whole, **ids}.items():
        result[name] = value
    return result


def _parts(source: Any, levels: Mapping[str, str]) -> tuple[list[Any], dict[str, str]]:
    """PyG's `Data` for each graph, and the levels of the fields as far as a batch shows them."""
    pyg = pyg_data()
    if isinstance(source, pyg.Batch) and isinstance(source, pyg.Data):
        declared = {**_DEFINED, **getattr(source, "_gnnkit_levels", {}), **levels}
        parts, shown = unbatched(source, declared)
    else:
        parts = list(source) if isinstance(source, (Sequence, pyg.Dataset)) else [source]
        shown = {}
    if parts and isinstance(parts[0], pyg.HeteroData):
        raise InputTypeError("data is PyG's HeteroData, which has node types; use HeteroData.from_pyg")
    if not parts or not all(isinstance(part, pyg.Data) for part in parts):
        raise InputTypeError(
            f"data is {describe(source)}; expected PyG's Data, or a Batch or data set of them"
        )
    return parts, shown


def from_pyg(source: Any, levels: Mapping[str, str] | None) -> Data:
    if levels is not None and not isinstance(levels, Mapping):
        raise InputTypeError(f"levels is {describe(levels)}; expected a dictionary such as {{'y': 'nodes'}}")
    levels = levels or {}
    for name, level in levels.items():
        check_choice(f"levels[{name!r}]", level, LEVELS)
    parts, shown = _parts(source, levels)
    graphs = [_graph(part) for part in parts]
    fields = [{k: value for k, value in part.to_dict().items() if k not in _STRUCTURE} for part in parts]
    names = dict.fromkeys(name for own in fields for name in own)
    for name in levels:
        if name not in names:
            raise InputError(f"levels names {name!r}, but the fields are {', '.join(names) or 'none'}")
    origin = source if hasattr(source, "_gnnkit_levels") else parts[0]
    recorded = getattr(origin, "_gnnkit_levels", {})
    positions = [
        name
        for name in names
        if (name not in recorded or name in getattr(origin, "_gnnkit_positions", ()))
        and all(_holds_positions(part, name) for part in parts if name in part)
    ]
    # PyG joins these along their last axis, as it does `face`, so their length tells nothing of their level.
    wide = {name for name in positions for part in parts if name in part and _runs_along_last(part, name)}
    known = {**dict.fromkeys(wide, "globals"), **shown, **_DEFINED, **recorded, **levels}
    found = {name: known.get(name) or _level(name, fields, graphs) for name in names}
    ragged = wide | {name for own in fields for name, value in own.items() if rows_of(value) != 1}

    converted = []
    for part, graph, own in zip(parts, graphs, fields, strict=True):
        nodes, edges, whole = ({k: v for k, v in own.items() if found[k] == level} for level in LEVELS)
        whole = {k: v[0] if isinstance(v, Tensor) and k not in ragged else v for k, v in whole.items()}
        data = Data(graph, nodes, edges, whole, listed_ids(getattr(part, "node_ids", None)))
        converted.append(data._marked(dict.fromkeys(LEVELS, positions)))
    return converted[0] if parts[0] is source else Batch(converted, getattr(source, "_gnnkit_info", None))


def _holds_positions(part: Any, name: str) -> bool:
    """Whether PyG shifts the field by the number of nodes, and its values could be nodes of this graph."""
    value = part[name]
    if type(value) is int:
        value = torch.tensor(min(value, 2**62))
    is_whole = isinstance(value, Tensor) and value.dtype in (torch.int32, torch.int64)
    if not is_whole or value.layout is not torch.strided or "batch" in name or part.num_nodes is None:
        return False
    step = part.__inc__(name, value, part._store)
    return bool((torch.as_tensor(step) == part.num_nodes).all() and (value < part.num_nodes).all())


def _runs_along_last(part: Any, name: str) -> bool:
    value = part[name]
    return getattr(value, "ndim", 0) > 1 and part.__cat_dim__(name, value, part._store) not in (0, None)


def _graph(part: Any) -> Graph:
    edge_index = part.edge_index
    if edge_index is None:
        if "adj_t" in part or "adj" in part:
            raise InputError("data has its edges in a sparse matrix (adj or adj_t); give it an edge_index")
        device = next((value.device for _, value in part if isinstance(value, Tensor)), None)
        edge_index = torch.zeros(2, 0, dtype=torch.int64, device=device)
    return Graph(edge_index, part.num_nodes or 0)


def _level(name: str, fields: list[dict[str, Any]], graphs: list[Graph]) -> str:
    """The one level whose size fits the field in every graph. What fits none is a global."""
    sizes = [
        (rows_of(f[name]), g.num_nodes, g.num_edges, 1)
        for f, g in zip(fields, graphs, strict=True)
        if name in f
    ]
    fitting = [level for place, level in enumerate(LEVELS, 1) if all(s[0] == s[place] for s in sizes)]
    return fitting_level(name, sizes[0][0] or 0, fitting) or "globals"
