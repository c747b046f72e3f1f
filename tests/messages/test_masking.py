"""`EdgeMask`, on the reference back end, as each masked message would compile a kernel of its own."""

import pytest
import torch

import gnnkit as gk
from gnnkit import fn
from gnnkit.messages import EdgeMask
from tests.layers.cases import MAIN, REVERSED, Case, cheb, gatv2, mlp, rgcn, sparse_rgcn

# Unsorted, with a self-loop (edge 3) and a repeated edge (0 and 6).
PAIRS = torch.tensor([[1, 4, 0, 2, 3, 0, 1, 2, 4], [0, 2, 1, 2, 0, 3, 0, 1, 3]])
NODES, EDGES = 6, 9
gcn, gat = Case("GCNConv", (4, 4)), Case("GATConv", (4, 2, 2))
CASES = [
    *MAIN, gcn, gcn.but(improved=True), gcn.but("weight"), gat, gat.but(aggr="max"),
    Case("GINConv", (mlp(4, 4),)),
    *(Case("SAGEConv", (4, 4), {"aggr": aggr}) for aggr in ("mean", "max")),
    *(case.but(**REVERSED) for case in (gcn, gatv2, cheb, rgcn, sparse_rgcn)),
]  # fmt: skip


@pytest.fixture(autouse=True)
def _no_kernels(monkeypatch, _same_start):
    monkeypatch.setenv("GNNKIT_BACKEND", "reference")


@pytest.mark.parametrize("case", CASES, ids=str)
@pytest.mark.parametrize("is_plain", [False, True])
def test_ones_change_nothing_and_each_weight_reaches_its_edge(case, is_plain):
    torch.manual_seed(0)
    graph, conv, x, extra = gk.Graph(PAIRS, NODES), case.build(), torch.randn(NODES, 4), case.edge_data(EDGES)
    mask, weights = EdgeMask(graph), torch.ones(EDGES, requires_grad=True)

    def call(graph):
        return case.call(conv, x, graph, *extra)

    given = PAIRS.clone() if is_plain else graph
    with mask.applied(torch.zeros(EDGES)):  # first, so that it would spoil what the graph keeps
        assert call(given).isfinite().all()
    with mask.applied(weights):
        out = call(given)
    assert mask.reached and not mask.missed
    torch.testing.assert_close(out, call(gk.Graph(PAIRS, NODES)))

    # With the edges in another order, the same weights must follow them.
    order = torch.tensor([8, 3, 0, 5, 6, 1, 7, 2, 4])
    slope = torch.autograd.grad(out.square().sum(), weights)[0]
    moved, extra = gk.Graph(PAIRS[:, order], NODES), [data[order] for data in extra]
    with EdgeMask(moved).applied(weights):
        torch.testing.assert_close(torch.autograd.grad(call(moved).square().sum(), weights)[0], slope[order])
    assert slope.any()


def masked(function, pairs=PAIRS):
    mask, weights = EdgeMask(gk.Graph(pairs, NODES)), torch.linspace(0.1, 0.9, pairs.shape[1])
    with mask.applied(weights):
        return function(), weights, mask


@pytest.mark.parametrize("how", ["sum", "mean", "max", "min"])
@pytest.mark.parametrize("keeps", [False, True])
def test_each_part_of_a_users_message_is_weighed_once(how, keeps):
    x, e = torch.randn(NODES, 2, 3), torch.randn(EDGES)

    def message(src, dst, edge):
        return src[0] - dst, edge[0] * 2

    options = {"src": (x, None), "dst": x, "edge": [e], "reduce": how, "return_messages": keeps}
    out, weights, _ = masked(lambda: gk.propagate(PAIRS, message, **options))
    rows = x[PAIRS[0]] - x[PAIRS[1]], e * 2
    weighed = rows[0] * weights.view(-1, 1, 1), rows[1] * weights
    wanted = tuple(gk.propagate(PAIRS, fn.copy_edge, edge=r, reduce=how, num_nodes=NODES) for r in weighed)
    torch.testing.assert_close(out, (wanted, rows) if keeps else wanted)


@pytest.mark.parametrize("is_message", [False, True])
def test_attention_is_weighed_after_the_softmax(is_message):
    x = torch.randn(NODES, 2, 3)
    value = fn.copy_src if is_message else x
    out, weights, _ = masked(lambda: gk.attend(PAIRS, fn.src_dot_dst, value, src=x, dst=x))
    alpha = gk.edge_softmax(PAIRS, gk.edgewise(PAIRS, fn.src_dot_dst, src=x, dst=x))
    torch.testing.assert_close(
        out, gk.propagate(PAIRS, fn.src_mul_edge, src=x, edge=alpha * weights[:, None])
    )


def test_edges_that_a_model_picks_reorders_or_loops_are_found():
    pairs, x, loops = PAIRS[:, :6], torch.randn(NODES, 4), torch.tensor([[0, 5], [0, 5]])
    for picked in ([4, 0, 3], [0, 1, 2, 3, 4, 5]):
        own = torch.cat([pairs[:, picked], loops], 1)
        out, weights, _ = masked(lambda own=own: gk.propagate(own, fn.copy_src, src=x), pairs)
        wanted = gk.propagate(own, fn.src_mul_edge, src=x, edge=torch.cat([weights[picked], torch.ones(2)]))
        torch.testing.assert_close(out, wanted)


@pytest.mark.parametrize("pairs", [[[5], [0]], [[1], [0]]], ids=["foreign", "one of two repeats"])
def test_other_edges_are_reported(pairs):
    x = torch.ones(NODES, 4)
    out, _, mask = masked(lambda: gk.propagate(torch.tensor(pairs), fn.copy_src, src=x))
    assert mask.missed and not mask.reached and out[0].equal(x[0])
