"""The one path of `propagate`, `edgewise` and `attend`: from messages and operands to a plan, and its run."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import (
    InputError,
    checking_lookups,
    constant_when_compiled,
    has_tangents,
    is_opaque,
    is_standalone,
    is_traced,
    isolated,
    never_compiled,
    traced_nodes,
    transforms_active,
)
from gnnkit.compiler import Goal, Misaligned, Node, Unfusable, fold, linearise, recipe_for
from gnnkit.graph import Graph
from gnnkit.runtime import annotate, call_operator, follow, gather, planned, reduce
from gnnkit.structure import End

from . import fn
from ._deferred import leave
from ._masking import scope, weighed
from ._operands import over_rows, sparser_ends
from ._parts import with_boundary
from ._pure import private, record_once, signature
from ._recording import Call
from ._results import check_reducible, evaluate

_REDUCTIONS, _LINEAR = ("sum", "mean", "max", "min"), ("sum", "mean", "edgewise")
# What `explain` calls a kernel, unless the goal takes several.
_NAMES = {"edgewise": "edgewise", "softmax": "attend", **{how: f"propagate_{how}" for how in _REDUCTIONS}}
# Some built-in messages are known by the names of sparse algebra.
_PRODUCTS = fn.copy_src, fn.src_mul_edge, fn.src_add_edge
_USUAL = {(message, how): f"spmm_{how}" for message in _PRODUCTS for how in _REDUCTIONS}
_USUAL[fn.src_dot_dst, "edgewise"] = "sddmm"


def run(
    graph: Graph, how: str, messages: Any, operands: Sequence[Any], dropout: float = 0.0, keeps: bool = False,
    is_weighed: bool = False,
) -> Any:  # fmt: skip
    """`how` is that of a `Goal`.

    The operands, which are checked, are src, dst and edge, and for a softmax with one message, its values.
    If it `keeps` the messages of a sum or a mean, it gives the result and those.
    """
    if graph._parent is not None and graph._parent.exchanges:
        return with_boundary(run, graph, how, messages, operands, dropout, keeps)
    if scope.mask is not None and not is_weighed and how != "edgewise":
        return _run_weighed(graph, how, messages, operands, dropout, keeps)
    end, traced = graph._end, is_traced()
    tensors, described, is_pure = signature(messages, operands, traced)
    if is_pure and (result := _recall(end, how, described, tensors, dropout, keeps, traced)) is not None:
        return result
    goal = Goal(*_goal(end, how, True, traced, dropout, keeps))
    is_watched = traced or has_tangents() or not end.checked
    if is_watched or any(map(is_opaque, tensors)) or any(map(_reads_memory, messages)):
        return _call_on_gathered(end, goal, messages, operands, dropout)
    # Keeping Dynamo out would import it, which takes a second.
    call = _call_uncompiled if "torch._dynamo" in sys.modules else _call_deferred
    return call(end, goal, messages, operands, dropout)


@never_compiled
def _run_weighed(graph: Graph, how: str, messages: Any, operands: Any, dropout: float, keeps: bool) -> Any:
    """`run` under an `EdgeMask`. Messages that it keeps are not weighed: a later call may reduce them."""
    assert scope.mask is not None
    weights = scope.mask.weights_for(graph, messages[0], operands[2])
    if weights is None:
        return run(graph, how, messages, operands, dropout, keeps, True)
    stored = None
    if keeps or (how != "softmax" and _reads_memory(messages[0])):
        stored = run(graph, "edgewise", messages, operands)
        messages, operands = (_all,), (None, None, stored)
    out = run(graph, how, *weighed(messages, operands, how, weights), dropout, False, True)
    return (out, stored) if keeps else out


def _reads_memory(message: Any) -> bool:
    """Of torch's functions, this one alone reads a tensor without asking its class."""
    return "to_dlpack" in getattr(getattr(message, "__code__", None), "co_names", ())


def _goal(end: End, how: str, wants_grad: bool, traced: bool, dropout: float, keeps: bool) -> tuple[Any, ...]:
    """The fields of a `Goal`."""
    pairs, winners = end.edges.pairs, "int64" if traced else ""
    if wants_grad and not traced and how not in _LINEAR and torch.is_grad_enabled():
        winners = "int32" if end.checked and pairs.dtype is torch.int32 else "int64"
    drops = True if dropout else False  # noqa: SIM210 (a traced bool stays symbolic)
    return how, winners, pairs.is_cpu, drops, ("src", "dst") if traced else sparser_ends(end), keeps


