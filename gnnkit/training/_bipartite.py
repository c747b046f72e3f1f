"""Give a bipartite graph to a model: as its two sides if it takes those, and otherwise as one node set."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from gnnkit._errors import InputError, describe
from gnnkit.graph import Data, _rows
from gnnkit.ops._core.reductions import widened
from gnnkit.transforms._sides import joined, side_by_side
from gnnkit.transforms._structural import structural

from ._calling import Forward, evaluating, unwrapped


def _dtype_of(model: nn.Module) -> torch.dtype:
    return next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.get_default_dtype())


def with_features(data: Data, model: nn.Module) -> Data:
    """Data with no ``x`` gets structural features."""
    if "x" in data.nodes:
        return data
    x = tuple(side.to(_dtype_of(model)) for side in structural(data.graph))
    return data._with(data.graph, {**data.nodes, "x": x}, data.edges, data.globals)


def as_one_set(data: Data, model: nn.Module) -> Data:
    """The sides joined, each with its own columns of ``x``. A side without any gets structural features."""
    sides = data.nodes["x"]
    if any(x is None for x in sides):
        sides = [made if x is None else x for x, made in zip(sides, structural(data.graph), strict=True)]
    for name, x in zip(("sources", "destinations"), sides, strict=True):
        if not isinstance(x, Tensor) or x.dim() != 2:
            raise InputError(f"x of the {name} is {describe(x)}; expected features [N, F], or None")
    first, second = (x.to(_dtype_of(model)) for x in sides)
    if first.shape[1] == second.shape[1] == getattr(unwrapped(model), "in_channels", None):
        return joined(data, _rows.joined("x", [first, second]))  # it was built for columns that they share
    return joined(data, side_by_side(first, second))


def two_embeddings(out: Any, data: Data) -> tuple[Tensor, Tensor]:
    sizes = [z.shape[:1] if isinstance(z, Tensor) else None for z in out]
    if sizes != [(data.graph.num_src,), (data.graph.num_dst,)]:
        raise InputError(
            f"the model gives {' and '.join(map(describe, out))}; expected the embeddings of the "
            f"{data.graph.num_src} sources, and then those of the {data.graph.num_dst} destinations"
        )
    return widened(out[0]), widened(out[1])


def choose_form(model: nn.Module, forward: Forward, data: Data) -> tuple[bool, Forward]:
    """Whether the model takes the two sides, and how to call it.

    No signature tells ``forward(x, graph)`` for one node set from that for two. So the model is tried on
    the two, and takes them if it gives a pair.
    """
    # A try must not settle a width of -1, nor use up random numbers in doing so.
    is_lazy = any(map(nn.parameter.is_lazy, [*model.parameters(), *model.buffers()]))
    trial, device = copy.deepcopy(model) if is_lazy else model, data.graph.device
    try:
        with evaluating(trial), torch.random.fork_rng([device] if device.type == "cuda" else []):
            return isinstance(forward(trial, data), (tuple, list)), forward
    except Exception as error:
        refusal = f"{type(error).__name__}: {error}"

    def on_one_set(model: nn.Module, data: Any) -> Tensor:
        try:
            return forward(model, data)
        except (TypeError, ValueError, LookupError, AttributeError, RuntimeError) as error:
            raise InputError(
                f"{type(unwrapped(model)).__name__} fails on the two sides of the bipartite graph "
                f"({refusal}), and on the sides as one node set, where x is {describe(data.nodes['x'])} "
                f"({type(error).__name__}: {error})"
            ) from error

    return False, on_one_set
