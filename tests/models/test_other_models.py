"""SGC, GCNII, GINE and GraphPredictor against their formulas."""

import math

import pytest
import torch

import gnnkit as gk
from gnnkit import layers, models

PAIRS = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 1]])


def smoothing():
    adjacency = torch.eye(4).index_put((PAIRS[1], PAIRS[0]), torch.tensor(1.0))
    scale = adjacency.sum(1).rsqrt()
    return scale[:, None] * adjacency * scale


def test_sgc():
    model, x = models.SGC(3, 2, K=3), torch.randn(4, 3)
    torch.testing.assert_close(model(x, PAIRS), model.conv.lin(smoothing().matrix_power(3) @ x))


def test_gcnii():
    model, x = models.GCNII(3, 4, 2, 2, dropout=0.5, alpha=0.2, theta=0.7).eval(), torch.randn(4, 3)
    h = first = model.lin_in(x).relu()
    for depth, conv in enumerate(model.convs, 1):
        mixed, beta = 0.8 * smoothing() @ h + 0.2 * first, math.log(0.7 / depth + 1)
        h = ((1 - beta) * mixed + beta * mixed @ conv.weight1).relu()
    torch.testing.assert_close(model(x.to_sparse(), PAIRS), model.lin(h))


def molecules():
    fields = [({"x": torch.randint(3, (n, 2))}, {"edge_attr": torch.randint(2, (4, 1))}) for n in (3, 5)]
    return gk.Batch([gk.Data(gk.Graph(PAIRS, len(nodes["x"])), nodes, edges) for nodes, edges in fields])


def test_a_graph_predictor_embeds_categories_and_keeps_graphs_apart():
    encoder, batch = models.GINE(4, 4, 2, edge_dim=3), molecules()
    model = models.GraphPredictor(encoder, 2, "mean", node_categories=[3, 4], edge_categories=[2])
    out = model(batch.x, batch.graph, batch.batch, 2, edge_attr=batch.edge_attr)
    for row, one in zip(out, batch, strict=True):
        x = model.nodes.weight[one.x[:, 0]] + model.nodes.weight[3 + one.x[:, 1]]
        h = encoder(x, one.graph, edge_attr=model.edges.weight[one.edge_attr[:, 0]])
        torch.testing.assert_close(row, model.head(h.mean(0, keepdim=True))[0])
    batch.x[4, 0] = 3
    with pytest.raises(IndexError, match=r"x\[4, 0\] is 3"):
        model(batch.x, batch.graph, batch.batch, 2, edge_attr=batch.edge_attr)


def test_dropout_keeps_the_mean_and_drops_its_share():
    x = torch.ones(200, 200, requires_grad=True)
    out = layers.Dropout(0.75)(x)
    out.sum().backward()
    assert out.unique().tolist() == [0, 4] and 0.96 < out.mean() < 1.04 and torch.equal(x.grad, out)
