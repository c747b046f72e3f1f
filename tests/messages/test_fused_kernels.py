"""The loops of the generated kernels: each reduction, shape, dtype and awkward graph."""

import math

import pytest
import torch
from torch.nn import functional as F

import gnnkit as gk
from gnnkit import fn
from tests.messages.oracle import check, ours
from tests.support import FLOATS, assert_matches, check_derivatives, edges, values

pytestmark = pytest.mark.usefixtures("backend")
HOWS = ["sum", "mean", "max", "min", "edgewise"]


def graph_of(kind, order="shuffled"):
    edge_index, sizes = edges(kind, order)
    if kind == "hubs" and order == "shuffled":
        edge_index[0, ::2] = 1  # a hub of sources too, for the backward pass
    return gk.Graph(edge_index, sizes)


def operands(graph, src, dst=None, edge=None, dtype=torch.float32):
    counts = graph.num_src, graph.num_dst, graph.num_edges
    pairs = zip(counts, (src, dst, edge), strict=True)
    return [values(rows, *(src if shape is None else shape), dtype=dtype) for rows, shape in pairs]


def of(message, **more):
    return lambda src, dst, edge: {"message": message, "src": src, "dst": dst, "edge": edge, **more}


def gatv2(x, y, att):
    score = lambda s, d, e: (F.leaky_relu(s + d, 0.2) * att).sum(-1)  # noqa: E731
    return {"message": score, "value": x, "src": x, "dst": y}


@pytest.mark.parametrize(("kind", "order"), [("bipartite", "sorted"), ("hubs", "shuffled")])
@pytest.mark.parametrize("how", HOWS)
def test_reductions(backend, how, kind, order):
    graph = graph_of(kind, order)
    check(backend, graph, how, of(lambda s, d, e: (s - d) * s * e), operands(graph, [7]))


@pytest.mark.parametrize(("kind", "order"), [("bipartite", "sorted"), ("hubs", "shuffled")])
def test_attention_with_a_message_as_value(backend, kind, order):
    graph = graph_of(kind, order)
    build = of(lambda s, d, e: ((s + e) * d).sum(-1) / 2, value=lambda s, d, e: s + e)
    check(backend, graph, "attend", build, operands(graph, [2, 4]))


@pytest.mark.parametrize("shape", [(4, 32), (1, 250)], ids=str)
def test_totals_that_take_more_registers_than_there_are(backend, shape):
    def build(key, query, value):
        score = lambda s, d, e: (s * d).sum(-1) / shape[1]  # noqa: E731
        return {"message": score, "value": value, "src": key, "dst": query}

    graph = graph_of("hubs" if backend == "numba" else "short")
    check(backend, graph, "attend", build, [*operands(graph, shape)[:2], operands(graph, shape)[0]])


@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 7), (4, 32), (8, 8), (3, 5), (6, 2), (5, 1), (2, 100), (17, 4), (1, 700)], ids=str
)
def test_heads_and_widths(backend, shape):
    graph = graph_of("short")
    check(backend, graph, "attend", gatv2, [*operands(graph, shape)[:2], values(1, *shape) / shape[1] ** 0.5])


@pytest.mark.parametrize("shape", [(1, 7), (4, 32), (5, 1)], ids=str)
def test_a_score_that_needs_no_features(backend, shape):
    graph = graph_of("hubs" if shape == (1, 7) else "bipartite")

    def build(a, b, x):
        return {"message": lambda s, d, e: F.leaky_relu(s + d, 0.2), "value": x, "src": a, "dst": b}

    check(backend, graph, "attend", build, [*operands(graph, shape[:1])[:2], operands(graph, shape)[0]])


@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
def test_dtypes_round_once(backend, dtype):
    if backend == "reference" and dtype.itemsize == 2:
        pytest.skip("unfused, each step rounds")
    graph = graph_of("ragged")
    inputs = operands(graph, [2, 4], dtype=dtype)
    assert check(backend, graph, "mean", of(lambda s, d, e: (s * e).tanh() * d), inputs).dtype == dtype
    assert check(backend, graph, "attend", gatv2, [*inputs[:2], values(4, dtype=dtype)]).dtype == dtype


