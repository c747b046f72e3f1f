import collections
import functools

import networkx
import pytest
import torch

from gnnkit import Batch, Data, Graph, transforms
from gnnkit.base.errors import InputError
from gnnkit.transforms import add_self_loops, coalesce, k_hop_subgraph, subgraph, to_undirected

from .test_links import listed, messy

NAN = float("nan")
EDITS = {
    "sort": transforms.sort_edges,
    "remove": transforms.remove_self_loops,
    "add": functools.partial(add_self_loops, fill=1),
    "coalesce": functools.partial(coalesce, reduce="sum"),
    "undirected": functools.partial(to_undirected, reduce="max"),
}


def weighted(size=6, edges=25):
    graph = Graph(torch.randint(max(size, 1), (2, edges)), size)
    ids = [f"n{i}" for i in range(size)]
    return Data(graph, {"x": torch.randn(size)}, {"w": torch.randn(edges)}, {"y": torch.tensor(size)}, ids)


def cycle():
    nodes = {"x": torch.tensor([1, 10, 100])}
    edges = {"weight": torch.tensor([0.5, 1.5, 2.5]), "kind": list("pqr")}
    return Data(Graph([[0, 1, 2], [1, 2, 0]], 3), nodes, edges, {"three": torch.arange(3)}, list("abc"))


def repeated(value):
    return Data(Graph([[0, 0], [1, 1]], 2), edges={"v": value})


def contents(data):
    fields = {k: torch.as_tensor(v).tolist() for k, v in {**data.nodes, **data.edges, **data.globals}.items()}
    return listed(data.graph.edge_index), list(data.node_ids), fields


@pytest.mark.parametrize("choice", [{"nodes": [1, 2]}, {"nodes": torch.arange(3) > 0}, {"ids": ["b", "c"]}])
def test_a_three_cycle_is_cut_by_level_not_by_length(choice):
    part = subgraph(cycle(), **choice)
    assert listed(part.graph.edge_index) == [(0, 1)] and part.node_ids == ["b", "c"]
    assert (part.x.tolist(), part.weight.tolist(), part.kind) == ([10, 100], [1.5], ["q"])
    assert part.three.tolist() == [0, 1, 2]


@pytest.mark.parametrize("count", [0, 1, 17, 30])
def test_a_subgraph_follows_the_order_given(count):
    data, nodes = messy(False), torch.randperm(30)[:count]
    part, inside = subgraph(data, nodes), set(nodes.tolist())
    assert sorted(part.row) == [i for i, pair in enumerate(data.ends.tolist()) if inside >= set(pair)]
    assert part.graph.is_sorted and nodes[part.graph.edge_index].equal(part.ends.T)
    assert part.x.equal(data.x[nodes]) and part.node_ids == (nodes + 100).tolist()
    assert subgraph(data.graph, nodes.tolist()).edge_index.equal(part.graph.edge_index)


def test_bipartite_graphs_keep_their_two_sides():
    data = Data(Graph([[1, 0, 1, 1], [2, 0, 1, 1]], (2, 3)), {"x": (None, torch.tensor([5, 6, 7]))})
    part = subgraph(data, (None, [2, 0]))
    assert listed(part.graph.edge_index) == [(1, 0), (0, 1)] and part.node_ids == ([0, 1], [2, 0])
    assert part.graph.is_bipartite and part.x[0] is None and part.x[1].tolist() == [7, 5]
    assert listed(coalesce(Batch([data, data]))[1].graph.edge_index) == [(0, 0), (1, 1), (1, 2)]


