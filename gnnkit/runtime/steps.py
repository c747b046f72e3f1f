"""Record which kernels run, and why."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator

import torch


@dataclasses.dataclass(frozen=True)
class Step:
    """One reduction, softmax or fused kernel that walked the edges."""

    op: str
    route: str  # "csr", "permuted-csr" or "scatter"
    backend: str
    fused: bool  # the kernel read node features itself, so no per-edge copy of them was made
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


def record(step: Step) -> None:
    for plan in _plans.get():
        plan.steps.append(step)


def mark() -> list[int]:
    return [len(plan.steps) for plan in _plans.get()]


def retract(marks: list[int]) -> None:
    """Forget the steps since `mark`, whose kernels failed to start."""
    for plan, length in zip(_plans.get(), marks, strict=True):
        del plan.steps[length:]


def annotate(note: str) -> None:
    """Add to the note of the step that has just run."""
    if torch.compiler.is_compiling():
        return
    for plan in _plans.get():
        if plan.steps:
            plan.steps[-1] = dataclasses.replace(plan.steps[-1], note=f"{plan.steps[-1].note}; {note}")
