import math
import re
from pathlib import Path

import pytest
import torch
from torch import nn, tensor

import gnnkit as gk
from gnnkit import fn, layers, models
from tests.support import assert_matches, check_derivatives, edges, values

X = [[1.0], [10], [100]]
BUILDERS = {
    "gcn": lambda width=4: layers.GCNConv(width, 4),
    "sage": lambda width=4: layers.SAGEConv(width, 4),
    "sage-max": lambda width=4: layers.SAGEConv(width, 4, "max"),
    "gin": lambda width=4: layers.GINConv(nn.Sequential(nn.Linear(4, 4), nn.Tanh()), train_eps=True),
    "gat": lambda width=4: layers.GATConv(width, 2, heads=2, residual=True),
}
every_layer = pytest.mark.parametrize("name", BUILDERS)


def unit_gcn(**options):
    conv = layers.GCNConv(1, 1, bias=False, **options)
    nn.init.ones_(conv.lin.weight)
    return lambda graph, *rest: conv(tensor(X), graph, *rest).flatten()


@pytest.mark.usefixtures("backend")
class TestCasesThatTripOtherLibraries:
    def test_cached_never_goes_stale(self):
        gcn = unit_gcn(cached=True)
        assert_matches(gcn(tensor([[0, 1], [1, 0]])), [5.5, 5.5, 100])
        assert_matches(gcn(tensor([[1, 2], [2, 1]])), [1, 55, 55])

    def test_an_edge_index_edited_in_place(self):
        gcn, edge_index = unit_gcn(), tensor([[0, 1], [1, 0]])
        gcn(edge_index)
        edge_index.data += 1
        assert_matches(gcn(edge_index), [1, 55, 55])

    def test_improved_without_weights(self):
        graph = gk.Graph(tensor([[0, 1], [1, 0]]), 3)
        assert_matches(unit_gcn()(graph), [5.5, 5.5, 100])
        assert_matches(unit_gcn(improved=True)(graph), [4, 7, 100])

    def test_an_existing_loop_in_every_graph_form(self):
        edge_index = tensor([[0, 1, 0], [1, 0, 0]])
        by_dst = gk.Graph.from_csr(tensor([0, 2, 3, 3]), tensor([1, 0, 0]), 3, by="dst")
        for graph in (edge_index, edge_index.int(), gk.Graph(edge_index, 3), by_dst, by_dst.reverse()):
            assert_matches(unit_gcn()(graph), [5.5, 5.5, 100])
            assert_matches(unit_gcn()(graph, torch.ones(3)), [5.5, 5.5, 100])

    def test_bipartite_attention_invents_no_edge(self):
        conv = layers.GATConv((1, 1), 1)
        for name, parameter in conv.named_parameters():
            nn.init.constant_(parameter, "lin" in name)
        assert_matches(conv((tensor(X[:2]), tensor(X)), tensor([[0], [1]])).flatten(), [0, 1, 0])
        assert_matches(
            conv((tensor(X), tensor(X)), gk.Graph(tensor([[0], [1]]), (3, 3))).flatten(), [0, 1, 0]
        )

    def test_a_zero_degree_has_a_finite_gradient(self):
        weight = tensor([0.0, 1], requires_grad=True)
        unit_gcn(add_self_loops=False)(tensor([[0, 1], [1, 0]]), weight).sum().backward()
        assert weight.grad.isfinite().all()


def test_a_negative_degree_is_an_error():
    with pytest.raises(ValueError, match=r"degree\[0\] is -1.0.*negative degree"):
        unit_gcn()(tensor([[0, 1], [1, 0]]), tensor([-2.0, -2]))


@every_layer
def test_unused_edge_features_are_an_error(name):
    with pytest.raises(ValueError, match="edge features"):
        BUILDERS[name]()(values(3, 4), tensor([[0, 1], [1, 2]]), values(2, 3))


