"""`Planned`: the job that runs a plan. Its backward pass is the job of the plan's derivative."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import (
    KERNEL_DTYPES,
    InputError,
    InputIndexError,
    assert_on_device,
    is_opaque,
    is_standalone,
    is_traced,
    refusing,
    saved_tensor_hooks,
)
from gnnkit.compiler import SELECTIONS, Plan, derivative, parse, softmax_seeds, storing
from gnnkit.kernels import backend_for, reference
from gnnkit.structure import End, Groups, first_offender, of_partial

from .dense import copy
from .job import Gradients, Job, Numbers, Tensors
from .launcher import Launcher
from .reductions import reduce
from .steps import annotate
from .unfused import evaluate

MOST_STORED = 24 << 20  # bytes of products for one call: about what stays in the last-level cache
_NAMES = {f"{kind}_{how}" for kind in ("propagate", "spmm") for how in ("sum", "mean", "max", "min")}
_NAMES |= {"attend", "edgewise", "sddmm"}
_BAD_LOOKUP = "an index in a message is out of range"


class Planned(Job):
    has_jvp = False
    stored = 0  # so many of its last results are only for its derivative

    def __init__(self, plan: Plan, name: str) -> None:
        computes = any(step.op != "input" for step in plan.code)
        is_fused = computes or any(port.role != "edge" for port in plan.operands)
        self.plan, self.name, self.launch = plan, name, Launcher(plan, name, is_fused)
        self.text, self.rank = f"{name} {plan.text}", self.launch.rank
        self.constants = (0,) if plan.reduction == "softmax" else (1,) * bool(plan.label)
        self.is_message, self.reads = name in _NAMES, functools.cache(self._reads)
        self.obstacle, self.derivative = functools.cache(self._obstacle), functools.cache(self._derivative)

    def forward(self, groups: Any, tensors: Tensors, numbers: Numbers) -> Tensors:
        backend = backend_for(groups.edges.pairs if type(groups) is End else tensors[0])
        if obstacle := self.obstacle(backend):
            return self._unfused(groups, tensors, numbers, obstacle)
        return self.launch(backend, groups, tensors, numbers)

    def _obstacle(self, backend: Any) -> str:
        dtypes = {getattr(torch, port.dtype) for port in (*self.plan.operands, *self.plan.results)}
        code = self.plan.code
        if backend is reference or not dtypes <= {torch.bool, *backend.DTYPES}:
            return "there is no kernel for this back end or dtype"
        if any(step.op == "sum" and code[step.args[0]].width > backend.MOST_COLUMNS for step in code):
            return f"it sums more than {backend.MOST_COLUMNS} columns"
        return ""

    def native(self, groups: Any, tensors: Tensors, numbers: Numbers) -> Tensors:
        return self._unfused(groups, tensors, numbers, "forward mode and nested transforms see each operator")

    def _unfused(self, groups: Any, tensors: Tensors, numbers: Numbers, reason: str) -> Tensors:
        results = evaluate(self.plan, groups, tensors, numbers, self._batch(tensors))
        annotate(self.name, reason, is_step=True)
        return results

    def _batch(self, tensors: Tensors) -> tuple[int, ...]:
        return tuple(tensors[0].shape[:1]) if tensors and tensors[0].dim() > self.rank else ()

    def _shapes(self, end: End, tensors: Tensors, ports: Any) -> list[tuple[int, ...]]:
        rows = {"src": [end.other.size], "dst": [end.size], "edge": [end.length], "all": []}
        return [(*self._batch(tensors), *rows[port.role], *port.shape) for port in ports]

    def fake(self, end: End, tensors: Tensors) -> Tensors:
        pairs = zip(self._shapes(end, tensors, self.plan.results), self.plan.results, strict=True)
        return [end.edges.root.new_empty(shape, dtype=getattr(torch, port.dtype)) for shape, port in pairs]

    def fits(self, groups: Groups, tensors: Tensors, numbers: Numbers) -> bool:
        ports, slots = self.plan.operands, [step.data for step in self.plan.code if step.op == "number"]
        if not isinstance(groups, End) or max(slots, default=-1) >= len(numbers):
            return False
        dtypes_agree = [KERNEL_DTYPES.get(t.dtype) for t in tensors] == [port.dtype for port in ports]
        return dtypes_agree and [t.shape for t in tensors] == self._shapes(groups, tensors, ports)

    def _reads(self, needs: tuple[bool, ...]) -> list[int]:
        """The operands that the backward pass reads."""
        if self.plan.reduction in SELECTIONS and self.plan.label != "edge":
            return []
        reads = derivative(self.plan, needs, (True,) * len(self.plan.results), self.stored).reads
        return sorted({slot for slot in reads if slot < len(needs)})

    def guard(self, tensors: Tensors) -> Tensors:
        if not self.is_message:
            return tensors
        tensors = [t if slot in self.plan.differentiable else t.detach() for slot, t in enumerate(tensors)]
        for slot in self.reads(tuple([t.requires_grad for t in tensors])):
            # Hooks skip torch's check for edits, and an inference tensor cannot be saved at all.
            port, tensor = self.plan.operands[slot], tensors[slot]
            if port.exposed or (port.role == "edge" and saved_tensor_hooks()) or tensor.is_inference():
                tensors[slot] = copy(tensor)
        return tensors

    def save(self, needs: tuple[bool, ...], tensors: Tensors, results: Tensors) -> Tensors:
        kept = results[1:] if self.plan.label else results[len(results) - self.stored :]
        if self.plan.reduction == "softmax":
            kept = *results[:2], results[-1]
        return *[tensors[slot] for slot in self.reads(needs)], *kept

    def backward(
        self, groups: Any, needs: Any, saved: Tensors, grads: Any, numbers: Numbers, wanted: Any = None
    ) -> Gradients:
        plan = self.plan
        if plan.label == "src":
            return [self._to_winners(groups, saved[0], grads[0])]
        if plan.reduction == "softmax":
            grads = self._softmax_seeds(groups, saved[-3:], grads)
        elif plan.label:
            grads = grads[0], saved[-1]
        given, count = tuple([grad is not None for grad in grads]), len(self.reads(needs))
        job, reads, gives, missing = self.derivative(needs, wanted or needs, given)
        known, found = (*saved[:count], *grads, *saved[count:]), [None] * len(needs)
        gradients = job(groups, *[known[at] for at in reads], numbers=numbers) if gives else ()
        for slot, gradient in zip(gives, gradients, strict=True):
            found[slot] = gradient
        for slot in missing:  # as in torch, where ReLU's second derivative is 0 rather than missing
            port, grad = next(pair for pair in zip(plan.results, grads, strict=True) if pair[1] is not None)
            batch = grad.shape[: grad.dim() - len(port.shape) - (port.role != "all")]
            (shape,) = self._shapes(groups, [], plan.operands[slot : slot + 1])
            found[slot] = grad.new_zeros(*batch, *shape, dtype=getattr(torch, plan.operands[slot].dtype))
        return found

    def _derivative(self, needs: tuple[bool, ...], wanted: Any, given: tuple[bool, ...]) -> tuple[Any, ...]:
        """Its job, where its operands are among the saved and the seeds, and what it gives and lacks."""
        (made, reads, gives), slots = derivative(self.plan, wanted, given, self.stored), self.reads(needs)
        places = [slots.index(at) if at < len(needs) else at - len(needs) + len(slots) for at in reads]
        missing = [] if self.is_message else [i for i, need in enumerate(wanted) if need and i not in gives]
        return gives and planned(made, self.name + "_backward" * self.is_message), places, gives, missing

    def _to_winners(self, end: End, winners: Tensor, grad: Tensor) -> Tensor:
        """Each entry of `grad` goes to the source that won it: work for each node, and not for each edge."""
        shape, sources = self.plan.results[0].shape, end.other
        batch = grad.shape[: grad.dim() - 1 - len(shape)]
        rows = math.prod(batch), end.size, math.prod(shape)
        most = sources.greatest_degree() if end.checked and not is_traced() else end.size
        total = reduce(of_partial(winners.reshape(rows), sources.size, most), grad.reshape(rows), "sum")
        return total.view(*batch, sources.size, *self.plan.operands[0].shape)

    def _softmax_seeds(self, end: End, saved: Tensors, grads: Any) -> Tensors:
        (peak, norm, mean), (_, by_norm, grad, by_mean) = saved, grads
        if grad is None or by_mean is not None:  # in a higher derivative
            grad = sum((g for g in (grad, by_mean) if g is not None), torch.zeros_like(mean))
            grad = grad.to(getattr(torch, self.plan.results[2].dtype))
        job, tensors = planned(softmax_seeds(self.plan), ""), (peak, norm, grad, mean)
        is_eager = end.checked and not (is_traced() or torch.is_grad_enabled()) and type(grad) is Tensor
        peak, scale, slope = job(end.singles(), *tensors) if is_eager else job.native(None, tensors, ())
        return peak, scale, grad, slope if by_norm is None else slope - by_norm * norm


class _Multiplying(Planned):
    """A plan with products. On few edges it stores them, and on many its derivative makes them again."""

    prunes = True

    def __init__(self, plan: Plan, name: str, stored: int = 0) -> None:
        super().__init__(plan, name)
        self.stored, self.storing = stored, functools.cache(self._storing)

    def _storing(self, needs: tuple[bool, ...]) -> tuple[Planned, int]:
        """That job, and the bytes that it stores for an edge."""
        plan = storing(self.plan, needs)
        ports = plan.results[len(self.plan.results) :]
        size = sum(map(plan.width, ports)) * getattr(torch, plan.real).itemsize
        return _Multiplying(plan, self.name, len(ports)) if ports else self, size

    def __call__(self, groups: Groups, *tensors: Tensor, numbers: Numbers = ()) -> Tensors:
        job: Job = self
        if (
            not is_traced()
            and groups.checked
            and torch.is_grad_enabled()
            and not any(map(is_opaque, tensors))
        ):
            other, size = self.storing(tuple([tensor.requires_grad for tensor in tensors]))
            job = other if size * groups.length <= MOST_STORED else self
        return Job.__call__(job, groups, *tensors, numbers=numbers)[: len(self.plan.results)]

    def forward(self, groups: Any, tensors: Tensors, numbers: Numbers) -> Tensors:
        for slot, lowest, rows in self._lookups():
            _check_ids(tensors[slot], lowest, rows)
        if self._batch(tensors):
            return self._unfused(groups, tensors, numbers, "vmap batches a matrix product")
        return super().forward(groups, tensors, numbers)

    def native(self, groups: Any, tensors: Tensors, numbers: Numbers) -> Tensors:
        tensors = list(tensors)
        for slot, lowest, rows in self._lookups() if is_standalone() else ():
            ids = tensors[slot]
            tensors[slot] = refusing(ids, (ids < lowest) | (ids >= rows), _BAD_LOOKUP)
        return super().native(groups, tensors, numbers)

    def _lookups(self) -> list[tuple[int, float, int]]:
        """For each table that a message reads: the operand with its ids, the lowest allowed, and its rows."""
        code, operands = self.plan.code, self.plan.operands
        steps = [step for step in code if step.op == "lookup" and self.is_message]
        return [
            (int(code[ids].data), lowest, operands[int(code[table].data)].shape[0])
            for _, (ids, table), _, lowest in steps
        ]


def _check_ids(index: Tensor, lowest: float, rows: int) -> None:
    is_outside = (index < lowest) | (index >= rows)
    if not index.is_cpu:
        assert_on_device(~is_outside.any(), _BAD_LOOKUP)
    elif is_outside.any():
        found = first_offender("index", index.flatten(), is_outside.flatten())
        raise InputIndexError(f"in a message, {found}, which is out of range for {rows} rows")


@functools.lru_cache(maxsize=2048)
def planned(plan: Plan, name: str) -> Planned:
    return (_Multiplying if plan.is_staged else Planned)(plan, name)


def read_plan(text: str) -> Planned:
    """The inverse of `Planned.text`."""
    name, _, plan = text.partition(" ")
    if name.removesuffix("_backward") not in _NAMES:
        raise InputError(f"this program asks gnnkit for an unknown job, {text[:40]!r}; export it again")
    return planned(parse(plan), name)
