"""Decide whether a call is fused, and run it if so."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.ops._core import lookup, modes
from gnnkit.ops._core.edges import End
from gnnkit.ops.kernels import backend_for, forced, recover, reference
from gnnkit.ops.kernels.spec import BuildError

from .execute import Call, execute
from .expression import Unfusable
from .schedule import plan_for
from .tape import FLOATS
from .trace import Tracer

# Below this many elements for all edges together, storing them costs less than one compilation.
TINY = 1 << 14
_WHOLE = "not fused: torch is compiling or exporting one whole graph"
_PLANS = {"mean": "sum", "attend": "softmax"}
Recorder = Callable[[Tracer], Sequence[Any]]


def fuse(end: End, how: str, record: Recorder) -> Tensor | str:
    """The result of one kernel, or the reason why there is none.

    `how` is a reduction, "edgewise" or "attend". `record` calls the user's functions on stand-ins,
    and returns the message, or a score and a value.
    """
    if torch.compiler.is_dynamo_compiling():
        return _outside_graph(end, how, record) if modes.may_break_graph() else _WHOLE
    return _fuse(end, how, record)


def _fuse(end: End, how: str, record: Recorder) -> Tensor | str:
    pairs = end.edges.pairs
    if modes.is_traced() or modes.has_tangents() or modes.is_opaque(pairs):
        return "not fused: torch is tracing or transforming the call"
    if end.length < 2:
        return "not fused: the input is tiny"
    try:
        return _run(end, how, record)
    except Unfusable as obstacle:
        return f"not fused because of {obstacle}"
    except BuildError as error:
        recover(error)
        return "not fused: the kernel did not build"


_outside_graph = modes.never_compiled(_fuse)


def _run(end: End, how: str, record: Recorder) -> Tensor | str:
    # Even a call that will not be fused is traced, so that it meets the same checks.
    tracer = Tracer(end.length, end.edges.pairs.device)
    roots = tracer.run(record)
    dtype, backend = tracer.steps[roots[-1]].dtype, backend_for(end.edges.pairs)
    if any(tracer.steps[root].dtype not in FLOATS for root in roots):
        raise Unfusable("a result that is not floating point")
    plan = plan_for(tuple(tracer.steps), roots, _PLANS.get(how, how), dtype)
    if backend is reference:
        return "not fused: this back end generates no kernels"
    if end.length * plan.heads * plan.widest < TINY and not forced():
        return "not fused: the input is tiny"
    if any(step.dtype not in (None, torch.bool, *backend.DTYPES) for step in tracer.steps):
        raise Unfusable("a dtype that this processor lacks")
    if plan.widest > backend.MOST_COLUMNS:
        raise Unfusable(f"a head of over {backend.MOST_COLUMNS} columns")
    if not end.checked:  # it was made inside a compiled region
        end = lookup.checked(*end.describe())  # type: ignore[assignment]
    name = how if how in ("edgewise", "attend") else f"propagate_{how}"
    operands = [tracer.tensors[leaf.data.key]().to(tracer.device) for leaf in plan.leaves]
    return execute(Call(plan, end, backend, tracer.numbers, name, how == "mean"), operands)
