"""What becomes of an edge field when edges are merged or added."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, check_choice, check_tensor, describe
from gnnkit.graph import take

REDUCTIONS = ("sum", "mean", "min", "max", "first")


def for_each_field(name: str, given: Any, fields: Mapping[str, Any]) -> dict[str, Any]:
    """An option that is one value for all edge fields, or a dictionary for some, as a dictionary."""
    if not isinstance(given, Mapping):
        return {} if given is None else dict.fromkeys(fields, given)
    for key in given:
        if key not in fields:
            raise InputError(f"{name} names {key!r}, but the edge fields are {list(fields)}")
    return dict(given)


def merged(
    name: str, value: Any, how: str | None, pairs: numpy.ndarray, first: numpy.ndarray, groups: numpy.ndarray
) -> Any:
    """One row for each group of edges. Without a reduction, the rows of a group must agree."""
    label, leaders = f"edges[{name!r}]", torch.from_numpy(first)
    if how is not None:
        check_choice(f"reduce for {label}", how, REDUCTIONS)
    if how == "first":
        return take(value, leaders)
    if isinstance(value, Tensor):
        check_tensor(label, value)
    if how is not None:
        return _reduced(label, value, how, groups, len(first))
    if (odd := _differing(value, first[groups])).size:
        src, dst = pairs[:, odd[0]]
        raise InputError(
            f"{label} differs between the edges that merge into {src} -> {dst}; pass "
            f"reduce={{{name!r}: ...}} with one of {', '.join(REDUCTIONS)}"
        )
    return take(value, leaders)


def _differing(value: Any, leaders: numpy.ndarray) -> numpy.ndarray:
    if isinstance(value, Tensor):
        other = take(value, torch.from_numpy(leaders))
        unequal = (value != other) & ~(value.isnan() & other.isnan())
        return numpy.flatnonzero(unequal.unsqueeze(-1).flatten(1).any(1).cpu().numpy())
    return numpy.flatnonzero([not _same(a, value[b]) for a, b in zip(value, leaders.tolist(), strict=True)])


def _same(a: Any, b: Any) -> bool:
    if a is b:
        return True
    if any(isinstance(item, (Tensor, numpy.ndarray)) for item in (a, b)):
        a, b = (item.tolist() if hasattr(item, "tolist") else item for item in (a, b))
    return bool(a == b or (a != a and b != b))


def _reduced(label: str, value: Any, how: str, groups: numpy.ndarray, count: int) -> Tensor:
    if not isinstance(value, Tensor) or (value.is_complex() and how in ("min", "max")):
        raise InputError(f"{label} is {describe(value)}, which has no {how}; reduce it with 'first'")
    if how in ("min", "max") and not (value.is_floating_point() or value.is_cpu):  # MPS may refuse integers
        return _reduced(label, value.cpu(), how, groups, count).to(value.device)
    if value.is_floating_point() or value.is_complex():
        dtype, wide = value.dtype, torch.promote_types(value.dtype, torch.float32)
    elif how == "mean":
        dtype = wide = torch.get_default_dtype()
    else:
        dtype, wide = torch.int64 if how == "sum" else value.dtype, torch.int64
    index = torch.from_numpy(groups).to(value.device).view(-1, *[1] * (value.dim() - 1)).expand_as(value)
    # Starting from a real member would make it tie with itself, and halve its gradient.
    start = float("nan") if wide.is_floating_point else 0
    out = value.new_full((count, *value.shape[1:]), start, dtype=wide)
    rule = {"min": "amin", "max": "amax"}.get(how, how)
    return out.scatter_reduce(0, index, value.to(wide), rule, include_self=False).to(dtype)


def extended(name: str, value: Any, fill: Any, count: int) -> Any:
    """The field followed by `count` rows of `fill`."""
    if not isinstance(value, Tensor):
        return [*value, *[fill] * count]
    label = f"edges[{name!r}]"
    check_tensor(label, value)
    try:
        # Through NumPy, a Python float keeps its 64 bits.
        given = torch.as_tensor(numpy.asarray(fill) if isinstance(fill, (numbers.Number, list)) else fill)
        row = given.to(value.dtype).to(value.device).expand(value.shape[1:])
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"fill for {label} is {describe(fill)}; expected a number or a row of shape "
            f"{list(value.shape[1:])}"
        ) from error
    is_exact = not (value.is_floating_point() or value.is_complex())
    if is_exact and (row.to(given.device).to(given.dtype) != given).any():
        raise InputError(f"fill for {label} is {given.tolist()}, which its dtype {value.dtype} cannot hold")
    return torch.cat([value, row.expand(count, *row.shape)])
