"""PyG's batches after a transform, and fields that hold node positions."""

import pickle

import pytest
import torch
from torch import tensor

import gnnkit as gk

pytestmark = pytest.mark.parity
pyg = pytest.importorskip("torch_geometric")
T = pyg.transforms


def path(nodes, first, **fields):
    ends = torch.arange(nodes - 1)
    x = torch.arange(first, first + nodes).float().view(-1, 1)
    whole = {"y": tensor([first]), "title": f"from {first}", "spectrum": torch.ones(nodes + 3)}
    return pyg.data.Data(x, torch.stack([ends, ends + 1]), **whole, **fields)


def paths():
    return [path(n, first, edge_weight=torch.arange(n - 1.0) + first) for n, first in ((5, 10), (3, 20))]


def edges_of(x, edge_index, weight):
    return sorted(zip(*x[edge_index, 0].tolist(), weight.tolist(), strict=True))


def edited(**changes):
    return lambda batch: batch.update({name: change(batch) for name, change in changes.items()})


TRANSFORMS = {
    "loops": T.AddSelfLoops(),
    "undirected": T.ToUndirected(),
    "normalised": T.GCNNorm(),
    "reordered": edited(
        edge_index=lambda b: b.edge_index.flip(1), edge_weight=lambda b: b.edge_weight.flip(0)
    ),
    "fewer edges": lambda batch: batch.edge_subgraph(tensor([0, 5])),
    "fewer nodes": lambda batch: batch.subgraph(tensor([1, 2, 3, 5, 6])),
    "shuffled nodes": lambda batch: batch.subgraph(tensor([6, 1, 5, 2, 3])),
    "new node field": T.AddRandomWalkPE(2),
}


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_a_batch_transformed_after_batching_keeps_every_edge(transform):
    source = TRANSFORMS[transform](pyg.data.Batch.from_data_list(paths(), follow_batch=["x"]))
    batch = gk.Data.from_pyg(source)
    found = edges_of(batch.x, batch.graph.edge_index, batch.edge_weight)
    assert found == edges_of(source.x, source.edge_index, source.edge_weight)
    assert torch.equal(batch.x[:, 0] // 10 - 1, batch.batch.float()) and len(batch.x) == len(source.x)
    assert (batch.y.tolist(), batch.title, len(batch[1].spectrum)) == ([10, 20], ["from 10", "from 20"], 6)
    assert ("random_walk_pe" in batch.nodes) == ("random_walk_pe" in source)


def test_self_loops_added_after_batching_are_kept():
    source = T.AddSelfLoops()(pyg.data.Batch.from_data_list([path(5, 0), path(3, 5)]))
    assert [part.graph.num_edges for part in gk.Data.from_pyg(source)] == [9, 5]


def test_a_batch_put_together_by_hand_is_converted():
    source = pyg.data.Batch(x=torch.ones(3, 2), edge_index=tensor([[1], [2]]), batch=tensor([0, 1, 1]))
    source.root_index = tensor([0, 2])
    batch = gk.Data.from_pyg(source)
    assert (batch.root_index.tolist(), batch[1].root_index, batch[1].graph.num_edges) == ([0, 2], 1, 1)


@pytest.mark.parametrize(
    ("fields", "transform", "message"),
    [
        ({"cost": torch.ones(3)}, T.AddSelfLoops(), "'cost' does not match the batch"),
        ({}, edited(edge_index=lambda _: tensor([[0], [7]])), r"edge 0 joins graphs \[0, 1\]"),
        ({"root_index": tensor([1])}, lambda batch: batch.subgraph(torch.arange(1, 8)), "the nodes changed"),
    ],
)
def test_a_batch_that_a_transform_left_inconsistent_is_refused(fields, transform, message):
    with pytest.raises(gk.InputError, match=message):
        gk.Data.from_pyg(transform(pyg.data.Batch.from_data_list([path(4, 0, **fields)] * 2)))


def rooted():
    return [
        path(
            nodes,
            first,
            root_index=tensor([1]),
            last_index=nodes - 1,
            parent_index=torch.arange(nodes).roll(1),
            face=tensor([[0, 1, 2]] * (nodes - 2)).T,
            class_index=tensor([4]),  # not a node of the smaller graph
        )
        for nodes, first in ((5, 10), (3, 20))
    ]


def saved(batch, folder):
    gk.save(batch, folder / "batch")
    return gk.load(folder / "batch")


ROUTES = {
    "as it is": lambda batch, _: batch,
    "reversed": lambda batch, _: batch[[1, 0]],
    "one graph": lambda batch, _: batch[1:],
    "batched again": lambda batch, _: gk.Batch(batch.unbatch()[::-1]),
    "moved": lambda batch, _: batch.to("cpu")[[1, 0]],
    "pickled": lambda batch, _: pickle.loads(pickle.dumps(batch))[[1, 0]],
    "saved": lambda batch, folder: saved(batch, folder)[[1, 0]],
    "loaded": lambda batch, _: list(gk.loaders.DataLoader(batch))[1],
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("form", ["batch", "list", "each"])
def test_fields_that_index_nodes_keep_their_meaning(form, route, tmp_path):
    if form == "each":
        batch = gk.Batch([gk.Data.from_pyg(graph) for graph in rooted()])
    else:
        batch = gk.Data.from_pyg(pyg.data.Batch.from_data_list(rooted()) if form == "batch" else rooted())
    assert batch.root_index.tolist() == [1, 6]
    batch = ROUTES[route](batch, tmp_path)
    x = batch.x[:, 0].long()
    assert torch.equal(x[batch.root_index], batch.y + 1) and torch.equal(batch.last_index, batch.ptr[1:] - 1)
    assert torch.equal(batch.batch[batch.parent_index], batch.batch)
    assert [x[face][:, 0].tolist() for face in batch.face] == [[y, y + 1, y + 2] for y in batch.y.tolist()]
    assert set(batch.class_index.tolist()) == {4}


def test_node_positions_go_back_to_pyg():
    source = pyg.data.Batch.from_data_list(rooted(), exclude_keys=["class_index", "spectrum"])
    back = gk.Data.from_pyg(source).to_pyg()
    for name in ("root_index", "last_index", "parent_index", "face"):
        assert torch.equal(back[name], source[name])
    assert gk.Data.from_pyg(back).root_index.tolist() == [1, 6]
