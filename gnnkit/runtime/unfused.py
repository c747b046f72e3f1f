"""Evaluate a plan without fusing it: each instruction is a torch call on an ``[E, ...]`` tensor.

This is the native form of a plan, and what runs on the reference back end.
"""

import math
import operator
from typing import Any

import torch
from torch import Tensor

from gnnkit.compiler import MATRIX_OPS, SELECTIONS, Plan, Port

from .indices import count, index_of
from .job import Numbers, Tensors
from .reductions import gather, reduce, select

# Any other operation is torch's function of the same name.
_OPERATIONS: dict[str, Any] = {
    "where": lambda c, a, b: torch.where(c != 0, a, b),
    "leaky": lambda x, slope: torch.where(x > 0, x, x * slope),
    "sum": lambda x: x.sum(3, keepdim=True),
    "softplus": lambda x: -torch.nn.functional.logsigmoid(-x),
    "detach": Tensor.detach,
    # These round the value, but not its gradient.
    "bfloat16": lambda x: x + (x.bfloat16() - x).nan_to_num(0, math.inf, -math.inf).detach(),
    "float16": lambda x: x + (x.half() - x).nan_to_num(0, math.inf, -math.inf).detach(),
    **{op: lambda a, b, op=op: getattr(operator, op)(a, b).to(a.dtype) for op in ("lt", "le", "eq")},
}


def evaluate(
    plan: Plan, end: Any, tensors: Tensors, numbers: Numbers, batch: tuple[int, ...]
) -> list[Tensor]:
    """Values are ``[B, E, heads, width]``. A plan that is for edges alone needs no `end`."""
    real, batches = getattr(torch, plan.real), math.prod(batch)
    like = tensors[0] if tensors else end.edges.root
    edges = like.shape[len(batch)] if end is None else end.length

    def read(slot: int, dtype: torch.dtype) -> Tensor:
        port, tensor = plan.operands[slot], tensors[slot].to(dtype)
        length = 1 if port.role == "all" else tensor.shape[len(batch)]
        rows = tensor.reshape(batches, length, math.prod(port.shape))
        if port.role in ("src", "dst"):
            rows = gather(end if port.role == "dst" else end.other, rows)
        return rows.reshape(*rows.shape[:2], 1 if port.shared else plan.heads, plan.width(port))

    made: list[Tensor] = []
    totals: set[int] = set()  # the values that are already added up over the edges
    for op, args, width, data in plan.code:
        if op == "input":
            value = read(int(data), real)
        elif op == "won":
            ids = torch.arange(edges, device=like.device).view(-1, 1, 1)
            value = (read(int(data), torch.int64) == ids).to(real)
        elif op == "share":
            value = gather(end, 1 / count(end).to(real)).unsqueeze(3)
        elif op in ("number", "constant"):
            number = numbers[int(data)] if op == "number" else data
            number = math.copysign(math.inf, number) if abs(number) > torch.finfo(real).max else number
            value = torch.full((), number, dtype=real, device=like.device)
        elif op == "spread":
            value = made[args[0]].expand(batches, edges, plan.heads, width)
        elif op in MATRIX_OPS:
            a, b = (made[arg] for arg in args)
            value = _with_matrix(op, a.expand(batches, edges, 1, -1)[:, :, 0], b, width, data, end)
        elif op == "power":
            value = made[args[0]] ** data
        else:
            value = (_OPERATIONS.get(op) or getattr(torch, op))(*(made[arg] for arg in args))
        made.append(value)
        if op in ("outer", "bin") or (op == "add" and args[0] in totals):
            totals.add(len(made) - 1)
    shapes = [(batches, 1 if i in totals else edges, plan.heads, plan.code[i].width) for i in plan.values]
    values = [made[i].expand(shape) for i, shape in zip(plan.values, shapes, strict=True)]
    is_total = [i in totals for i in plan.values]

    def finished(result: Tensor, port: Port) -> Tensor:
        result = result.reshape(*result.shape[:2], plan.heads, plan.width(port))
        result = result.sum(2) if port.shared else result
        shape = (*batch, *port.shape) if port.role == "all" else (*batch, result.shape[1], *port.shape)
        result = result.sum(1) if port.role == "all" else result
        dtype = getattr(torch, port.dtype)
        return result.reshape(shape).to(dtype, memory_format=torch.contiguous_format, copy=True)

    return [finished(*pair) for pair in zip(_reduced(plan, end, values, is_total), plan.results, strict=True)]


def _with_matrix(op: str, a: Tensor, b: Tensor, width: int, data: float, end: Any) -> Tensor:
    """One of the `MATRIX_OPS`. `a` is ``[B, E, width]``."""
    batches, edges, depth = a.shape
    if op == "product":
        matrix = b.reshape(batches, width, depth).mT if data else b.reshape(batches, depth, width)
        return (a @ matrix).unsqueeze(2)
    if op == "lookup":
        table = b.reshape(batches, -1, width)
        return table.gather(1, (a.long() % table.shape[1]).expand(-1, -1, width)).unsqueeze(2)
    b = b.expand(batches, edges, 1, -1)[:, :, 0]
    if not end.covers:
        a, b = (torch.where(index_of(end) < end.size, x, 0) for x in (a, b))
    if op == "outer":
        return (a.mT @ b).reshape(batches, 1, 1, width)
    table = b.new_zeros(batches, width // b.shape[2], b.shape[2])
    return table.scatter_add(1, (a.long() % table.shape[1]).expand_as(b), b).reshape(batches, 1, 1, width)


def _flat(value: Tensor) -> Tensor:
    return value.reshape(*value.shape[:2], value.shape[2] * value.shape[3])


def _reduced(plan: Plan, end: Any, values: list[Tensor], is_total: list[bool]) -> list[Tensor]:
    if plan.reduction == "softmax":
        score, value = _flat(values[0]), values[1]
        peak = reduce(end, score.detach(), "max")
        weights = (score - gather(end, peak.masked_fill(peak == -math.inf, 0))).exp()
        norm = reduce(end, weights, "sum")
        total = reduce(end, _flat(weights.unsqueeze(3) * value), "sum").view(*norm.shape, value.shape[3])
        return [peak, norm, *[total / norm.masked_fill(norm == 0, 1).unsqueeze(3)] * (len(plan.results) - 2)]
    if plan.reduction in SELECTIONS:
        best, winners = select(end, _flat(values[0]), plan.reduction)
        if plan.label == "src":
            sources = index_of(end.other).flatten()
            winners = torch.cat([sources, sources.new_full((1,), end.other.size)])[winners]
        return [best, winners][: len(plan.results)]
    results = []
    for value, port, is_done in zip(map(_flat, values), plan.results, is_total, strict=True):
        if is_done:
            results.append(value)
        elif port.role != "edge":
            results.append(reduce(end.other if port.role == "src" else end, value, plan.reduction))
        elif end is None or end.covers:
            results.append(value)
        else:  # an edge that is padding is in no group
            results.append(torch.where(index_of(end) < end.size, value, 0))
    return results