@pytest.mark.parametrize("direction", ["in", "out", "both"])
@pytest.mark.parametrize("hops", [0, 1, 2, 10**9])
def test_neighbourhoods_match_networkx(direction, hops):
    pairs = torch.randint(40, (2, 60))
    peer = networkx.DiGraph(listed(pairs))
    peer = {"in": peer.reverse(), "out": peer, "both": peer.to_undirected()}[direction]
    seeds = list(dict.fromkeys(pairs[:, :2].flatten().tolist()))
    distance = networkx.multi_source_dijkstra_path_length(peer, seeds, cutoff=hops)
    part = k_hop_subgraph(Data(Graph(pairs, 40)), seeds, hops, direction=direction)
    assert part.node_ids == seeds + sorted(distance.keys() - seeds, key=lambda n: (distance[n], n))
    assert part.graph.num_edges == sum(u in distance and v in distance for u, v in listed(pairs))


def test_one_node_needs_no_list():
    assert k_hop_subgraph(cycle(), 1).node_ids == k_hop_subgraph(cycle(), ids="b").node_ids == ["b", "a"]


@pytest.mark.parametrize("how", ["sum", "mean", "min", "max", "first"])
@pytest.mark.parametrize("merge", [coalesce, to_undirected])
def test_merged_fields_and_their_gradients(merge, how):
    data, groups = weighted(), collections.defaultdict(list)
    for pair, value in zip(listed(data.graph.edge_index), data.w.requires_grad_(), strict=True):
        for key in {pair, pair[::-1]} if merge is to_undirected else {pair}:
            groups[key].append(value)
    order = sorted(groups, key=lambda pair: pair[::-1])
    rule = (lambda rows: rows[0]) if how == "first" else getattr(torch, how)
    expected, found = torch.stack([rule(torch.stack(groups[pair])) for pair in order]), merge(data, how)
    assert listed(found.graph.edge_index) == order
    torch.testing.assert_close(found.w, expected)
    torch.testing.assert_close(*(torch.autograd.grad(w.sum(), data.w) for w in (found.w, expected)))


@pytest.mark.parametrize(
    ("value", "how", "expected"),
    [
        (torch.tensor([200, 200], dtype=torch.uint8), "sum", torch.tensor([400])),
        (torch.tensor([1, 2]), "mean", torch.tensor([1.5])),
        (torch.tensor([False, True]), "max", torch.tensor([True])),
        (torch.tensor([[1.0, -3], [NAN, -2]]), "max", torch.tensor([[NAN, -2]])),
        (torch.tensor([6e4, 6e4]).half(), "mean", torch.tensor([6e4]).half()),
        (torch.tensor([NAN, NAN]), None, torch.tensor([NAN])),
        ([torch.ones(2), torch.ones(2)], None, [torch.ones(2)]),
    ],
)
def test_merging_loses_nothing_to_the_dtype(value, how, expected):
    torch.testing.assert_close(coalesce(repeated(value), how).v, expected, equal_nan=True)


def test_fields_that_agree_need_no_reduction():
    once = to_undirected(cycle())
    twice = to_undirected(once, {"weight": "sum"})
    assert once.kind == twice.kind == list("prpqrq") and twice.weight.equal(2 * once.weight)


def test_self_loops():
    data = Data(Graph([[1, 0], [1, 2]], 3), edges={"w": torch.full((2, 2), 5.0).double(), "s": ["a", "b"]})
    looped = add_self_loops(data, {"w": [0.1, 2], "s": None})
    assert listed(looped.graph.edge_index) == [(0, 0), (1, 1), (0, 2), (2, 2)]
    assert looped.w.tolist() == [[0.1, 2], [5, 5], [5, 5], [0.1, 2]] and looped.s == [None, "a", "b", None]
    assert transforms.remove_self_loops(looped).s == ["b"]


def test_sorting_is_stable():
    data = messy(False)
    assert transforms.sort_edges(data).row == sorted(data.row, key=lambda row: int(data.ends[row, 1]))


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_each_kind_comes_back_as_itself_and_the_input_is_untouched(edit):
    graphs = [weighted(), weighted(0, 0), weighted(3, 3), weighted(2, 0)]
    batch = Batch(graphs, {"name": "set"})
    before, result = contents(batch), edit(batch)
    assert [contents(part) for part in result] == [contents(edit(part)) for part in graphs]
    assert result.graph.is_sorted and result.name == "set" and result.node_ids == batch.node_ids
    assert edit(batch.graph).edge_index.equal(result.graph.edge_index)
    result.nodes["new"] = result.x
    assert contents(batch) == before


