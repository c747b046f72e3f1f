"""`fit`, `evaluate` and `predict` on each kind of task, with our models and with a user's own."""

import copy
import math

import pytest
import torch
from torch import nn

import gnnkit as gk
from gnnkit import datasets, layers, models, transforms
from gnnkit.training import evaluate, fit, predict


@pytest.fixture
def club(_same_start):
    return transforms.split_nodes(datasets.load("karate"))


def paths(count=48):
    """Paths whose label says whether they are long."""
    parts = []
    for n in range(count):
        size = 2 + n % 8
        pairs = torch.stack([torch.arange(size - 1), torch.arange(1, size)])
        parts.append(
            gk.Data(gk.Graph(pairs, size), {"x": torch.ones(size, 2)}, None, {"y": int(size > 5), "n": size})
        )
    return transforms.split_graphs(gk.Batch(parts, {"classes": ["short", "long"]}), val=0.25, test=0.25)


def gcn(outputs=2, dropout=0.5):
    return models.GCN(34, 8, 2, outputs, dropout)


def test_node_classification_keeps_the_best_epoch(club):
    fitted = fit(gcn(), club, epochs=300, patience=20, metric="loss")
    losses = [row["val_loss"] for row in fitted.history]
    assert fitted.best_epoch == 1 + losses.index(min(losses)) and len(losses) in (fitted.best_epoch + 20, 300)
    assert evaluate(fitted, club, "val")["loss"] == pytest.approx(min(losses))
    chances, scores = predict(fitted, club), evaluate(fitted, club)
    assert chances.shape == (34, 2) and torch.allclose(chances.sum(1), torch.ones(34))
    assert scores["accuracy"] == (chances.argmax(1) == club.y)[club.test_mask].double().mean() > 0.8
    metrics = {"accuracy", "balanced_accuracy", "macro_f1", "auc", "ap"}
    assert set(scores) == {"loss", *metrics, *(f"constant_{name}" for name in metrics)}
    assert fitted.classes == club.classes


def test_a_seed_repeats_a_run_and_leaves_the_generator_alone(club):
    first = gcn()
    second, before = copy.deepcopy(first), torch.get_rng_state()
    assert fit(first, club, epochs=5, seed=1).history == fit(second, club, epochs=5, seed=1).history
    assert torch.equal(torch.get_rng_state(), before)


def test_test_labels_and_unlabelled_rows_change_nothing(club):
    model, other = gcn(), copy.deepcopy(club)
    other.y = torch.where(club.test_mask, -1, club.y)
    other.train_mask = club.train_mask | other.nodes.pop("test_mask")
    assert (
        fit(copy.deepcopy(model), club, epochs=5, seed=0).history
        == fit(model, other, epochs=5, seed=0).history
    )


def test_node_regression_in_the_targets_own_units(club):
    club.y = 5000 + 1000 * club.y.float()
    club.y[club.train_mask.nonzero()[0]] = math.nan
    fitted = fit(gcn(1, 0.0), club, epochs=100, standardize_targets=True)
    errors, scores = (predict(fitted, club) - club.y)[club.test_mask], evaluate(fitted, club)
    assert scores["rmse"] == pytest.approx(float(errors.square().mean().sqrt()), rel=1e-4)
    assert scores["mae"] == pytest.approx(float(errors.abs().mean()), rel=1e-4) and scores["r2"] > 0.5


def test_several_labels_with_some_unknown(club):
    club.y = torch.stack([club.y, 1 - club.y, torch.full((34,), -1)], 1)
    fitted = fit(gcn(3), club, epochs=50)
    assert fitted.task == "multilabel" and evaluate(fitted, club)["auc"] > 0.9
    assert predict(fitted, club).shape == (34, 3)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_graphs(task):
    graphs = paths()
    if task == "regression":
        graphs.y = graphs.n.float()
    model = models.GraphPredictor(models.GIN(2, 8, 2), 1 if task == "regression" else 2)
    fitted = fit(model, graphs, epochs=40, batch_size=8)
    scores = evaluate(fitted, graphs, batch_size=5)
    assert scores["r2" if task == "regression" else "accuracy"] > 0.9
    torch.testing.assert_close(
        predict(fitted, list(graphs)[::-1], batch_size=7).flip(0), predict(fitted, graphs)
    )


