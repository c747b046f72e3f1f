"""What people write in their own MessagePassing classes gives PyG's results, and fuses where it can."""

import sys

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import gnnkit as gk

from .support import EDGES, NODES, WIDTH, compare, features, graph, pyg, results

pytestmark = pytest.mark.parity
softmax, scatter = pyg.utils.softmax, pyg.utils.scatter


class Layer(pyg.nn.MessagePassing):
    def __init__(self, body=None, **options):
        super().__init__(**options)
        self.body, self.lin, self.norm = body, nn.Linear(WIDTH, WIDTH), nn.BatchNorm1d(WIDTH)
        self.double()

    def forward(self, x, edge_index, e):
        return self.propagate(edge_index, x=x, e=e)

    def message(self, x_i, x_j, e, index, edge_index_j):
        return self.body(self, x_i, x_j, e, index, edge_index_j)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return torch.from_numpy(x.detach().numpy() ** 3)

    @staticmethod
    def backward(ctx, grad):
        return 3 * grad * ctx.saved_tensors[0] ** 2


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x * 1)
    backward = staticmethod(lambda ctx, grad: -grad)


@torch.jit.script
def scripted(a, b):
    return (a * b).cumsum(1)


@torch.jit.script
def double(x):
    return x.mul_(2)


def edits_a_view(self, i, j, e, *_):
    m = i * j
    m[:, :4] = 0
    m.view(-1, 4, WIDTH // 4)[:, 1].mul_(2)
    return m


def edits_edge_data(self, i, j, e, *_):
    own = e * 1
    m = j * own
    m = m.detach() + j
    own.add_(1)
    return m * own


def edits_after_batch_norm(self, i, j, e, *_):
    m = i + j
    later = m + 1
    normal = self.norm(m.clone()) + m.cumsum(1)
    m *= 2
    return F.relu(normal, inplace=True) + later + m


def edits_without_gradients(self, i, j, e, *_):
    m = i + j
    with torch.no_grad():
        m.clamp_(-1, 1)
    return m * j


def hooks(self, i, j, e, *_):
    m = i * j
    m.register_hook(lambda grad: 2 * grad)
    return m * j


def differentiates(self, i, j, e, *_):
    gap = i[:, :3] - j[:, :3]
    (slope,) = torch.autograd.grad(gap.tanh().sum(), gap, create_graph=True)
    return slope.sum(1, True) * j


def by_source(self, i, j, e, index, source):
    return j * softmax((i * j).sum(1), source).unsqueeze(1)


def with_degrees(self, i, j, e, index, source):
    weights = (i * j).sigmoid()
    return j * weights / (scatter(weights, index, 0)[index] + 1)


FUSED = {
    "in place": lambda self, i, j, e, *_: j.mul(2).add_(i).relu_(),
    "mlp": lambda self, i, j, e, *_: self.lin(F.silu(self.lin(e) + j)) * i,
    "dropout": lambda self, i, j, e, *_: F.dropout(i * j, 0.3),
    "new tensors": lambda self, i, j, e, *_: j * j.new_ones(WIDTH) + j.new_zeros(EDGES, 1),
    "repeat": lambda self, i, j, e, *_: j * i[:, :8].repeat(1, 4),
    "softmax by source": by_source,
    "a scatter and a gather": with_degrees,
}
NOT_FUSED = {
    "batch norm": lambda self, i, j, e, *_: self.norm(self.lin(i + j)).relu() * j,
    "control flow": lambda self, i, j, e, *_: j * i if (i * j).sum() > 0 else j - i,
    "a mask": lambda self, i, j, e, *_: j * (i * j)[e[:, 0] > 0].mean(0),
    "numpy in a Function": lambda self, i, j, e, *_: Cube.apply(i * j) * j,
    "a Function": lambda self, i, j, e, *_: Reversed.apply(i * j) * j,
    "TorchScript": lambda self, i, j, e, *_: scripted(i, j) * j,
    "transposes": lambda self, i, j, e, *_: (j.t() * i.sum(1)).t(),
    "a checkpoint": lambda self, i, j, e, *_: checkpoint(
        lambda m: self.lin(m).cumsum(1), i * j, use_reentrant=False
    ),
    "printing": lambda self, i, j, e, *_: j * len(repr(i[:2, :1].shape) + str(i.tolist()[0][0] > 0)),
    "a matrix for each kind": lambda self, i, j, e, *_: (
        j[:, None] @ torch.stack([self.lin.weight, self.lin.weight.T])[-(e[:, 0] > 0).long()]
    )[:, 0],
    "a table of matrices": lambda self, i, j, e, *_: (
        self.lin.weight.view(4, 8, WIDTH)[(e[:, 0] > 0).long()] * j[:, None]
    ).sum(1),
    "dropout in place": lambda self, i, j, *_: F.dropout1d(j.view(-1, 4, 8), inplace=True).flatten(1),
    "dropout by columns": lambda self, i, j, e, *_: F.dropout(e.T.contiguous().T * j),
    "edits a view": edits_a_view,
    "edits edge data": edits_edge_data,
    "edits after batch norm": edits_after_batch_norm,
    "edits without gradients": edits_without_gradients,
    "a hook": hooks,
    "autograd": differentiates,
}


@pytest.mark.parametrize("name", [*FUSED, *NOT_FUSED])
def test_messages(name, monkeypatch):
    monkeypatch.setattr("gnnkit.messages._recording._MOST_COPIED", 0)
    (report,) = compare(Layer({**FUSED, **NOT_FUSED}[name]), features(), graph(), features(EDGES, WIDTH))
    assert (report.status == "fused") == (name in FUSED), report
    assert bool(report.reasons) == (name in NOT_FUSED)


def product(self, i, j, e, *_):
    return i * j


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("body", [product, by_source, edits_a_view, NOT_FUSED["batch norm"]])
def test_without_gradients(mode, body):
    with mode():
        assert (
            compare(Layer(body), features().detach(), graph(), torch.randn(EDGES, WIDTH))[0].status != "PyG"
        )


AGGREGATIONS = ["mean", "max", "min", "mul", "std", "softmax", "powermean", "median", ["sum", "max", "var"]]


@pytest.mark.parametrize("flow", ["source_to_target", "target_to_source"])
@pytest.mark.parametrize("aggr", AGGREGATIONS, ids=str)
def test_aggregations(aggr, flow):
    (report,) = compare(Layer(product, aggr=aggr, flow=flow), features(), graph(), None, tolerance=1e-7)
    assert (report.status == "fused") == (aggr not in ("mul", "median")), report


@pytest.mark.parametrize("aggr", ["max", "min"])
@pytest.mark.parametrize("body", [product, lambda self, i, j, *_: j, lambda self, i, j, e, *_: e])
def test_ties_share_the_gradient_as_in_pyg(aggr, body):
    """Torch counts its own starting 0 among them."""
    x, e = (features(rows, WIDTH).detach().round().clamp(-1, 0).requires_grad_() for rows in (NODES, EDGES))
    compare(Layer(body, aggr=aggr), x, graph(), e)


def test_max_of_values_that_are_not_finite():
    x = features().detach()
    x[0], x[1], x[2, :8] = torch.inf, -torch.inf, torch.nan
    layer, args = pyg.nn.SimpleConv("max"), (x.requires_grad_(), graph())
    expected = results(layer, args)
    torch.testing.assert_close(results(gk.accelerate(layer, min_size=0), args), expected, equal_nan=True)


class Pair(Layer):
    """Tuples in and out, as in EGNN and MeshGraphNet."""

    def forward(self, x, edge_index, e):
        return self.propagate(edge_index, x=x, e=e)

    def aggregate(self, inputs, index, dim_size):
        m, n = inputs
        sums = m.new_zeros(dim_size, WIDTH).index_add_(0, index, m)
        return sums, scatter(n, index, 0, dim_size, "mean"), m

    def update(self, out, x):
        return out[0] + x, *out[1:]


@pytest.mark.parametrize("body", [product, FUSED["mlp"]])
def test_tuples_and_an_own_aggregate(body):
    def pair(self, *args):
        m = body(self, *args)
        return m, m * args[1]

    fast, x, e = gk.accelerate(Pair(pair), min_size=0), features(), features(EDGES, WIDTH)
    plain = Pair(pair)
    plain.load_state_dict(fast.state_dict())
    found = []
    for layer in (fast, plain):
        outs = layer(x, graph(), e)
        found.append((outs, torch.autograd.grad(sum(out.square().sum() for out in outs), x)))
    torch.testing.assert_close(*found, check_dtype=True)
    assert gk.acceleration_report(fast)[0].status == "fused"


class Own(Layer):
    def propagate(self, edge_index, size=None, **given):
        x = given["x"] * 1
        source, target = edge_index.clone()
        m = x[source] * x[target, :] + given["x"].gather(0, source[:, None].expand(-1, WIDTH))
        x += 1
        out = x.scatter_add(0, target[:, None].expand_as(m), m)
        top = torch.full_like(x, 0.5).scatter_reduce(0, source[:, None].expand_as(m), m, "amax")
        return out + top + torch.index_add(x, 0, source, m, alpha=2) + x[target.flip(0)].sum(0)


def test_an_own_propagate():
    assert compare(Own(), features(), graph(), None)[0].fused == ("sum",)


def test_a_layer_that_takes_a_batch_and_embeds_its_bonds():
    class Bonds(pyg.nn.MessagePassing):
        def __init__(self):
            super().__init__()
            self.tables = nn.ModuleList([nn.Embedding(5, WIDTH, padding_idx=0) for _ in range(2)]).double()

        def forward(self, batch):
            e = sum(table(batch.edge_attr[:, at]) for at, table in enumerate(self.tables))
            return self.propagate(batch.edge_index, x=batch.x, e=e)

        def message(self, x_j, e):
            return F.relu(x_j + e)

    (report,) = compare(Bonds(), pyg.data.Data(features(), graph(), torch.randint(5, (EDGES, 2))))
    assert (report.status, report.stored) == ("fused", ())


class Free(Layer):
    def forward(self, x, edge_index, e):
        return self.body(self, x, *edge_index, e)


def spread(index):
    return index[:, None].expand(-1, WIDTH)


SPELLINGS = {
    "keywords": lambda self, x, s, t, e: x.index_add(dim=0, index=t, source=x[s, :] * x[..., t, :]),
    "slices": lambda self, x, s, t, e: scatter(
        x[s, 8:] * x[t, 0, None] + x.view(-1, 4, 8)[s, 1, :].sum(1, True), t
    ),
    "a repeated index": lambda self, x, s, t, e: x.scatter_add(0, t[:, None].repeat(1, WIDTH), x[s]),
    "a mean": lambda self, x, s, t, e: x.detach().scatter_reduce(
        0, spread(t), x[s], "mean", include_self=False
    ),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_spellings_of_a_gather_and_a_scatter(name):
    (report,) = compare(Free(SPELLINGS[name]), features(), graph(), None)
    assert report.status == "fused" and report.fused


def pair_forces(self, x, source, target, e):
    gap = x[source, :3] - x[target, :3]
    return torch.autograd.grad(scatter((gap * gap).sum(1, True), target).sum(), gap, create_graph=True)


def tagged(self, x, source, target, e):
    rows = x[source]
    rows.scale = 3
    return rows.cumsum(1) * rows.scale


LOOKALIKES = {
    "an index that differs by column": lambda self, x, s, t, e: x[:, :2].scatter_add(
        0, torch.stack([t, s], 1), x[s, :2]
    ),
    "a transposed table": lambda self, x, s, t, e: x.view(-1, 4, 8).mT[s].mT.view(EDGES, WIDTH),
    "pair forces": pair_forces,
    "an attribute": tagged,
}


@pytest.mark.parametrize("name", LOOKALIKES)
def test_other_code_on_the_edges(name):
    compare(Free(LOOKALIKES[name]), features(), graph(), None)


def test_edits_in_inference_mode():
    def body(self, x, source, target, e):
        h, own = x * 1, e * 1
        first, mapped = h[source], self.lin(own)
        nn.init.constant_(h, 1.0)
        second = h[source]
        double(h), double(own), torch.relu_(input=own)
        return scatter(first * second * h[source] * mapped, target)

    with torch.inference_mode():
        compare(Free(body), features().detach(), graph(), features(EDGES, WIDTH).detach())


def test_edge_features_may_be_edited_after_an_autocast_call():
    layer, e = (
        gk.accelerate(pyg.nn.GINEConv(nn.Linear(WIDTH, 4), edge_dim=8), min_size=0),
        torch.randn(EDGES, 8),
    )
    x, found = torch.randn(NODES, WIDTH), []
    for edits in (False, True):
        with torch.autocast("cpu"):
            out = layer(x, graph(), e)
        e.add_(1) if edits else None
        found.append(torch.autograd.grad(out.sum(), layer.lin.weight))
    torch.testing.assert_close(*found)


def test_a_learned_power_of_one_stays_on_its_bound():
    layer = pyg.nn.GENConv(WIDTH, WIDTH, aggr="powermean", learn_p=True).double()
    compare(layer, features(), graph())


def test_an_index_that_is_edited_is_not_taken_for_the_old_one():
    class Turning(Layer):
        def forward(self, x, edge_index, e):
            own = edge_index.clone()
            first = self.propagate(own, x=x, e=e)
            own[0] = own[0].flip(0)
            return first + self.propagate(own, x=x, e=e)

    compare(Turning(product), features().detach(), graph(), None)


def test_new_edges_of_the_same_shape():
    layer, x, edge_index = pyg.nn.SimpleConv(), features(), graph()
    fast = gk.accelerate(pyg.nn.SimpleConv(), min_size=0)
    for step in range(3):
        edge_index.numpy()[0, step] = 3
        torch.testing.assert_close(fast(x, edge_index), layer(x, edge_index))


@pytest.mark.parametrize("has_targets", [True, False])
@pytest.mark.parametrize("kind", ["SAGEConv", "GATConv"])
def test_bipartite(kind, has_targets):
    x = features(50, WIDTH), features(20, 16) if has_targets else None
    (report,) = compare(getattr(pyg.nn, kind)((WIDTH, 16), WIDTH).double(), x, graph(50, 20), size=(50, 20))
    assert report.status == "fused"


@pytest.mark.parametrize("aggr", ["sum", "max"])
@pytest.mark.parametrize(
    ("node_dim", "shape"), [(-2, (3, NODES, 8)), (0, (NODES, 3, 8)), (1, (2, NODES, 3, 4))]
)
def test_node_dim(aggr, node_dim, shape):
    (report,) = compare(Layer(product, aggr=aggr, node_dim=node_dim), features(*shape), graph(), None)
    assert (report.status == "fused") == (node_dim == 0)


def adjacency(layout):
    matrix = torch.sparse_coo_tensor(graph().flip(0), torch.rand(EDGES).double(), (NODES, NODES)).coalesce()
    if layout == "EdgeIndex":
        return pyg.EdgeIndex(graph(), sparse_size=(NODES, NODES)).sort_by("col")[0]
    return matrix.to_sparse_csr() if layout == "csr" else matrix


@pytest.mark.filterwarnings("ignore:Converting sparse", "ignore:Sparse invariant")
@pytest.mark.parametrize("layout", ["csr", "coo", "EdgeIndex"])
@pytest.mark.parametrize("kind", ["GCNConv", "SAGEConv", "TransformerConv"])
def test_other_forms_of_the_edges(kind, layout):
    (report,) = compare(getattr(pyg.nn, kind)(WIDTH, WIDTH).double(), features(), adjacency(layout))
    assert report.fused, report


@pytest.mark.parametrize("source", ["torch_scatter", "gnnkit.ops"])
@pytest.mark.parametrize("name", ["sum", "mean", "max", "min", "softmax", "std"])
def test_torch_scatter(source, name):
    function = getattr(pytest.importorskip(source), f"scatter_{name}")

    class Scattering(Layer):
        def aggregate(self, inputs, index):
            if name == "softmax":
                return scatter(function(inputs.sum(1, True), index, dim=0) * inputs, index)
            out = function(inputs, index, dim=0)
            return (out[0], out[1].double()) if name in ("max", "min") else out

    x = features().detach().round().requires_grad_() if name in ("max", "min") else features()
    (report,) = compare(Scattering(product), x, graph(), None, tolerance=1e-7)
    assert (report.fused and report.status == "fused") or name == "std", report


def keeping(self, i, j, e, index, _):
    self.kept = [(i * j).tanh()]
    self.alpha = softmax(self.kept[0].sum(1), index)
    return j * self.alpha[:, None] * self.kept[0]


def test_kept_tensors_are_plain_and_have_their_whole_gradient():
    found, x = [], features()
    for layer in (Layer(keeping), gk.accelerate(Layer(keeping), min_size=0)):
        loss, kept = layer(x, graph(), None).square().sum(), [*layer.kept, layer.alpha]
        assert [type(t) for t in kept] == [torch.Tensor] * 2
        found.append((kept, torch.autograd.grad(loss + layer.alpha.square().sum(), [*kept, x])))
    torch.testing.assert_close(*found)
    assert gk.acceleration_report(layer)[0].status == "fused"


def test_a_gradient_that_a_kernel_bypassed_is_refused():
    kept = []
    layer = gk.accelerate(Layer(lambda self, i, j, *_: kept.append(i * j) or kept[0] * j), min_size=0)
    x = features()
    loss = layer(x, graph(), None).sum() + kept[0].sum()
    torch.testing.assert_close(kept[0] + 0, x[graph()[0]] * x[graph()[1]])
    for ask in (
        lambda: torch.autograd.grad(loss, kept),
        kept[0].retain_grad,
        kept[0].contiguous().retain_grad,
        lambda: kept[0].grad_fn.register_prehook(print),
        lambda: loss.backward(inputs=kept),
    ):
        with pytest.raises(gk.InputError, match="keep it as an attribute"):
            ask()


def test_hooks_see_and_change_what_they_do_in_pyg():
    found, x, e = [], features(), features(EDGES, WIDTH)
    for is_fast in (False, True):
        torch.manual_seed(0)
        layer, seen = gk.accelerate(Layer(FUSED["mlp"]), enabled=is_fast, min_size=0), []
        layer.lin.register_forward_hook(lambda _, given, out, seen=seen: seen.append(out))
        layer.register_message_forward_hook(lambda _, given, out, seen=seen: seen.append(out) or out * 2)
        layer.register_propagate_forward_pre_hook(lambda _, given: (given[0].flip(0), *given[1:]))
        out = layer(x, graph(), e)
        found.append((out, seen, torch.autograd.grad(out.square().sum(), [*seen, x])))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("bad", [-1, NODES, 2**40])
def test_bad_ids_give_pygs_error(bad):
    edge_index = graph()
    edge_index[0, 7] = bad
    with pytest.raises(IndexError, match="Found"):
        gk.accelerate(pyg.nn.SimpleConv(), min_size=0)(features(), edge_index)
    assert not torch.overrides.has_torch_function([edge_index])


def test_no_edges():
    compare(pyg.nn.GATConv(WIDTH, 8, add_self_loops=False).double(), features(), graph()[:, :0])


def test_as_many_edges_as_nodes_and_features():
    size = WIDTH
    compare(pyg.nn.TransformerConv(size, size).double(), features(size, size), graph(size, size, size))


def test_exchanged_tensors_keep_their_reference_counts():
    layer, x, counts = gk.accelerate(Layer(keeping), min_size=0), features(), set()
    for _ in range(5):
        layer(x, graph(), None).sum().backward()
        counts.add((sys.getrefcount(layer.alpha), sys.getrefcount(x)))
    assert len(counts) == 1
