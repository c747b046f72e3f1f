"""Run a plan's passes, as one node of autograd's graph."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnkit.base import (
    InputError,
    is_final_backward,
    is_opaque,
    is_traced,
    may_differentiate,
    reshape_untracked,
    watch,
)
from gnnkit.compiler import Pass, Plan, dtype_name
from gnnkit.kernels import BuildError, recover
from gnnkit.runtime import count, per_member, row_dots, steps, walk
from gnnkit.structure import End

from .replay import replay

_EDITED = (
    "a fused message reads its operands again in the backward pass, as Linear does, but one was "
    "edited in place. Write h = h + ... instead of h += ..."
)


class Call(NamedTuple):
    """All that a call needs besides its tensors."""

    plan: Plan
    end: End
    backend: ModuleType
    numbers: Sequence[float]
    name: str  # for `explain`
    is_mean: bool

    def run(self, work: Pass, tensors: dict[Any, Tensor], suffix: str = "") -> list[Tensor]:
        end = self.end if work.end == "dst" else self.end.other
        inputs = [tensors[key] for key in work.reads]
        if packed := [i for i, operand in enumerate(work.program.inputs) if operand.parts > 1]:
            table = torch.stack([inputs[i] for i in packed], 1)
            inputs = [table if i in packed else tensor for i, tensor in enumerate(inputs)]
        results = walk(self.backend, work.program, end, inputs, self.numbers)
        if steps.active_plans():
            route, reason = end.route()
            steps.record(steps.Step(self.name + suffix, route, self.backend.NAME, True, reason))
        return results

    def by_head(self, operands: Sequence[Tensor]) -> list[Tensor]:
        pairs = zip(operands, self.plan.leaves, strict=True)
        return [t.reshape(-1, 1 if leaf.data.shared else self.plan.heads, leaf.width) for t, leaf in pairs]

    def per_member(self, totals: Tensor) -> Tensor:
        return per_member(totals, count(self.end).view(-1, 1, 1)) if self.is_mean else totals


def _forward(call: Call, operands: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """The result, and what the backward direction needs besides the operands."""
    plan = call.plan
    results = call.run(plan.forward, dict(zip(plan.leaves, call.by_head(operands), strict=True)))
    out = call.per_member(results[0]).to(plan.dtype)
    return reshape_untracked(out, (out.shape[0], *plan.shape)), results[plan.how != "softmax" :]


def _backward(call: Call, needs: Any, tensors: Sequence[Tensor], kept: Sequence[Tensor], grad: Tensor) -> Any:
    plan, pairs = call.plan, call.end.edges.pairs
    real = getattr(torch, plan.real)
    known: dict[Any, Tensor] = dict(zip(plan.leaves, tensors, strict=True))
    known["grad"] = grad = call.per_member(grad.to(real) if call.is_mean else grad).contiguous()
    if plan.how == "softmax":
        out, peak, norm = kept
        is_masked = norm == 0
        known["peak"], known["scale"] = peak.masked_fill(is_masked, 0), (1 / norm).masked_fill(is_masked, 0)
        known["mean"] = row_dots(call.backend, out, grad)
    elif kept:
        known["winner"] = kept[0]
    for work in plan.backward(needs, dtype_name(grad.dtype), dtype_name(pairs.dtype)):
        known.update(zip((*work.reduced, *work.stored), call.run(work, known, "_backward"), strict=True))
        for leaf, tensor in zip(plan.leaves, tensors, strict=True):
            if ("grad", leaf) in (*work.reduced, *work.stored):  # shrink it before the next pass
                known["grad", leaf] = known["grad", leaf].sum_to_size(tensor.shape).to(tensor.dtype)
    return [known.get(("grad", leaf)) for leaf in plan.leaves]


def _differentiable_backward(call: Call, needs: Any, operands: Sequence[Tensor], grad: Tensor) -> Any:
    is_final = not torch.is_grad_enabled()
    with torch.enable_grad():
        # One operand may be computed from another. Fresh views keep their gradients apart.
        views = [tensor.view_as(tensor) for tensor in call.by_head(operands)]
        out = call.per_member(replay(call.plan, call.end, call.numbers, views)).to(grad.dtype)
    if not out.requires_grad:
        return [None] * len(views)
    wanted = [view for view, is_needed in zip(views, needs, strict=True) if is_needed]
    grads = iter(torch.autograd.grad(out, wanted, grad, create_graph=not is_final, allow_unused=True))
    return [next(grads) if is_needed else None for is_needed in needs]


class _Fused(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: Call, *operands: Tensor) -> Tensor:
        out, kept = _forward(call, operands)
        ctx.save_for_backward(*operands, *kept)
        # Attention keeps its result. Rather than copy it in case the caller edits it in place, the
        # backward pass computes it again if the caller did.
        ctx.call, ctx.was_edited = call, watch(out) if call.plan.how == "softmax" else lambda: False
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        try:
            call, needs, saved = ctx.call, ctx.needs_input_grad[1:], ctx.saved_tensors
        except RuntimeError as error:
            if "inplace operation" not in str(error):
                raise
            raise InputError(f"{_EDITED} ({error})") from None
        operands, kept = saved[: len(needs)], saved[len(needs) :]
        grad, grads = grad.reshape(grad.shape[0], call.plan.heads, -1), None
        if is_final_backward() and not (is_traced() or is_opaque(grad)):
            try:
                kept = _forward(call, operands)[1] if ctx.was_edited() else kept
                grads = _backward(call, needs, call.by_head(operands), kept, grad)
            except BuildError as error:
                recover(error)
        grads = grads or _differentiable_backward(call, needs, operands, grad)
        return None, *(g if g is None else g.reshape(t.shape) for g, t in zip(grads, operands, strict=True))


def execute(call: Call, operands: Sequence[Tensor]) -> Tensor:
    """The result ``[rows, ...]``, from a tensor for each of the plan's leaves."""
    leaves, differentiable = call.plan.leaves, call.plan.differentiable
    operands = [t if leaf in differentiable else t.detach() for t, leaf in zip(operands, leaves, strict=True)]
    if not may_differentiate(*operands):
        return _forward(call, operands)[0]
    # An inference tensor cannot be saved. Unfused, its gathered copy would be.
    return _Fused.apply(call, *(t.clone() if t.is_inference() else t for t in operands))