def _mask(end: End, dropout: float, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """What dropout would draw for the weights, so that a seed gives one result, fused or not."""
    ones = torch.ones(end.length, *shape, dtype=dtype, device=end.edges.pairs.device)
    return torch.nn.functional.dropout(ones, dropout)


def _recall(
    end: End, how: str, described: Any, tensors: list[Tensor], dropout: float, keeps: bool, traced: bool
) -> Any:
    """The result of pure messages, which need not be called again; or None."""
    wants_grad = False
    for tensor in tensors:
        wants_grad = wants_grad or tensor.requires_grad
    is_text = traced and torch.compiler.is_dynamo_compiling()
    find = _recipe_as_text if is_text else _recipe
    found = find(_goal(end, how, wants_grad, traced, dropout, keeps), described, torch.get_default_dtype())
    if found is None:
        return None
    job, slots, numbers, mask, is_tuple = found
    if mask is not None:
        tensors = [*tensors, _mask(end, dropout, *mask)]
    if slots is None:
        recipe, name, sources = job
        return _packed(
            follow(recipe, end, name, lambda at: sources[at].of(tensors), numbers), is_tuple, keeps
        )
    inputs = [tensors[slot] for slot in slots]
    results = call_operator(job, end, inputs, numbers) if is_text else job(end, *inputs, numbers=numbers)
    if is_tuple or keeps:
        return _packed(results if how in _LINEAR else results[:1], is_tuple, keeps)  # without the winners
    return results[2 if how == "softmax" else 0]


def _packed(results: Sequence[Tensor], is_tuple: bool, keeps: bool) -> Any:
    if keeps:
        half = len(results) // 2
        return _packed(results[:half], is_tuple, False), _packed(results[half:], is_tuple, False)
    return tuple(results) if is_tuple else results[0]


@functools.lru_cache(maxsize=1024)
def _recipe(goal: tuple[Any, ...], described: Any, default: torch.dtype) -> Any:
    """`record_once`, with a job and its operands if one does it all. Errors are left to a real call."""
    try:
        recipe, tape, *rest = isolated(lambda: record_once(evaluate, Goal(*goal), described))
    except Exception:
        return None
    name = _USUAL.get((described[0][0], goal[0])) or _NAMES.get(goal[0], "")
    plan, steps = recipe.only_plan() or (None, ())
    if plan is None or not name or any(tape.sources[step].calls for step in steps):
        return (recipe, name, tape.sources), None, tuple(tape.numbers), *rest
    return planned(plan, name), tuple(tape.sources[step].base for step in steps), tuple(tape.numbers), *rest


@constant_when_compiled
def _recipe_as_text(*key: Any) -> Any:
    found = _recipe(*key)
    return None if found is None or found[1] is None else (found[0].text, *found[1:])


def _evaluate(end: End, goal: Goal, messages: Any, operands: Any, dropout: float, rows: Any) -> Any:
    """`evaluate`, where `rows` takes a role and one tensor."""

    def each(operand: Any, role: str) -> Any:
        if isinstance(operand, (tuple, list)):
            return tuple([None if part is None else rows(role, part) for part in operand])
        return None if operand is None else rows(role, operand)

    def draw(scores: Tensor) -> Tensor:
        return _mask(end, dropout, scores.shape[1:], scores.dtype)

    return evaluate(goal, messages, operands, each, draw, end.length)


def _call_deferred(end: End, goal: Goal, messages: Any, operands: Any, dropout: float) -> Any:
    with Call(end, goal.how == "edgewise") as call:
        roots, goal = _evaluate(end, goal, messages, operands, dropout, call.rows)
    together = goal.how == "softmax" or (len(roots) > 1 and not _obstacle([*map(call.root, roots)], goal))
    parts = [_nodes(call, group, goal) for group in ([roots] if together else [[root] for root in roots])]
    del roots  # what is still alive now, the message has kept
    call.close()
    results = _in_order([_finish(end, part, goal) for part in parts], goal)
    if call.reasons:
        annotate("message", f"of {call.reasons[0]}")
    return _packed(results, goal.is_tuple, goal.keeps)


def _in_order(groups: Sequence[Sequence[Tensor]], goal: Goal) -> list[Tensor]:
    """The results of several plans, and then the messages that they keep."""
    if goal.keeps and len(groups) > 1:
        return [group[at] for at in range(2) for group in groups]
    return [result for group in groups for result in group]


def _obstacle(nodes: Sequence[Node], goal: Goal) -> str:
    """Why one plan cannot compute `nodes`, if it cannot."""
    try:
        tape = linearise(nodes)
        recipe_for(tape.steps, tape.roots, goal)
    except Unfusable as obstacle:
        return str(obstacle)
    return ""


def _nodes(call: Call, roots: Sequence[Tensor], goal: Goal) -> list[Node]:
    """What a plan is to compute: the nodes of `roots`, or else edge data that holds their values."""
    nodes = [call.root(root) for root in roots]
    if reason := _obstacle(nodes, goal):
        call.blame(reason)
        return [call.root(leave(root) if call.owns(root) else root) for root in roots]
    return nodes


def _finish(end: End, nodes: Sequence[Node], goal: Goal) -> Sequence[Tensor]:
    tape = linearise(nodes)
    if goal.how in _NAMES and all(node.op == "input" and node.source.role == "edge" for node in nodes):
        return _reduce_stored(end, goal, [node.source.read() for node in nodes], False)
    return follow(
        recipe_for(tape.steps, tape.roots, goal), end, _NAMES.get(goal.how, ""), tape.read, tape.numbers
    )


_call_uncompiled = never_compiled(_call_deferred)
_first, _last = private(lambda src, dst, edge: edge[0]), private(lambda src, dst, edge: edge[-1])


@private
def _all(src: None, dst: None, edge: Any) -> Any:
    return edge


def _reduce_stored(end: End, goal: Goal, rows: Sequence[Tensor], by_plan: bool) -> list[Tensor]:
    """The results of messages that are stored for every edge."""
    if goal.how == "softmax" or by_plan:
        messages = (_first, _last) if goal.how == "softmax" else (_all,)
        tensors, described, _ = signature(messages, (None, None, rows), is_traced())
        out = _recall(end, goal.how, described, tensors, 0.0, goal.keeps, is_traced())
        if out is not None:
            if goal.how == "softmax":
                return [out.to(goal.dtype)]
            return [*out[0], *out[1]] if goal.keeps else list(out)
    if goal.how == "softmax":  # of values with no features
        return [over_rows(reduce, end, rows[1], "sum")]
    if goal.how == "edgewise":
        return list(rows)
    for message in rows:
        check_reducible(message, goal.how)
    return [over_rows(reduce, end, message, goal.how) for message in rows] + list(rows) * goal.keeps


def _call_on_gathered(end: End, goal: Goal, messages: Any, operands: Any, dropout: float) -> Any:
    """For when torch must see every operator. If it is building a graph, `fold` then fuses them there."""
    folds = torch.compiler.is_compiling() and not (transforms_active() or is_standalone())
    start = _mark() if folds else None

    def gathered(role: str, tensor: Tensor) -> Tensor:
        if folds:
            signature((), [tensor], True)  # fixes the sizes of its features
        if role == "edge":
            return torch.ops.aten.alias.default(tensor) if folds else tensor
        return over_rows(gather, end if role == "dst" else end.other, tensor)

    if is_standalone():
        with checking_lookups():
            roots, goal = _evaluate(end, goal, messages, operands, dropout, gathered)
    else:
        roots, goal = _evaluate(end, goal, messages, operands, dropout, gathered)

    def finished(how: str, group: Sequence[Tensor]) -> list[Tensor]:
        if how == "var":
            gap = group[0] - gathered("dst", finished("mean", group)[0])
            return finished("mean", [gap * gap])
        by_plan = folds and group[-1].is_floating_point()
        results = _reduce_stored(end, goal._replace(how=how), group, by_plan)
        if by_plan and (problem := _fold(start, how, goal.winners, goal.by_source, goal.keeps)):
            raise InputError(problem)
        return results

    together = goal.how == "softmax" or (goal.is_linear and all(root.is_floating_point() for root in roots))
    groups = [roots] if together else [[root] for root in roots]
    results = _in_order([finished(how, group) for how in goal.how.split("+") for group in groups], goal)
    annotate("message", "torch is transforming the call, or it needs plain tensors")
    return _packed(results, goal.is_tuple, goal.keeps)


@constant_when_compiled
def _mark() -> Any:
    nodes = traced_nodes()
    return (id(nodes[0].graph), len(nodes)) if nodes else None


@constant_when_compiled
def _fold(start: Any, how: str, winners: str, by_source: bool, keeps: bool) -> str:
    """Gives the mistake in the message, if it has one. After a graph break there is nothing to fold."""
    nodes = traced_nodes()
    if not (nodes and start and start[0] == id(nodes[0].graph)):
        return ""
    goal = Goal(how, winners, by_source, keeps=keeps)
    try:
        isolated(lambda: fold(nodes[start[1] :], _NAMES[how], goal), keeps_autocast=True)
    except Misaligned as error:
        return str(error)
    return ""
