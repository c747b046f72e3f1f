"""`fit`, `evaluate` and `predict` with several types of node, and with times."""

import pytest
import torch
from torch import nn

import gnnkit as gk
from gnnkit import InputError, layers, models, transforms
from gnnkit.training import evaluate, fit, predict

PLACED, LIKES = ("order", "by", "user"), ("user", "likes", "item")
USERS = 240


class Net(nn.Module):
    def __init__(self, data, out=2):
        super().__init__()
        self.conv = layers.HeteroConv({key: layers.SAGEConv((-1, -1), 8) for key in data.edge_types})
        self.last = nn.Linear(8, out)

    def forward(self, x_dict, edge_index_dict):
        return {kind: self.last(h.relu()) for kind, h in self.conv(x_dict, edge_index_dict).items()}


def masks(rows):
    part = torch.arange(rows) * 4 // rows
    return {"train_mask": part < 2, "val_mask": part == 2, "test_mask": part == 3}


def orders(delay, timed=True):
    """Each user has one order that tells the label, `delay` after the label's time, and one that does not."""
    torch.manual_seed(0)
    y, asked = torch.randint(2, (USERS,)), torch.randint(10, 50, (USERS,))
    nodes = {
        "user": {"x": torch.ones(USERS, 1), "y": y, **masks(USERS)},
        "order": {"x": torch.cat([y * 4.0 - 2, torch.randn(USERS) / 4])[:, None]},
    }
    if timed:
        nodes["user"]["time"], nodes["order"]["time"] = asked, torch.cat([asked + delay, asked - 5])
    return gk.HeteroData(
        {PLACED: torch.stack([torch.arange(2 * USERS), torch.arange(USERS).repeat(2)])}, nodes
    )


def trained(data, model=None, **options):
    torch.manual_seed(0)
    return fit(model or Net(data), data, **{"epochs": 8, "lr": 0.05, "seed": 0, **options})


@pytest.mark.parametrize("fanout", [None, [2], {PLACED: [-1]}])
def test_it_learns_from_another_type_and_saves(fanout):
    data = orders(0, timed=False)
    fitted = trained(data, fanout=fanout)
    assert evaluate(fitted, data)["accuracy"] > 0.95 and fitted.node_type == "user"
    chances = predict(fitted, data)
    torch.testing.assert_close(chances, fitted.model(data.x_dict, data.graphs)["user"].softmax(1))
    unlabelled = gk.HeteroData(data.graphs, {kind: {"x": x} for kind, x in data.x_dict.items()})
    assert predict(fitted, unlabelled).equal(chances)


@pytest.mark.parametrize(("delay", "least", "most"), [(-1, 0.95, 1), (0, 0.3, 0.7), (3, 0.3, 0.7)])
@pytest.mark.parametrize("recent", [False, True])
def test_an_event_at_or_after_the_labels_time_leaves_the_score_at_chance(delay, least, most, recent):
    data = orders(delay)
    fitted = trained(data, fanout=[2], recent=recent)
    assert least <= evaluate(fitted, data)["auc"] <= most
    assert evaluate(fitted.model, data) == evaluate(fitted, data)  # the bare model keeps to the times too


def test_times_are_kept_to_unless_they_are_turned_off():
    data = orders(1)
    with pytest.raises(InputError, match=r"every node would see its future; pass fanout=.* or time=False"):
        trained(data)
    with pytest.raises(InputError, match="every node would see its future"):
        evaluate(Net(data), data)
    assert evaluate(trained(data, time=False), data)["auc"] > 0.95
    del data["user"]["time"]
    with pytest.raises(InputError, match="the labelled nodes have none"):
        trained(data, fanout=[2])


def test_one_node_may_be_asked_about_at_several_times(tmp_path):
    data = orders(-1)
    users = dict(data["user"])
    asked = {name: users.pop(name).repeat(2) for name in ("y", "train_mask", "val_mask", "test_mask")}
    times = users.pop("time")
    asked |= {
        "seed_type": "user",
        "seed_ids": torch.arange(USERS).repeat(2),
        "seed_times": torch.cat([times, times - 3]),
    }
    data = gk.HeteroData(data.graphs, {"user": users, "order": data["order"]}, None, asked)
    fitted = trained(data, fanout=[2], batch_size=64)
    gk.save(fitted, tmp_path / "m")
    fitted = gk.load(tmp_path / "m", model=Net(data))
    right = (predict(fitted, data).argmax(1) == data.y).float().view(2, -1).mean(1)
    assert right[0] > 0.95 and right[1] < 0.7
    plain = gk.HeteroData(data.graphs, data.nodes)
    torch.testing.assert_close(predict(fitted, plain, seed_times=times), predict(fitted, data)[:USERS])


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path):
    data, options = orders(-1), {"fanout": {PLACED: [1]}, "batch_size": 50, "checkpoint": tmp_path / "state"}
    whole = trained(data, epochs=4, **options)
    trained(data, epochs=2, **options)
    assert trained(data, epochs=4, resume=True, **options).history == whole.history
    with pytest.raises(InputError, match="another time or recent"):
        trained(data, epochs=4, resume=True, recent=True, **options)