@every_layer
@pytest.mark.parametrize(
    ("x", "graph", "message"),
    [
        (torch.ones(3, 4), tensor([[0, 1], [1, 2], [2, 0]]), "Pass edge_index.T"),
        (torch.ones(3, 4), tensor([[0.0], [1]]), "expected integers"),
        (torch.ones(3, 4), tensor([[-1], [1]]), "is -1"),
        (torch.ones(3, 4), tensor([[0], [3]]), "is 3, which is out of range: there are 3 nodes"),
        (torch.ones(3, 4), gk.Graph([[0], [1]], 2), "x is for 3 nodes, but the graph has 2"),
        (torch.ones(3, 4), gk.Graph([[0], [1]], (3, 3)), "bipartite"),
        (torch.ones(3, 4), gk.Graph([[0], [1]], 3).to("meta"), "the graph is on meta"),
        (torch.ones(3, 4), [[0], [1]], "expected a Graph"),
        (torch.ones(3), tensor([[0], [1]]), r"expected a tensor \[N, F\]"),
    ],
)
def test_errors_name_the_cause_before_any_kernel_runs(name, x, graph, message):
    with gk.explain() as plan, pytest.raises(ValueError, match=message):
        BUILDERS[name]()(x, graph)
    assert not plan.steps


@pytest.mark.parametrize("name", ["gcn", "sage", "gat"])
@pytest.mark.parametrize(
    ("x", "message"), [(torch.ones(3, 5), "takes 4 features"), (torch.ones(3, 4).double(), "float64")]
)
def test_features_that_do_not_fit_the_weights(name, x, message):
    with gk.explain() as plan, pytest.raises(ValueError, match=message):
        BUILDERS[name]()(x, tensor([[0], [1]]))
    assert not plan.steps


@every_layer
@pytest.mark.parametrize("sparse", [False, True])
def test_autocast_gives_its_dtype_as_a_linear_layer_does(name, sparse):
    conv, x, (edge_index, _) = BUILDERS[name](), values(10, 4), edges("ragged")
    with torch.autocast("cpu", torch.bfloat16):
        out = conv(x.to_sparse() if sparse else x, edge_index)
    out.sum().backward()
    assert out.dtype == torch.bfloat16
    torch.testing.assert_close(out.float(), conv(x, edge_index), atol=0.06, rtol=0.03)


@pytest.mark.usefixtures("backend")
@every_layer
def test_derivatives(name):
    conv, edge_index = BUILDERS[name]().double(), edges("short", "shuffled")[0]
    check_derivatives(lambda x: conv(x, edge_index), values(10, 4))


@pytest.mark.usefixtures("backend")
def test_derivatives_in_edge_data():
    (edge_index, _), x = edges("short", "shuffled"), values(10, 4).double()
    gcn, gat = layers.GCNConv(4, 4).double(), layers.GATConv(4, 2, 2, edge_dim=3).double()
    check_derivatives(lambda w: gcn(x, edge_index, w), torch.rand(13) + 0.5)
    check_derivatives(lambda e: gat(x, edge_index, e), values(13, 3))


@pytest.mark.usefixtures("backend")
@every_layer
@pytest.mark.parametrize("nodes", [0, 3])
def test_graphs_without_edges(name, nodes):
    x = values(nodes, 4).requires_grad_()
    BUILDERS[name]()(x, torch.zeros(2, 0, dtype=torch.int64)).sum().backward()
    assert x.grad.shape == x.shape
    assert x.grad.isfinite().all()


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("layer", [layers.GCNConv, layers.SAGEConv, layers.GATConv])
def test_an_in_place_activation_may_follow(layer, bias):
    conv, x, (edge_index, _) = layer(4, 4, bias=bias), values(10, 4).requires_grad_(), edges("ragged")
    found, expected = (
        torch.autograd.grad(act(conv(x, edge_index)).sum(), x) for act in (torch.relu_, torch.relu)
    )
    assert torch.equal(found[0], expected[0])


@pytest.mark.parametrize("name", ["gcn", "sage", "sage-max", "gat"])
def test_width_is_inferred_and_weights_load_before_the_first_call(name):
    x, (edge_index, _) = values(10, 4), edges("ragged")
    trained, fresh = BUILDERS[name](-1), BUILDERS[name](-1)
    expected = trained(x, edge_index)
    fresh.load_state_dict(trained.state_dict())
    assert torch.equal(fresh(x, edge_index), expected)


