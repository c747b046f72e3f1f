"""Messages with products, joins, norms and lookups: fused, and equal to plain torch in two derivatives."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import gnnkit as gk
from gnnkit.runtime import planned
from tests.messages.oracle import eager, ours
from tests.messages.test_routes import EDGES, WIDTH, largest_allocation
from tests.support import edges

W = 6


class Weights(nn.Module):
    def __init__(self, width=W):
        super().__init__()
        self.a, self.b, self.one = nn.Linear(width, width), nn.Linear(width, width), nn.Linear(width, 1)
        self.two, self.three = nn.Linear(2 * width, width), nn.Linear(3 * width, width)
        self.geometric, self.wide = nn.Linear(2 * width + 1, width), nn.Linear(width, 3 * width)
        self.points, self.few = nn.Linear(6, width), nn.Linear(width, 3)
        self.norm, self.rms, self.table = nn.LayerNorm(width), nn.RMSNorm(width), nn.Embedding(5, width, 2)
        self.vector = nn.Parameter(torch.randn(width))
        for weight in (*self.norm.parameters(), self.rms.weight):
            nn.init.normal_(weight)


def painn(m, s, d, e):
    unit = F.normalize(s.pos - d.pos + 0.1, dim=-1)
    a, b, c = (m.wide(s.h) * m.wide(e.h.cos())).chunk(3, -1)
    return a.unsqueeze(1) * s.v + b.unsqueeze(1) * unit.unsqueeze(-1) + c[:, None]


def egnn(m, s, d, e):
    step = d.pos - s.pos
    hidden = F.silu(m.a(F.silu(m.geometric(torch.cat([d.h, s.h, step.square().sum(1, True)], 1)))))
    return step * m.one(F.silu(m.b(hidden)))


MESSAGES = {
    "mlp": lambda m, s, d, e: m.a(m.three(torch.cat([d.h, s.h, e.h], -1)).tanh()),
    "residual norm": lambda m, s, d, e: e.h + m.norm(m.a(m.three(torch.cat([d.h, s.h, e.h], -1)).relu())),
    "norm": lambda m, s, d, e: m.norm(m.two(torch.cat([s.h, e.h], -1)).tanh()) * d.h,
    "egnn": egnn,
    "filter": lambda m, s, d, e: s.h * m.b(F.softplus(m.a(e.h))) * (e.h[:, :1].cos() + 1),
    "scaled product": lambda m, s, d, e: m.a((s.h * d.h).sin()) * e.h[:, :1] + e.h,
    "one end": lambda m, s, d, e: m.b(m.norm(F.gelu(m.a(s.h)) * 1.5)) * m.a(F.leaky_relu(m.a(d.h), 0.3)),
    "sum of ends": lambda m, s, d, e: m.a(s.h + d.h + m.vector).tanh() + m.b(s.h * e.h[:, :1]).tanh(),
    "difference": lambda m, s, d, e: m.a(s.h - d.h).tanh(),
    "difference beside an end": lambda m, s, d, e: m.two(torch.cat([d.h, s.h - d.h], 1)).tanh(),
    "points": lambda m, s, d, e: m.points(torch.cat([d.pos, s.pos - d.pos], 1)).tanh(),
    "few columns": lambda m, s, d, e: m.few(s.h * e.h) * (e.h @ m.vector)[:, None],
    "one gradient for two": lambda m, s, d, e: (m.a(e.h) + m.b(e.h)).tanh() * (s.h @ m.a.weight),
    "painn": painn,
    "vector product": lambda m, s, d, e: m.a(s.v * e.h.unsqueeze(1)).tanh() + s.v @ m.b.weight,
    "heads by a vector": lambda m, s, d, e: ((s.v * d.v) @ m.vector).lerp(s.pos, 0.7),
    "bias on a part": lambda m, s, d, e: m.a((s.v * d.v)[:, :2]).tanh(),
    "vector sums": lambda m, s, d, e: (s.v * d.v).sum(1) + (s.v - d.v + 0.1).norm(dim=1) + s.v.mean(-2),
    "cross": lambda m, s, d, e: torch.cross(s.v, (s.pos - d.pos)[..., None].expand(-1, 3, W), dim=1),
    "cross of points": lambda m, s, d, e: torch.linalg.cross(s.pos, d.pos.tanh()),
    "l1": lambda m, s, d, e: (s.h - e.h).norm(p=1, dim=-1, keepdim=True) * d.h,
    "rms": lambda m, s, d, e: m.rms(s.h + e.h) + F.layer_norm(s.v * d.v, [3, W]).sum(1),
    "stack": lambda m, s, d, e: torch.stack([s.h * e.h, d.h], 1)[:, :, 1:5].flip(1),
    "parts": lambda m, s, d, e: (
        torch.mul(*(s.h + e.h).split(3, 1)) + (s.h * d.h)[:, ::2] - (s.h * e.h)[:, -1, None]
    ),
    "transposed": lambda m, s, d, e: (s.v * d.v).transpose(1, 2) * s.pos[:, None],
    "constant part": lambda m, s, d, e: m.two(torch.cat([torch.ones_like(s.h), d.h], 1)) * e.h,
    "one number": lambda m, s, d, e: (s.h * m.vector[0]).tanh(),
    "embedding": lambda m, s, d, e: (m.table(e.kind) + s.h).tanh(),
    "table": lambda m, s, d, e: m.a.weight[e.back] * m.b(m.b.weight.index_select(0, e.kind) * s.h),
    "dropout": lambda m, s, d, e: m.b(F.dropout(m.a(s.h * e.h).tanh(), 0.3)) * d.h,
}


class Rows:
    def __init__(self, names, tensors):
        self.__dict__.update(zip(names.split(), tensors, strict=True))


def problem(name, graph, dtype=torch.float64, width=W):
    weights = Weights(width).to(dtype)
    src, dst = (
        tuple(torch.randn(n, *shape, dtype=dtype, requires_grad=True) for shape in ([width], [3], [3, width]))
        for n in (graph.num_src, graph.num_dst)
    )
    kinds = torch.randint(5, [graph.num_edges])
    edge = torch.randn(graph.num_edges, width, dtype=dtype, requires_grad=True), kinds, kinds - 3

    def message(s, d, e):
        return MESSAGES[name](weights, Rows("h pos v", s), Rows("h pos v", d), Rows("h kind back", e))

    return message, {"src": src, "dst": dst, "edge": edge}, [*src, *dst, edge[0], *weights.parameters()]


def derivatives(out, inputs, order=2):
    found = [out]
    for _ in range(order):
        loss = sum(t.sin().sum() for t in (found[-1] if len(found) > 1 else found))
        found.append(torch.autograd.grad(loss, inputs, create_graph=True, materialize_grads=True))
    return found


def compare(backend, graph, how, message, operands, inputs, order=2, tolerance=1e-8):
    results = []
    for run in (eager, ours):
        torch.manual_seed(1)
        with gk.explain() as plan:
            results.append(derivatives(run(graph, how, message, **operands), inputs, order))
    torch.testing.assert_close(*results, rtol=tolerance, atol=tolerance)
    assert all(step.op != "message" for step in plan.steps), plan
    assert backend == "reference" or {step.backend for step in plan.steps} == {backend}, plan


@pytest.fixture(params=["stored", "made again"])
def either_way(request, monkeypatch):
    """Products that are stored for the backward pass, as on small graphs, and ones that are not."""
    monkeypatch.setattr("gnnkit.compiler.plan._LEAST_STORED", 1)
    monkeypatch.setattr("gnnkit.runtime.plans.MOST_STORED", 1 << 30 if request.param == "stored" else 0)
    planned.cache_clear()
    yield request.param
    planned.cache_clear()


@pytest.mark.parametrize("name", ["egnn", "filter"])
def test_products_are_stored_or_made_again(backend, either_way, name):
    graph, saved = gk.Graph(*edges("ragged", "shuffled")), []
    message, operands, inputs = problem(name, graph)
    compare(backend, graph, "sum", message, operands, inputs)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.shape) or t, lambda t: t):
        ours(graph, "sum", message, **operands)
    rows = saved.count((graph.num_edges, W)) - (name == "filter")  # which reads such edge data
    assert rows == (2 if either_way == "stored" else 0)


@pytest.mark.parametrize("name", MESSAGES)
def test_values_and_two_derivatives(backend, name):
    number = list(MESSAGES).index(name)
    graph = gk.Graph(*edges("bipartite", ("shuffled", "sorted")[number % 2]))
    compare(backend, graph, ("sum", "mean", "sum")[number % 3], *problem(name, graph))


@pytest.mark.parametrize("how", ["sum", "mean", "max", "edgewise"])
@pytest.mark.parametrize("name", ["mlp", "painn"])
def test_every_reduction_on_hubs(backend, name, how):
    graph = gk.Graph(*edges("hubs", "shuffled"))
    compare(backend, graph, how, *problem(name, graph), order=1, tolerance=1e-7)


@pytest.mark.parametrize(("width", "register"), [(5, 64), (16, 64), (50, 32), (67, 64), (150, 64), (72, 32)])
def test_widths_in_float32(backend, width, register, monkeypatch):
    """With the blocks for AVX-512, and those for AVX2 and NEON, whatever this processor is."""
    monkeypatch.setattr("gnnkit.kernels.cpu.stages.register_bytes", lambda: register)
    graph = gk.Graph(torch.randint(20, (2, 500)), 20)
    message, operands, inputs = problem("residual norm", graph, torch.float32, width)
    grad = torch.randn(20, width)
    outs = [run(graph, "sum", message, **operands) for run in (eager, ours)]
    for a, b in zip(
        *([out, *torch.autograd.grad(out, inputs, grad, materialize_grads=True)] for out in outs), strict=True
    ):
        assert (a - b).norm() <= 1e-5 * a.norm()


@pytest.mark.parametrize("counts", [(0, 0), (4, 0), (30, 3)], ids=str)
@pytest.mark.parametrize("name", ["mlp", "egnn", "embedding"])
def test_fewer_edges_than_nodes(backend, name, counts):
    graph = gk.Graph(torch.randint(max(counts[0], 1), (2, counts[1])), counts[0])
    message, operands, inputs = problem(name, graph)
    torch.testing.assert_close(
        *(derivatives(run(graph, "sum", message, **operands), inputs, 1) for run in (eager, ours))
    )


@pytest.mark.usefixtures("either_way")
def test_gradgradcheck():
    graph, (a, b) = gk.Graph(torch.randint(4, (2, 9)), 4), torch.randn(2, 5, 5).double()

    def step(h, pos, first, second):
        def message(s, d, e):
            length = (s[1] - d[1] + 0.1).norm(dim=1, keepdim=True)
            return F.layer_norm(F.silu((s[0] * d[0] + length.cos()) @ first), [5]) @ second * s[0]

        return gk.propagate(graph, message, src=(h, pos), dst=(h, pos))

    inputs = [t.double().requires_grad_() for t in (torch.randn(4, 5), torch.randn(4, 3), a, b)]
    assert torch.autograd.gradcheck(step, inputs) and torch.autograd.gradgradcheck(step, inputs)


@pytest.mark.parametrize("name", ["one end", "edge"])
def test_attention_takes_products(backend, name):
    graph, m = gk.Graph(*edges("ragged", "shuffled")), Weights().double()
    x, edge = (torch.randn(n, W).double().requires_grad_() for n in (graph.num_dst, graph.num_edges))

    def score(s, d, e):
        return (m.a(d).view(-1, 2, 3) * m.b(s if name == "one end" else s * e).view(-1, 2, 3)).sum(-1)

    operands = {"value": lambda s, d, e: m.wide(s).view(-1, 2, 9), "src": x, "dst": x, "edge": edge}
    compare(backend, graph, "attend", score, operands, [x, edge, *m.parameters()])


@pytest.mark.parametrize("how", ["sum", "mean", "max"])
@pytest.mark.parametrize("name", ["residual norm", "l1", "painn", "one end"])
def test_the_messages_can_be_returned_too(backend, name, how):
    graph = gk.Graph(*edges("ragged", "shuffled"))
    message, operands, inputs = problem(name, graph)
    with gk.explain() as plan:
        found = gk.propagate(graph, message, **operands, reduce=how, return_messages=True)
    expected = eager(graph, how, message, **operands), eager(graph, "edgewise", message, **operands)
    torch.testing.assert_close(*(derivatives(torch.cat(pair), inputs, 1) for pair in (found, expected)))
    assert how == "max" or backend == "reference" or len(plan.steps) == 1


def test_a_tuple_of_messages_can_be_returned():
    graph, x = gk.Graph([[0, 1], [1, 1]], 2), torch.tensor([[1.0], [2]])
    for message in (lambda s, d, e: (s, s * d), lambda s, d, e: (s.long(), s * d)):
        sums, messages = gk.propagate(graph, message, src=x, dst=x, return_messages=True)
        assert [t.flatten().tolist() for t in (*sums, *messages)] == [[0, 3], [0, 6], [1, 2], [2, 4]]


def test_a_node_with_no_edges_cannot_reach_a_gradient(backend):
    graph, m = gk.Graph(torch.randint(1, 5, (2, 30)), 6), Weights().double()
    x = torch.randn(6, W).double()
    x[0], x[5] = torch.nan, 0

    def message(s, d, e):
        return m.a(s / s.norm(dim=1, keepdim=True)) * m.two(torch.cat([d, s - d], 1))

    compare(backend, graph, "sum", message, {"src": x, "dst": x}, [x.requires_grad_(), *m.parameters()], 1)


@pytest.mark.parametrize("width", [3, 32])
def test_a_difference_of_distant_points_does_not_cancel(width):
    graph, lin = (
        gk.Graph(torch.randint(4, (2, 40)) + 4 * (torch.arange(40) % 2), 8),
        nn.Linear(width, 8, False),
    )
    x = 0.01 * torch.rand(8, width) + torch.tensor([1e4] * 4 + [-1e4] * 4)[:, None]
    found = gk.edgewise(graph, lambda s, d, e: lin(s - d), src=x, dst=x)
    torch.testing.assert_close(found, lin(x[graph.edge_index[0]] - x[graph.edge_index[1]]), rtol=0, atol=1e-7)


def test_operands_and_weights_may_be_edited_before_the_backward_pass():
    graph, results = gk.Graph(*edges("ragged", "shuffled")), []
    x, matrix = torch.randn(10, W, requires_grad=True), torch.randn(W, W, requires_grad=True)
    for run in (eager, ours):
        h = x * 1
        h += run(graph, "sum", lambda s, d, e: ((s @ matrix) * d).tanh() @ matrix, src=h, dst=h)
        results.append(torch.autograd.grad(h.sum(), [x, matrix]))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("bad", "read"), [(5, "embedding"), (-1, "embedding"), (-6, "index")])
def test_an_id_outside_the_table_is_an_error(bad, read):
    table, ids = torch.randn(5, 4), torch.tensor([0, bad])
    message = (lambda s, d, e: table[e]) if read == "index" else (lambda s, d, e: F.embedding(e, table))
    with pytest.raises(IndexError, match=f"is {bad}, which is out of range for 5 rows"):
        gk.propagate(gk.Graph([[0, 1], [1, 1]], 2), message, edge=ids)


@pytest.mark.parametrize(
    "message",
    [
        lambda s: s @ torch.ones(3, 2),
        lambda s: s @ torch.ones(4, 2).double(),
        lambda s: torch.cat([s, s[:, None]], 1),
        lambda s: F.layer_norm(s, [3]),
        lambda s: torch.linalg.cross(s, s),
    ],
)
def test_torchs_own_errors_are_raised(message):
    x = torch.ones(2, 4)
    with pytest.raises(RuntimeError) as expected:
        message(x)
    with pytest.raises(RuntimeError) as found:
        gk.propagate(gk.Graph([[0, 1], [1, 1]], 2), lambda s, d, e: message(s), src=x)
    assert str(found.value) == str(expected.value)


@pytest.mark.parametrize("name", ["norm", "egnn", "filter", "vector product"])
def test_autocast_stays_fused(backend, name):
    graph = gk.Graph(torch.randint(20, (2, 200)), 20)
    message, operands, inputs = problem(name, graph, torch.float32, 16)
    with gk.explain() as plan, torch.autocast(inputs[0].device.type, torch.bfloat16):
        found, expected = (run(graph, "sum", message, **operands) for run in (ours, eager))
    assert found.dtype == expected.dtype and all(step.op != "message" for step in plan.steps), plan
    exact = eager(graph, "sum", message, **operands)
    for a, b in zip(
        *([t, *torch.autograd.grad(t.sum(), inputs, materialize_grads=True)] for t in (exact, found)),
        strict=True,
    ):
        assert (a - b).norm() <= 0.03 * a.norm()


@pytest.mark.parametrize("name", ["egnn", "residual norm", "table", "one number"])
def test_the_thread_count_changes_no_bit(name):
    graph, before, results = gk.Graph(torch.randint(40_000, (2, 50_000)), 40_000), torch.get_num_threads(), []
    message, operands, inputs = problem(name, graph, torch.float32, 50)
    try:
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            out = ours(graph, "sum", message, **operands)
            results.append([out, *torch.autograd.grad(out, inputs, out.detach(), materialize_grads=True)])
    finally:
        torch.set_num_threads(before)
    for other in results[1:]:
        torch.testing.assert_close(other, results[0], rtol=0, atol=0)


def test_a_forward_pass_allocates_nothing_as_large_as_edges_by_features():
    mlp = nn.Sequential(nn.Linear(2 * WIDTH, WIDTH), nn.SiLU(), nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH))

    def call(graph, x):
        return gk.propagate(graph, lambda s, d, e: mlp(torch.cat([s, d], 1)), src=x.detach(), dst=x)

    mlp[0].requires_grad_(False)
    assert largest_allocation(call) < EDGES * WIDTH * 4 / 2


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_rows_are_fetched_ahead_and_chunks_are_joined(backend, order, monkeypatch):
    """What only large graphs take, on the CPU and on a GPU."""
    monkeypatch.setattr("gnnkit.kernels.cpu.stages.STREAMED_BYTES", 1)
    if backend == "triton":
        monkeypatch.setattr("gnnkit.kernels.cuda.stages.CHUNK", 1500)
    pairs = torch.randint(9, (2, 300))
    graph = gk.Graph(pairs[:, pairs[1].argsort()] if order == "sorted" else pairs, 10)
    compare(backend, graph, "mean", *problem("residual norm", graph, width=16), order=1)


@pytest.mark.parametrize("name", ["mlp", "one end", "l1", "vector product"])
def test_several_reductions_call_the_message_once(backend, name):
    graph, calls, hows = gk.Graph(*edges("ragged", "shuffled")), [], ["var", "max", "mean", "add", "min"]
    message, operands, inputs = problem(name, graph)
    found = gk.propagate(graph, lambda *rows: calls.append(0) or message(*rows), **operands, reduce=hows)
    rows = eager(graph, "edgewise", message, **operands)
    plain = [eager(graph, how, gk.fn.copy_edge, edge=rows) for how in ("max", "mean", "sum", "min")]
    gaps = rows - plain[1][graph.edge_index[1]]
    expected = eager(graph, "mean", gk.fn.copy_edge, edge=gaps.square()), *plain
    assert len(calls) == 1 and type(found) is tuple
    torch.testing.assert_close(*(derivatives(torch.stack(outs), inputs, 1) for outs in (found, expected)))


def test_one_reduction_in_a_list_and_lists_that_are_wrong():
    graph, x = gk.Graph([[0, 1], [1, 1]], 2), torch.tensor([[1.0], [5]])
    assert gk.propagate(graph, gk.fn.copy_src, src=x, reduce="var").tolist() == [[0], [4]]
    (sums,), messages = gk.propagate(graph, gk.fn.copy_src, src=x, reduce=["sum"], return_messages=True)
    assert (sums.tolist(), messages.tolist()) == ([[0], [6]], [[1], [5]])
    for reduce, rows, text in [
        ([], x, "reduce is"),
        (["sum", "std"], x, "'std'"),
        ("var", x.long(), "float"),
    ]:
        with pytest.raises(gk.InputError, match=text):
            gk.propagate(graph, gk.fn.copy_src, src=rows, reduce=reduce)


def test_a_cast_to_a_half_type_rounds_and_a_sum_may_widen(backend):
    graph, x = gk.Graph(*edges("ragged", "shuffled")), torch.randn(10, 8)

    def message(s, d, e):
        return (s * d).half().float() + s.bfloat16().sum(-1, True, dtype=torch.float32)

    with gk.explain() as plan:
        found = ours(graph, "edgewise", message, src=x, dst=x)
    torch.testing.assert_close(found, eager(graph, "edgewise", message, src=x, dst=x), rtol=1e-6, atol=1e-6)
    assert len(plan.steps) == 1


def test_no_two_results_share_their_memory():
    graph, x, lin = gk.Graph(torch.randint(4, (2, 20)), 4), torch.randn(4, 6), nn.Linear(6, 6)

    def message(s, d, e):
        return (m := lin(s * d)), m.clone(), m.view(-1, 2, 3)

    for results in (
        gk.propagate(graph, message, src=x, dst=x),
        gk.propagate(graph, gk.fn.copy_src, src=x, reduce=["sum", "add", "sum"]),
    ):
        assert len({result.data_ptr() for result in results}) == 3


def test_a_node_with_no_edges_gets_0_whatever_the_last_layer_holds():
    graph, x, lin = gk.Graph(torch.randint(3, (2, 20)), 4), torch.rand(4, 6), nn.Linear(6, 6)
    lin.bias.data[0] = lin.weight.data[1, 1] = -torch.inf
    found, expected = (run(graph, "sum", lambda s, d, e: lin(s * d), src=x, dst=x) for run in (ours, eager))
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize(
    "join",
    [
        lambda s, d: torch.cat([d, s - d], 1),
        lambda s, d: torch.cat([d, torch.add(s, d, alpha=-1)], 1),
        lambda s, d: torch.cat([d, s + d * -1], 1),
    ],
)
def test_a_difference_does_not_cancel_however_it_is_spelled(join):
    graph, x, lin = gk.Graph(torch.randint(6, (2, 30)), 7), 1000 + 0.01 * torch.randn(7, 8), nn.Linear(16, 8)
    x[6] = lin.weight.data[:, :8] = 0  # padding has no edges, and must not move the centre
    with torch.no_grad():
        results = [run(graph, "max", lambda s, d, e: lin(join(s, d)), src=x, dst=x) for run in (ours, eager)]
    torch.testing.assert_close(*results, rtol=0, atol=1e-6)


@pytest.mark.parametrize(
    "message",
    [
        lambda s, d, e: F.dropout((s * d).transpose(1, 2) * 2, 0.3),
        lambda s, d, e: F.dropout(e * 2, 0.3),
        lambda s, d, e: (s.transpose(1, 2) * 2).transpose(1, 2).view(len(s), -1).atan(),
        lambda s, d, e: ((s * d) @ torch.ones(4)).atan(),
    ],
)
def test_a_result_has_the_layout_that_torch_gives_it(message):
    graph, results = gk.Graph(torch.randint(4, (2, 20)), 4), []
    x, edge = torch.randn(4, 3, 4, requires_grad=True), torch.randn(8, 20).T.requires_grad_()
    for run in (ours, eager):
        torch.manual_seed(1)
        results.append(derivatives(run(graph, "sum", message, src=x, dst=x, edge=edge), [x, edge], 1))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)
