"""Call any model on a `Data`, by the names of its parameters."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit._errors import InputError
from gnnkit.graph import Batch, Data
from gnnkit.models._base import Model

Forward = Callable[[Any, Any], Tensor]
_GRAPH = ("graph", "g", "adj", "adj_t")
_MEND = "Pass forward=lambda model, data: model(...)"


def unwrapped(module: nn.Module) -> nn.Module:
    """The module inside what `torch.compile` returned."""
    while "_orig_mod" in module._modules:
        module = module.get_submodule("_orig_mod")
    return module


def _lookup(name: str, data: Data, is_own: bool) -> Any:
    if name in _GRAPH or (name == "edge_index" and is_own):
        return data.graph
    if name == "edge_index":  # one tensor for each graph, so that its layouts are found again
        end = data.graph._end
        return end.edges.cached(("edge_index", end.side), lambda: data.graph.edge_index)
    if isinstance(data, Batch) and name in ("batch", "ptr", "batch_size", "num_graphs"):
        return getattr(data, name if name in ("batch", "ptr") else "num_graphs")
    if name in ("y", "labels") or name.endswith("_mask"):  # never hand a model its answers
        return None
    return next((level[name] for level in (data.nodes, data.edges, data.globals) if name in level), None)


def as_weights(data: Data) -> Tensor | None:
    weight, x = data.edges.get("weight"), data.nodes.get("x")
    dtype = x.dtype if isinstance(x, Tensor) and x.is_floating_point() else torch.get_default_dtype()
    return weight.to(dtype) if isinstance(weight, Tensor) else None


def caller(model: nn.Module) -> Forward:
    module = unwrapped(model)
    is_own = isinstance(module, Model)
    kinds = (
        inspect.Parameter.POSITIONAL_OR_KEYWORD,
        inspect.Parameter.POSITIONAL_ONLY,
        inspect.Parameter.KEYWORD_ONLY,
    )
    parameters = [p for p in inspect.signature(module.forward).parameters.values() if p.kind in kinds]
    unused = module._unused_inputs() if isinstance(module, Model) else ()
    if not parameters:
        raise InputError(f"{type(module).__name__}.forward has no named parameter. {_MEND}")

    # Required parameters with other names take, in order, whichever of these no name has claimed.
    names = {p.name for p in parameters}
    unclaimed = ["x"] * ("x" not in names) + ["graph"] * names.isdisjoint([*_GRAPH, "edge_index"])

    def forward(model: nn.Module, data: Data) -> Tensor:
        if parameters[0].name in ("data", "batch"):
            return model(data)
        args: list[Any] = []
        keywords, spare = {}, iter(unclaimed)
        for parameter in parameters:
            name, is_required = parameter.name, parameter.default is parameter.empty
            value = None if name in unused else _lookup(name, data, is_own)
            if value is None and is_required:
                if name == "edge_weight":
                    value = as_weights(data)
                elif name == "size":
                    value = _lookup("num_graphs", data, is_own)
                elif len(args) < 2 and name != "x":
                    value = _lookup(next(spare, name), data, is_own)
                if value is None:
                    raise InputError(
                        f"{type(module).__name__}.forward needs {name!r}, which the data lacks. {_MEND}"
                    )
            if is_required and parameter.kind is not parameter.KEYWORD_ONLY:
                args.append(value)
            elif value is not None:
                keywords[name] = value
        return model(*args, **keywords)

    return forward