@pytest.mark.parametrize("is_bipartite", [False, True])
@pytest.mark.parametrize(("delay", "least", "most"), [(-1, 0.95, 1), (0, 0.3, 0.7)])
def test_a_plain_graph_keeps_to_the_times_that_it_is_told_of(is_bipartite, delay, least, most):
    typed = orders(delay)
    users, rows = typed["user"], typed["order"]
    if is_bipartite:
        nodes = {name: (rows.get(name), value) for name, value in users.items()}
        data = gk.Data(typed.graphs[PLACED], nodes)
    else:
        blank = {
            name: torch.full((2 * USERS,), -1 if name == "y" else 0).to(own) for name, own in users.items()
        }
        nodes = {name: torch.cat([rows.get(name, blank[name]), own]) for name, own in users.items()}
        data = gk.Data(
            gk.Graph(typed[PLACED].edge_index + torch.tensor([[0], [2 * USERS]]), 3 * USERS), nodes
        )
    fitted = trained(data, models.GraphSAGE(-1, 8, 1, 2), fanout=[2], time="time", epochs=20)
    assert least <= evaluate(fitted, data)["auc"] <= most
    assert evaluate(fitted.model, data) == evaluate(fitted, data)


def tastes(timed):
    torch.manual_seed(0)
    users = torch.randint(60, (900,))
    items = torch.randint(15, (900,)) * 4 + users % 4
    nodes = {"user": {"x": torch.ones(60, 1)}, "item": {"x": torch.eye(4).repeat(15, 1)}}
    edges = {LIKES: {"time": torch.arange(900)}} if timed else None
    return gk.HeteroData({LIKES: torch.stack([users, items])}, nodes, edges).with_reverses()


@pytest.mark.parametrize(("timed", "fanout"), [(False, None), (False, [5]), (True, [5])])
def test_links(timed, fanout):
    data = tastes(timed)
    split = transforms.split_links(data, val=0.1, test=0.2)
    fitted = trained(split, Net(data, 8), fanout=fanout, batch_size=128, epochs=10 if fanout else 50, lr=0.02)
    assert evaluate(fitted, split)["auc"] > 0.85 and fitted.edge_type == LIKES
    assert (
        predict(fitted, split).shape == split.test.labels.shape
        and evaluate(fitted, split, "train")["auc"] > 0.8
    )
    liked, other = predict(fitted, data, torch.tensor([[1, 1], [5, 6]]))
    assert liked > other


def test_a_model_may_take_blocks_and_node_ids():
    class ByBlocks(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.conv = nn.Embedding(USERS, 1), layers.SAGEConv(1, 2)

        def forward(self, x, blocks, n_id):
            return self.conv((x["order"], 0 * self.table(n_id["user"])), blocks[0][PLACED])

    data = orders(0, timed=False)
    assert evaluate(trained(data, ByBlocks(), fanout=[2], epochs=20), data)["accuracy"] > 0.95
    with pytest.raises(InputError, match="They come from sampling"):
        trained(data, ByBlocks())


@pytest.mark.parametrize("fanout", [None, [3, 3]])
@pytest.mark.parametrize("kind", ["sage", "gat"])
def test_a_converted_model_with_edge_features(kind, fanout, tmp_path):
    data = orders(0, timed=False)
    data[PLACED].edge_attr = torch.ones(2 * USERS, 1)
    data = data.with_reverses()
    inner = (
        models.GraphSAGE(-1, 8, 2, 2)
        if kind == "sage"
        else models.GAT((-1, -1), 8, 2, 2, edge_dim=1, residual=True)
    )
    gk.save(trained(data, models.to_hetero(inner, data.metadata()), fanout=fanout, epochs=15), tmp_path / "m")
    assert evaluate(gk.load(tmp_path / "m"), data)["accuracy"] > 0.9


def test_a_set_of_typed_graphs():
    def graph(label):
        nodes = {"order": {"x": torch.randn(3, 2) + 3 * label}, "user": {"x": torch.ones(1, 1)}}
        return gk.HeteroData(
            {PLACED: torch.tensor([[0, 1, 2], [0, 0, 0]])}, nodes, None, {"y": label}
        ).with_reverses()

    graphs = transforms.split_graphs(gk.Batch([graph(n % 2) for n in range(60)]))
    model = models.to_hetero(models.GraphPredictor(models.GraphSAGE(-1, 8, 1), 2), graphs.metadata())
    fitted = trained(graphs, model, epochs=4)
    assert evaluate(fitted, graphs)["accuracy"] == 1 and predict(fitted, graph(1)).argmax(1).tolist() == [1]
    assert gk.training.splits_of(fitted, graphs).count("test") == graphs.test_mask.sum()


def test_labelled_nodes_with_times_are_split_by_them():
    users = transforms.split_nodes(orders(0))["user"]
    train, val, test = (users.time[users[name]] for name in ("train_mask", "val_mask", "test_mask"))
    assert train.max() < val.min() <= val.max() < test.min() and 48 <= len(test) < 60
    users = transforms.split_nodes(orders(0, timed=False))["user"]
    assert users.test_mask.sum() == 48 and not users.test_mask[-48:].all()
