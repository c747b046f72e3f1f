"""Give a bipartite graph to a model: as its two sides if it takes those, and otherwise as one node set."""

from typing import Any

import torch
from torch import Tensor, nn

from gnnkit.base import InputError, describe, widened
from gnnkit.graph import Data
from gnnkit.graph import joined as joined_rows
from gnnkit.models import unwrapped
from gnnkit.transforms import SIDES, features_by_side, joined, side_by_side, structural

from ._calling import Forward
from ._modules import model_dtype, name_of
from ._trials import tried


def with_features(data: Data, model: nn.Module) -> Data:
    """Data with no ``x`` gets structural features."""
    if "x" in data.nodes:
        return data
    x = tuple(side.to(model_dtype(model)) for side in structural(data.graph))
    return data._with(data.graph, {**data.nodes, "x": x}, data.edges, data.globals)


def as_one_set(data: Data, model: nn.Module) -> Data:
    """The sides joined, each with its own columns of ``x`` unless the model was built for shared ones."""
    sides = [x.to(model_dtype(model)) for x in features_by_side(data)]
    width = getattr(unwrapped(model), "in_channels", None)
    if sides[0].shape[1] == sides[1].shape[1] == width:
        is_dense = any(x.layout is torch.strided for x in sides)
        return joined(data, joined_rows("x", [x.to_dense() if is_dense else x for x in sides]))
    x = side_by_side(*sides)
    if isinstance(width, int) and width not in (-1, x.shape[1]):
        raise InputError(
            f"{name_of(model)} has in_channels={width}, but it gets the sources' {sides[0].shape[1]} "
            f"features and the destinations' {sides[1].shape[1]} in separate columns; build it with "
            f"in_channels={x.shape[1]}, or -1"
        )
    return joined(data, x)


def _sizes(data: Data) -> tuple[int, int]:
    return data.graph.num_src, data.graph.num_dst


def side_rows(out: Any, data: Data, side: int) -> Tensor:
    """One side's rows, from a model that gives a pair, or only those."""
    rows = out[side] if isinstance(out, (tuple, list)) and len(out) == 2 else out
    if not isinstance(rows, Tensor) or rows.shape[:1] != (_sizes(data)[side],):
        raise InputError(
            f"the model gives {describe(rows)} for the {SIDES[side]}, but there are {_sizes(data)[side]}; "
            "return a row for each"
        )
    return widened(rows)


def takes_sides(model: nn.Module, forward: Forward, data: Data, side: int | None) -> bool:
    """Whether the model runs on the two sides, and gives a pair or the rows of the `side` that is wanted.

    No signature tells ``forward(x, graph)`` for one node set from that for two, so the model is tried.
    """
    out = tried(model, forward, data)
    if isinstance(out, (tuple, list)):
        return True
    fits = side is not None and isinstance(out, Tensor) and out.shape[:1] == (_sizes(data)[side],)
    if fits and data.graph.num_src != data.graph.num_dst:  # on equal sides, anything may fit by chance
        return True
    try:
        other = tried(model, forward, as_one_set(data, model))
    except InputError as error:
        other = error
    if fits or not isinstance(other, Exception):
        return fits and not isinstance(other, Tensor)
    problem = (
        f"{type(out).__name__}: {out}"
        if isinstance(out, Exception)
        else f"it gives {describe(out)}, and not a pair with the rows of each"
    )
    raise InputError(
        f"{name_of(model)} fails on the two sides of the bipartite graph ({problem}), and "
        f"on the sides joined into one graph ({type(other).__name__}: {other})"
    ) from other
