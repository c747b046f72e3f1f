"""PyG's graphs, given where gnnkit's are expected, do as their conversions do."""

import pytest
import torch

import gnnkit as gk
from gnnkit import loaders, models, transforms
from gnnkit.training import evaluate, fit, infer, predict

pytestmark = pytest.mark.parity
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


def link_split(**options):
    from torch_geometric.transforms import RandomLinkSplit

    pairs = transforms.to_undirected(gk.Graph(torch.randint(60, (2, 300)), 60)).edge_index
    data = pyg.Data(torch.rand(60, 3), pairs[:, pairs[0] != pairs[1]])
    return RandomLinkSplit(is_undirected=True, **options)(data)


@pytest.mark.parametrize("fanout", [None, [2, 2]], ids=str)
@pytest.mark.parametrize("options", [{}, {"split_labels": True}, {"disjoint_train_ratio": 0.3}], ids=str)
def test_a_link_split_is_trained_on_and_scored_by_its_own_pairs(options, fanout):
    split = link_split(**options)
    fitted, test = trained(lambda: models.GCN(3, 4, 2, 4), split, fanout=fanout), split[2]
    z = fitted.model.eval()(test.x, test.edge_index)
    if "split_labels" in options:
        real, false = test.pos_edge_label_index, test.neg_edge_label_index
    else:
        real, false = (test.edge_label_index[:, test.edge_label == label] for label in (1, 0))
    gaps = z[real].prod(0).sum(1)[:, None] - z[false].prod(0).sum(1)
    assert evaluate(fitted, split)["auc"] == pytest.approx((gaps > 0).float().mean().item(), abs=0.01)


def test_one_part_of_a_link_split_is_not_taken_for_a_plain_graph():
    part = link_split()[1]
    with pytest.raises(gk.InputError, match="pass all three that RandomLinkSplit"):
        fit(models.GCN(3, 4, 2, 4), part)
    with pytest.raises(gk.InputError, match=r"pass pairs=data\.edge_label_index, labels=data\.edge_label,"):
        loaders.LinkNeighborLoader(part)
    (sample,) = loaders.LinkNeighborLoader(part, part.edge_label_index, labels=part.edge_label, negatives=0)
    assert sample.seed_ids[sample.pairs].equal(part.edge_label_index)


def test_graphs_are_stored_and_batched(tmp_path):
    theirs, parts = network(), graphs()
    assert loaders.GraphStore.create(tmp_path / "store", theirs).nodes["x"].equal(theirs.x)
    for given in (parts, iter(parts), pyg.Batch.from_data_list(parts)):
        batch = gk.Batch(given)
        assert batch.x.equal(torch.cat([part.x for part in parts])) and batch.y.tolist() == [0, 1] * 6
    with pytest.raises(gk.InputError, match=r"graph 1 is PyG's Data .*Data\.from_pyg"):
        gk.Batch([batch[0], theirs])


class ByNames(torch.nn.Module):
    def __init__(self, conv):
        super().__init__()
        self.conv = conv(3, 2)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


class ByData(ByNames):
    def forward(self, data):
        assert data.num_nodes == len(data.x) and data.batch is None
        return self.conv(data.x, data.edge_index, data.edge_weight)


@pytest.mark.parametrize("fanout", [None, [2]], ids=str)
@pytest.mark.parametrize("package", ["gnnkit.layers", "torch_geometric.nn"])
def test_a_model_that_reads_edge_index_from_the_data_trains(package, fanout):
    data, conv = network(), pytest.importorskip(package).GCNConv
    found = trained(lambda: ByData(conv), data, fanout=fanout)
    assert found.history == trained(lambda: ByNames(conv), data, fanout=fanout).history
