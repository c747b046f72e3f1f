"""`fit`, `evaluate` and `predict` with a fan-out, against the same calls on the whole graph."""

import copy
import dataclasses
import math

import pytest
import torch
from torch import nn

import gnnkit as gk
from gnnkit import datasets, layers, models, transforms
from gnnkit.loaders import GraphStore
from gnnkit.training import evaluate, fit, infer, predict

from .support import NODES, ByHand, OnBlocks, Recorder, Whole, network, small_graphs

pytestmark = pytest.mark.filterwarnings("ignore:the edges have weights")  # which only some models take
MODELS = {
    "gcn": lambda: models.GCN(-1, 4, 2, 3),
    "sage": lambda: models.GraphSAGE(5, 4, 2, 3, jk="cat"),
    "gat": lambda: models.GAT(5, 4, 2, 3, heads=2, edge_dim=2),
    "sgc": lambda: models.SGC(5, 3),
    "mlp": lambda: models.MLP([5, 4, 3], norm=None),
    "whole": Whole,
    "blocks": OnBlocks,
    "by-hand": ByHand,
}
WEIGHTED = MODELS.keys() - {"sage", "gat", "mlp"}


@pytest.fixture(params=["data", "store"])
def kept(request, tmp_path):
    return (
        (lambda data: data)
        if request.param == "data"
        else lambda data: GraphStore.create(tmp_path / "s", data)
    )


def built(name):
    torch.manual_seed(0)
    return MODELS[name]().double()


def for_whole_graphs(fitted):
    model = copy.copy(fitted.model)
    model.__class__ = Whole if isinstance(model, OnBlocks) else type(model)
    return dataclasses.replace(fitted, model=model, fanout=None)


@pytest.mark.parametrize("name", MODELS)
def test_with_every_neighbour_the_gradients_are_those_of_the_whole_graph(name, kept):
    data, found, expected = network(), [], []
    options = {"epochs": 2, "seed": 0, "normalize_features": True, "use_weights": name in WEIGHTED - {"sgc"}}
    whole = built("whole" if name == "blocks" else name)
    plain = fit(whole, data, optimizer=lambda model: Recorder(model, expected), **options)
    fanout = [-1] * (3 if name == "by-hand" else 2)
    sampled = fit(built(name), kept(data), fanout=fanout, optimizer=lambda m: Recorder(m, found), **options)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(sampled.history, plain.history)


@pytest.mark.parametrize("name", MODELS)
def test_a_sampled_model_is_evaluated_exactly(name, kept):
    data = network()
    given = kept(data)
    options = {"fanout": [2, 1], "batch_size": 8, "normalize_features": True, "use_weights": name in WEIGHTED}
    fitted = fit(built(name), given, epochs=1, **options)
    whole = for_whole_graphs(fitted)
    torch.testing.assert_close(predict(fitted, given, batch_size=7), predict(whole, data))
    torch.testing.assert_close(evaluate(fitted, given, batch_size=5), evaluate(whole, data))


def test_a_model_that_sums_is_no_worse_with_every_neighbour_than_on_its_samples():
    y = torch.arange(450) % 3
    pairs = (torch.rand(450, 450) < torch.where(y[:, None] == y, 0.3, 0.05)).nonzero().T
    x = torch.rand(450, 4) + 0.5 * nn.functional.one_hot(y, 4)
    data = transforms.split_nodes(gk.Data(gk.Graph(pairs, 450), {"x": x, "y": y}))
    model = models.GIN(4, 16, 2, 3, norm="batch_norm")
    fitted = fit(model, data, epochs=15, fanout=[8, 8], batch_size=45, seed=0)
    assert evaluate(fitted, data)["accuracy"] >= evaluate(fitted, data, fanout=[8, 8])["accuracy"] > 0.8


def test_validation_is_one_fixed_sample_which_evaluate_can_repeat():
    data, options = network(), {"fanout": [1, 1], "batch_size": 4}
    fitted = fit(built("sage"), data, epochs=3, lr=0.0, **options)
    losses = {name: {row[f"{name}_loss"] for row in fitted.history} for name in ("train", "val")}
    assert len(losses["train"]) == 3 and losses["val"] == {evaluate(fitted, data, "val", **options)["loss"]}
    assert evaluate(fitted, data, "val")["loss"] not in losses["val"]


