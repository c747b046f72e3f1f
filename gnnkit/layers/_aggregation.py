"""Read a layer's `aggr`, which may name several reductions, and reduce messages by it."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError, check_choice
from gnnkit.graph import Graph
from gnnkit.messages import REDUCTIONS, Message, propagate

from ._formulas import zero_where
from ._samples import rescaled

Aggr = str | Sequence[str]
AGGREGATIONS = (*REDUCTIONS, "var", "std")
_LEAST_VARIANCE = 1e-5  # up to here std is 0, as in PyG: the root's slope grows without bound


def checked_names(argument: str, names: Any, choices: tuple[str, ...]) -> list[str]:
    if not isinstance(names, (list, tuple)) or not names:
        raise InputError(f"{argument} is {names!r}; expected a list of some of {', '.join(choices)}")
    for position, name in enumerate(names):
        check_choice(f"{argument}[{position}]", name, choices)
    return list(names)


def names_in(aggr: Aggr) -> list[str]:
    return [aggr] if isinstance(aggr, str) else list(aggr)


def aggregate(graph: Graph | Tensor, message: Message, aggr: Aggr, scales: bool, **operands: Any) -> Tensor:
    """Each reduction in `aggr`, side by side, from one call of the message.

    With `scales`, a sum over a sample's edges is scaled up to estimate that over the whole graph's.
    """
    parent: Any = graph
    if isinstance(aggr, str) and aggr != "std":
        out = propagate(graph, message, reduce=aggr, **operands)
        return rescaled(parent, out, aggr) if scales else out
    names = names_in(aggr)
    found = propagate(graph, message, reduce=["var" if name == "std" else name for name in names], **operands)
    if len(found) != len(names) or not isinstance(found[0], Tensor):
        raise InputError(f"aggr is {aggr!r}, so the message must return one tensor, not a tuple")
    parts = [
        _root(part) if name == "std" else rescaled(parent, part, name) if scales else part
        for name, part in zip(names, found, strict=True)
    ]
    return side_by_side(parts)


def side_by_side(parts: list[Tensor]) -> Tensor:
    """Aggregates `[N, ..., F]` as `[N, ..., len(parts) * F]`. Those that are `[N]` become columns."""
    if len(parts) == 1:
        return parts[0]
    return torch.cat(parts, -1) if parts[0].dim() > 1 else torch.stack(parts, 1)


def _root(variance: Tensor) -> Tensor:
    return zero_where(variance <= _LEAST_VARIANCE, torch.sqrt, variance)
