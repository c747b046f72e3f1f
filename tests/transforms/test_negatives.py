"""Nothing but the pattern of a graph may tell a held-out link from a negative."""

import pytest
import torch

import gnnkit as gk
from gnnkit import datasets, models
from gnnkit.loaders import GraphStore, LinkNeighborLoader
from gnnkit.training import evaluate, fit
from gnnkit.training._links import Negatives
from gnnkit.transforms import negative_edges, split_links, subgraph, to_undirected
from gnnkit.transforms._negatives import count_free

USERS, ITEMS = 300, 60


def purchases(count=3000, users=USERS, items=ITEMS):
    generator = torch.Generator().manual_seed(1)
    return torch.stack([torch.randint(size, (count,), generator=generator) for size in (users, items)])


def as_one_set(layout):
    """Random purchases in one range of ids, and a mask of the items."""
    pairs, size = purchases() + torch.tensor([[0], [USERS]]), USERS + ITEMS
    is_item = torch.arange(size) >= USERS
    if "strays" in layout:
        pairs = torch.cat([pairs, torch.randint(USERS, (2, 30))], 1)
    if "shuffled" in layout:
        place = torch.randperm(size)
        pairs, is_item = place[pairs], is_item[place.argsort()]
    if "either way" in layout:
        pairs = torch.where(torch.rand(pairs.shape[1]) < 0.5, pairs, pairs.flip(0))
    graph = gk.Graph(pairs, size)
    return to_undirected(graph) if "both ways" in layout else graph, is_item


LAYOUTS = [
    "one way",
    "both ways",
    "either way",
    "one way, shuffled",
    "both ways, shuffled",
    "either way, shuffled",
    "one way, shuffled, strays",
    "both ways, strays",
]


def negatives_of(part):
    return part.pairs[:, part.labels == 0]


@pytest.mark.parametrize("fanout", [None, [5, 5]], ids=str)
@pytest.mark.parametrize("options", [{}, {"directed": False}, {"bipartite": False}], ids=str)
def test_random_purchases_cannot_be_predicted(options, fanout, tmp_path):
    rows = "".join(f"u{user},i{item}\n" for user, item in purchases().T.tolist())
    (tmp_path / "bought.csv").write_text("source,target\n" + rows)
    data = datasets.read_graph(tmp_path / "bought.csv", **options)
    split = split_links(data, test=0.3)
    ids = data.node_ids if data.graph.is_bipartite else [data.node_ids] * 2
    for part in split[1:]:
        assert all({ids[0][u][0], ids[1][v][0]} == {"u", "i"} for u, v in negatives_of(part).T.tolist())
    fitted = fit(models.GCN(-1, 16, 2, 16), split, epochs=15, fanout=fanout, seed=0)
    assert evaluate(fitted, split)["auc"] == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_negatives_join_the_two_kinds_that_links_join(layout, tmp_path):
    graph, is_item = as_one_set(layout)
    split, drawn = split_links(graph), [negative_edges(graph, 500)]
    drawn += [negatives_of(part) for part in split[1:]]
    store = GraphStore.create(tmp_path / "store", gk.Data(graph))
    for source, pairs in [(graph, None), (store, None), (split.train, split.train.pairs)]:
        sample = next(iter(LinkNeighborLoader(source, pairs, [1], 500)))
        drawn.append(sample.seed_ids[negatives_of(sample)])
    source, destination = is_item[torch.cat(drawn, 1)]
    assert (source != destination).all()
    assert "one way" not in layout or destination.all()


