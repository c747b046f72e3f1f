"""`HeteroData` and `HeteroBatch`: building, batching, saving and converting them."""

import copy
import pickle

import pytest
import torch

import gnnkit as gk
from gnnkit import storage
from gnnkit.graph import converted, reverse_of
from gnnkit.loaders import DataLoader
from tests.hetero import BUYS, FOLLOWS, SELLS, shop
from tests.storage.support import assert_same, contents

PAIRS = torch.tensor([[0, 1, 1], [2, 0, 2]])


def same(found, expected):
    assert_same(contents(found), contents(expected))


def several():
    return [shop(), shop(2, 3, 0, seed=1), shop(0, 0, 0, seed=2), shop(4, 1, 2, seed=3)]


def test_fields_are_read_and_set_by_type():
    data = shop()
    assert data.metadata() == (["user", "item", "shop"], [BUYS, FOLLOWS, SELLS])
    assert data["buys"] is data[BUYS] is data["user", "item"] and BUYS in data and "tag" not in data
    assert (data.num_nodes, data.num_edges, data["item"].num_nodes) == (15, 68, 5)
    data["user"].age, data.y = list(range(7)), 3
    assert data.age_dict == {"user": list(range(7))} and data.globals["y"] == 3
    assert torch.equal(data.edge_index_dict[BUYS], data[BUYS].edge_index)
    assert "'user': 7 nodes" in repr(data)


def test_reverses_are_added_once():
    data = shop().with_reverses()
    assert torch.equal(data[reverse_of(BUYS)].edge_index, data[BUYS].edge_index.flip(0))
    assert data[reverse_of(BUYS)].edge_attr is data[BUYS].edge_attr
    assert data.with_reverses().edge_types == data.edge_types


@pytest.mark.parametrize("make", [shop, lambda: gk.Batch(several(), {"classes": ["a"]})])
def test_copies_are_equal_and_apart(make):
    data = make()
    for other in (copy.deepcopy(data), pickle.loads(pickle.dumps(data)), data.to("cpu")):
        same(other, data)
        other["user"].extra = other["user"].x
        assert "extra" not in data["user"]
    assert data.to("meta")[BUYS].edge_attr.is_meta


