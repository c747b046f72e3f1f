"""Run a plan's passes, as one node of autograd's graph."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnkit.ops._core import explain, modes
from gnnkit.ops._core.edges import End
from gnnkit.ops._core.reductions import per_member
from gnnkit.ops._core.structure import count
from gnnkit.ops._core.walk import walk
from gnnkit.ops.kernels import recover
from gnnkit.ops.kernels.program import dtype_name
from gnnkit.ops.kernels.spec import BuildError

from .replay import replay
from .schedule import Pass, Plan


class Call(NamedTuple):
    """All that a call needs besides its tensors."""

    plan: Plan
    end: End
    backend: ModuleType
    numbers: Sequence[float]
    name: str  # for `explain`
    is_mean: bool

    def run(
        self, work: Pass, tensors: dict[Any, Tensor], suffix: str = ""
    ) -> tuple[list[Tensor], list[Tensor]]:
        end = self.end if work.end == "dst" else self.end.other
        results = walk(self.backend, work.program, end, [tensors[key] for key in work.reads], self.numbers)
        if explain.active_plans():
            route, reason = end.route()
            explain.record(explain.Step(self.name + suffix, route, self.backend.NAME, True, reason))
        return results

    def per_member(self, totals: Tensor) -> Tensor:
        return per_member(totals, count(self.end).view(-1, 1, 1)) if self.is_mean else totals


def _forward(call: Call, tensors: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """The result, and what the backward direction needs besides the operands."""
    plan = call.plan
    rows, stored = call.run(plan.forward, dict(zip(plan.leaves, tensors, strict=True)))
    if plan.how == "edgewise":
        return stored[0], []
    return call.per_member(rows[0]).to(plan.dtype), rows if plan.how == "softmax" else rows[1:]


def _backward(call: Call, needs: Any, tensors: Sequence[Tensor], kept: Sequence[Tensor], grad: Tensor) -> Any:
    plan, pairs = call.plan, call.end.edges.pairs
    real = getattr(torch, plan.real)
    known: dict[Any, Tensor] = dict(zip(plan.leaves, tensors, strict=True))
    known["grad"] = grad = call.per_member(grad.to(real) if call.is_mean else grad).contiguous()
    if plan.how == "softmax":
        out, known["peak"], known["norm"] = kept
        own = torch.arange(len(out), dtype=pairs.dtype, device=pairs.device)
        known["mean"] = call.backend.sddmm(own, own, out, grad.to(real), True)
    elif kept:
        known["winner"] = kept[0]
    for work in plan.backward(needs, dtype_name(grad.dtype), dtype_name(pairs.dtype)):
        rows, stored = call.run(work, known, "_backward")
        known.update(zip((*work.reduced, *work.stored), (*rows, *stored), strict=True))
    grads = [known.get(("grad", leaf)) for leaf in plan.leaves]
    return [
        g if g is None else g.sum_to_size(t.shape).to(t.dtype) for g, t in zip(grads, tensors, strict=True)
    ]


def _differentiable_backward(call: Call, needs: Any, tensors: Sequence[Tensor], grad: Tensor) -> Any:
    is_final = not torch.is_grad_enabled()
    with torch.enable_grad():
        # One operand may be computed from another. Fresh views keep their gradients apart.
        views = [tensor.view_as(tensor) for tensor in tensors]
        out = call.per_member(replay(call.plan, call.end, call.numbers, views)).to(grad.dtype)
    if not out.requires_grad:
        return [None] * len(tensors)
    wanted = [view for view, is_needed in zip(views, needs, strict=True) if is_needed]
    grads = iter(torch.autograd.grad(out, wanted, grad, create_graph=not is_final, allow_unused=True))
    return [next(grads) if is_needed else None for is_needed in needs]


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, shapes: Sequence[Sequence[int]], *operands: Tensor) -> Tensor:
        out, kept = _forward(call, [t.reshape(shape) for t, shape in zip(operands, shapes, strict=True)])
        ctx.call, ctx.shapes = call, shapes
        ctx.save_for_backward(*operands, *kept)
        # The caller may edit the result in place, so it is not the tensor that is kept.
        out = out.clone() if kept and out is kept[0] else out
        return modes.reshape_untracked(out, (len(out), *call.plan.shape))

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        call, needs, saved = ctx.call, ctx.needs_input_grad[2:], ctx.saved_tensors
        tensors = [t.reshape(shape) for t, shape in zip(saved, ctx.shapes, strict=False)]
        grad, grads = grad.reshape(grad.shape[0], call.plan.heads, -1), None
        if modes.is_final_backward() and not (modes.is_traced() or modes.is_opaque(grad)):
            try:
                grads = _backward(call, needs, tensors, saved[len(tensors) :], grad)
            except BuildError as error:
                recover(error)
        if grads is None:
            with torch.enable_grad():
                tensors = [t.reshape(shape) for t, shape in zip(saved, ctx.shapes, strict=False)]
            grads = _differentiable_backward(call, needs, tensors, grad)
        return (
            None,
            None,
            *(g if g is None else g.reshape(t.shape) for g, t in zip(grads, saved, strict=False)),
        )


def execute(call: Call, operands: Sequence[Tensor]) -> Tensor:
    """The result ``[rows, ...]``, from a tensor for each of the plan's leaves."""
    plan = call.plan
    shapes = [(-1, 1 if leaf.data.shared else plan.heads, leaf.width) for leaf in plan.leaves]
    if modes.may_differentiate(*operands):
        return _Fused.apply(call, shapes, *operands)
    out = _forward(call, [t.reshape(shape) for t, shape in zip(operands, shapes, strict=True)])[0]
    return modes.reshape_untracked(out, (len(out), *plan.shape))
