import threading

import pytest
import torch
from torch import nn

import gnnkit as gk
from gnnkit import fn, layers, models, transforms
from gnnkit.training import fit, importance

METHODS = ["mask", "gradients"]
# 4 -> 3 -> 2 -> 1 -> 0 -> 5, not in order of destination.
CHAIN = gk.Graph([[3, 1, 0, 4, 2], [2, 0, 5, 3, 1]], 6)


def chain():
    return gk.Data(CHAIN, {"x": torch.arange(1.0, 13).view(6, 2)})


def hop(x, graph):
    return gk.propagate(graph, fn.copy_src, src=x)


def explained(function, data=None, **options):
    """For a model that is a function of x and the graph."""
    options = {"node": 0, "task": "regression", "target": 0, "method": "gradients", "steps": 2, **options}
    forward = lambda model, data: function(data.x, data.graph)  # noqa: E731
    return importance(nn.Identity(), data or chain(), forward=forward, **options)


@pytest.fixture(scope="module")
def motifs():
    data = transforms.split_graphs(gk.datasets.load("motifs"))
    torch.manual_seed(0)
    return fit(models.GraphPredictor(models.GCN(-1, 32, 3), 3), data, epochs=30, batch_size=32, seed=0), data


@pytest.mark.parametrize("method", METHODS)
def test_it_finds_the_planted_motif(motifs, method):
    fitted, data = motifs
    aucs = []
    for label in range(3):
        for i in (data.test_mask & (data.y == label)).nonzero()[:2, 0]:
            found = importance(fitted, data, graph=i, method=method, steps=50 if method == "mask" else 8)
            assert found.label == data.classes[label] and found.features.shape == data[i].x.shape
            planted, sizes = (data[i].graph.edge_index < 5).all(0), found.edges.abs()
            aucs.append((sizes[planted, None] > sizes[~planted]).float().mean())
    assert sum(aucs) / len(aucs) > 0.75  # chance is 0.5


def test_a_pair_shares_its_value_unless_directed(motifs):
    fitted, data = motifs
    options = {"method": "gradients", "steps": 2}
    tied, apart = (importance(fitted, data[3], directed=directed, **options) for directed in (False, True))
    matrices = [
        torch.zeros(30, 30).index_put_(tuple(data[3].graph.edge_index), f.edges) for f in (tied, apart)
    ]
    assert not matrices[1].equal(matrices[1].T)
    torch.testing.assert_close(matrices[0], (matrices[1] + matrices[1].T) / 2)


def test_gradients_share_out_the_change_in_the_callers_order():
    found = explained(lambda x, graph: hop(x + hop(x, graph), graph))  # w10 * (3 + w21 * 5)
    assert found.edges.tolist() == [0, 5.5, 0, 0, 2.5]
    assert found.features.tolist() == [[0, 0], [3, 0], [5, 0], [0, 0], [0, 0], [0, 0]]


def test_a_mask_keeps_what_matters_at_any_scale():
    data = gk.Data(gk.Graph([[1, 2, 0], [0, 0, 1]], 3), {"x": torch.tensor([[1.0], [100], [1]])})
    for scale in (1e-3, 1e3):
        found = explained(
            lambda x, graph, scale=scale: scale * hop(x, graph), data, method="mask", steps=None
        )
        for large, small, outside in (found.edges, found.features[[1, 2, 0], 0]):
            assert large > 0.8 and 0 < small < 0.1 and outside == 0


@pytest.mark.parametrize("method", METHODS)
def test_a_node_is_explained_on_its_neighbourhood_with_the_same_result(method):
    ids = torch.arange(300)
    graph = transforms.to_undirected(gk.Graph(torch.stack([ids, (ids + 1) % 300]), 300))
    torch.manual_seed(0)
    data, model, sizes = gk.Data(graph, {"x": torch.randn(300, 4)}), models.GCN(4, 32, 2, 3), []

    def local(model, data):
        sizes.append(data.graph.num_edges)
        return model(data.x, data.graph)

    def tied(model, data):
        return model(data.x + torch.zeros(300, 4), data.graph)

    options = {"node": 7, "task": "classification", "method": method, "steps": 5, "directed": True}
    near, whole = (importance(model, data, forward=forward, **options) for forward in (local, tied))
    assert sizes.count(600) == 2 and max(sizes[2:]) <= 10
    torch.testing.assert_close((near.edges, near.features), (whole.edges, whole.features))
    assert near.edges.ne(0).equal((graph.edge_index[1] - 7).abs() <= 1)


def test_a_model_that_looks_at_every_node_keeps_the_whole_graph():
    ids = torch.arange(20)
    data = gk.Data(gk.Graph(torch.stack([ids, (ids + 1) % 20]), 20), {"x": torch.ones(20, 2)})
    found = explained(lambda x, graph: hop(x, graph).mean(0).expand(len(x), 2), data)
    torch.testing.assert_close(found.edges, torch.full((20,), 0.05))