@pytest.mark.parametrize("shape", ["ring", "tree", "star", "random"])
def test_a_graph_of_one_kind_keeps_every_pair(shape):
    nodes = torch.arange(1, 40)
    pairs = {
        "ring": torch.stack([torch.arange(40), torch.arange(40).roll(1)]),
        "tree": torch.stack([nodes, (nodes - 1) // 2]),
        "star": torch.stack([nodes * 0, nodes]),
        "random": torch.randint(40, (2, 200)),
    }[shape]
    graph = to_undirected(gk.Graph(pairs[:, pairs[0] != pairs[1]], 40))
    free = 40 * 39 - graph.num_edges
    assert negative_edges(graph, free).unique(dim=1).shape == (2, free)


def test_a_user_without_training_links_is_no_likelier_in_a_link_than_in_a_negative():
    users, items = purchases(1500, users=1500)
    users = users.unique(return_inverse=True)[1]  # a table lists only those who bought
    split = split_links(gk.Graph(torch.stack([users, items]), (int(users.max()) + 1, ITEMS)), test=0.2)
    is_new = split.train.graph.out_degree()[split.test.pairs[0]] == 0
    assert is_new[split.test.labels == 1].sum() == is_new[split.test.labels == 0].sum() > 50
    drawn = torch.cat([part.pairs for part in split], 1)
    assert drawn.unique(dim=1).shape == drawn.shape


class Ordered(torch.nn.Module):
    """It can learn nothing but which end of a pair has the higher number."""

    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor([0.1]))

    def forward(self, x):
        return x

    def decode(self, z, pairs):
        return self.scale * (z[pairs[1]] - z[pairs[0]]).sign().flatten()


@pytest.mark.parametrize("fanout", [None, [1]], ids=str)
@pytest.mark.parametrize("stored", ["rising", "falling", "both ways"])
def test_the_order_of_its_ends_does_not_give_a_negative_away(stored, fanout):
    pairs = torch.randint(200, (2, 1500)).sort(0, descending=stored == "falling").values
    data = gk.Data(gk.Graph(pairs, 200), {"x": torch.arange(200.0)[:, None]})
    split = split_links(to_undirected(data) if stored == "both ways" else data)
    fitted = fit(Ordered(), split, epochs=30, lr=0.1, fanout=fanout, seed=0)
    assert evaluate(fitted, split)["auc"] == 0.5
    assert fitted.history[-1]["train_loss"] > 0.69


@pytest.mark.parametrize("is_pair", [False, True])
def test_a_subgraph_of_a_link_split_keeps_the_meaning_of_its_pairs(is_pair):
    part = split_links(gk.Graph(purchases(), (USERS, ITEMS) if is_pair else USERS)).test
    kept = [torch.randperm(USERS)[:200], torch.randperm(ITEMS)[:40]]
    kept = kept if is_pair else kept[:1] * 2
    smaller = subgraph(part, tuple(kept) if is_pair else kept[0])
    inside = torch.isin(part.pairs[0], kept[0]) & torch.isin(part.pairs[1], kept[1])
    assert torch.stack([kept[end][smaller.pairs[end]] for end in (0, 1)]).equal(part.pairs[:, inside])
    assert smaller.labels.equal(part.labels[inside]) and inside.any()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_kinds_are_found_however_the_edges_are_cut_into_chunks(layout, monkeypatch):
    monkeypatch.setattr("gnnkit.transforms._kinds._CHUNK", 1)
    graph, is_item = as_one_set(layout)
    sample = next(iter(LinkNeighborLoader(graph, None, [1], 500)))
    source, destination = is_item[
        torch.cat([negative_edges(graph, 500), sample.seed_ids[negatives_of(sample)]], 1)
    ]
    assert (source != destination).all()


def negatives_everywhere(graph):
    """Links and their negatives, from everything that draws some."""
    split = split_links(graph, test=0.3)
    yield split.test.pairs[:, split.test.labels == 1], negatives_of(split.test)
    yield split.train.pairs, Negatives(split).draw(0)
    yield graph.edge_index, negative_edges(graph, 2000)
    for source, pairs in [(graph, None), (split.train, split.train.pairs)]:
        sample = next(iter(LinkNeighborLoader(source, pairs, [1], 2000, shuffle=True)))
        yield sample.seed_ids[sample.pairs[:, sample.labels == 1]], sample.seed_ids[negatives_of(sample)]


@pytest.mark.parametrize("chunk", [2500, 1 << 16], ids=["from a sample", "from all edges"])
@pytest.mark.parametrize("layout", ["one way", "both ways", "one way, shuffled", "both ways, shuffled"])
@pytest.mark.parametrize("friends", [1, 190, 530, 1300])
def test_negatives_join_two_users_as_often_as_links_do(friends, layout, chunk, monkeypatch):
    monkeypatch.setattr("gnnkit.transforms._kinds._CHUNK", chunk)
    bought = purchases(3000, 400, 100) + torch.tensor([[0], [400]])
    place = torch.randperm(500) if "shuffled" in layout else torch.arange(500)
    graph = gk.Graph(place[torch.cat([bought, torch.randint(400, (2, friends))], 1)], 500)
    graph, is_item = to_undirected(graph) if "both" in layout else graph, place.argsort() >= 400
    edges = set(map(tuple, graph.edge_index.T.tolist()))
    for links, negatives in negatives_everywhere(graph):
        real, false = (
            is_item[pairs].sum(0).bincount(minlength=3) / pairs.shape[1] for pairs in (links, negatives)
        )
        torch.testing.assert_close(false, real, rtol=0, atol=0.05)
    assert edges.isdisjoint(map(tuple, negative_edges(graph, 5000).T.tolist()))


@pytest.mark.parametrize("has_kinds", [False, True])
@pytest.mark.parametrize("flipped", [0, 1, 150, 500, 1499])
def test_negatives_ascend_as_often_as_links_do(flipped, has_kinds):
    pairs = (
        purchases(1500, 150, 50) + torch.tensor([[0], [150]]) if has_kinds else torch.randint(200, (2, 1500))
    )
    pairs = torch.randperm(200)[pairs].sort(0).values
    pairs[:, :flipped] = pairs[:, :flipped].flip(0)
    for links, negatives in negatives_everywhere(gk.Graph(pairs[:, pairs[0] != pairs[1]], 200)):
        real, false = ((ends[0] < ends[1]).float().mean().item() for ends in (links, negatives))
        assert false == pytest.approx(real, abs=0.07 if 1 < flipped < 1499 else 0.01)


def test_every_free_pair_of_a_graph_with_a_pattern_can_be_drawn():
    friends = torch.combinations(torch.arange(5)).T[:, 1:]
    bought = purchases(100, 20, 10) + torch.tensor([[0], [20]])
    graph = gk.Graph(torch.cat([bought, friends], 1), 30)
    free = count_free(graph, True)
    assert negative_edges(graph, free).sort(0).values.unique(dim=1).shape == (2, free)
