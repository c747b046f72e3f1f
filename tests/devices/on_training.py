"""`fit`, `evaluate`, `predict`, `infer` and `importance` give on the device what they give on the CPU."""

import copy
import functools

import pytest
import torch

import gnnkit as gk
from gnnkit import models, transforms
from gnnkit.training import evaluate, fit, importance, infer, predict
from tests.hetero import BUYS, shop
from tests.training.support import NODES, Whole, network, small_graphs, springs
from tests.training.test_typed import PLACED, Net, orders, tastes

from .support import assert_same, with_float64_times

pytestmark = pytest.mark.filterwarnings("ignore:the edges have weights")


def nodes(y=None, **edges):
    data = network(torch.float32)
    labels = {} if y is None else {"y": y(data.x)}
    return gk.Data(data.graph, {**data.nodes, **labels}, {**data.edges, **edges})


def far_values():
    """Float32 would round them all to one number."""
    return nodes(lambda x: 1e9 + x[:, 0].double())


def precise_weights():
    return nodes(weight=torch.linspace(1, 2, 240).double())


def words():
    data = nodes()
    return gk.Data(data.graph, {**data.nodes, "x": torch.eye(NODES)})


def graphs(y=lambda y: y):
    parts = [gk.Data(g.graph, {"x": g.x.float()}, None, {**g.globals, "y": y(g.y)}) for g in small_graphs()]
    return gk.Batch(parts)


def links():
    return transforms.split_links(gk.Data(nodes().graph, {"x": nodes().x}), val=0.2, test=0.2)


def two_sides():
    data = shop(users=20, items=15)
    sides = gk.Data(data.graphs[BUYS], {"x": (data["user"].x, data["item"].x)})
    return transforms.split_links(sides, val=0.2, test=0.2)


def typed_values():
    data = with_float64_times(orders(-1))
    data["user"].y = data["user"].y.double() + 1e9
    return data


def typed_weights():
    data = orders(0, timed=False)
    data[PLACED].weight = torch.linspace(1, 2, data.graphs[PLACED].num_edges).double()
    return data


class Weighted(torch.nn.Module):
    def __init__(self, data):
        super().__init__()
        self.conv = gk.layers.GraphConv(1, 2)

    def forward(self, x, edge_index, edge_weight):
        return self.conv((x["order"], x["user"]), edge_index[PLACED], edge_weight[PLACED])


def gcn(out):
    return lambda data: models.GCN(-1, 4, 2, out)


def pooled(out):
    return lambda data: models.GraphPredictor(models.GIN(5, 4, 1), out)


SAMPLED, SCALED = {"fanout": [2, 2], "batch_size": 16}, {"standardize_targets": True}
JOBS = {
    "nodes": (gcn(3), nodes, {"balance_classes": True}),
    "sparse features": (gcn(3), words, {"normalize_features": True}),
    "float64 weights": (gcn(3), precise_weights, {}),
    "multilabel": (gcn(2), lambda: nodes(lambda x: x[:, :2].round().double()), {"task": "multilabel"}),
    "regression": (gcn(1), lambda: nodes(lambda x: x.sum(1)), SCALED),
    "integer regression": (gcn(1), lambda: nodes(lambda x: (9 * x[:, 0]).long()), {"task": "regression"}),
    "float64 regression": (gcn(1), far_values, SCALED),
    "sampled": (gcn(3), precise_weights, SAMPLED),
    "sampled subgraphs": (lambda data: Whole(), precise_weights, SAMPLED),
    "sampled regression": (gcn(1), far_values, SAMPLED | SCALED),
    "graphs": (pooled(2), graphs, {"batch_size": 8}),
    "graph regression": (pooled(1), lambda: graphs(lambda y: y[0].double() + 1e9), SCALED),
    "links": (gcn(4), links, {}),
    "sampled links": (gcn(4), links, {"fanout": [2, 2]}),
    "bipartite links": (gcn(4), two_sides, {}),
    "LightGCN": (lambda data: models.LightGCN(NODES, 4, 2), links, {}),
    "forces": (lambda data: models.SchNet(4, 4, 1, 3, 4.0), springs, SCALED),
    "typed": (Net, lambda: orders(0, timed=False), {}),
    "typed float64 weights": (Weighted, typed_weights, {"use_weights": True}),
    "typed, times ignored": (Net, lambda: with_float64_times(orders(0)), {"time": False}),
    "timed": (Net, lambda: with_float64_times(orders(-1)), {"fanout": [2]}),
    "timed regression": (lambda data: Net(data, 1), typed_values, {"fanout": [2], **SCALED}),
    "typed links": (lambda split: Net(split.train, 4), lambda: transforms.split_links(tastes(False)), {}),
    "timed links": (
        lambda split: Net(split.train, 4),
        lambda: transforms.split_links(with_float64_times(tastes(True))),
        {"fanout": [2]},
    ),
}