def test_links():
    data = datasets.load("block-model", nodes=300)
    split = transforms.split_links(data)
    fitted = fit(models.GCN(-1, 16, 2, 8), split, epochs=40)
    chances, scores = predict(fitted, split, split.test.pairs), evaluate(fitted, split)
    positives, negatives = chances[split.test.labels == 1], chances[split.test.labels == 0]
    assert scores["auc"] == pytest.approx(float((positives[:, None] > negatives).float().mean()), abs=1e-3)
    assert fitted.task == "link" and scores["auc"] > 0.65


class Own(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.seen = layers.GCNConv(-1, 1), None

    def forward(self, features, edge_index, edge_weight=None, y=None):
        self.seen = edge_index, edge_weight, y
        return self.conv(features, edge_index, edge_weight)


class Whole(Own):
    def forward(self, data):
        return self.conv(data.x, data.graph)


def test_a_users_module_is_called_by_its_parameters(club):
    model = Own()
    assert evaluate(fit(model, club, epochs=60), club, "train")["accuracy"] > 0.9  # with one logit
    assert model.seen[1] is None
    predict(fit(model, club, epochs=1, use_weights=True), club)
    edge_index, weight, y = model.seen
    assert (
        torch.equal(edge_index, club.graph.edge_index)
        and torch.equal(weight, club.weight.float())
        and y is None
    )
    assert fit(Whole(), club, epochs=1).history
    assert fit(nn.Linear(34, 2), club, epochs=1).history
    assert fit(nn.Linear(1, 2), club, epochs=1, forward=lambda m, data: m(data.x[:, :1])).history


def test_evaluating_leaves_the_mode_as_it_was(club):
    model = gcn()
    assert evaluate(model, club) == evaluate(model, club) and model.training


@pytest.mark.parametrize(
    ("edit", "options", "message"),
    [
        (lambda d: d.nodes.pop("train_mask"), {}, "no train_mask"),
        (lambda d: d.nodes.pop("y"), {}, "tensor of labels"),
        (lambda d: d.nodes.pop("val_mask"), {"patience": 3}, "no validation split"),
        (lambda d: d.nodes.update(val_mask=d.train_mask), {}, "both train_mask and val_mask"),
        (lambda d: d.nodes.update(train_mask=d.train_mask.long()), {}, "one boolean for each row"),
        (lambda d: d.nodes.update(y=d.y * 2), {}, "class 2, but the model gives only 2"),
        (lambda d: d.nodes.update(y=d.y.float()), {}, r"gives \[2\] for each row"),
        (lambda d: d.nodes.update(y=d.y.float()), {"task": "classification"}, "one integer"),
        (lambda d: d.nodes.update(x=d.x * math.nan), {}, "loss is nan in epoch 1"),
        (lambda d: d.nodes.update(test_mask=d.train_mask), {}, "both train_mask and test_mask"),
        (lambda d: d.nodes.update(y=2 * d.y - 1), {}, "every training row has class 1"),
        (lambda d: d.nodes.update(y=d.y * ~d.val_mask), {"metric": "auc"}, "so auc is undefined"),
        (repr, {"patience": 0}, "patience is 0"),
        (repr, {"metric": "rmse"}, "metric is 'rmse'"),
        (repr, {"task": "link"}, "LinkSplit"),
        (repr, {"resume": True}, "needs checkpoint"),
    ],
)
def test_errors_name_the_cause(club, edit, options, message):
    edit(club)
    with pytest.raises(ValueError, match=message):
        fit(gcn(), club, **options)


@pytest.mark.parametrize(
    "build",
    [lambda: models.GraphSAGE(34, 4, 2, 2), lambda: models.GAT(34, 4, 2, 2), lambda: models.MLP([34, 2])],
)
def test_weights_are_not_dropped_in_silence(club, build):
    with pytest.raises(ValueError, match="takes no edge_weight"):
        fit(build(), club, use_weights=True)
    assert fit(build(), club, epochs=1).history


def test_a_model_that_does_not_pool_is_told_to():
    with pytest.raises(ValueError, match="graphs; pool its nodes"):
        fit(models.GIN(2, 4, 1), paths())


class Killed(Exception):
    pass


@pytest.mark.parametrize("kind", ["nodes", "graphs", "links"])
def test_a_resumed_run_ends_as_an_unbroken_one(kind, club, tmp_path, monkeypatch):
    monkeypatch.setattr("gnnkit.training._checkpoint._OVERHEAD", math.inf)
    data = {"nodes": club, "graphs": paths(), "links": transforms.split_links(club, val=0.1)}[kind]
    model = (
        models.GraphPredictor(models.GIN(2, 4, 2, norm="batch_norm"), 2, dropout=0.5)
        if kind == "graphs"
        else gcn()
    )
    options = {"epochs": 8, "seed": 3, "batch_size": 7, "checkpoint": tmp_path / "state", "resume": True}
    whole, epochs = fit(copy.deepcopy(model), data, epochs=8, seed=3, batch_size=7), []

    def die(row):
        if row["epoch"] == 5:
            raise Killed

    with pytest.raises(Killed):
        fit(copy.deepcopy(model), data, progress=die, **options)
    resumed = fit(model, data, progress=lambda row: epochs.append(row["epoch"]), **options)
    assert epochs == [6, 7, 8] and (resumed.history, resumed.best_epoch) == (whole.history, whole.best_epoch)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)


