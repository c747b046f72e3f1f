"""Run a `Recipe` on real tensors. `compiler.recipe.Call` describes its functions."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import any_autocast
from gnnkit.compiler import Plan, Recipe, rounded
from gnnkit.structure import End

from .dense import copy, product
from .indices import count, stand_ins
from .job import Numbers
from .plans import planned

_aten = torch.ops.aten


def _used(end: End, which: str, rows: Tensor, is_exposed: bool) -> Tensor:
    if (ids := stand_ins(end, which)) is not None:
        return rows.index_select(0, ids)
    return copy(rows) if torch.is_grad_enabled() and (is_exposed or rows.is_inference()) else rows


def follow(
    recipe: Recipe, end: End, name: str, source: Callable[[int], Tensor], numbers: Numbers
) -> list[Tensor]:
    """The results of a recipe. `source` gives the tensor of a tape step.

    `name` is the op that `explain` shows. If it is empty, each kernel is named after its reduction.
    """
    device = end.edges.pairs.device

    def apply(func: Any, *args: Any) -> Any:
        if type(func) is Plan:
            op = "edgewise" if func.is_edgewise else name or f"propagate_{func.reduction}"
            return planned(func, op)(end, *args, numbers=numbers)
        if func == "source":
            return source(*args)
        if func == "number":
            return numbers[args[0]]
        if func == "used":
            return _used(end, *args)
        if func == "reached":
            return args[0] if stand_ins(end, "dst") is None else args[0].masked_fill(count(end)[0] == 0, 0)
        if func == "full":
            dtype = getattr(torch, args[1])
            return torch.full((), rounded(args[0], dtype), dtype=dtype, device=device)
        if func is _aten.mm.default or func is _aten.addmm.default:
            *start, x, matrix = args
            if (result := product(x, matrix.T, start[0] if start else None, repeats=True)) is not None:
                return result
        return func(*args)

    with torch.autocast(device.type, enabled=False) if any_autocast() else contextlib.nullcontext():
        return recipe.run(apply)
