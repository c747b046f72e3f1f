"""Links between the two sides of a graph, and labels on one of them."""

import dataclasses

import pytest
import torch
from torch import nn

import gnnkit as gk
from gnnkit import layers, models, transforms
from gnnkit.training import evaluate, fit, predict

STOCK = {
    "gcn": lambda out: models.GCN(-1, 16, 2, out),
    "sage": lambda out: models.GraphSAGE(-1, 16, 2, out),
    "gat": lambda out: models.GAT(-1, 16, 2, out, heads=2),
    "gin": lambda out: models.GIN(-1, 16, 2, out, norm="batch_norm"),
    "gcnii": lambda out: models.GCNII(-1, 16, 2, out),
    "sgc": lambda out: models.SGC(-1, out, 1),
}
pytestmark = pytest.mark.filterwarnings("ignore:the edges have weights")  # which only some models take
FANOUTS = pytest.mark.parametrize("fanout", [None, [5, 5]], ids=str)


def shop(labelled=None, sizes=(90, 60)):
    """Users buy items of their own taste, one of three. The labelled side's features are noise."""
    generator = torch.Generator().manual_seed(0)
    tastes = [torch.arange(size) % 3 for size in sizes]
    bought = (tastes[0][:, None] == tastes[1]) & (torch.rand(sizes, generator=generator) < 0.4)
    x = [
        0.1 * torch.randn(size, width, generator=generator) for size, width in zip(sizes, (5, 3), strict=True)
    ]
    for side in {0, 1} - {labelled}:
        x[side][:, :3] += nn.functional.one_hot(tastes[side])
    weights = {"weight": torch.rand(int(bought.sum()), generator=generator) + 0.5}
    data = gk.Data(gk.Graph(bought.nonzero().T, sizes), {"x": tuple(x)}, weights)
    if labelled is None:
        return data
    data.nodes["y"] = tuple(taste if side == labelled else None for side, taste in enumerate(tastes))
    return transforms.split_nodes(data)


def without_labels(data):
    return gk.Data(data.graph, {"x": data.x}, data.edges)


class TwoSided(nn.Module):
    def __init__(self, out, keep=None):
        super().__init__()
        self.back, self.forth, self.keep = layers.SAGEConv((3, 5), out), layers.SAGEConv((5, 3), out), keep

    def forward(self, x, graph):
        both = self.back(x[::-1], graph.reverse()), self.forth(x, graph)
        return both if self.keep is None else both[self.keep]


class OneSet(nn.Module):
    """Its layer also runs on two sides, and then gives the destinations."""

    def __init__(self, out):
        super().__init__()
        self.conv = layers.SAGEConv(-1, out)

    def forward(self, x, graph):
        return self.conv(x, graph)


@FANOUTS
@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("name", STOCK)
def test_labels_on_one_side_are_learned_from_the_other(name, side, fanout, tmp_path):
    data, model = shop(side), STOCK[name](3)
    fitted = fit(model, data, epochs=40, lr=0.03, fanout=fanout and fanout[: model._depth], seed=0)
    chances, y, test = predict(fitted, data), data.y[side], data.test_mask[side]
    assert (fitted.level, fitted.side, chances.shape) == ("node", side, (len(y), 3))
    accuracy = (chances.argmax(1) == y)[test].double().mean()
    assert accuracy > 0.9 and evaluate(fitted, data)["accuracy"] == pytest.approx(accuracy)
    gk.save(fitted, tmp_path / "model")
    torch.testing.assert_close(predict(gk.load(tmp_path / "model"), without_labels(data)), chances)
    torch.testing.assert_close(predict(dataclasses.replace(fitted, fanout=None), data), chances)
    torch.testing.assert_close(predict(fitted, data, fanout=[-1] * model._depth, batch_size=7), chances)


@pytest.mark.parametrize("sizes", [(90, 60), (60, 60)], ids=str)
@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("kind", ["pair", "one side", "one set"])
def test_a_users_model_takes_the_form_that_it_was_written_for(kind, side, sizes):
    data = shop(side, sizes)
    model = OneSet(3) if kind == "one set" else TwoSided(3, None if kind == "pair" else side)
    fitted = fit(model, data, epochs=40, lr=0.05)
    assert evaluate(fitted, data)["accuracy"] > 0.9
    assert predict(fitted, without_labels(data)).shape == (sizes[side], 3)