def test_a_checkpoint_of_another_run_is_refused(club, tmp_path):
    options = {"epochs": 2, "checkpoint": tmp_path / "state", "resume": True}
    fit(gcn(), club, **options)
    other = transforms.split_nodes(club, seed=1)
    for model, data, change, message in [
        (gcn(), other, {}, "data set"),
        (models.GCN(34, 8, 2, 2, 0.5, aggr="max"), club, {}, "model"),
        (gcn(dropout=0.1), club, {}, "model"),
        (gcn(), club, {"lr": 0.1}, "optimiser"),
        (gcn(), club, {"epochs": 1}, "already at 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(model, data, **{**options, **change})
    gk.save(club, tmp_path / "club")
    with pytest.raises(ValueError, match="not a checkpoint"):
        fit(gcn(), club, checkpoint=tmp_path / "club")


def test_a_model_is_not_applied_to_what_it_does_not_fit(club):
    fitted = fit(gcn(), club, epochs=1)
    with pytest.raises(ValueError, match="2 classes, but the model gives 8"):
        fit(gcn(None), club)
    with pytest.raises(ValueError, match="whole split"):
        evaluate(gcn(), transforms.split_links(club).test)
    club.x[3, 3] = math.nan
    assert math.isnan(evaluate(fitted, club, "all")["accuracy"])
    with pytest.raises(ValueError, match="gives nan for row 0"):
        predict(fitted, club)
    club.classes = club.classes[::-1]
    with pytest.raises(ValueError, match="model's classes"):
        evaluate(fitted, club)


def test_one_graph_may_be_predicted():
    graphs = paths()
    fitted = fit(models.GraphPredictor(models.GIN(2, 4, 1), 2), graphs, epochs=1)
    torch.testing.assert_close(predict(fitted, graphs[3]), predict(fitted, graphs)[3:4])


def tables(**columns):
    pandas = pytest.importorskip("pandas")
    pairs = torch.randint(60, (2, 200)).tolist()
    return pandas.DataFrame({"source": pairs[0], "target": pairs[1]}), pandas.DataFrame(
        {"id": range(60), **columns}
    )


def test_degree_features_do_not_reveal_held_out_links():
    split = transforms.split_links(datasets.read_graph(tables()[0]))
    for part in split:
        torch.testing.assert_close(part.x[:, 1], split.train.graph.in_degree().float().log1p())


def test_targets_far_from_zero_keep_their_variation_and_a_reread_table_has_no_new_split():
    frames = tables(side=[n % 2 for n in range(60)], time=[1.7e9 + 0.5 + 40 * (n % 2) for n in range(60)])
    data = datasets.read_graph(*frames, target="time", task="regression", features=["side"])
    fitted = fit(models.MLP([1, 1]), data, epochs=100, lr=0.1, standardize_targets=True)
    again = datasets.read_graph(*frames, encoder=fitted.encoder)
    assert (predict(fitted, again) - torch.tensor(frames[1]["time"])).abs().max() < 2
    with pytest.raises(ValueError, match="split='all'"):
        evaluate(fitted, again)
