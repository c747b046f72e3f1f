"""Messages under torch.compile and torch.export: fused there, right there, and safe to load."""

import io
import json
import random

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import gnnkit as gk
from gnnkit import layers
from tests.messages.oracle import eager, ours
from tests.messages.test_deferred import Reversed
from tests.messages.test_routes import EDGES, NODES, WIDTH, largest_allocation

ANY = torch.export.Dim.DYNAMIC


class Model(nn.Module):
    def __init__(self, how, message, width=4, run=ours):
        super().__init__()
        self.how, self.message, self.run, self.slope = how, message, run, 0.2
        self.scale, self.lin = nn.Parameter(torch.randn(width)), nn.Linear(width, width)

    def forward(self, x, edge_index, edge=None):
        graph = edge_index if self.run is ours else gk.Graph(edge_index, len(x))
        value = {"value": x} if self.how == "attend" else {}
        return self.run(
            graph, self.how, lambda *rows: self.message(self, *rows), **value, src=x, dst=x, edge=edge
        )


def traced(model, inputs, tool):
    torch.compiler.reset()
    if tool == "compile":
        return torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    shapes, saved = ({0: ANY}, {1: ANY}, {0: ANY})[: len(inputs)], io.BytesIO()
    torch.export.save(
        torch.export.export(model, inputs, dynamic_shapes=shapes, strict=tool == "strict"), saved
    )
    saved.seek(0)
    return torch.export.load(saved).module()


def problem(nodes, edges):
    return (
        torch.randn(nodes, 4, requires_grad=True),
        torch.randint(nodes, (2, edges)),
        torch.randn(edges, 4, requires_grad=True),
    )


def edits_later(m, s, d, e):
    w, total = m.scale * 1, s + d
    first = (total + w).tanh()
    w[1:].mul_(2)
    F.relu(total[:, :2], True)
    return first + total * w


def without_gradient(m, s, d, e):
    with torch.no_grad():
        gate = d.sigmoid()
    return s * gate


FUSED = {
    "sum": lambda m, s, d, e: F.leaky_relu((s - d) * m.scale.exp(), m.slope).add_(e) * s,
    "max": lambda m, s, d, e: s.view(s.size(0), 2, 2) * d[:, :2].unsqueeze(-1),
    "edgewise": lambda m, s, d, e: (s.chunk(2, 1)[0] * e[:, 2:]).sum(-1),
    "attend": lambda m, s, d, e: ((s + e).tanh() * d).sum(-1),
    "mean": lambda m, s, d, e: m.lin(F.layer_norm(m.lin(torch.cat([s[:, 1:], e[:, :1]], 1) * d), [4])).sin(),
}
PARTLY = {
    "linear": lambda m, s, d, e: m.lin(s - d).atan().relu_() * d / s.size(0),
    "moved": lambda m, s, d, e: m.lin(m.lin(s).tanh() * m.lin(d + m.scale)),
    "function": lambda m, s, d, e: Reversed.apply(s) * d,
    "edits": edits_later,
    "no_grad": without_gradient,
}


@pytest.mark.parametrize(
    ("name", "tool"),
    [
        (name, tool)
        for name in (*FUSED, *PARTLY)
        for tool in ("compile", "export")
        if (name, tool) != ("function", "export")
    ]
    + [("sum", "strict"), ("max", "strict")],
)
def test_a_traced_message_is_right_on_another_graph(name, tool):
    model = Model(name if name in FUSED else "mean", {**FUSED, **PARTLY}[name])
    program, oracle = traced(model, problem(9, 30), tool), Model(model.how, model.message, run=eager)
    oracle.load_state_dict(model.state_dict())
    for inputs in (problem(9, 30), problem(14, 41)):
        with gk.explain() as plan:
            outs = program(*inputs), oracle(*inputs)
        grads = [torch.autograd.grad(out.sin().sum(), inputs[::2], materialize_grads=True) for out in outs]
        torch.testing.assert_close((outs[0], grads[0]), (outs[1], grads[1]), atol=1e-4, rtol=1e-4)
        assert name not in FUSED or [step.fused for step in plan.steps] == [True]