def _distance(s, d):
    return (s - d).square().sum(-1, keepdim=True)


# The features of src, dst and edge, and a message.
BROADCASTS = {
    "scalars": ([], [], [], lambda s, d, e: s * d - e),
    "a weight": ([5], [5], [], lambda s, d, e: (s + d) * e.unsqueeze(-1)),
    "a weight for each head": ([3, 4], [3, 1], [3], lambda s, d, e: s * d * e[..., None]),
    "shared by the heads": ([3, 4], [1, 4], [1, 1], lambda s, d, e: (s - d) * e),
    "shared edge features": ([3, 5], [3, 5], [5], lambda s, d, e: s * e[:, None, :].exp() + d),
    "an outer product": ([5], [5], [3], lambda s, d, e: (s * d).unsqueeze(2) * e.unsqueeze(1)),
    "heads by view": ([12], [12], [3], lambda s, d, e: ((s * d).view(-1, 3, 4).mean(-1) * e).flatten(1)),
    "three axes": ([2, 3, 4], [2, 3, 4], [2, 3], lambda s, d, e: s * (e * (s * d).sum(-1)).unsqueeze(-1)),
    "two last axes": ([2, 3, 4], [2, 3, 4], [2], lambda s, d, e: (s * d).sum((-1, -2)) * e),
    "two widths": ([3], [3], [2, 5], lambda s, d, e: e * (-_distance(s, d)).exp().unsqueeze(-1)),
    "sums of sums": ([6], [6], [6], lambda s, d, e: e * _distance(s * _distance(s, d).tanh(), e).sqrt()),
    "a norm": ([6], [6], [1], lambda s, d, e: F.normalize(s - d, dim=-1) * e),
    "parts": ([6], [2, 3], [2], lambda s, d, e: s.chunk(2, -1)[1] * d.unbind(1)[0] + s[:, :3] * e[:, 1:]),
    "an expansion": ([1], [1], [4], lambda s, d, e: s.expand_as(e) * e.sum(-1, True).expand(-1, 4) * d),
    "in place": ([4], [4], [4], lambda s, d, e: F.relu(s.add_(e).mul(d), inplace=True)),
    "only the destination": ([4], [4], [4], lambda s, d, e: d.square()),
    "a constant": ([4], [4], [4], lambda s, d, e: torch.ones_like(s)),
    "detached": ([4], [4], [4], lambda s, d, e: s.detach() * d + e.detach()),
}


@pytest.mark.parametrize("name", BROADCASTS)
def test_broadcasts(backend, name):
    *shapes, message = BROADCASTS[name]
    graph = graph_of("short")
    check(backend, graph, "sum", of(message), operands(graph, *shapes))


def test_captured_tensors_of_every_shape_get_gradients(backend):
    graph = graph_of("short")

    def build(x, a, b, c, d, w):
        return {"message": lambda s, *_: (s * a + b).sigmoid() * c.exp() * w - d, "src": x}

    shapes = [(graph.num_src, 3, 4), (3, 4), (4,), (), (1, 3, 1), (graph.num_edges, 1, 1)]
    check(backend, graph, "sum", build, [values(*shape) for shape in shapes])


def test_masks_and_integers_as_operands(backend):
    graph = graph_of("short")

    def build(x, mask, kind):
        def message(s, d, e):
            return torch.where(s[1] & (e == 2) | (e < 0), s[0], s[0] * e).masked_fill(~s[1], 3) + s[1].float()

        return {"message": message, "src": (x, mask), "edge": kind}

    inputs = (
        values(graph.num_src, 5),
        values(graph.num_src, 5) > 0,
        values(graph.num_edges, 1, dtype=torch.int64),
    )
    check(backend, graph, "sum", build, inputs)