def outcome(model, data, **options):
    torch.manual_seed(1)  # for the lazy widths
    fitted = fit(model, data, epochs=2, **options)
    found = predict(fitted, data)
    assert all(part.is_cpu for part in (found if isinstance(found, tuple) else [found]))
    is_far = torch.is_tensor(found) and found.dtype is torch.float64
    return found - 1e9 * is_far if is_far else found, fitted.history, evaluate(fitted, data)["loss"]


@functools.cache
def on_the_cpu(job):
    build, make, options = JOBS[job]
    model = build(data := make())
    return model, data, options, outcome(copy.deepcopy(model), data, **options)


@pytest.mark.parametrize("job", JOBS)
def test_training_gives_the_model_of_the_cpu(job, device):
    model, data, options, expected = on_the_cpu(job)
    assert_same(outcome(there := copy.deepcopy(model), data, device=device, **options), expected, 2e-3)
    assert {p.device.type for p in there.parameters()} == {device}


@pytest.mark.parametrize("job", [job for job in JOBS if job not in ("regression", "integer regression")])
def test_the_data_may_be_there_already(job, like_mps):
    (model, data, options, expected), device = on_the_cpu(job), like_mps
    is_split = isinstance(data, transforms.LinkSplit)
    data = transforms.LinkSplit(*(part.to(device) for part in data)) if is_split else data.to(device)
    assert_same(outcome(copy.deepcopy(model).to(device), data, **options), expected, 2e-3)


def test_a_store_of_float64_rows(device, tmp_path):
    gk.loaders.GraphStore.create(tmp_path / "store", network())
    store, model = gk.loaders.GraphStore(tmp_path / "store"), models.GCN(5, 4, 2, 3)
    found = outcome(copy.deepcopy(model), store, device=device, **SAMPLED)
    assert_same(found, outcome(model, store, **SAMPLED), 2e-3)


@pytest.mark.parametrize("is_there", [False, True])
def test_infer(is_there, device):
    model, data = models.GCN(5, 4, 2, 3, jk="cat"), precise_weights()
    expected, given = infer(model, data, edge_weight="weight"), data.to(device) if is_there else data
    torch.testing.assert_close(
        infer(model, given, edge_weight="weight", batch_size=16, device=device), expected
    )
    assert next(model.parameters()).device.type == device


@pytest.mark.parametrize("method", ["mask", "gradients"])
def test_importance(method, device):
    model, data = models.GCN(5, 4, 2, 3), nodes()

    def found(model):
        torch.manual_seed(0)
        return importance(model, data, node=3, method=method, steps=2).edges

    assert_same(found(copy.deepcopy(model).to(device)), found(model), 2e-3)


def test_a_seed_and_a_checkpoint_leave_the_generators_alone(device, tmp_path):
    model, data, module = models.GCN(5, 4, 2, 3, dropout=0.5), nodes(), torch.get_device_module(device)
    before, seeds = module.get_rng_state(), []
    options = {
        "seed": 5,
        "device": device,
        "progress": lambda row: seeds.append(module.generator.initial_seed()),
    }
    whole = fit(copy.deepcopy(model), data, epochs=3, **options)
    fit(copy.deepcopy(model), data, epochs=1, checkpoint=tmp_path / "run", **options)
    assert (
        fit(model, data, epochs=3, checkpoint=tmp_path / "run", resume=True, **options).history
        == whole.history
    )
    assert set(seeds) == {5} and module.get_rng_state().equal(before)