@FANOUTS
def test_values_weights_and_a_side_without_features(fanout):
    data = shop(0)
    data.x, data.y = (None, data.x[1]), (100 + data.y[0].float(), None)
    options = {"use_weights": True, "standardize_targets": True, "fanout": fanout}
    fitted = fit(models.GCN(7, 16, 2, 1), data, epochs=80, lr=0.03, **options)
    assert predict(fitted, data).shape == (90,) and evaluate(fitted, data)["r2"] > 0.5


def test_a_model_without_the_graph_sees_only_the_labelled_side():
    data = shop(1)
    fitted = fit(models.MLP([8, 8, 3]), data, epochs=2)
    own = nn.functional.pad(data.x[1], (5, 0))
    torch.testing.assert_close(predict(fitted, data), fitted.model(own).softmax(1))


def test_sides_share_their_columns_if_the_model_was_built_so():
    data = shop(1)
    data.x = data.x[0][:, :3], data.x[1]
    fitted = fit(models.MLP([3, 8, 3]), data, epochs=2)
    torch.testing.assert_close(predict(fitted, data), fitted.model(data.x[1]).softmax(1))


@FANOUTS
@pytest.mark.parametrize("name", STOCK)
def test_links_are_learned(name, fanout, tmp_path):
    split, model = transforms.split_links(shop(), val=0.1, test=0.2), STOCK[name](8)
    fitted = fit(model, split, epochs=30, fanout=fanout and fanout[: model._depth], lr=0.02, seed=0)
    assert evaluate(fitted, split)["auc"] > 0.7
    for value in (fitted, split):
        gk.save(value, tmp_path / type(value).__name__)
    chances = predict(gk.load(tmp_path / "Fitted"), gk.load(tmp_path / "LinkSplit"))
    torch.testing.assert_close(chances, predict(fitted, split))
    pairs = torch.cat([split.train.graph.edge_index + torch.tensor([[0], [90]])] * 2, 1)
    pairs[:, pairs.shape[1] // 2 :] = pairs[:, : pairs.shape[1] // 2].flip(0)
    weights = [split.train.weight.repeat(2)] if name in ("gcn", "gcnii", "sgc") else []
    z = model(torch.block_diag(*split.train.x), pairs, *weights)
    users, items = split.test.pairs
    torch.testing.assert_close(chances, (z[users] * z[90 + items]).sum(1).sigmoid(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("build", [TwoSided, OneSet])
def test_links_with_a_users_model(build):
    split = transforms.split_links(shop(), val=0.1, test=0.2)
    assert evaluate(fit(build(8), split, epochs=30, lr=0.03), split)["auc"] > 0.8


@FANOUTS
@pytest.mark.parametrize("task", ["nodes", "links"])
def test_a_run_resumes_on_its_own_data_only(task, fanout, tmp_path):
    def run(data, epochs, **options):
        torch.manual_seed(0)
        data = transforms.split_links(data) if task == "links" else data
        return fit(STOCK["sage"](3), data, epochs=epochs, fanout=fanout, seed=0, **options)

    data, options = shop(1), {"checkpoint": tmp_path / "state", "resume": True}
    run(data, 2, **options)
    assert run(data, 4, **options).history == run(data, 4).history
    data.x[0][0, 0] += 1
    with pytest.raises(gk.InputError, match="another data set"):
        run(data, 5, **options)


def test_what_is_ambiguous_or_does_not_fit_is_named():
    users, items, both = shop(0), shop(1), shop(0)
    both.y = users.y[0], items.y[1]
    fitted, split = fit(STOCK["sage"](3), users, epochs=1), transforms.split_links(both)
    links = fit(STOCK["sage"](3), split, epochs=1)
    assert len(predict(links, both, [[89], [59]])) == 1
    for call, message in [
        (lambda: fit(STOCK["sage"](3), both), "both sides"),
        (lambda: evaluate(fitted, items), "predicts for the sources, but the destinations"),
        (lambda: predict(fitted.model, without_labels(users), task="classification"), "which side"),
        (lambda: fit(models.GCN(5, 4, 2, 3), users), "in_channels=8, or -1"),
        (lambda: fit(TwoSided(3), users, fanout=[2]), "leave fanout out"),
        (lambda: fit(TwoSided(3, 1), split), "not a pair"),
        (lambda: predict(links, split, [[0], [60]]), "destination 60"),
    ]:
        with pytest.raises(gk.InputError, match=message):
            call()
