"""What the scatter, COO and CSR reductions share: dtypes, and combining with `out`."""

import torch
from torch import Tensor

from gnnkit.base import InputTypeError, check_choice, may_differentiate, widened
from gnnkit.runtime import count, gather, reduce, select
from gnnkit.structure import Groups

from ._problem import Problem

_SEGMENT = ("sum", "add", "mean", "min", "max")
_CHOICES = {"scatter": (*_SEGMENT, "mul"), "coo": _SEGMENT, "csr": _SEGMENT}
_JOBS = {"add": "sum", "min": "nanmin", "max": "nanmax"}


def _kernel_input(src: Tensor, name: str) -> Tensor:
    if src.dtype is torch.bool and name != "mean":
        return src.to(torch.uint8)
    if src.dtype is torch.bool or (src.is_complex() and name in ("min", "max", "mul")):
        raise InputTypeError(
            f"src has dtype {src.dtype}, for which reduce={name!r} is not supported; convert it to a real "
            "floating-point dtype"
        )
    return src


def _linear(groups: Groups, src: Tensor, name: str | None) -> Tensor:
    """A sum, a mean or (for None) a gather, with complex numbers as pairs of real ones."""
    if src.is_complex():
        pairs = torch.view_as_real(src.resolve_conj())
        parts = [_linear(groups, pairs[..., part], name) for part in range(2)]
        return torch.view_as_complex(torch.stack(parts, -1))
    return gather(groups, src) if name is None else reduce(groups, src, name)


def _integer_mean(groups: Groups, src: Tensor, old: Tensor | None, floors: bool) -> Tensor:
    # The halves of each value are summed apart, so that even int64 cannot overflow.
    members = count(groups).clamp(min=1)
    values = src.long()
    if src.dtype is torch.int64:
        high, low = reduce(groups, values >> 32, "sum"), reduce(groups, values & 0xFFFFFFFF, "sum")
    else:
        low = reduce(groups, values, "sum")
        high = torch.zeros_like(low)
    if old is not None:
        high, low = high + (old.long() >> 32), low + (old.long() & 0xFFFFFFFF)
    rest = high % members * 2**32 + low
    mean = high // members * 2**32 + rest // members
    return (mean if floors else mean + ((mean < 0) & (rest % members != 0))).to(src.dtype)


def reduced(problem: Problem, name: str, out: Tensor | None, layout: str) -> Tensor:
    """Run any reduction. The "csr" layout overwrites `out`; "scatter" and "coo" combine with it."""
    check_choice("reduce", name, _CHOICES[layout])
    groups, dtype = problem.groups, problem.rows.dtype
    if out is None and dtype.is_floating_point:
        return problem.shaped(reduce(groups, problem.rows, _JOBS.get(name, name)))
    name = "sum" if name == "add" else name
    old = None if out is None or layout == "csr" else problem.flat(out)
    src = _kernel_input(problem.rows, name)
    if name in ("min", "max"):
        if old is not None:
            return selected(problem, name, out, layout)[0]
        result = reduce(groups, src, _JOBS[name])
    elif name == "mean" and not (src.is_floating_point() or src.is_complex()):
        result = _integer_mean(groups, problem.src, old, floors=layout == "scatter")
    elif name == "mul":
        result = reduce(groups, src if old is None else widened(src), name)
        result = result if old is None else old.clone() * result  # out is about to be overwritten
    elif dtype is torch.bool:
        result = reduce(groups, src, "max")
        result = result if old is None else result | old
    elif old is None:
        result = _linear(groups, src, name)
    else:
        result = old + _linear(groups, widened(src), "sum")
        result = result / count(groups).clamp(min=1) if name == "mean" else result
    return problem.finish(result.to(dtype), out)


def selected(problem: Problem, name: str, out: Tensor | None, layout: str) -> tuple[Tensor, Tensor]:
    """Min or max, with the position of each winner."""
    values, arg = select(problem.groups, _kernel_input(problem.rows, name), _JOBS[name])
    values, length = values.to(problem.rows.dtype), problem.groups.length
    if out is not None and layout != "csr":
        old = problem.flat(out)
        wins = (arg < length) & (values > old if name == "max" else values < old)
        values, arg = torch.where(wins, values, old), torch.where(wins, arg, length)
    elif may_differentiate(values):
        arg = arg.clone()  # the backward pass keeps the original, so the caller may edit this one
    return problem.finish(values, out), problem.shaped(arg)


def gathered(problem: Problem, out: Tensor | None) -> Tensor:
    rows = problem.rows
    if rows.dtype.is_floating_point:
        return problem.finish(gather(problem.groups, rows), out)
    return problem.finish(_linear(problem.groups, _kernel_input(rows, "gather"), None).to(rows.dtype), out)
