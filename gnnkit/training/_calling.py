"""Call any model on a `Data`, by the names of its parameters."""

import inspect
from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from gnnkit._errors import InputError
from gnnkit.graph import Batch, Data
from gnnkit.models._base import Model

Forward = Callable[[Any, Any], Tensor]
_MEND = "Pass forward=lambda model, data: model(...)"


def unwrapped(model: nn.Module) -> nn.Module:
    """The module inside `torch.compile`."""
    return getattr(model, "_orig_mod", model)


def _lookup(name: str, data: Data, is_own: bool) -> Any:
    if name == "graph" or (name == "edge_index" and is_own):
        return data.graph
    if name == "edge_index":  # one tensor for each graph, so that its layouts are found again
        end = data.graph._end
        return end.edges.cached(("edge_index", end.side), lambda: data.graph.edge_index)
    if isinstance(data, Batch) and name in ("batch", "ptr", "batch_size", "num_graphs", "size"):
        return getattr(data, name if name in ("batch", "ptr") else "num_graphs")
    if name == "y" or name.endswith("_mask"):  # never hand a model its answers
        return None
    usual = data.edges.get("weight") if name == "edge_weight" else None
    return next((level[name] for level in (data.nodes, data.edges, data.globals) if name in level), usual)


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

    def forward(model: nn.Module, data: Data) -> Tensor:
        if parameters[0].name in ("data", "batch"):
            return model(data)
        args, keywords = [], {}
        for position, parameter in enumerate(parameters):
            name, is_required = parameter.name, parameter.default is parameter.empty
            value = None if name in unused else _lookup(name, data, is_own)
            if value is None and is_required:
                value = _lookup({0: "x", 1: "graph"}.get(position, name), data, is_own)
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
