"""Call any model on a `HeteroData` or on typed blocks, by the names of its parameters."""

from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import InputError, describe, widened
from gnnkit.graph import HeteroData
from gnnkit.layers import MessagePassing
from gnnkit.models import HeteroModel, Model, unwrapped

from ._calling import USE_FORWARD, Blocks, Forward, edge_index_of, is_answer, rounding_for
from ._data import device_of
from ._modules import GRAPH, is_layered, name_of, names_of, takes_data


def _takes_graphs(model: nn.Module) -> bool:
    """Whether its layers are gnnkit's, to which a sample's `Graph` says more than its edges do."""
    layers = [
        part for part in model.modules() if hasattr(part, "propagate") or isinstance(part, MessagePassing)
    ]
    is_own = [type(part).__module__.startswith("gnnkit.layers") for part in model.modules()]
    return all(isinstance(layer, MessagePassing) for layer in layers) and (bool(layers) or any(is_own))


def takes_typed_blocks(model: nn.Module) -> bool:
    module = unwrapped(model)
    return "blocks" in names_of(model) or (isinstance(module, HeteroModel) and is_layered(module._inner))


def _lookup(name: str, data: HeteroData | Blocks, takes_graphs: bool) -> Any:
    name = name.removesuffix("_dict")
    if is_answer(name):
        return None
    if isinstance(data, Blocks):
        if name in ("blocks", "edge_index"):
            return data.graph
        on_nodes = any(name in fields for fields in data.nodes.values())
        if not on_nodes and (found := {key: own[name] for key, own in data.edges.items() if name in own}):
            return [dict(zip(found, rows, strict=True)) for rows in zip(*found.values(), strict=True)]
    elif name in (*GRAPH, "graphs") or (name == "edge_index" and takes_graphs):
        return dict(data.graphs)
    elif name == "edge_index":
        return {key: edge_index_of(graph) for key, graph in data.graphs.items()}
    levels: list[tuple[Any, Any]] = [*data.nodes.items(), *data.edges.items()]
    if found := {key: fields[name] for key, fields in levels if name in fields}:
        return found
    if isinstance(data, HeteroData) and name == "n_id":
        return {
            kind: torch.arange(size, device=device_of(data)) for kind, size in data.num_nodes_dict.items()
        }
    if name in ("batch", "ptr"):
        return getattr(data, f"{name}_dict", None)
    return (
        getattr(data, "num_graphs", None) if name in ("batch_size", "num_graphs") else data.globals.get(name)
    )


def typed_caller(model: nn.Module) -> Forward:
    names, takes_graphs, rounded = names_of(model), _takes_graphs(model), rounding_for(model)
    title, is_whole = f"{name_of(model)}.forward", takes_data(model)
    unused = module._unused_inputs() if isinstance(module := unwrapped(model), (Model, HeteroModel)) else ()
    names = {name: is_required for name, is_required in names.items() if name not in unused}
    if not names:
        raise InputError(f"{title} has no named parameter. {USE_FORWARD}")

    def forward(model: nn.Module, data: HeteroData | Blocks) -> Any:
        if is_whole and not isinstance(data, Blocks):
            return model(data)
        values = {name: _lookup(name, data, takes_graphs) for name in names}
        if lacking := [name for name, is_required in names.items() if is_required and values[name] is None]:
            fix = "They come from sampling; pass fanout=" if lacking[0] == "blocks" else USE_FORWARD
            raise InputError(f"{title} needs {lacking[0]!r}, which the data lacks. {fix}")
        return model(**{name: rounded(name, value) for name, value in values.items() if value is not None})

    return forward


def rows_for(out: Any, kind: str, rows: int) -> Tensor:
    """One type's rows, from a model that gives a dict by type or only those."""
    own = out.get(kind) if isinstance(out, dict) else out
    if not isinstance(own, Tensor) or own.shape[:1] != (rows,):
        raise InputError(f"the model gives {describe(own)} for {kind!r}, but there are {rows} such nodes")
    return widened(own)
