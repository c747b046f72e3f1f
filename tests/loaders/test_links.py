import collections

import pytest
import scipy.stats
import torch

import gnnkit as gk
from gnnkit.loaders import GraphStore, LinkNeighborLoader

from .support import NODES, awkward, contents, only


def as_set(pairs):
    return set(map(tuple, pairs.T.tolist()))


def hidden_by(data, pairs):
    both = as_set(pairs) | as_set(pairs.flip(0))
    return torch.tensor([tuple(pair) in both for pair in data.graph.edge_index.T.tolist()])


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize("fanout", [[2, 3], [-1, -1], [33]], ids=str)
def test_blocks_hold_neither_the_supervised_edges_nor_their_reverses(fanout, weights, stored, tmp_path):
    data, seen = awkward(), []
    source = GraphStore.create(tmp_path / "store", data) if stored else data
    for sample in LinkNeighborLoader(source, None, fanout, 20, negatives=1.5, shuffle=True, weights=weights):
        pairs, is_link = sample.seed_ids[sample.pairs], sample.labels == 1
        assert (~is_link).sum() == 1.5 * is_link.sum()
        assert not as_set(pairs[:, ~is_link]) & (
            as_set(data.graph.edge_index) | {(n, n) for n in range(NODES)}
        )
        hidden = hidden_by(data, pairs[:, is_link])
        degree = data.graph.edge_index[1, ~hidden].bincount(minlength=NODES)
        for block, edge_ids, count in zip(sample.blocks, sample.edge_ids, fanout[::-1], strict=True):
            assert not hidden[edge_ids].any() and len(edge_ids.unique()) == len(edge_ids)
            assert torch.equal(sample.input_ids[block.edge_index], data.graph.edge_index[:, edge_ids])
            left = degree[sample.input_ids[: block.num_dst]]
            assert torch.equal(block.in_degree(), left if count < 0 else left.clamp(max=count))
        seen += pairs[:, is_link].T.tolist()
    assert sorted(seen) == sorted(data.graph.edge_index.T.tolist())


@pytest.mark.parametrize("weighted", [False, True])
def test_a_full_fanout_is_the_graph_without_those_edges(weighted):
    data, model = awkward(), gk.models.GCN(4, 5, 2).double()
    pairs = torch.cat([data.graph.edge_index[:, :25], torch.tensor([[2], [2]])], 1)
    sample, kept = only(LinkNeighborLoader(data, pairs, [-1, -1])), ~hidden_by(data, pairs)
    expected = model(data.x, data.graph.edge_index[:, kept], data.weight[kept] if weighted else None)
    out = model(sample.x, sample.blocks, sample.edges["weight"] if weighted else None)
    torch.testing.assert_close(out, expected[sample.seed_ids])


@pytest.mark.parametrize("weights", [None, torch.ones(7)])
def test_the_remaining_edges_are_drawn_uniformly(weights):
    graph = gk.Graph([[1, 2, 3, 4, 5, 6, 3], [0] * 7], 7)
    pairs = torch.tensor([[3, 0], [0, 1]]).repeat(1, 400)
    loader = LinkNeighborLoader(graph, pairs, [2], 2, negatives=0, weights=weights)
    counts = collections.Counter(frozenset(sample.edge_ids[0].tolist()) for sample in loader)
    assert set().union(*counts) == {1, 3, 4, 5} and len(counts) == 6
    assert scipy.stats.chisquare(list(counts.values())).pvalue > 1e-3


def test_negatives_are_uniform_over_the_pairs_that_are_not_known():
    graph, given = gk.Graph([[0, 1, 2], [1, 2, 0]], 4), torch.tensor([[3, 0], [0, 1]])
    sample = only(LinkNeighborLoader(graph, given, [1], labels=torch.tensor([4, 7]), negatives=2000))
    pairs = sample.seed_ids[sample.pairs]
    assert torch.equal(pairs[:, :2], given) and sample.labels.tolist() == [4, 7] + [0] * 4000
    counts = collections.Counter(map(tuple, pairs[:, 2:].T.tolist()))
    assert set(counts) == {(2, 1), (0, 2), (1, 3), (2, 3), (3, 1), (3, 2)}
    assert scipy.stats.chisquare(list(counts.values())).pvalue > 1e-3


