"""Decide whether a call is fused, and run it if so."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnkit.base import arithmetic_state, has_tangents, is_opaque, is_traced, may_break_graph, never_compiled
from gnnkit.compiler import FLOATS, Plan, Unfusable, plan_for
from gnnkit.kernels import BuildError, backend_for, forced, recover, reference
from gnnkit.structure import End, lookup

from .execute import Call, execute
from .pure import signature
from .trace import Tracer

# Below this many elements for all edges together, storing them costs less than one compilation.
TINY = 1 << 14
_MOST_TRACES = 512
_WHOLE = "not fused: torch is compiling or exporting one whole graph"
_PLANS = {"mean": "sum", "attend": "softmax"}
Recorder = Callable[[Tracer], Sequence[Any]]
Reads = tuple[Any, ...]


def fuse(end: End, how: str, record: Recorder, reads: Reads) -> Tensor | str:
    """The result of one kernel, or the reason why there is none.

    `how` is a reduction, "edgewise" or "attend". `record` calls the user's functions on stand-ins,
    and returns the message, or a score and a value. `reads` has the functions, operands and numbers that
    it uses.
    """
    if torch.compiler.is_dynamo_compiling():
        return _outside_graph(end, how, record, reads) if may_break_graph() else _WHOLE
    return _fuse(end, how, record, reads)


def _fuse(end: End, how: str, record: Recorder, reads: Reads) -> Tensor | str:
    pairs = end.edges.pairs
    if is_traced() or has_tangents() or is_opaque(pairs):
        return "not fused: torch is tracing or transforming the call"
    if end.length < 2:
        return "not fused: the input is tiny"
    try:
        return _run(end, how, record, reads)
    except Unfusable as obstacle:
        return f"not fused because of {obstacle}"
    except BuildError as error:
        recover(error)
        return "not fused: the kernel did not build"


_outside_graph = never_compiled(_fuse)


class _Trace(NamedTuple):
    plan: Plan
    numbers: Sequence[float]
    dtypes: set[Any]
    # For each leaf of the plan: its place among a pure call's tensors, or how to make it for so many edges.
    sources: Sequence[int | Callable[[int], Tensor]]


_traces: dict[Hashable, _Trace] = {}


def _trace(end: End, how: str, record: Recorder, tensors: Sequence[Tensor]) -> tuple[_Trace, bool]:
    """The trace, and whether it holds nothing of this call."""
    tracer = Tracer(end.length, end.edges.pairs.device)
    roots = tracer.run(record)
    if any(tracer.steps[root].dtype not in FLOATS for root in roots):
        raise Unfusable("a result that is not floating point")
    plan = plan_for(tuple(tracer.steps), roots, _PLANS.get(how, how), tracer.steps[roots[-1]].dtype)
    general = {**tracer.draws, **tracer.places(tensors)}
    steps = [leaf.data.key for leaf in plan.leaves]
    sources: Any = [general.get(step, lambda _, make=tracer.tensors[step]: make()) for step in steps]
    dtypes = {step.dtype for step in tracer.steps} - {None, torch.bool}
    return _Trace(plan, tracer.numbers, dtypes, sources), general.keys() >= set(steps)


def _recalled(end: End, how: str, record: Recorder, reads: Reads) -> tuple[_Trace, Sequence[Tensor]]:
    found = signature(reads)
    if found is None:
        return _trace(end, how, record, ())[0], ()
    key = how, end.edges.pairs.device, arithmetic_state(), found[0]
    trace = _traces.get(key)
    if trace is None:
        trace, is_general = _trace(end, how, record, found[1])
        if len(_traces) >= _MOST_TRACES:
            _traces.clear()
        if is_general:
            _traces[key] = trace
    return trace, found[1]


def _run(end: End, how: str, record: Recorder, reads: Reads) -> Tensor | str:
    # Even a call that will not be fused is traced, so that it meets the same checks.
    (plan, numbers, dtypes, sources), tensors = _recalled(end, how, record, reads)
    pairs = end.edges.pairs
    backend = backend_for(pairs)
    if backend is reference:
        return "not fused: this back end generates no kernels"
    if end.length * plan.heads * plan.widest < TINY and not forced():
        return "not fused: the input is tiny"
    if not dtypes.issubset(backend.DTYPES):
        raise Unfusable("a dtype that this processor lacks")
    if plan.widest > backend.MOST_COLUMNS:
        raise Unfusable(f"a head of over {backend.MOST_COLUMNS} columns")
    if not end.checked:  # it was made inside a compiled region
        end = lookup.checked(*end.describe())  # type: ignore[assignment]
    name = how if how in ("edgewise", "attend") else f"propagate_{how}"
    operands = [tensors[source] if isinstance(source, int) else source(end.length) for source in sources]
    operands = [t if t.dim() else t.to(pairs.device) for t in operands]  # a scalar may be on the CPU
    return execute(Call(plan, end, backend, numbers, name, how == "mean"), operands)