def test_operands_of_different_precisions(backend):
    graph = graph_of("short")
    inputs = values(graph.num_src, 4, dtype=torch.float64), values(graph.num_edges, 4, dtype=torch.bfloat16)
    build = lambda x, e: {"message": lambda s, d, e: (s * e).tanh(), "src": x, "edge": e}  # noqa: E731
    assert check(backend, graph, "sum", build, inputs, tolerance=2**-7).dtype == torch.float64


def test_operands_that_are_not_contiguous(backend):
    graph = graph_of("short")

    def build(x, e):
        return {"message": lambda s, d, e: s * d + e, "src": x.T, "dst": x[:1].T, "edge": e[:, ::2]}

    check(backend, graph, "sum", build, [values(4, graph.num_src), values(graph.num_edges, 8)])


@pytest.mark.parametrize("how", ["max", "min"])
def test_the_first_edge_of_a_hub_wins_a_tie_and_nan_spreads(how):
    graph = graph_of("hubs")
    first, *_, late = (graph.edge_index[1] == 1).nonzero().flatten().tolist()
    edge = torch.ones(graph.num_edges, 2)
    edge[late, 1] = math.nan
    out = gk.propagate(graph, lambda s, d, e: 2 * e, edge=edge.requires_grad_(), reduce=how)
    out[1, 0].backward()
    assert_matches(out[1:3], [[2, math.nan], [0, 0]])
    assert edge.grad.nonzero().tolist() == [[first, 0]]


@pytest.mark.parametrize("masked", [-math.inf, -1e9])
def test_masked_scores_at_a_hub(masked):
    graph = graph_of("hubs", "sorted")
    targets = graph.edge_index[1]
    scores = torch.full((graph.num_edges,), masked)
    scores[last := int((targets == 1).nonzero().max())] = 5
    weights = torch.ones_like(scores).requires_grad_()
    gk.attend(graph, lambda s, d, e: e[0], lambda s, d, e: e[1], edge=(scores, weights)).sum().backward()
    # Only -inf masks a whole node. Equal scores, however low, share its attention.
    expected = (targets != 1) * (masked > -math.inf) / graph.in_degree()[targets]
    expected[last] = 1
    assert_matches(weights.grad, expected.cpu())


def test_dropout_is_the_same_on_both_routes(backend, monkeypatch):
    graph = graph_of("ragged")
    inputs, results = [t.requires_grad_() for t in (*operands(graph, [2, 4])[:2], values(4))], []
    for route in (backend, "reference"):
        monkeypatch.setenv("GNNKIT_BACKEND", route)
        torch.manual_seed(1)
        out = ours(graph, "attend", **gatv2(*inputs), dropout=0.5)
        results.append([out, *torch.autograd.grad(out.square().sum(), inputs)])
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(out, ours(graph, "attend", **gatv2(*inputs)))


@pytest.mark.parametrize("how", ["mean", "max", "edgewise", "attend"])
def test_higher_derivatives(how):
    graph = gk.Graph(edges("short")[0].unique(dim=1), (11, 10))

    def function(x, att):
        arguments = gatv2(x, x[:10].sin(), att)  # one operand depends on another
        if how != "attend":
            arguments.update(message=lambda s, d, e: (s * att).tanh() * d, value=None)
        return ours(graph, how, **arguments)

    check_derivatives(function, values(11, 2, 3), values(3))


@pytest.mark.parametrize("how", ["sum", "max", "edgewise", "attend"])
def test_the_result_may_be_edited_before_backward(how):
    graph, x = graph_of("short"), values(10, 3).requires_grad_()
    arguments = (
        {"message": fn.src_dot_dst, "value": x} if how == "attend" else {"message": lambda s, d, e: s * d}
    )
    edited, kept = (ours(graph, how, **arguments, src=x, dst=x) for _ in range(2))
    torch.testing.assert_close(*(torch.autograd.grad(out.sum(), x) for out in (edited.mul_(2), kept * 2)))
