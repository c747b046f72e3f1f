"""Record which kernels run, and why."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from typing import Any

import torch

from gnnkit.kernels import reference
from gnnkit.structure import Groups


@dataclasses.dataclass(frozen=True)
class Step:
    """One reduction, softmax or fused kernel that walked the edges."""

    op: str
    route: str  # "csr", "permuted-csr" or "scatter"
    backend: str
    fused: bool  # the kernel computed a message itself, so that it was not stored for each edge
    note: str


@dataclasses.dataclass
class Plan:
    """The steps that ran inside an `explain` block, in order."""

    steps: list[Step] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        if not self.steps:
            return "no gnnkit kernel ran"
        rows = [("op", "route", "backend", "fused", "note")]
        rows += [(s.op, s.route, s.backend, "yes" if s.fused else "no", s.note) for s in self.steps]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


_plans: contextvars.ContextVar[tuple[Plan, ...]] = contextvars.ContextVar("plans", default=())
active_plans = _plans.get


@contextlib.contextmanager
def explain() -> Iterator[Plan]:
    """Collect the kernels that this thread runs inside the block.

    >>> with explain() as plan:
    ...     conv(x, graph)
    >>> print(plan)
    """
    plan = Plan()
    token = _plans.set((*_plans.get(), plan))
    try:
        # A GPU's backward pass would otherwise run on another thread, unseen.
        with torch.autograd.set_multithreading_enabled(False):
            yield plan
    finally:
        _plans.reset(token)


def _record(step: Step) -> None:
    for plan in _plans.get():
        plan.steps.append(step)


def note(op: str, groups: Groups, backend: Any, on_csr: bool, fused: bool = False) -> None:
    """Tell of a kernel that has run."""
    order = "plain torch operators" if backend is reference else "walked in the given order"
    route, reason = groups.route() if on_csr else ("scatter", order)
    reason += "" if fused else "; not fused: it is given a row for each item"
    _record(Step(op, route, backend.NAME, fused, reason))


def annotate(op: str, reason: str, is_step: bool = False) -> None:
    """Say why all or part of a message was not fused: in a step of its own, or on the last one."""
    if torch.compiler.is_compiling() or not op:
        return
    text = f"not fused because {reason}"
    if is_step:
        _record(Step(op, "scatter", reference.NAME, False, text))
        return
    for plan in _plans.get():
        if plan.steps and text not in (last := plan.steps[-1]).note:
            route = last.note.partition("; not")[0]
            plan.steps[-1] = dataclasses.replace(last, note=f"{route}; in part {text}")