def test_a_subgraph_of_a_batch_keeps_emptied_graphs():
    graphs = [weighted(), weighted(0, 0), weighted(3, 9), weighted(2, 2)]
    parts = subgraph(Batch(graphs), [4, 1, 8, 6])
    expected = map(subgraph, graphs, ([4, 1], [], [2, 0], []))
    assert [contents(part) for part in parts] == [contents(part) for part in expected]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: subgraph(cycle()), "either nodes"),
        (lambda: subgraph(cycle(), [0, 3]), "holds 3.*pass ids="),
        (lambda: subgraph(cycle(), [-1]), "holds -1"),
        (lambda: subgraph(cycle(), torch.tensor([1, 0, 1], dtype=torch.uint8)), "1 twice"),
        (lambda: subgraph(cycle(), [True, False]), "mask of length 2"),
        (lambda: subgraph(cycle(), ["a"]), "labels as ids="),
        (lambda: subgraph(cycle(), [[0], [1, 2]]), "list of positions"),
        (lambda: subgraph(cycle(), ids=["z"]), "'z', but 0 nodes"),
        (lambda: subgraph(Batch([cycle(), cycle()]), ids=["a"]), "'a', but 2 nodes"),
        (lambda: subgraph(Batch([cycle(), cycle()]), [3, 2]), "graph by graph"),
        (lambda: subgraph(Graph([[0], [0]], (2, 2)), [0, 1]), "must be a pair"),
        (lambda: k_hop_subgraph(Batch([cycle()]), 0), "takes one graph"),
        (lambda: k_hop_subgraph(cycle(), 0, -1), "hops is -1"),
        (lambda: k_hop_subgraph(Graph([[0], [0]], (2, 2)), 0), "bipartite"),
        (lambda: to_undirected(Graph([[0], [0]], (2, 2))), "bipartite"),
        (lambda: add_self_loops(Graph([[0], [0]], (2, 2))), "bipartite"),
        (lambda: transforms.remove_self_loops(Graph([[0], [0]], (2, 2))), "bipartite"),
        (lambda: coalesce(repeated(torch.tensor([1, 2]))), r"edges\['v'\] differs.*0 -> 1"),
        (lambda: to_undirected(repeated(["a", "b"])), "differs"),
        (lambda: coalesce(repeated(["a", "b"]), "sum"), "has no sum"),
        (lambda: coalesce(cycle(), {"w": "sum"}), "names 'w'"),
        (lambda: coalesce(cycle().graph, "add"), "reduce is 'add'"),
        (lambda: add_self_loops(cycle(), {"weight": 1}), r"need a value of edges\['kind'\]"),
        (lambda: add_self_loops(repeated(torch.tensor([1, 2])), 0.5), "cannot hold"),
        (lambda: add_self_loops(repeated(torch.ones(2, 3)), [1, 2]), r"row of shape \[3\]"),
        (lambda: add_self_loops(repeated(torch.ones(2)), "mean"), "of type str"),
    ],
)
def test_errors(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_results_stay_on_the_device(backend):
    data = weighted(20, 60)
    data.nodes["y"] = torch.arange(20) % 2
    made = [edit(data) for edit in EDITS.values()]
    made += [subgraph(data, data.x > 0), k_hop_subgraph(data, 0), *transforms.split_links(data)]
    made += [transforms.split_nodes(data), transforms.split_graphs(Batch([data] * 3))]
    found = [value for d in made for level in (d.nodes, d.edges, d.globals) for value in level.values()]
    found += [transforms.negative_edges(data, 3), *(d.graph for d in made)]
    assert {value.device for value in found} == {data.x.device}