def test_only_the_rows_that_are_needed_reach_the_model(tmp_path, monkeypatch):
    monkeypatch.setattr("gnnkit.training._feeds.fingerprint", None)  # it reads every field
    store, seeds = GraphStore.create(tmp_path / "store", network()), []
    model = built("blocks")
    model.register_forward_hook(lambda _, args, out: seeds.append((model.training, len(out), len(args[0]))))
    fit(model, store, epochs=1, fanout=[1, 1], batch_size=10, checkpoint=tmp_path / "state")
    rehearsal, training, validation = [(False, 10)], [(True, 10)] * 3 + [(True, 7)], [(False, 10), (False, 1)]
    assert [call[:2] for call in seeds] == rehearsal + training + validation
    assert max(inputs for *_, inputs in seeds) <= 40 < NODES


def test_a_subclass_with_its_own_forward_is_not_bypassed():
    class Doubled(models.GraphSAGE):
        def forward(self, x, edge_index):
            return 2 * super().forward(x, edge_index)

    data = network()
    fitted = fit(Doubled(5, 4, 2, 3).double(), data, epochs=1, fanout=[2, 2])
    torch.testing.assert_close(predict(fitted, data), predict(fitted.model, data))


def test_forward_is_given_the_subgraph():
    def forward(model, data):
        return model(data.x, data.graph.edge_index)

    data = network()
    fitted = fit(built("whole"), data, epochs=1, fanout=[2, 2], forward=forward)
    torch.testing.assert_close(
        predict(fitted, data, forward=forward, batch_size=3), forward(fitted.model, data).softmax(1)
    )