@pytest.mark.parametrize("tool", ["compile", "export", "strict"])
@pytest.mark.parametrize("name", ["gatv2", "message", "mlp"])
def test_nothing_is_stored_for_each_edge(name, tool):
    message = Model("sum", lambda m, s, d, e: (s * m.scale - d).tanh() * s, WIDTH)
    mlp = Model("sum", lambda m, s, d, e: m.lin(m.lin(s).relu() * d.detach()).tanh(), WIDTH)
    model = {"gatv2": layers.GATv2Conv(WIDTH, WIDTH // 4, 4), "message": message, "mlp": mlp}[name]
    inputs = torch.randn(NODES, WIDTH, requires_grad=True), torch.randint(NODES, (2, EDGES))
    program = traced(model, inputs, tool)
    program(*inputs).sum().backward()
    assert largest_allocation(lambda edge_index, x: program(x, edge_index)) < EDGES * WIDTH * 4 / 8


@pytest.mark.parametrize("tool", ["compile", "export"])
def test_a_tensor_that_the_message_keeps_is_still_computed(tool):
    class Keeps(nn.Module):
        def forward(self, x, edge_index, edge):
            kept = []

            def message(s, d, e):
                kept.append(s + d)
                kept[0].add_(e).relu_()
                return kept[0] * s, d * e

            return *gk.propagate(edge_index, message, src=x, dst=x, edge=edge), kept[0] * 2

    inputs = problem(9, 30)
    torch.testing.assert_close(traced(Keeps(), inputs, tool)(*inputs), Keeps()(*inputs))


def test_several_results_and_several_reductions_stay_fused(monkeypatch):
    monkeypatch.setattr("gnnkit.kernels.cpu.beats_torch", lambda: True)  # the layers' map is then an operator
    lin, (x, edge_index, _) = layers.linear(4, 4), problem(9, 30)

    def function(x):
        ends = {"src": x, "dst": x}
        several = gk.propagate(edge_index, lambda s, d, e: lin(s) * d, **ends, reduce=["max", "var"])
        pair = gk.propagate(edge_index, lambda s, d, e: (s * d, s + d), **ends, reduce="min")
        return (
            *several,
            *pair,
            *gk.propagate(edge_index, lambda s, d, e: lin(s * d), **ends, return_messages=True),
        )

    torch.compiler.reset()
    with gk.explain() as plan:
        found = torch.compile(function, fullgraph=True, backend="aot_eager")(x)
    with gk.explain() as backward:
        torch.autograd.grad(torch.cat(found[:2]).sum(), x, retain_graph=True)
    assert all(step.fused for step in plan.steps), plan
    assert all(step.fused for step in backward.steps), backward
    results = [(outs, torch.autograd.grad(torch.cat(outs).sin().sum(), x)) for outs in (found, function(x))]
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def recorded(how):
    """The operator's arguments for a message."""
    calls, model = [], Model(how, FUSED[how])

    class Spy(torch.fx.Interpreter):
        def call_function(self, target, args, kwargs):
            calls.extend([args] * (target is torch.ops.gnnkit.run.default))
            return super().call_function(target, args, kwargs)

    Spy(torch.export.export(model, problem(9, 30)).module()).run(*problem(9, 30))
    return calls[-1]


@pytest.mark.parametrize("how", ["sum", "max", "attend", "mean"])
def test_opcheck_and_a_damaged_plan(how):
    *groups, job, tensors, numbers = recorded(how)
    run, draw = torch.ops.gnnkit.run.default, random.Random(0)
    tensors = [t.detach().requires_grad_() for t in tensors]
    assert set(torch.library.opcheck(run, (*groups, job, tensors, numbers)).values()) == {"SUCCESS"}
    for wrong in ([t[1:] for t in tensors], [t.double() for t in tensors], tensors[1:]):
        with pytest.raises(RuntimeError, match="recorded for other inputs"):
            run(*groups, job, [t.detach() for t in wrong], numbers)

    def places(tree):
        for at, part in enumerate(tree):
            yield from places(part) if isinstance(part, list) else ()
            yield tree, at

    name, text = job.split(" ", 1)
    refused = 0
    for _ in range(150):
        tree, at = draw.choice(list(places(plan := json.loads(text))))
        tree[at] = draw.choice(
            [-1, 3, 10**6, 2**70, 0.5, None, [], [9], "edge", "int8", "sum", "__import__('os').abort()"]
        )
        try:
            run(*groups, f"{name} {json.dumps(plan)}", [t.detach() for t in tensors], numbers)
        except gk.InputError:
            refused += 1
    assert refused > 120  # the rest are other plans that are valid


def test_a_graph_break_inside_a_message():
    def message(m, s, d, e):
        gap = s - d
        torch._dynamo.graph_break()
        return gap.tanh() * e

    torch.compiler.reset()
    model, inputs = Model("sum", message), problem(9, 30)
    torch.testing.assert_close(torch.compile(model, backend="aot_eager")(*inputs), model(*inputs))


def test_a_layer_may_be_made_inside_compiled_code():
    def smooth(x, edge_index):
        return layers.APPNP(2, 0.1)(x, edge_index)

    inputs = torch.randn(5, 4), torch.randint(5, (2, 9))
    torch.testing.assert_close(torch.compile(smooth, backend="eager")(*inputs), smooth(*inputs))
