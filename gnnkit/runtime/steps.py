"""`explain`: a record, for users, of the kernels that ran.

`Plan` and `Step` here are that record. They are unrelated to the compiler's classes of the same names.
"""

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
    """One kernel that ran inside an `explain` block, or one part of a message that could not be fused.

    Attributes:
        op: What was computed. `propagate_sum`, `edgewise` and `attend` come from the calls of those names,
            `spmm_sum` and `sddmm` from the built-in messages, and `scatter_sum` or `scatter_softmax` from
            reducing an existing tensor. Other reductions replace `sum`, and a backward pass adds
            `_backward`. `message` is an operation in your function that ran in plain torch.
        route: How the edges were read. `"csr"`: they were already sorted by the node that receives the
            result. `"permuted-csr"`: they needed a stable sort first, which a `gk.Graph` does only once.
            `"scatter"`: they were read in the order given.
        backend: `"numba"` for the CPU kernels, `"triton"` for the GPU kernels, or `"reference"` for plain
            torch operators. Setting the environment variable `GNNKIT_BACKEND` to one of these forces it.
        fused: Whether the kernel computed the messages itself, so that no `[E, F]` tensor of them was stored.
        note: The reason for the route and, if all or part of the step was not fused, why not.
    """

    op: str
    route: str
    backend: str
    fused: bool
    note: str


@dataclasses.dataclass
class Plan:
    """What ran inside an `explain` block. Printing it gives a table with a row for each step.

    Attributes:
        steps: The steps in the order in which they ran.
    """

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
    """Record which kernels run inside a `with` block, and whether each message was fused.

    Use it to find out why a layer is slow, or which back end ran. It records the reductions, softmaxes and
    fused messages of the current thread, including those of a backward pass that starts inside the block. It
    never changes which kernels run. Blocks may be nested.

    ```python
    graph, x = gk.Graph(torch.randint(100, (2, 2000)), 100), torch.randn(100, 16)
    with gk.explain() as plan:
        gk.propagate(graph, lambda src, dst, edge: (src - dst).tanh(), src=x, dst=x)
    print(plan)
    assert all(step.fused for step in plan.steps)
    ```

    Yields:
        A `Plan`, whose `steps` grow as the block runs.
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
    """Add a step for a kernel that has run. Callers check `active_plans` first, which is cheaper."""
    order = "plain torch operators" if backend is reference else "read in the given order"
    route, reason = groups.route() if on_csr else ("scatter", order)
    reason += "" if fused else "; not fused: its input was already computed"
    _record(Step(op, route, backend.NAME, fused, reason))


def annotate(op: str, reason: str, is_step: bool = False) -> None:
    """Say why a message was not fused: in a new step if `is_step`, or else in the last step's note."""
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