@every_layer
def test_reset_parameters(name):
    conv = BUILDERS[name]()
    for parameter in conv.parameters():
        nn.init.constant_(parameter, math.nan)
    conv.reset_parameters()
    assert all(parameter.isfinite().all() for parameter in conv.parameters())


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
@every_layer
def test_sparse_features_give_the_dense_result_and_gradients(name, layout):
    conv, (edge_index, _) = BUILDERS[name](), edges("ragged")
    x = values(10, 4) * (torch.rand(10, 4) < 0.4)
    outs = [conv(features, edge_index) for features in (x.to_sparse(layout=layout), x)]
    torch.testing.assert_close(*outs)
    torch.testing.assert_close(
        *(torch.autograd.grad(out.square().sum(), list(conv.parameters())) for out in outs)
    )


@pytest.mark.parametrize("stack", [models.GCN, models.GraphSAGE, models.GIN, models.GAT])
def test_models_never_densify_sparse_features(stack, monkeypatch):
    model, (edge_index, _) = stack(50, 8, 2, 3, 0.5, input_dropout=0.5), edges("ragged")
    x = (torch.rand(10, 50) < 0.1).float().to_sparse()
    monkeypatch.setattr(torch.Tensor, "to_dense", None)
    with gk.explain() as plan:
        assert model(x, edge_index).shape == (10, 3)
    assert plan.steps[0].op == "spmm_sum"


@pytest.mark.parametrize("options", [{}, {"bias": False}, {"input_dropout": 1.0}], ids=str)
@pytest.mark.parametrize("is_pair", [False, True])
def test_gin_around_an_mlp_gives_the_dense_result_on_sparse_features(options, is_pair):
    conv = layers.GINConv(gk.models.MLP([-1, 3, 2], norm=None, **options), eps=0.5)
    edge_index, x = torch.tensor([[0, 1, 2], [1, 0, 0]]), torch.randn(3, 4).relu()
    dense, sparse = ((h, h * 2) if is_pair else h for h in (x, x.to_sparse()))
    torch.testing.assert_close(conv(sparse, edge_index), conv(dense, edge_index))


def test_gin_runs_the_hooks_of_its_first_map_on_sparse_features():
    conv = layers.GINConv(nn.Sequential(nn.utils.spectral_norm(nn.Linear(4, 2)))).eval()
    x, (edge_index, _) = values(10, 4), edges("ragged")
    torch.testing.assert_close(conv(x.to_sparse(), edge_index), conv(x, edge_index))


