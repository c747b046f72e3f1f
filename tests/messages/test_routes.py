"""Which kernels run, and what they allocate."""

import contextlib

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import gnnkit as gk
from gnnkit import fn, layers
from tests.support import edges

CALLS = {
    "sum": lambda g, x: gk.propagate(g, fn.copy_src, src=x),
    "mean": lambda g, x: gk.propagate(g, fn.copy_src, src=x, reduce="mean"),
    "max": lambda g, x: gk.propagate(g, fn.copy_src, src=x, reduce="max"),
    "attention": lambda g, x: gk.attend(g, fn.src_dot_dst, x, src=x, dst=x),
    "message": lambda g, x: gk.propagate(g, lambda s, d, e: (s - d).tanh() * s, src=x, dst=x),
    "message-max": lambda g, x: gk.propagate(g, lambda s, d, e: s * d, src=x, dst=x, reduce="max"),
    "gatv2": lambda g, x: layers.GATv2Conv(x.shape[1], x.shape[1] // 2, heads=2, dropout=0.5)(x, g),
    "transformer": lambda g, x: layers.TransformerConv(x.shape[1], x.shape[1] // 2, heads=2)(x, g),
    "gcn": lambda g, x: layers.GCNConv(x.shape[1], x.shape[1])(x, g),
    "sage": lambda g, x: layers.SAGEConv(x.shape[1], x.shape[1], "max")(x, g),
    "gin": lambda g, x: layers.GINConv(torch.nn.Identity())(x, g),
    "gat": lambda g, x: layers.GATConv(x.shape[1], x.shape[1] // 2, heads=2)(x, g),
    "gat-dropout": lambda g, x: layers.GATConv(x.shape[1], x.shape[1] // 2, heads=2, dropout=0.5)(x, g),
}


@pytest.mark.parametrize("as_graph", [True, False])
@pytest.mark.parametrize("name", CALLS)
def test_sorted_edges_take_the_csr_route_and_shuffled_ones_do_not(name, as_graph):
    for order, routes in (("sorted", {"csr"}), ("shuffled", {"permuted-csr", "scatter"})):
        edge_index, (nodes, _) = edges("ragged", order)
        with gk.explain() as plan:
            CALLS[name](gk.Graph(edge_index, nodes) if as_graph else edge_index, torch.randn(nodes, 64))
        assert plan.steps
        assert all(step.route in routes and step.backend == "numba" for step in plan.steps), plan


def test_the_plan_lists_each_kernel_and_says_what_was_not_fused():
    graph, x = gk.Graph(*edges("ragged")), torch.randn(10, 64)
    with gk.explain() as outer:
        with gk.explain() as inner:
            CALLS["attention"](graph, x)
        gk.propagate(graph, lambda s, d, e: s.atan(), src=x)
        gk.ops.scatter_sum(x, torch.arange(10).flip(0), 0)
    CALLS["sum"](graph, x)
    assert [step.op for step in inner.steps] == ["attend"]
    assert [step.fused for step in outer.steps] == [True, False, False, False]
    assert all("not fused" in step.note for step in outer.steps[1:])
    assert "not fused because of atan" in str(outer)


@pytest.mark.parametrize("name", CALLS)
def test_explain_changes_no_kernel(name, monkeypatch):
    from gnnkit.kernels.cpu import launch

    graph, x, runs, find = (
        gk.Graph(edges("ragged")[0], 10),
        torch.randn(10, 64, requires_grad=True),
        [],
        launch._callable,
    )
    monkeypatch.setattr(launch, "_callable", lambda loop: runs[-1].append(loop) or find(loop))
    for watch in (contextlib.nullcontext, contextlib.nullcontext, gk.explain):
        runs.append([])
        with watch():
            CALLS[name](graph, x).sum().backward()
    assert runs[1] and runs[1] == runs[2]


NODES, EDGES, WIDTH = 50, 20_000, 64


def largest_allocation(call):
    """The most bytes that torch's allocator hands out at once, in a forward and backward pass."""
    x = torch.randn(NODES, WIDTH, requires_grad=True)
    edge_index = torch.randint(NODES, (2, EDGES))
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        call(edge_index, x).square().sum().backward()
    assert x.grad.any()
    return max(event.self_cpu_memory_usage for event in profiler.events())


@pytest.mark.parametrize("how", ["sum", "mean", "max"])
@pytest.mark.parametrize("name", sorted(set(fn.__all__) - {"copy_edge"}))
def test_builtins_allocate_nothing_as_large_as_edges_by_features(name, how):
    edge = torch.rand(EDGES, requires_grad=True)
    peak = largest_allocation(
        lambda g, x: gk.propagate(g, getattr(fn, name), src=x, dst=x, edge=edge, reduce=how)
    )
    assert peak < EDGES * WIDTH * 4 / 8


@pytest.mark.parametrize("name", CALLS)
def test_layers_allocate_nothing_as_large_as_edges_by_features(name):
    assert largest_allocation(CALLS[name]) < EDGES * WIDTH * 4 / 8


def test_the_measurement_sees_a_stored_message():
    assert (
        largest_allocation(lambda g, x: gk.propagate(g, lambda s, d, e: s.atan(), src=x)) >= EDGES * WIDTH * 4
    )


def test_a_second_derivative_allocates_nothing_as_large():
    def slope(graph, x):
        return torch.autograd.grad(CALLS["message"](graph, x).square().sum(), x, create_graph=True)[0]

    assert largest_allocation(slope) < EDGES * WIDTH * 4 / 8