def test_workers_change_nothing_and_shards_share_the_pairs():
    def samples(**options):
        return list(LinkNeighborLoader(awkward(), None, [2], 19, shuffle=True, seed=4, **options))

    def listed(*parts):
        return sorted(
            row for s in parts for row in torch.cat([s.seed_ids[s.pairs], s.labels[None]]).T.tolist()
        )

    assert list(map(contents, samples())) == list(map(contents, samples(num_workers=2)))
    for whole, *parts in zip(samples(), samples(shard=(0, 2)), samples(shard=(1, 2)), strict=True):
        assert listed(*parts) == listed(whole)


def test_a_complete_graph_has_no_negatives(monkeypatch):
    monkeypatch.setattr("gnnkit.loaders._non_edges._MOST_TRIES", 1000)
    with pytest.raises(gk.InputError, match="pass negatives=0"):
        only(LinkNeighborLoader(gk.Graph([[0, 1], [1, 0]], 2), None, [1]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pairs": torch.zeros(5, 2, dtype=torch.int64)}, "Pass pairs.T"),
        ({"pairs": torch.tensor([[0], [NODES]])}, r"pairs\[1, 0\] is 40"),
        ({"pairs": torch.tensor([[0], [1]]), "labels": torch.ones(2)}, "one for each column of pairs"),
        ({"labels": torch.ones(134)}, "labels is given without pairs"),
        ({"pairs": [15, 10]}, "where PyG has the fan-out"),
        ({"pairs": torch.tensor([[0, 1], [1, 2]]), "labels": torch.tensor([0, 2])}, r"pass labels \+ 1"),
        ({"negatives": -1}, "negatives is -1"),
        ({"negatives": float("nan")}, "negatives is nan"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(gk.InputError, match=message):
        LinkNeighborLoader(awkward(), **options)


@pytest.mark.parametrize("stored", [False, True])
def test_by_default_no_negative_is_a_reversed_edge(stored, tmp_path):
    nodes = torch.arange(6)
    ring = gk.Data(gk.Graph(torch.stack([nodes, nodes.roll(1)]), 6))
    source = GraphStore.create(tmp_path / "store", ring) if stored else ring
    drawn = [
        s.seed_ids[s.pairs[:, s.labels == 0]] for s in LinkNeighborLoader(source, None, [1], 2, negatives=99)
    ]
    assert as_set(torch.cat(drawn, 1)) == {(u, (u + step) % 6) for u in range(6) for step in (2, 3, 4)}


@pytest.mark.parametrize("given", [False, True])
def test_a_bipartite_graph_is_sampled_as_its_sources_and_then_its_destinations(given):
    edges = torch.stack([torch.randint(size, (40,)) for size in (12, 7)])
    data = gk.Data(gk.Graph(edges, (12, 7)), {"x": (torch.rand(12, 3), torch.rand(7, 2))})
    sample = only(LinkNeighborLoader(data, edges[:, :5] if given else None, [-1], negatives=200))
    pairs, is_link = sample.seed_ids[sample.pairs] - torch.tensor([[0], [12]]), sample.labels == 1
    assert pairs[:, is_link].equal(edges[:, :5] if given else edges)
    assert as_set(pairs[:, ~is_link]) == {(u, v) for u in range(12) for v in range(7)} - as_set(edges)
    assert sample.x.equal(torch.block_diag(*data.x)[sample.input_ids])
    left = {(u, v + 12) for u, v in as_set(edges) - as_set(pairs[:, is_link])}
    assert as_set(sample.input_ids[sample.blocks[0].edge_index].sort(0).values) == left
    with pytest.raises(gk.InputError, match="the destination 7, which is out of range"):
        LinkNeighborLoader(data, torch.tensor([[11], [7]]))
