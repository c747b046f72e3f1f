"""What `fit` chooses from the data, and what stands beside a score."""

import copy

import pytest
import torch
from sklearn import metrics
from torch import nn

import gnnkit as gk
from gnnkit import datasets, layers, models, training, transforms
from gnnkit.jobs._recipes import recipe_for
from gnnkit.training import evaluate, fit, predict
from tests.training.support import network, small_graphs


def rare(size=2000):
    """Three in a hundred nodes are positive, and a feature gives a weak hint."""
    y = (torch.arange(size) % 33 == 0).long()
    x = torch.randn(size, 2, generator=torch.Generator().manual_seed(0)) + y[:, None]
    return transforms.split_nodes(gk.Data(gk.Graph(torch.arange(size).repeat(2, 1), size), {"x": x, "y": y}))


@pytest.mark.parametrize("fanout", [None, [2, 2]], ids=str)
def test_a_rare_class_is_trained_for(fanout):
    data = rare()
    fitted = fit(models.GraphSAGE(2, 8, 2, 2), data, epochs=30, fanout=fanout, seed=0)
    guess, y = predict(fitted, data).argmax(1)[data.test_mask], data.y[data.test_mask]
    assert guess[y == 1].float().mean() > 0.5 and fitted.metric == "balanced_accuracy"
    scores = evaluate(fitted, data)
    assert scores["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(y, guess))
    assert scores["constant_accuracy"] == pytest.approx(1 - y.double().mean().item())
    assert scores["constant_ap"] == pytest.approx(y.double().mean().item())
    assert scores["constant_balanced_accuracy"] == scores["constant_auc"] == fitted.constant_score == 0.5


@pytest.mark.parametrize("options", [{"metric": "accuracy"}, {"balance_classes": False}], ids=str)
def test_classes_are_left_as_they_are_on_request(options):
    data = rare()
    fitted = fit(models.MLP([2, 2]), data, epochs=1, **options)
    loss = nn.functional.cross_entropy(fitted.model(data.x)[data.val_mask], data.y[data.val_mask])
    assert fitted.history[0]["val_loss"] == pytest.approx(loss.item())


def test_a_constant_is_scored_beside_a_regression():
    data = rare(100)
    data.y = data.x[:, 0].exp()
    scores, y = evaluate(fit(models.MLP([2, 1]), data, epochs=1), data), data.y[data.test_mask]
    assert scores["constant_rmse"] == pytest.approx(y.std(correction=0).item())
    assert scores["constant_mae"] == pytest.approx((y - y.median()).abs().mean().item())


@pytest.mark.parametrize("name", ["ogbg-molpcba", "ogbg-molmuv"])
def test_these_molecule_sets_are_scored_by_average_precision(name):
    found = datasets._catalogue.entry(name)
    assert recipe_for(found.family, None, small_graphs(), found.metric).metric == "ap"


@pytest.mark.parametrize("fanout", [None, [-1, -1]], ids=str)
def test_weights_reach_a_model_that_takes_them(fanout, tmp_path):
    data, model = network(torch.float32), models.GCN(5, 8, 2, 3)
    fitted = fit(model, data, epochs=2, fanout=fanout)
    expected = model(data.x, data.graph, data.weight).softmax(1)
    gk.save(model, tmp_path / "bare")
    for trained in (fitted, model, gk.load(tmp_path / "bare")):
        torch.testing.assert_close(predict(trained, data), expected)
    torch.testing.assert_close(training.infer(fitted, data).softmax(1), expected)
    plain = fit(model, data, epochs=2, fanout=fanout, use_weights=False)
    torch.testing.assert_close(predict(plain, data), model(data.x, data.graph).softmax(1))


def test_weights_that_a_model_cannot_take_are_named():
    data = network(torch.float32)
    with pytest.warns(UserWarning, match="the edges have weights, but this GraphSAGE takes no edge_weight"):
        fit(models.GraphSAGE(5, 8, 2, 3), data, epochs=1)
    with pytest.warns(UserWarning, match="the edges have weights, which this GCN is not given"):
        predict(models.GCN(5, 8, 2, 3), data)


def test_pygs_weights_and_relations_that_a_model_cannot_take_are_named():
    data = network(torch.float32)
    data.edges["edge_weight"] = data.edges.pop("weight")
    with pytest.warns(UserWarning, match="the edges have weights, but this GraphSAGE"):
        fit(models.GraphSAGE(5, 8, 2, 3), data, epochs=1)
    data.edges["relation"] = torch.arange(240) % 2
    with pytest.warns(UserWarning, match="the edges have relations, but this GCN"):
        fit(models.GCN(5, 8, 2, 3), data, epochs=1)


def test_infer_gives_a_model_what_fit_gave_it():
    data, model = relational()
    fitted = fit(model, data, epochs=1, normalize_features=True)
    torch.testing.assert_close(training.infer(model, data).softmax(1), predict(fitted, data))


def test_a_few_stray_rows_do_not_make_classes_uneven():
    data = rare()
    data.y = torch.arange(2000) % 2
    data.y[data.train_mask.nonzero()[:3]] = 2
    assert fit(models.MLP([2, 3]), data, epochs=1).class_weights is None


def test_other_graphs_of_the_same_form_have_no_known_split():
    graphs = [
        gk.Data(gk.Graph(torch.tensor([[0], [1]]), 2), {"x": torch.rand(2, 2)}, None, {"y": n % 2})
        for n in range(20)
    ]
    batch = transforms.split_graphs(gk.Batch(graphs))
    fitted = fit(models.GraphPredictor(models.GIN(2, 4, 1), 2), batch, epochs=1, normalize_features=True)
    assert [split == "test" for split in training.splits_of(fitted, batch)] == batch.test_mask.tolist()
    assert set(training.splits_of(fitted, gk.Batch(graphs[::-1]))) == {"unknown"}


def test_negative_weights_are_not_normalised_unasked():
    data = network(torch.float32)
    data.weight[7] = -0.25
    with pytest.raises(ValueError, match=r"an edge has the weight -0.25.*models.RGCN"):
        fit(models.GCN(5, 8, 2, 3), data)
    data.weight[7] = torch.nan
    with pytest.raises(ValueError, match=r"edges\['weight'\] holds NaN"):
        fit(models.RGCN(5, 8, 2, 3), data)


def test_a_bare_model_is_given_its_data_as_in_training():
    data = rare(100)
    data.y = 1000 + data.x[:, 0]
    fitted = fit(models.MLP([2, 1]), data, epochs=2, normalize_features=True, standardize_targets=True)
    assert evaluate(fitted.model, data) == evaluate(fitted, data)


def test_splits_follow_the_ids_and_positions_only_the_same_graph(tmp_path):
    data = rare(100)
    expected = [["train", "val", "test"][n] for n in data.val_mask + 2 * data.test_mask]
    named = gk.Data(data.graph, data.nodes, node_ids=[f"secret {n}" for n in range(100)])
    by_position, by_id = (fit(models.MLP([2, 2]), own, epochs=1) for own in (data, named))
    assert training.splits_of(by_position, data) == expected
    assert set(training.splits_of(by_position, rare(99))) == {"unknown"}
    gk.save(by_id, tmp_path / "m")
    later = gk.Data(data.graph, {"x": data.x}, node_ids=[f"secret {100 - n}" for n in range(100)])
    assert training.splits_of(gk.load(tmp_path / "m"), later) == ["none", *expected[:0:-1]]
    assert b"secret" not in (tmp_path / "m").read_bytes()


def relational():
    data = network()
    data.edges["relation"], data.edges["weight"] = torch.arange(240) % 3, data.weight.double() * 50 - 40
    model = models.RGCN(5, 4, 2, 3, num_relations=3).double()
    for conv in model.convs:
        nn.init.normal_(conv.strength)
    return data, model


def test_rgcn_is_its_formula():
    data, model = relational()
    (src, dst), w, h = data.graph.edge_index, data.weight, data.x
    for conv in model.convs:
        rows = []
        for node in range(len(h)):
            row = h[node] @ conv.root + conv.bias + conv.strength * w[dst == node].mean().nan_to_num().asinh()
            for relation in range(3):
                own = (dst == node) & (data.relation == relation)
                row = row + (w[own] / w[own].abs().sum()) @ h[src[own]] @ conv.weight[relation]
            rows.append(row)
        h = torch.stack(rows).relu() if conv is model.convs[0] else torch.stack(rows)
    torch.testing.assert_close(model(data.x, data.graph, w, edge_type=data.relation), h)


@pytest.mark.parametrize("ids", [False, True])
def test_a_weight_of_two_in_rgcnconv_is_an_edge_listed_twice(ids):
    data, _ = relational()
    conv, x = layers.RGCNConv(5, 4, 3, aggr="sum").double(), data.y if ids else data.x
    twice = torch.cat([torch.arange(240), torch.arange(100)])
    weighted = conv(x, data.graph, data.relation, edge_weight=twice.bincount().double())
    torch.testing.assert_close(weighted, conv(x, data.graph.edge_index[:, twice], data.relation[twice]))


def test_rgcn_trains_on_full_samples_as_on_the_whole_graph():
    data, model = relational()
    whole, sampled = (fit(copy.deepcopy(model), data, epochs=3, fanout=hops) for hops in (None, [-1, -1]))
    expected = whole.model(data.x, data.graph, data.weight, edge_type=data.relation).softmax(1)
    for fitted in (whole, sampled):
        torch.testing.assert_close(predict(fitted, data), expected)