def test_gin_keeps_eps_on_integer_features():
    assert layers.GINConv(nn.Identity(), eps=0.5)(tensor([[1], [2]]), tensor([[0], [1]])).tolist() == [
        [1.5],
        [4],
    ]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: layers.GCNConv((3, 3), 2), "in_channels is"),
        (lambda: layers.SAGEConv(3, 2.0), "out_channels is 2.0"),
        (lambda: layers.SAGEConv(3, 2, "lstm"), "aggr is 'lstm'"),
        (lambda: layers.GATConv(3, 2, edge_dim=2, fill_value=torch.ones(3)), "edge_dim is 2"),
        (lambda: layers.MessagePassing(node_dim=-2), "movedim"),
    ],
)
def test_bad_constructor_arguments(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_sparse_dropout():
    x, dropout = torch.eye(2000).to_sparse(), layers.Dropout(0.75)
    kept = dropout(x)
    assert (kept.is_sparse, kept.values().unique().tolist()) == (True, [0, 4])
    assert 0.85 < kept.values().mean() < 1.15
    assert dropout.eval()(x) is x


def test_attention_dropout_applies_only_in_training():
    conv, x, (edge_index, _) = layers.GATConv(4, 4, dropout=0.5), values(10, 4), edges("ragged")
    assert (conv(x, edge_index, return_attention_weights=True)[1][1] == 0).any()
    assert not torch.equal(conv(x, edge_index), conv(x, edge_index))
    out, (_, alpha) = conv.eval()(x, edge_index, return_attention_weights=True)
    assert (alpha > 0).all()
    torch.testing.assert_close(out, conv(x, edge_index))


class Difference(layers.MessagePassing):
    def message(self, src, dst, edge):
        return src - dst


class Weighted(layers.MessagePassing):
    message = staticmethod(fn.src_mul_edge)


def test_a_subclass_supplies_the_message():
    edge_index, x = tensor([[0, 1], [2, 2]]), tensor([1.0, 10, 100])
    assert Difference("max").propagate(edge_index, src=x, dst=x).tolist() == [0, 0, -90]
    assert Difference(flow="target_to_source").propagate(edge_index, src=x, dst=x).tolist() == [99, 90, 0]
    with gk.explain() as plan:
        assert Weighted().propagate(edge_index, src=x, edge=x[:2]).tolist() == [0, 0, 101]
    assert plan.steps[0].fused


def test_pyg_habits_get_a_translation():
    class Named(layers.MessagePassing):
        def message(self, x_j):
            return x_j

    class Updating(layers.MessagePassing):
        def update(self, out):
            return out

    edge_index, x = tensor([[0], [1]]), torch.ones(2)
    with pytest.raises(TypeError, match=r"(?s)Named.message takes \(x_j\).*message\(self, src, dst, edge\)"):
        Named().propagate(edge_index, src=x)
    with pytest.raises(TypeError, match=r"(?s)propagate got x.*src=x"):
        Difference().propagate(edge_index, x=x)
    with pytest.raises(TypeError, match="update would never be called"):
        Updating().propagate(edge_index, src=x)


@pytest.mark.parametrize(("nodes", "width"), [(6, 7), (40_000, 64)])
def test_gin_adds_its_own_row_once_also_at_a_hub_and_on_a_large_table(nodes, width):
    pairs = torch.randint(nodes, (2, max(3000, 12 * nodes)))
    pairs[1, :2500] = 1
    conv, x = (
        layers.GINConv(nn.Identity(), 0.5, train_eps=True),
        torch.randn(nodes, width, requires_grad=True),
    )
    outs = conv(x, pairs), (1 + conv.eps) * x + gk.propagate(pairs, gk.fn.copy_src, src=x)
    grad = torch.randn(nodes, width)
    results = [[out, *torch.autograd.grad(out, (x, conv.eps), grad)] for out in outs]
    torch.testing.assert_close(*results, atol=1e-3, rtol=1e-4)


def test_higher_derivatives_of_gin():
    conv, pairs = layers.GINConv(nn.Tanh(), 0.5, train_eps=True).double(), torch.randint(5, (2, 9))
    function = lambda x, eps: torch.func.functional_call(conv, {"eps": eps}, (x, pairs))  # noqa: E731
    assert torch.autograd.gradgradcheck(
        function, [torch.randn(s).double().requires_grad_() for s in ((5, 2), 1)]
    )


@pytest.mark.parametrize("is_autocast", [False, True])
def test_a_half_type_product_in_float32_rounds_as_torchs_does(is_autocast, monkeypatch):
    monkeypatch.setattr("gnnkit.layers._linear._has_products", lambda dtype: False)
    dtype = torch.float32 if is_autocast else torch.bfloat16
    lin, x = layers.SAGEConv(32, 8).lin_l.to(dtype), torch.randn(200, 32).to(dtype).requires_grad_()
    with torch.autocast("cpu", torch.bfloat16, enabled=is_autocast):
        outs = lin(x), torch.nn.functional.linear(x, lin.weight, lin.bias)
    found, expected = ((out, torch.autograd.grad(out.sum(), (x, lin.weight))) for out in outs)
    torch.testing.assert_close(found, expected, rtol=2**-6, atol=2**-7)


def test_layers_know_nothing_of_partitions():
    pattern = re.compile(r"\b(ranks?|partition\w*|a part|halo|exchanges)\b", re.IGNORECASE)
    files = Path(layers.__file__).parent.glob("*.py")
    assert not [path.name for path in files if pattern.search(path.read_text("utf-8"))]


def test_gin_calls_a_subclass_of_mlp_whole_on_sparse_features():
    class Residual(models.MLP):
        def forward(self, x):
            return x + super().forward(x)

    conv, x, pairs = (
        layers.GINConv(Residual([4, 4, 4], norm=None)),
        torch.randn(5, 4),
        torch.randint(5, (2, 9)),
    )
    torch.testing.assert_close(conv(x.to_sparse(), pairs), conv(x, pairs))
