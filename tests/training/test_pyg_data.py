"""PyG's graphs, given where gnnkit's are expected, do as their conversions do."""

import pytest
import torch

import gnnkit as gk
from gnnkit import loaders, models, transforms
from gnnkit.training import evaluate, fit, infer, predict

pyg = pytest.importorskip("torch_geometric.data")


def network(edges=80):
    part = torch.arange(20) % 4
    masks = {"train_mask": part < 2, "val_mask": part == 2, "test_mask": part == 3}
    pairs = torch.randint(20, (2, edges))
    return pyg.Data(torch.rand(20, 3), pairs, y=torch.randint(2, (20,)), **masks)


def graphs():
    def one(number, size):
        masks = {"train_mask": torch.tensor([number < 8]), "test_mask": torch.tensor([number >= 8])}
        pairs = torch.randint(size, (2, size))
        return pyg.Data(torch.rand(size, 3), pairs, y=torch.tensor([number % 2]), **masks)

    return [one(number, 1 + number % 4) for number in range(12)]


class Held(pyg.InMemoryDataset):
    def __init__(self, parts, transform=None):
        super().__init__(None, transform)
        self.data, self.slices = self.collate(parts)


SETS = {
    "list": list,
    "batch": pyg.Batch.from_data_list,
    "data set": Held,
    "transformed": lambda parts: Held(parts, lambda part: part),
    "subset": lambda parts: torch.utils.data.Subset(Held(parts), range(len(parts))),
}


def trained(build, data, **options):
    torch.manual_seed(0)
    return fit(build(), data, epochs=2, seed=0, **options)


@pytest.mark.parametrize("fanout", [None, [2, 2]], ids=str)
@pytest.mark.parametrize("edges", [80, 20], ids=["more edges", "as many edges as nodes"])
def test_one_graph_is_trained_on(edges, fanout):
    theirs = network(edges)
    nodes = {name: value for name, value in theirs.items() if name != "edge_index"}
    ours = gk.Data(gk.Graph(theirs.edge_index, 20), nodes)
    found, expected = (trained(lambda: models.GCN(3, 4, 2, 2), d, fanout=fanout) for d in (theirs, ours))
    assert found.history == expected.history and evaluate(found, theirs) == evaluate(expected, ours)
    assert predict(found, theirs).equal(predict(expected, ours))
    assert infer(found.model, theirs).equal(infer(expected.model, ours))


@pytest.mark.parametrize("form", SETS)
def test_a_set_of_graphs_is_trained_on_and_loaded(form):
    def build():
        return models.GraphPredictor(models.GIN(3, 4, 2), 2)

    parts = graphs()
    theirs = SETS[form](parts)
    found, expected = trained(build, theirs), trained(build, parts)
    assert found.level == "graph" and found.history == expected.history
    assert predict(found, theirs).shape == (12, 2)
    for size in (1, 5):
        loaded = list(loaders.DataLoader(theirs, size))
        assert all(isinstance(batch, gk.Batch) for batch in loaded)
        assert torch.cat([batch.globals["y"] for batch in loaded]).tolist() == [0, 1] * 6
        assert torch.cat([batch.x for batch in loaded]).equal(torch.cat([part.x for part in parts]))


@pytest.mark.parametrize("loader", [loaders.NeighborLoader, loaders.LinkNeighborLoader])
def test_one_graph_is_sampled(loader):
    theirs = network()
    (found,), (expected,) = (loader(d, fanout=[2], seed=0) for d in (theirs, gk.Data.from_pyg(theirs)))
    assert found.x.equal(expected.x) and found.y.equal(expected.y)
    assert found.blocks[0].edge_index.equal(expected.blocks[0].edge_index)


def test_transforms_convert_too():
    theirs = network()
    ours = gk.Data.from_pyg(theirs)
    assert transforms.split_links(theirs).test.pairs.equal(transforms.split_links(ours).test.pairs)
    assert transforms.split_nodes(theirs).val_mask.equal(transforms.split_nodes(ours).val_mask)
    assert transforms.subgraph(theirs, [3, 1]).x.equal(theirs.x[[3, 1]])
    assert transforms.split_graphs(graphs(), test=3).test_mask.sum() == 3


@pytest.mark.parametrize("root", [2, torch.tensor([2])], ids=["int", "tensor"])
def test_node_positions_follow_their_nodes_through_a_transform(root):
    x, pairs = torch.rand(4, 3), torch.tensor([[0, 1, 2], [1, 2, 3]])
    theirs = pyg.Data(x, pairs, root_index=root, next_index=torch.tensor([1, 2, 3, -1]))
    smaller = transforms.subgraph(theirs, [2, 0, 1])
    assert smaller.root_index == 0 and smaller.next_index.tolist() == [-1, 2, 0]
    batch = gk.Batch([smaller, transforms.to_undirected(theirs)])
    for graphs in (batch, transforms.sort_edges(batch)[[1, 0]], transforms.subgraph(batch, [0, 2, 4, 5])):
        assert graphs.x[graphs.root_index].equal(x[[2, 2]])