@pytest.mark.parametrize("context", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_model_and_the_generator_are_left_alone(context):
    model, data = models.GCN(2, 32, 2, 3, dropout=0.5, norm="batch_norm"), chain()
    model.convs[0].eval()
    modes, state = (
        [m.training for m in model.modules()],
        {k: v.clone() for k, v in model.state_dict().items()},
    )
    generator = torch.get_rng_state()
    with context():
        first, second = (importance(model, data, node=0, task="classification", steps=3) for _ in range(2))
    assert first.edges.equal(second.edges) and first.edges.any() and not first.edges.requires_grad
    assert [m.training for m in model.modules()] == modes and torch.get_rng_state().equal(generator)
    assert all(p.grad is None for p in model.parameters()) and not data.x.requires_grad
    torch.testing.assert_close(model.state_dict(), state)


def test_other_threads_are_not_masked():
    seen = []

    def function(x, graph):
        thread = threading.Thread(target=lambda: seen.append(hop(torch.ones(6, 2), CHAIN).sum()))
        thread.start()
        thread.join()
        return hop(x, graph)

    explained(function)
    assert set(map(float, seen)) == {10}


def test_a_compiled_model_is_explained_and_stays_compiled():
    programs = []
    compiled = torch.compile(hop, fullgraph=True, backend=lambda program, _: programs.append(1) or program)
    assert explained(compiled).edges.tolist() == [0, 3, 0, 0, 0] and not programs
    assert compiled(chain().x, CHAIN)[0, 0] == 3 and programs


def test_integer_features_have_no_importance_and_one_logit_is_class_one():
    data = gk.Data(CHAIN, {"x": torch.arange(6)})
    for target, sign in ((None, 1), (0, -1)):
        options = {"task": "classification", "target": target}
        found = explained(lambda x, graph: hop(x[:, None].float(), graph), data, **options)
        assert found.features is None and found.edges.tolist() == [0, sign, 0, 0, 0]


def test_sparse_features_and_standardised_targets():
    data = gk.Data(CHAIN, {"x": torch.eye(6, 20), "y": 100 * torch.arange(6.0)})
    data.nodes["train_mask"] = torch.ones(6, dtype=torch.bool)
    fitted = fit(models.GCN(20, 32, 1, 1), data, epochs=1, standardize_targets=True)
    found = importance(fitted, data, node=0, method="gradients", steps=1)
    blank = gk.Data(CHAIN, {"x": torch.zeros(6, 20)})
    change = gk.training.predict(fitted, data)[0] - gk.training.predict(fitted, blank)[0]
    torch.testing.assert_close(found.features.sum(), change, rtol=1e-3, atol=1e-3)


def test_a_graph_with_no_edges():
    data = gk.Data(gk.Graph([[], []], 3), {"x": torch.ones(3, 2)})
    for method in METHODS:
        found = explained(layers.GCNConv(2, 32), data, method=method)
        assert found.edges.shape == (0,) and found.features[0].all() and not found.features[1:].any()


def another(x):
    return gk.Graph([[len(x) - 1], [0]], len(x))


@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda x, graph: x, "never calls"),
        (lambda x, graph: hop(x, another(x)), "not the data's"),
        (lambda x, graph: hop(x, graph).detach(), "no gradient"),
    ],
)
def test_a_mask_that_reaches_nothing_is_an_error(function, text):
    with pytest.raises(gk.InputError, match=text):
        explained(function)


def test_an_output_that_ignores_its_messages_warns():
    with pytest.warns(UserWarning, match="every edge has importance 0"):
        explained(lambda x, graph: (-hop(x, graph)).relu())
    assert not explained(hop, node=4).edges.any()  # nothing reaches it


def test_a_mask_that_misses_some_messages_warns():
    with pytest.warns(UserWarning, match="1 edges from 6 nodes to 6"):
        explained(lambda x, graph: hop(x, graph) + hop(x, another(x)))


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"node": 6}, "node is 6, but there are 6 nodes"),
        ({"node": 0.5}, "node must be an integer"),
        ({"node": None}, "pass node="),
        ({"graph": 0}, "both given"),
        ({"node": None, "graph": 1}, "graph is 1"),
        ({"target": 2}, "target is 2, but there are 2 outputs"),
        ({"target": None}, "say which to explain with target="),
        ({"task": None}, "pass task="),
        ({"task": "link"}, "task is 'link'"),
        ({"method": "magic"}, "method is 'magic'"),
        ({"steps": 0}, "steps is 0"),
        ({"sparsity": 0}, "sparsity is 0"),
        ({"data": CHAIN}, "expected a Data"),
        ({"data": gk.Data(gk.Graph([[0], [0]], (1, 1)))}, "bipartite"),
    ],
)
def test_bad_input(options, text):
    with pytest.raises(gk.InputError, match=text):
        explained(hop, **options)


def test_a_fitted_model_knows_its_level(motifs):
    with pytest.raises(gk.InputError, match="predicts for graphs"):
        importance(*motifs, node=0)
    with pytest.raises(gk.InputError, match="300 graphs"):
        importance(*motifs)