SIZES = {"num_nodes": {"user": 2, "item": 3}}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: gk.HeteroData([PAIRS]), "graphs is .* expected a dict"),
        (lambda: gk.HeteroData({"buys": PAIRS}), "has the key 'buys'"),
        (lambda: gk.HeteroData({BUYS: PAIRS}), "nothing says how many"),
        (lambda: gk.HeteroData({BUYS: PAIRS + 1}, **SIZES), "for .*'buys'"),
        (lambda: gk.HeteroData({BUYS: gk.Graph(PAIRS, 3)}), "pair of node counts"),
        (lambda: gk.HeteroData({}, {"user": PAIRS}), "expected its fields"),
        (lambda: gk.HeteroData({}, {"user": {"x": PAIRS.T}}, **SIZES), "2 'user' nodes, but the .* 3"),
        (lambda: gk.HeteroData({}, edges={BUYS: {}}), "edges has fields for"),
        (lambda: gk.HeteroData({BUYS: PAIRS}, edges={BUYS: {"w": [1]}}, **SIZES), "has 1 rows"),
        (lambda: gk.HeteroData({}, node_ids={"user": 3}), "a label for each node"),
        (lambda: gk.HeteroData({}, globals=[1]), "globals is"),
        (lambda: shop()[0], "indexed by a node type"),
        (lambda: gk.Batch(shop()), "one graph"),
        (lambda: DataLoader(shop()), "one graph"),
        (lambda: gk.Batch([shop(), gk.Graph(PAIRS, 3)]), "graph 1 is .* expected a HeteroData"),
        (lambda: gk.Batch([gk.Batch([shop()])]), "to join batches"),
        (lambda: gk.Batch([shop(), shop(widths=(1, 3, 2))]), r"nodes\['user'\]\['x'\] is"),
        (lambda: gk.Batch([shop(), gk.HeteroData({}, globals={"y": 1}, **SIZES)]), "only one of graph 0"),
        (lambda: gk.Batch([gk.HeteroData({}, {"user": {"batch": [1]}})]), "another name"),
        (lambda: gk.Batch([shop()])[1], "no graph 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(gk.InputError, match=message):
        call()


def test_a_batch_gives_its_graphs_back():
    parts = several()
    batch = gk.Batch(iter(parts), info={"classes": ["a"]})
    assert type(batch) is gk.HeteroBatch and len(batch) == batch.num_graphs == 4
    assert batch.y.tolist() == [0, 1, 2, 3] and batch[1:].classes == ["a"]
    assert batch["shop"].batch.tolist() == [0, 0, 0, 3, 3] and batch.ptr_dict["shop"].tolist() == [
        0,
        3,
        3,
        3,
        5,
    ]
    for found, part in zip(batch.unbatch(), parts, strict=True):
        same(found, part)
    for which in (slice(1, None, 2), [3, 0, 0], torch.tensor([-1, 2])):
        same(batch[which], gk.Batch([parts[i] for i in torch.arange(4)[which]], batch.info))
    same(batch.with_reverses()[[3, 1]], gk.Batch([parts[i].with_reverses() for i in (3, 1)], batch.info))
    assert len(batch[:0]) == 0 and batch[:0]["user"].x.shape == (0, 4)


def test_every_mini_batch_has_the_types_that_some_graphs_lack():
    lone = gk.HeteroData({}, {"user": {"x": torch.ones(2, 4)}}, None, {"y": 0.5}, {"user": ["a", "b"]})
    first, second = DataLoader([lone, shop()])
    assert first["item"].x.shape == (0, 3) and first[BUYS].edge_attr.shape == (0, 2)
    assert first.node_ids["user"] == ["a", "b"] and second.num_edges == 68
    assert [len(batch) for batch in DataLoader(gk.Batch(several()), 3, shuffle=True)] == [3, 1]


def test_a_saved_batch_with_an_edge_between_graphs_is_refused(tmp_path):
    gk.save(gk.Batch(several()), path := tmp_path / "batch")
    kind, tree = storage.read(path)
    tree["bounds"]["user"][1] = 1
    storage.write(path, kind, tree)
    with pytest.raises(gk.FileError, match="joins graphs"):
        gk.load(path)


@pytest.mark.parity
def test_round_trips_through_pyg():
    pytest.importorskip("torch_geometric")
    named = gk.HeteroData({BUYS: PAIRS}, None, None, {"name": "n"}, {"user": ["a", "b"], "item": range(3)})
    for data in (shop(), named, gk.Batch(several(), {"classes": ["a"]}), gk.Batch([named, named])):
        same(gk.HeteroData.from_pyg(data.to_pyg()), data)
    theirs = [part.to_pyg() for part in several()]
    same(converted(theirs[0]), shop())
    for batch in (converted(theirs), gk.Batch(theirs), next(iter(DataLoader(theirs, 4)))):
        same(batch, gk.Batch(several()))
    with pytest.raises(gk.InputError, match=r"HeteroData\.from_pyg"):
        gk.Data.from_pyg(theirs[0])


@pytest.mark.parity
def test_pygs_pairs_to_score_are_not_edge_fields(tmp_path):
    pytest.importorskip("torch_geometric")
    theirs = shop().to_pyg()
    pairs = theirs[BUYS].edge_label_index = theirs[BUYS].edge_index.flip(1)
    labels = theirs[BUYS].edge_label = torch.rand(pairs.shape[1])  # as many as there are edges
    theirs[SELLS].edge_label = torch.rand(theirs[SELLS].num_edges)
    gk.save(gk.HeteroData.from_pyg(theirs), tmp_path / "data")
    data = gk.load(tmp_path / "data")
    assert list(data[BUYS]) == ["edge_attr"] and "edge_label" in data[SELLS]
    assert torch.equal(data.edge_label_index_dict[BUYS], pairs)
    back = data.to_pyg()[BUYS]
    assert torch.equal(back.edge_label_index, pairs) and torch.equal(back.edge_label, labels)


@pytest.mark.parity
def test_pygs_batch_is_refused_if_it_changed_after_batching():
    transforms = pytest.importorskip("torch_geometric.transforms")
    with pytest.raises(gk.InputError, match="after batching"):
        gk.HeteroData.from_pyg(transforms.ToUndirected()(gk.Batch([shop(), shop()]).to_pyg()))