class Smoothed(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.lin, self.norm, self.spread = nn.Linear(5, 3), norm, layers.APPNP(3, 0.1)

    def forward(self, data):
        return self.spread(self.norm(self.lin(data.x)), data.graph.edge_index)


class Deep(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(layers.SAGEConv(-1, 3) for _ in range(4))

    def forward(self, x, edge_index):
        for conv in self.convs:
            x = conv(x, edge_index)
        return x


def test_a_model_that_reaches_beyond_its_samples_is_exact_or_refused(kept):
    data = network()
    given = kept(data)
    for norm in (nn.Identity(), layers.GraphNorm(3)):
        fitted = fit(Smoothed(norm).double(), given, epochs=1, fanout=[2])
        if isinstance(given, GraphStore) and isinstance(norm, layers.GraphNorm):
            with pytest.raises(gk.InputError, match="GraphNorm takes statistics over the whole graph"):
                predict(fitted, given)
        else:
            torch.testing.assert_close(predict(fitted, given, batch_size=2), predict(fitted.model, data))


def test_a_model_with_more_layers_than_hops_is_evaluated_exactly(kept):
    data = network()
    given = kept(data)
    fitted = fit(Deep().double(), given, epochs=1, fanout=[2], use_weights=False)
    torch.testing.assert_close(predict(fitted, given, batch_size=2), predict(fitted.model, data))


def test_a_half_precision_store_trains_with_batch_norm_and_a_seed_left_over(tmp_path):
    data, rows = network(), []
    data.x = data.x.half()
    model, store = models.GIN(5, 4, 2, 3, norm="batch_norm"), GraphStore.create(tmp_path / "store", data)
    model.register_forward_hook(lambda _, args, out: rows.append(len(out)) if model.training else None)
    fit(model, store, epochs=1, fanout=[2, 2], batch_size=18)
    assert rows == [18, 19]


def test_infer_evaluates_the_modules_inside_a_function():
    data, conv = network(), layers.SAGEConv(5, 3).double()
    hidden = {"norm": nn.BatchNorm1d(3).double(), "drop": nn.Dropout(0.5)}

    def layer(x, block):
        x = nn.functional.dropout(x, training=conv.training)
        return hidden["drop"](hidden["norm"](conv(x, block)))

    out = infer([layer], data, batch_size=7)
    assert all(module.training for module in (conv, *hidden.values()))
    torch.testing.assert_close(out, hidden["norm"].eval()(conv(data.x, data.graph)))
    assert hidden["norm"].num_batches_tracked == 0


def test_sparse_features_and_regression():
    data = network()
    data.y, data.x = 100 + data.x[:, 0], (data.x * (data.x > 0.5)).to_sparse()
    model = models.GraphSAGE(5, 4, 2, 1).double()
    fitted = fit(model, data, epochs=40, fanout=[3, 3], batch_size=16, standardize_targets=True)
    torch.testing.assert_close(predict(fitted, data), predict(for_whole_graphs(fitted), data))
    assert evaluate(fitted, data, "train")["r2"] > 0.5


@pytest.mark.parametrize("model", [lambda: models.GCN(-1, 16, 2, 8), Whole], ids=["blocks", "subgraph"])
def test_links(model):
    split = transforms.split_links(datasets.load("block-model", nodes=300))
    fitted = fit(model(), split, epochs=8, fanout=[5, 5], batch_size=256, seed=0)
    whole, pairs = for_whole_graphs(fitted), split.train.pairs[:, :9]
    assert evaluate(fitted, split)["auc"] > 0.62
    torch.testing.assert_close(predict(fitted, split), predict(whole, split))
    torch.testing.assert_close(predict(fitted, split, pairs), predict(whole, split, pairs))
    assert evaluate(fitted, split, "train") == pytest.approx(evaluate(whole, split, "train"), abs=1e-4)
    with pytest.raises(gk.InputError, match="node 300, which is out of range"):
        predict(fitted, split, torch.tensor([[0], [300]]))


class Killed(Exception):
    pass


def die(row):
    if row["epoch"] == 2:
        raise Killed


@pytest.mark.parametrize("kind", ["store", "links"])
def test_a_resumed_run_ends_as_an_unbroken_one(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("gnnkit.training._checkpoint._OVERHEAD", math.inf)
    data = network(torch.float32)
    data = GraphStore.create(tmp_path / "store", data) if kind == "store" else transforms.split_links(data)
    model, epochs = models.GCN(5, 4, 2, 3, dropout=0.5), []
    options = {"epochs": 4, "seed": 3, "fanout": [2, 2], "batch_size": 30}
    whole = fit(copy.deepcopy(model), data, **options)
    options |= {"checkpoint": tmp_path / "state", "resume": True}
    with pytest.raises(Killed):
        fit(copy.deepcopy(model), data, progress=die, **options)
    resumed = fit(model, data, progress=lambda row: epochs.append(row["epoch"]), **options)
    assert epochs == [3, 4] and resumed.history == whole.history
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)
    for change, message in [({"fanout": [2, 3]}, "fan-out"), ({"normalize_features": True}, "normalize")]:
        with pytest.raises(gk.InputError, match=f"another {message}"):
            fit(model, data, **{**options, **change})
    gk.save(resumed, tmp_path / "fitted")
    assert gk.load(tmp_path / "fitted").fanout == [2, 2]


def test_a_checkpoint_notices_another_store_and_an_edited_split(tmp_path):
    data, options = network(), {"epochs": 1, "fanout": [1, 1], "checkpoint": tmp_path / "c", "resume": True}
    store = GraphStore.create(tmp_path / "first", data)
    fit(built("whole"), store, **options)
    data.x[-1, -1] += 1
    store.val_mask[store.val_mask.nonzero()[0]] = False
    for other in (GraphStore.create(tmp_path / "second", data), store):
        with pytest.raises(gk.InputError, match="another data set"):
            fit(built("whole"), other, **options)


class Indexes(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = layers.GCNConv(5, 3).double()

    def forward(self, x, edge_index):
        return self.conv(x, edge_index[:, ::2])


def test_errors_name_the_cause(tmp_path):
    data, rare, alike = network(), network(), network()
    store = GraphStore.create(tmp_path / "store", data)
    rare.y[rare.train_mask.nonzero()[-1]] = 3
    alike.y = (alike.y > 0) & ~alike.val_mask
    two = models.GCN(5, 4, 2, 2).double()
    for call, message in [
        (lambda: fit(built("gcn"), store), r"trained on samples.*fanout=\[15, 10\]"),
        (lambda: fit(built("gcn"), data, fanout=[5]), "2 hops, but there are 1 blocks"),
        (lambda: fit(built("gcn"), data, fanout=5), "a number for each layer"),
        (lambda: fit(built("gcn"), data, fanout=[]), "a number for each layer"),
        (lambda: fit(built("gcn"), small_graphs(), fanout=[5, 5]), "are not sampled"),
        (lambda: fit(built("gcn"), rare, fanout=[1, 1], batch_size=1, seed=0), "y has class 3"),
        (lambda: fit(two, alike, fanout=[1, 1], metric="auc"), "so auc is undefined"),
        (lambda: fit(built("blocks"), data), "takes blocks.*fanout="),
        (lambda: fit(Indexes(), data, fanout=[2]), r"read the tensor from its \.edge_index"),
        (lambda: predict(built("whole"), store), "how many hops"),
    ]:
        with pytest.raises(gk.InputError, match=message):
            call()
