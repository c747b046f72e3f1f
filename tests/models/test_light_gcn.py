import pytest
import torch

import gnnkit as gk
from gnnkit import models, training, transforms
from gnnkit.models import _light_gcn

from .parity import assert_same, copy_weights, random

NODES = 12  # the last has no edge
EDGES = torch.randint(NODES - 1, (2, 25), generator=torch.Generator().manual_seed(0))
EDGES = torch.cat([EDGES, EDGES.flip(0)], 1)
PAIRS = torch.tensor([[0, 3, 3, 11], [5, 1, 1, 2]])


@pytest.mark.parametrize("num_layers", [0, 1, 3])
@pytest.mark.parametrize("edges", [EDGES, gk.Graph(EDGES, NODES)], ids=["tensor", "graph"])
def test_scores_follow_the_formula(num_layers, edges):
    alpha = torch.arange(num_layers + 1) + 1
    model = models.LightGCN(NODES, 4, num_layers, alpha).double()
    dense = torch.zeros(NODES, NODES).double().index_put_((*EDGES,), torch.tensor(1.0).double(), True)
    scale = dense.sum(0).clamp(min=1).rsqrt()
    hop = scale[:, None] * dense * scale
    z = sum(share * hop.matrix_power(k) @ model.embedding.weight for k, share in enumerate(alpha))
    torch.testing.assert_close(model.get_embedding(edges), z)
    torch.testing.assert_close(model(edges, PAIRS), (z @ z.T)[tuple(PAIRS)])
    torch.testing.assert_close(model(edges), (z @ z.T)[tuple(EDGES)])


def test_recommending_in_blocks_changes_nothing(monkeypatch):
    model, choices = models.LightGCN(NODES, 4, 2), torch.tensor([9, 2, 7, 4])
    z = model.get_embedding(EDGES)
    monkeypatch.setattr(_light_gcn, "_BLOCK_SCORES", 20)
    expected = choices[(z @ z[choices].T).argsort(descending=True)[:, :3]]
    assert torch.equal(model.recommend(EDGES, dst_index=choices, k=3), expected)


@pytest.mark.parametrize("options", [{}, {"alpha": 0.5}, {"alpha": torch.rand(6), "normalize": False}])
def test_it_is_saved_with_more_layers_than_weights(options, tmp_path):
    gk.save(model := models.LightGCN(NODES, 4, 5, **options), tmp_path / "m")
    assert torch.equal(gk.load(tmp_path / "m")(EDGES), model(EDGES))


@pytest.mark.parametrize("size", [80, (80, 80)], ids=["one set", "two sets"])
def test_fit_trains_it_on_a_link_split(size):
    torch.manual_seed(0)
    group = torch.arange(80) // 10
    edges = ((group[:, None] == group) & (torch.rand(80, 80) < 0.6)).nonzero().T
    graph = gk.Graph(edges, size)
    split = transforms.split_links(graph if graph.is_bipartite else transforms.to_undirected(graph), seed=0)
    fitted = training.fit(models.LightGCN(80 * (1 + graph.is_bipartite), 16, 2), split, epochs=30)
    assert training.evaluate(fitted, split)["auc"] > 0.9


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda: models.LightGCN(NODES, 4, 2, torch.ones(2)),
            r"alpha has shape \[2\]; expected one number, or 3",
        ),
        (lambda: models.LightGCN(NODES, 4, -1), "num_layers"),
        (lambda: models.LightGCN(NODES, 4, 2)(gk.Graph(EDGES, (NODES, NODES))), "bipartite"),
        (lambda: models.LightGCN(NODES, 4, 2).recommend(EDGES, k=13), "k is 13, but there are only 12"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parity
@pytest.mark.parametrize("options", [{}, {"alpha": 0.3}, {"alpha": torch.rand(3), "normalize": False}])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_parity(options, is_weighted):
    from torch_geometric.nn import LightGCN

    ours, theirs = copy_weights(models.LightGCN(NODES, 4, 2, **options), LightGCN(NODES, 4, 2, **options))
    assert torch.equal(models.LightGCN(NODES, 4, 2, **options).alpha.double(), theirs.alpha)
    weight = torch.rand(EDGES.shape[1], dtype=torch.float64) + 0.1 if is_weighted else None
    assert_same(ours, theirs, EDGES, PAIRS, weight)
    assert_same(ours, theirs, EDGES, edge_weight=weight)
    scores = random(4), random(4)
    for name, *args in [
        ("get_embedding", EDGES, weight),
        ("predict_link", EDGES, PAIRS, weight),
        ("predict_link", EDGES, PAIRS, weight, True),
        ("recommend", EDGES, weight),
        ("recommend", EDGES, weight, PAIRS[0], torch.tensor([7, 2, 9, 4]), 3),
        ("link_pred_loss", scores[0], torch.tensor([0, 1, 1, 0])),
        ("recommendation_loss", *scores),
        ("recommendation_loss", *scores, PAIRS[0], 0.5),
    ]:
        torch.testing.assert_close(
            getattr(ours, name)(*args), getattr(theirs, name)(*args), rtol=1e-5, atol=1e-6
        )
