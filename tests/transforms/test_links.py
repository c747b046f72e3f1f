import collections
import gc
import itertools
import math
import weakref

import pytest
import torch

from gnnkit import Batch, Data, Graph
from gnnkit.base.errors import InputError
from gnnkit.transforms import negative_edges, split_links
from gnnkit.transforms._structural import structural


def listed(pairs):
    return list(zip(*pairs.tolist(), strict=True))


def both_ways(pairs):
    return {*listed(pairs), *listed(pairs.flip(0))}


def messy(symmetric):
    """Unsorted, with repeats, self-loops and, if directed, some edges in both directions."""
    pairs = torch.randint(30, (2, 150))
    pairs = torch.cat([pairs, pairs[:, :20], pairs[:, 10:40].flip(0), torch.tensor([[3, 3, 7]] * 2)], 1)
    pairs = torch.cat([pairs, pairs.flip(0)], 1) if symmetric else pairs
    edges = {"ends": pairs.T, "row": list(range(pairs.shape[1]))}
    return Data(Graph(pairs, 30), {"x": torch.randn(30, 2)}, edges, {"name": "m"}, list(range(100, 130)))


@pytest.mark.parametrize(
    ("symmetric", "undirected"), [(True, None), (False, None), (True, False), (False, True)]
)
def test_nothing_leaks_and_nothing_is_lost(symmetric, undirected):
    data = messy(symmetric)
    split = split_links(data, val=0.2, test=0.3, undirected=undirected)
    undirected = symmetric if undirected is None else undirected
    full = data.graph.edge_index
    real = [part.pairs[:, part.labels == 1] for part in split]
    false = [part.pairs[:, part.labels == 0] for part in split]

    links = {pair for pair in listed(full.sort(0).values if undirected else full) if pair[0] != pair[1]}
    assert sorted(listed(torch.cat(real, 1))) == sorted(links)
    assert all(not both_ways(a) & both_ways(b) for a, b in itertools.combinations(real, 2))
    total = len(both_ways(torch.cat(real, 1))) // 2
    assert [len(both_ways(pairs)) // 2 for pairs in real[1:]] == [round(0.2 * total), round(0.3 * total)]

    assert [pairs.shape[1] for pairs in false] == [0, real[1].shape[1], real[2].shape[1]]
    drawn = listed(torch.cat(false, 1))
    assert len(set(drawn)) == len(drawn) and all(u < v if undirected else u != v for u, v in drawn)
    assert not set(drawn) & (both_ways(full) if undirected else set(listed(full)))

    held_out = both_ways(torch.cat(real[1:], 1))
    for part in split:
        assert sorted(part.row) == [row for row, pair in enumerate(listed(full)) if pair not in held_out]
        assert part.graph.is_sorted and part.ends.T.equal(part.graph.edge_index)
        assert part.x is data.x and part.node_ids == data.node_ids and part.name == "m"
        assert (part.pairs.dtype, part.labels.dtype) == (torch.int64, torch.float32)
    assert list(data.globals) == ["name"]


def test_a_link_split_follows_its_seed():
    graph = messy(True).graph
    first, again, other = (split_links(graph, seed=seed).test.pairs for seed in (1, 1, 2))
    assert first.equal(again) and not first.equal(other)


def test_in_a_bipartite_graph_equal_positions_are_a_link():
    graph = Graph(torch.arange(6).expand(2, 6), (6, 6))
    train, val, test = split_links(graph, val=0, test=2)
    assert train.graph.is_bipartite and train.graph.edge_index.equal(train.pairs)
    assert train.pairs.shape == (2, 4) and val.pairs.shape == (2, 0)
    assert (test.pairs[0] == test.pairs[1]).tolist() == [True, True, False, False]


@pytest.mark.parametrize("size", [1, 2, 5, 6, (3, 4), (4, 4)])
@pytest.mark.parametrize("undirected", [False, True])
@pytest.mark.parametrize("edges", [0, 4, 30])
def test_asking_for_all_gives_exactly_the_complement(size, undirected, edges):
    is_pair = isinstance(size, tuple)
    sizes = size if is_pair else (size, size)
    pairs = torch.stack([torch.randint(side, (edges,)) for side in sizes])
    graph = Graph(pairs, size)
    if is_pair and undirected:
        with pytest.raises(InputError, match="bipartite"):
            negative_edges(graph, 1, undirected=True)
        return
    every = itertools.product(*map(range, sizes))
    free = {(u, v) for u, v in every if is_pair or (u < v if undirected else u != v)}
    free -= both_ways(pairs) if undirected else set(listed(pairs))
    assert sorted(listed(negative_edges(graph, len(free), undirected=undirected))) == sorted(free)
    with pytest.raises(InputError, match=f"only {len(free)} pairs"):
        negative_edges(graph, len(free) + 1, undirected=undirected)


@pytest.mark.parametrize(("undirected", "count", "free"), [(False, 3, 27), (True, 2, 12), (True, 8, 12)])
def test_negatives_are_uniform_in_every_column(undirected, count, free):
    graph = Graph([[0, 1, 5], [1, 4, 2]], 6)
    draws = [listed(negative_edges(graph, count, undirected=undirected)) for _ in range(1000)]
    assert all(len(set(draw)) == count for draw in draws)
    for column in (0, -1):
        seen = collections.Counter(draw[column] for draw in draws)
        chi_square = sum((n - 1000 / free) ** 2 for n in seen.values()) * free / 1000
        assert len(seen) == free and chi_square < 3 * free


@pytest.mark.parametrize("size", [10**6, 3 * 10**9, 4 * 10**9, 2**61])
@pytest.mark.parametrize("undirected", [False, True])
def test_huge_node_counts(size, undirected):
    drawn = negative_edges(Graph([[0], [size - 1]], size), 200, undirected=undirected, seed=0)
    assert len(set(listed(drawn))) == 200 and drawn.min() >= 0 and 0.9 * size < drawn.max() < size
    # With those as its edges, the same seed must find others.
    graph = Graph(drawn, size)
    assert not set(listed(negative_edges(graph, 200, undirected=undirected, seed=0))) & set(listed(drawn))
    test = split_links(graph, undirected=undirected).test
    assert len(set(listed(test.pairs)) & set(listed(drawn))) == 20


def test_negatives_follow_torchs_generator_unless_seeded():
    graph = messy(False).graph
    torch.manual_seed(5)
    first, second = negative_edges(graph, 9), negative_edges(graph, 9)
    torch.manual_seed(5)
    assert negative_edges(graph, 9, seed=1).equal(negative_edges(graph, 9, seed=1))
    assert negative_edges(graph, 9).equal(first) and not first.equal(second)


def test_sampling_does_not_keep_a_graph_alive():
    graph = Graph([[0], [1]], 3)
    negative_edges(graph, 1)
    alive = weakref.ref(graph)
    del graph
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: split_links(Graph(torch.ones(5, 5).nonzero().T, 5)), "need 2 negatives, but only 0"),
        (lambda: split_links(Graph([[0, 1], [0, 1]], 2)), "there are 0 linked pairs"),
        (lambda: split_links(Batch([messy(True)])), "takes one graph"),
        (lambda: split_links(Graph([[0], [0]], (2, 2)), undirected=True), "bipartite"),
        (lambda: negative_edges(Batch([messy(True)]), 1), "takes one graph"),
        (lambda: negative_edges(torch.tensor([[0], [1]]), 1), r"Graph\(edge_index, num_nodes\)"),
        (lambda: negative_edges(Graph([[0], [1]], 3), -1), "count is -1"),
        (lambda: negative_edges(Graph([[0], [1]], 10**9), 10**15), "at most"),
        (lambda: negative_edges(Graph([[0], [1]], 3).to("meta"), 1), "meta device"),
    ],
)
def test_errors(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_structural_features_of_two_sides_count_each_link_both_ways():
    users, items = structural(Graph([[0, 0, 1], [0, 1, 1]], (3, 2)))
    one, two = math.log(2), math.log(3)
    expected = [[1, two, two, (one + two) / 2], [1, one, one, two], [1, 0, 0, 0]]
    torch.testing.assert_close(users, torch.tensor(expected))
    torch.testing.assert_close(items, torch.tensor([expected[1], expected[0]]))
