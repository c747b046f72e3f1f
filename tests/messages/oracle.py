"""Message passing in plain eager torch, and a comparison of the fused kernels with it."""

import torch

import gnnkit as gk
from tests.support import by_group


def _gathered(operand, index):
    if isinstance(operand, tuple):
        return tuple(_gathered(part, index) for part in operand)
    return None if operand is None else operand[index]


def _zeros(size, like):
    return like.new_zeros(size, *like.shape[1:])


def eager(graph, how, message, value=None, src=None, dst=None, edge=None):
    """`how` is a reduction, "edgewise" or "attend", for which `message` is the score."""
    (sources, targets), size = graph.edge_index, graph.num_dst

    def call(function):
        return function(_gathered(src, sources), _gathered(dst, targets), edge)

    rows = call(message)
    if how == "edgewise":
        return rows
    if how in ("max", "min"):
        winners = by_group(rows, targets, size, "arg" + how).to(rows.device)
        return torch.cat([rows, _zeros(1, rows)]).gather(0, winners)
    if how == "attend":
        terms = (rows - by_group(rows, targets, size, "max").to(rows)[targets]).exp()
        weights = terms / _zeros(size, terms).index_add(0, targets, terms)[targets]
        rows = gk.fn.src_mul_edge(call(value) if callable(value) else value[sources], None, weights)
    out = _zeros(size, rows).index_add(0, targets, rows)
    return gk.fn.src_mul_edge(out, None, 1 / graph.in_degree().clamp(min=1).to(out)) if how == "mean" else out


def ours(graph, how, message, value=None, **operands):
    if how == "attend":
        return gk.attend(graph, message, value, **operands)
    if how == "edgewise":
        return gk.edgewise(graph, message, **operands)
    return gk.propagate(graph, message, reduce=how, **operands)


def check(backend, graph, how, build, inputs, tolerance=None):
    """Compare values and gradients with float64 eager ones.

    ``build(*inputs)`` gives the keyword arguments, so that a message can capture an input.
    """
    results, plan = [], None
    for run, convert in ((ours, torch.clone), (eager, torch.Tensor.double)):
        given = [convert(t.detach()).requires_grad_() if t.is_floating_point() else t for t in inputs]
        wanted = [t for t in given if t.requires_grad]
        with gk.explain() as steps:
            out = run(graph, how, **build(*given))
            if plan is None:
                plan, grad = steps, torch.randn(out.shape).to(out.dtype)
            grads = [torch.zeros_like(t) for t in wanted]
            if out.requires_grad:
                grads = torch.autograd.grad(out, wanted, grad.to(out.dtype), materialize_grads=True)
        results.append([out.detach(), *grads])
    assert all(step.fused == (backend != "reference") for step in plan.steps), plan
    assert plan.steps and (backend == "reference" or len(plan.steps) <= 3), plan
    dtype = results[0][0].dtype
    tolerance = tolerance or {torch.float64: 1e-11, torch.float32: 2e-5}.get(
        dtype, 2 * torch.finfo(dtype).eps
    )
    for found, expected in zip(*results, strict=True):
        scale = max(1.0, float(expected.nan_to_num(0, 0, 0).abs().max()))
        torch.testing.assert_close(found.double(), expected, rtol=0, atol=tolerance * scale, equal_nan=True)
    return results[0][0]
