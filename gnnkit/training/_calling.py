"""Call any model on a `Data`, by the names of its parameters."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from gnnkit.base import InputError, has_float64, rounded_onto
from gnnkit.graph import Batch, Data, Graph
from gnnkit.models import LightGCN, Model, unwrapped

from ._modules import GRAPH, inputs_of, model_device, reads_degrees, takes_data

Forward = Callable[[Any, Any], Tensor]
_ROUNDED = ("x", "pos", "cell", "edge_weight", "edge_attr")
USE_FORWARD = "Pass forward=lambda model, data: model(...)"


class Blocks(NamedTuple):
    """A sample in the place of a `Data`. The nodes are its inputs, and an edge field is a list."""

    graph: list[Graph]
    nodes: Mapping[str, Any]
    edges: Mapping[str, Any]
    globals: Mapping[str, Any]


def is_answer(name: str) -> bool:
    """Whether a field would give the labels away, so that it is never passed by name."""
    return name in ("y", "labels") or name.endswith("_mask")


def edge_index_of(graph: Graph) -> Tensor:
    """The same tensor on every call, so that the graph's layouts are found again from it."""
    return graph._end.edges.cached(("edge_index", graph._end.side), lambda: graph.edge_index)


def _lookup(name: str, data: Any, is_own: bool) -> Any:
    if isinstance(data, Blocks) and name in ("blocks", "edge_index", *GRAPH):
        return data.graph if name == "blocks" or is_own else None
    if name in GRAPH or (name == "edge_index" and is_own):
        return data.graph
    if name == "edge_index":
        return edge_index_of(data.graph)
    if isinstance(data, Batch) and name in ("batch", "ptr", "batch_size", "num_graphs"):
        return getattr(data, name if name in ("batch", "ptr") else "num_graphs")
    if is_answer(name):
        return None
    return next((level[name] for level in (data.nodes, data.edges, data.globals) if name in level), None)


def _with_pyg_names(data: Data, needs_graph: bool, trained_with: Collection[str]) -> Data:
    """`data`, which also answers to what a model written for PyG reads from it."""
    names = {"edge_index": _lookup("edge_index", data, needs_graph)}
    names |= {} if isinstance(data, Batch) else {"batch": None}
    names |= {} if "weight" in data.edges else {"edge_weight": None, "edge_attr": None}
    fields = {*data.nodes, *data.edges, *data.globals, *trained_with}  # none of these may read as None
    view = object.__new__(type(data))
    vars(view).update({name: value for name, value in names.items() if name not in fields}, **vars(data))
    return view


def as_weights(data: Data | Blocks) -> Any:
    weight, x = data.edges.get("weight"), data.nodes.get("x")
    dtype = x.dtype if isinstance(x, Tensor) and x.is_floating_point() else torch.get_default_dtype()
    device = (data.graph[0] if isinstance(data, Blocks) else data.graph).device
    dtype = torch.float32 if dtype is torch.float64 and not has_float64(device) else dtype
    if isinstance(data, Blocks) and weight and isinstance(weight[0], Tensor):
        return [rows.to(dtype).to(device) for rows in weight]
    return weight.to(dtype).to(device) if isinstance(weight, Tensor) else None


def rounding_for(model: nn.Module) -> Callable[[str, Any], Any]:
    """On a device without float64, such fields stay on the CPU. This rounds and moves those of `_ROUNDED`.

    Any other may hold timestamps, which rounding would corrupt.
    """
    device = model_device(model)

    def rounded(name: str, value: Any) -> Any:
        if name.removesuffix("_dict") not in _ROUNDED or has_float64(device):
            return value
        return tree_map_only(Tensor, lambda tensor: rounded_onto(tensor, device), value)

    return rounded


def caller(model: nn.Module, trained_with: Collection[str]) -> Forward:
    module = unwrapped(model)
    if isinstance(module, LightGCN):  # whose forward scores pairs, as PyG's does
        return lambda model, data: model.get_embedding(data.graph)
    is_own, parameters = isinstance(module, Model), inputs_of(module)
    normalises, rounded, is_whole = reads_degrees(module), rounding_for(module), takes_data(module)
    unused = module._unused_inputs() if isinstance(module, Model) else ()
    if not parameters:
        raise InputError(f"{type(module).__name__}.forward has no named parameter. {USE_FORWARD}")

    # Required parameters with other names take, in order, whichever of these no name has claimed.
    names = {p.name for p in parameters}
    unclaimed = ["x"] * ("x" not in names) + ["graph"] * names.isdisjoint([*GRAPH, "edge_index"])

    def forward(model: nn.Module, data: Data | Blocks) -> Tensor:
        # A tensor would lose a part's link to the others, and a sample's degrees in the whole graph.
        parent = None if isinstance(data, Blocks) else data.graph._parent
        needs_graph = is_own or (parent is not None and (parent.exchanges or normalises))
        if is_whole and not isinstance(data, Blocks):
            return model(_with_pyg_names(data, needs_graph, trained_with))
        args: list[Any] = []
        keywords, spare = {}, iter(unclaimed)
        for parameter in parameters:
            name, is_required = parameter.name, parameter.default is parameter.empty
            value = None if name in unused else _lookup(name, data, needs_graph)
            if value is None and name == "edge_type" and name not in unused and (is_own or is_required):
                value = data.edges.get("relation")
            if value is None and is_required:
                if name == "blocks":
                    raise InputError(
                        f"{type(module).__name__}.forward takes blocks, which come from sampling; pass "
                        "fanout= with a number for each layer"
                    )
                if name == "edge_weight":
                    value = as_weights(data)
                elif name == "size":
                    value = _lookup("num_graphs", data, is_own)
                elif len(args) < 2 and name != "x":
                    value = _lookup(next(spare, name), data, is_own)
                if value is None:
                    raise InputError(
                        f"{type(module).__name__}.forward needs {name!r}, which the data lacks. {USE_FORWARD}"
                    )
            if is_required and parameter.kind is not parameter.KEYWORD_ONLY:
                args.append(rounded(name, value))
            elif value is not None:
                keywords[name] = rounded(name, value)
        try:
            return model(*args, **keywords)
        except (TypeError, AttributeError) as error:
            if is_own or not needs_graph or "edge_index" not in names or "Graph" not in str(error):
                raise
            raise InputError(
                f"{type(module).__name__} uses edge_index as a tensor ({error}), but on a sample or a part "
                "of a partition it is a Graph, which carries the whole graph's degrees. Pass it to the "
                "layers as it is, and read the tensor from its .edge_index"
            ) from error

    return forward
