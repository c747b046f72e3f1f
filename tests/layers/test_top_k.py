"""`TopKPooling` and `SAGPooling`."""

import pytest
import torch
from torch import tensor

import gnnkit as gk
from gnnkit import layers
from tests.models.parity import assert_same, copy_weights, random

X, PATH = tensor([[1.0], [3], [2], [3], [-1]]), tensor([[0, 1, 2, 3, 3], [1, 2, 3, 4, 1]])


@pytest.mark.parity
@pytest.mark.parametrize("is_batched", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"ratio": 3, "multiplier": 2.0, "nonlinearity": "sigmoid"}, {"ratio": 0.8}, {"min_score": 0.2}],
    ids=str,
)
@pytest.mark.parametrize("name", ["TopKPooling", "SAGPooling"])
def test_pygs_results(name, options, is_batched):
    pyg = pytest.importorskip("torch_geometric.nn")
    pools = copy_weights(*(getattr(library, name)(4, **options) for library in (layers, pyg)))
    batch = tensor([0] * 9 + [1] + [3] * 10)[torch.randperm(20)] if is_batched else None
    edge_index = torch.randint(20, (2, 50))
    assert_same(*pools, random(20, 4), edge_index, random(50, 3), batch)
    assert_same(*pools, random(20, 7), edge_index, batch=batch, attn=random(20, 4))


def by_value(**options):
    pool = layers.TopKPooling(1, nonlinearity=None, **options)
    torch.nn.init.ones_(pool.select.weight)
    return pool


def test_on_paper_where_the_first_node_wins_a_tie():
    x, graph, attr, batch, perm, score = by_value()(X, gk.Graph(PATH, 5), torch.arange(5))
    assert (perm.tolist(), score.tolist(), x.flatten().tolist()) == ([1, 3, 2], [3, 3, 2], [9, 9, 4])
    assert (graph.num_nodes, graph.edge_index.tolist()) == (3, [[0, 2, 1], [2, 1, 0]])
    assert (attr.tolist(), batch.tolist()) == ([1, 2, 4], [0, 0, 0])


def test_each_graph_keeps_its_best_node_and_nan_is_not_hidden():
    batch = tensor([0, 0, 1, 1, 1])
    assert by_value(min_score=0.99)(X, PATH, batch=batch)[4].tolist() == [1, 3]
    for pool in (by_value(), by_value(min_score=0.5)):
        assert pool(X.where(X != 2, torch.nan), PATH, batch=batch)[0].isnan().any()


@pytest.mark.parametrize("options", [{}, {"min_score": 0.1}], ids=str)
def test_graphs_without_nodes_keep_their_place(options):
    empty = gk.Data(gk.Graph(PATH[:, :0], 0), {"x": X[:0]})
    pool = layers.SAGPooling(-1, GNN=layers.GCNConv, bias=False, **options)
    for data in (gk.Batch([empty, gk.Data(gk.Graph(PATH, 5), {"x": X}), empty]), gk.Batch([empty])):
        x, _, _, batch, _, _ = pool(data.x, data.graph, batch=data.batch)
        assert len(layers.global_add_pool(x, batch)) == len(data)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        *((lambda r=r: layers.TopKPooling(1, r), f"ratio is {r}") for r in (0, -1, 1.0, 2.5, None)),
        (lambda: layers.TopKPooling(-1), "in_channels is -1"),
        (lambda: layers.TopKPooling(1, nonlinearity="tan"), "nonlinearity is 'tan'"),
        (lambda: layers.TopKPooling(2)(X, PATH), "takes 2 features"),
        (lambda: by_value()(X.long(), PATH), "floating point"),
        (lambda: by_value()(X, PATH + 1), "out of range"),
        (lambda: by_value()(X, gk.Graph(PATH, 6)), "node count"),
        (lambda: by_value()(X, gk.Graph(PATH, (5, 5))), "one node set"),
        (lambda: by_value()(X, PATH, X[:2]), "edge_attr has shape"),
        (lambda: by_value()(X, PATH, batch=PATH[0, :2]), "batch has shape"),
        (lambda: by_value()(X, PATH, attn=X[:2]), "attn has shape"),
        (lambda: layers.SAGPooling(1, GNN=layers.GCNConv(1, 1)), "pass its class"),
        (lambda: layers.SAGPooling(1, GNN=layers.GATConv, heads=2)(X, PATH), "one score for each node"),
    ],
)
def test_errors_name_the_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()
