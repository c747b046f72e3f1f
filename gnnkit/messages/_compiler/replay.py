"""Run a plan's expression unfused, with primitives that have derivatives of every order."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.compiler import Expr, Plan, ordered
from gnnkit.runtime import gather, reduce, softmax
from gnnkit.structure import End

from .._operands import over_rows

# Any other operation is torch's function of the same name.
_OPERATIONS: dict[str, Any] = {
    "where": lambda c, a, b: torch.where(c != 0, a, b),
    "leaky": lambda x, slope: torch.where(x > 0, x, x * slope),
    "sum": lambda x: x.sum(2, keepdim=True),
    "detach": Tensor.detach,
    **{
        name: lambda a, b, name=name: getattr(operator, name)(a, b).to(a.dtype) for name in ("lt", "le", "eq")
    },
}


def replay(plan: Plan, end: End, numbers: Sequence[float], tensors: Sequence[Tensor]) -> Tensor:
    """The result ``[rows, heads, width]`` in the plan's `real`."""
    real, device = getattr(torch, plan.real), end.edges.pairs.device
    values: dict[Expr, Tensor] = {}
    for leaf, tensor in zip(plan.leaves, tensors, strict=True):
        side = {"src": end.other, "dst": end}.get(leaf.data.role)
        values[leaf] = tensor.to(real) if side is None else over_rows(gather, side, tensor.to(real))
    for node in ordered(plan.roots):
        args = [values[arg] for arg in node.args]
        if node.op in ("number", "constant"):
            number = numbers[node.data] if node.op == "number" else node.data
            values[node] = torch.tensor(number, dtype=torch.float64, device="cpu").to(device, real)
        elif node.op == "spread":
            values[node] = args[0].expand(end.length, plan.heads, node.width)
        elif node.op != "input":
            values[node] = (_OPERATIONS.get(node.op) or getattr(torch, node.op))(*args)
    *score, value = (values[root].expand(end.length, plan.heads, root.width) for root in plan.roots)
    if plan.how == "edgewise":
        return value
    if score:
        return over_rows(reduce, end, over_rows(softmax, end, score[0], "softmax", 0.0) * value, "sum")
    return over_rows(reduce, end, value, plan.how)
