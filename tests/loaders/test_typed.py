"""Sampling with several types of node, and with times, against a walk in plain Python."""

import pickle

import pytest
import torch

import gnnkit as gk
from gnnkit import InputError, layers, models, transforms
from gnnkit.loaders import LinkNeighborLoader, NeighborLoader

BUYS, SOLD, KNOWS = ("user", "buys", "item"), ("item", "rev_buys", "user"), ("user", "knows", "user")
SIZES = {"user": 30, "item": 20, "shop": 3}


def shop(timed=True, seed=0):
    torch.manual_seed(seed)

    def edges(key, count):
        return torch.stack([torch.randint(SIZES[kind], (count,)) for kind in key[::2]])

    graphs = {key: edges(key, n) for key, n in ((BUYS, 200), (KNOWS, 120), (("shop", "sells", "item"), 25))}
    nodes = {kind: {"x": torch.randn(size, 4)} for kind, size in SIZES.items()}
    fields = {BUYS: {"price": torch.rand(200)}, KNOWS: {}}
    nodes["user"]["y"] = torch.arange(30) % 2
    if timed:  # with many ties
        nodes["item"]["time"], fields[BUYS]["time"] = torch.randint(8, (20,)), torch.randint(10, (200,))
        fields[KNOWS]["time"] = torch.randint(10, (120,))
    return gk.HeteroData(graphs, nodes, fields).with_reverses()


def visible(data, key, node, time):
    """The edges of a type into a node, as (when it is known, its position), oldest first."""
    sources, destinations = data.graphs[key].edge_index.tolist()
    own, theirs = data.edges[key].get("time"), data.nodes[key[0]].get("time")
    known = [
        (max(-1 if own is None else int(own[e]), -1 if theirs is None else int(theirs[sources[e]])), e)
        for e, destination in enumerate(destinations)
        if destination == node
    ]
    return [e for when, e in sorted(known) if time is None or when < time]


def drawn(sample, key, row):
    return sample.edge_ids[0][key][sample.blocks[0][key].edge_index[1] == row].tolist()


@pytest.mark.parametrize(("timed", "recent"), [(False, False), (True, False), (True, True)])
@pytest.mark.parametrize("fanout", [[2, 3, 1], [-1, -1], [0, 2]])
def test_each_node_draws_from_the_edges_before_its_seed(timed, recent, fanout):
    data, seeds = shop(timed), torch.tensor([3, 7, 3, 11, 29])
    times = torch.tensor([5, 0, 9, 10, 3]) if timed else None
    (sample,) = NeighborLoader(data, ("user", seeds), fanout, seed_times=times, recent=recent)
    assert sample.seed_ids["user"].equal(seeds) and sample.y.equal(data["user"].y[seeds])
    for key, graph in data.graphs.items():
        ids, block = sample.input_ids, sample.blocks[0][key]
        ends = torch.stack([ids[kind][rows] for kind, rows in zip(key[::2], block.edge_index, strict=True)])
        assert ends.equal(graph.edge_index[:, sample.edge_ids[0][key]])
        reached = [own[key].num_dst for own in sample.blocks[::-1]]
        for row in range(block.num_dst):
            count = fanout[sum(row >= size for size in reached)]
            time = int(sample.inputs[key[2]]["seed_time"][row]) if timed else None
            could, got = visible(data, key, int(ids[key[2]][row]), time), drawn(sample, key, row)
            wanted = len(could) if count < 0 else min(count, len(could))
            assert len(set(got)) == len(got) == wanted and set(got) <= set(could)
            assert not recent or got == could[len(could) - wanted :]
        if timed:  # no edge joins two seeds' nodes, and a seed has each node once
            owners = [sample.inputs[kind]["seed_time"] for kind in key[::2]]
            assert owners[0][block.edge_index[0]].equal(owners[1][block.edge_index[1]])
            assert len({*zip(owners[0].tolist(), ids[key[0]].tolist(), strict=True)}) == len(ids[key[0]])
    for rows, ids in zip(sample.edges[BUYS]["price"], sample.edge_ids, strict=True):
        assert rows.equal(data[BUYS].price[ids[BUYS]])


@pytest.mark.parametrize("kind", ["random", "tied", "rising", "falling"])
def test_rows_of_every_length_are_put_in_order_of_time(kind):
    torch.manual_seed(0)
    owners = torch.repeat_interleave(torch.tensor([*range(70), 0, 1000]))
    owners, count = owners[torch.randperm(len(owners))], len(owners)
    times = {
        "random": torch.randperm(count),
        "tied": torch.randint(5, (count,)),
        "rising": torch.arange(count),
    }.get(kind, -torch.arange(count))
    data = gk.Data(gk.Graph(torch.stack([owners * 0, owners]), 72), None, {"time": times})
    limits = times[:72]
    (sample,) = NeighborLoader(data, fanout=[-1], seed_times=limits)
    expected = sorted(
        (owner, time, e)
        for e, (owner, time) in enumerate(zip(owners.tolist(), times.tolist(), strict=True))
        if time < limits[owner]
    )
    assert sample.edge_ids[0].tolist() == [e for *_, e in expected]


def test_draws_in_time_are_uniform():
    edges = {BUYS: torch.tensor([[*range(10)], [0] * 10])}
    data = gk.HeteroData(
        edges, None, {BUYS: {"time": torch.arange(10).flip(0)}}, num_nodes={"user": 10, "item": 1}
    )
    loader = NeighborLoader(data, ("item", [0] * 600), [2], 1, seed_times=torch.full((600,), 6), seed=0)
    counts = torch.cat([sample.input_ids["user"] for sample in loader]).bincount()
    assert not counts[:4].any() and (counts[4:] - 200).abs().max() < 45


def past(data, time):
    """The graph as it was before a time."""
    rows = {
        key: sorted(e for n in range(g.num_dst) for e in visible(data, key, n, time))
        for key, g in data.graphs.items()
    }
    return {key: gk.Graph(g.edge_index[:, rows[key]], g._size()) for key, g in data.graphs.items()}


def test_a_model_on_the_subgraph_gives_its_output_on_the_graph_as_it_was():
    data = shop()
    convs = [
        layers.HeteroConv(
            {k: layers.GCNConv(4, 4) if k[0] == k[2] else layers.GraphConv(4, 4) for k in data.graphs}
        )
        for _ in range(2)
    ]

    def model(x, graphs):
        return convs[1](convs[0](x, graphs), graphs)["user"]

    times = torch.tensor([2, 5, 9, 12])
    (sample,) = NeighborLoader(data, ("user", [4, 4, 9, 1]), [-1, -1], seed_times=times)
    part = sample.subgraph()
    expected = [model(data.x_dict, past(data, int(t)))[n] for n, t in zip([4, 4, 9, 1], times, strict=True)]
    torch.testing.assert_close(model(part.x_dict, part.graphs)[:4], torch.stack(expected))


def test_a_sum_is_scaled_to_the_edges_before_the_seed():
    data, conv = shop(), layers.GraphConv(1, 1, bias=False)
    (sample,) = NeighborLoader(data, "user", [1], seed_times=torch.full((30,), 6))
    block = sample.blocks[0][SOLD]
    out = conv((torch.ones(block.num_src, 1), torch.zeros(30, 1)), block) / conv.lin_rel.weight
    assert out.flatten().round().tolist() == [len(visible(data, SOLD, user, 6)) for user in range(30)]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("dtype", [torch.int64, torch.float32, torch.float64])
def test_one_type_of_node_in_time(weighted, dtype):
    torch.manual_seed(0)
    pairs, when, weight = (
        torch.randint(25, (2, 200)),
        (torch.randint(10, (200,)) - 5).to(dtype),
        torch.rand(200),
    )
    data = gk.Data(gk.Graph(pairs, 25), {"x": torch.randn(25, 3)}, {"at": when, "weight": weight})
    model, times = models.GCN(3, 4, 2).eval(), torch.tensor([-2, 0, 0, 4]).to(dtype)
    (sample,) = NeighborLoader(data, [1, 2, 2, 3], [-1, -1], time="at", seed_times=times)
    expected = [
        model(data.x, pairs[:, when < t], weight[when < t] if weighted else None)[n]
        for n, t in zip([1, 2, 2, 3], times, strict=True)
    ]
    out = model(sample.x, sample.blocks, sample.edges["weight"] if weighted else None)
    torch.testing.assert_close(out, torch.stack(expected))
    part = sample.subgraph()
    torch.testing.assert_close(model(part.x, part.graph, part.weight if weighted else None)[:4], out)


def test_fractions_of_whole_times_and_infinite_ones():
    data = gk.Data(gk.Graph([[1, 2, 3], [0, 0, 0]], 4), None, {"time": torch.tensor([1, 2, 3])})
    times = torch.tensor([-torch.inf, 1, 1.5, 3, torch.inf], dtype=torch.float64)
    (sample,) = NeighborLoader(data, [0] * 5, [-1], seed_times=times)
    assert sample.blocks[0].in_degree().tolist() == [0, 0, 1, 2, 3]


def test_later_rows_do_not_change_a_random_sample():
    def sampled(data):
        (sample,) = NeighborLoader(data, "user", [2, 2], seed_times=torch.full((30,), 5), seed=1)
        return [sample.input_ids[kind].tolist() for kind in SIZES], [
            g.edge_index.tolist() for g in sample.blocks[0].values()
        ]

    data = shop()
    graphs, edges = {}, {}
    for key, graph in data.graphs.items():
        graphs[key] = graph
        if "time" in data.edges[key]:
            is_early = data.edges[key]["time"] < 5
            graphs[key], edges[key] = (
                graph.edge_index[:, is_early],
                {"time": data.edges[key]["time"][is_early]},
            )
    assert sampled(data) == sampled(gk.HeteroData(graphs, data.nodes, edges))


def test_workers_shards_pickles_and_devices():
    data, options = shop(), {"seed_times": torch.arange(30) % 10, "seed": 3, "shuffle": True, "batch_size": 8}

    def ids(**more):
        loader = pickle.loads(pickle.dumps(NeighborLoader(data, "user", [2, 2], **options, **more)))
        return [sorted(sample.input_ids["item"].tolist()) for sample in loader]

    assert ids() == ids(num_workers=2)
    assert ids() == [sorted(a + b) for a, b in zip(ids(shard=(0, 2)), ids(shard=(1, 2)), strict=True)]
    sample = next(iter(NeighborLoader(data, "user", [2, 2], **options)))
    copied = pickle.loads(pickle.dumps(sample))
    assert copied.x_dict["item"].equal(sample.x_dict["item"]) and copied.blocks[0][SOLD].is_bipartite
    assert copied.subgraph().graphs[SOLD].edge_index.equal(sample.blocks[0][SOLD].edge_index)
    moved = sample.to("meta")
    assert moved.x_dict["item"].is_meta and moved.edges[BUYS]["price"][0].is_meta and moved.y.is_meta


def test_a_fanout_for_each_edge_type():
    data = shop(False)
    (sample,) = NeighborLoader(data, "user", {key: [-1 if key == KNOWS else 0] for key in data.graphs})
    assert {key: g.num_edges for key, g in sample.blocks[0].items() if g.num_edges} == {KNOWS: 120}


def test_a_bipartite_graph_is_sampled_from_its_labelled_side():
    nodes = {
        "x": (torch.ones(3, 1), torch.ones(2, 2)),
        "y": (None, torch.tensor([0, 1])),
        "time": (torch.tensor([1, 5, 2]), None),
    }
    data = gk.Data(gk.Graph([[0, 1, 2], [0, 0, 1]], (3, 2)), nodes)
    (sample,) = NeighborLoader(data, fanout=[-1])
    assert (
        sample.input_ids.tolist() == [3, 4, 0, 1, 2]
        and sample.x.shape == (5, 3)
        and sample.y.tolist() == [0, 1]
    )
    (sample,) = NeighborLoader(data, ("destination", [0]), [-1], seed_times=torch.tensor([5]))
    assert sample.input_ids.tolist() == [3, 0]
    with pytest.raises(InputError, match="destinations have none; pass seed_times"):
        NeighborLoader(data, fanout=[-1], time="time")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed_times": None}, "the seeds have none; pass seed_times=, or time=False"),
        ({"seeds": "person"}, "names the unknown type 'person'"),
        ({"seeds": ("user", [30])}, "out of range"),
        ({"seed_times": torch.zeros(2, dtype=torch.int64)}, "expected 1 numbers"),
        ({"seed_times": torch.tensor([torch.nan], dtype=torch.float64)}, "NaN in row 0"),
        ({"seed_times": torch.ones(1)}, "rounding could put a later row first"),
        ({"seeds": ("item", [0]), "seed_times": [-1]}, "seed 0 has a time before that of its item 0"),
        ({"time": "date"}, "no node or edge has the field 'date'"),
        ({"time": False}, "leave one out"),
        ({"time": False, "seed_times": None, "recent": True}, "there are no times"),
        ({"weights": "price"}, "weights is not supported on a heterogeneous graph"),
        ({"fanout": {BUYS: [1]}}, "fanout lacks"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(InputError, match=message):
        NeighborLoader(shop(), **{"seeds": ("user", [0]), "fanout": [2], "seed_times": [4], **options})


def pairs_in(sample, key, kinds=None):
    rows = sample.pairs if kinds else sample.blocks[0][key].edge_index
    return [
        *zip(*(sample.input_ids[k][r].tolist() for k, r in zip(key[::2], rows, strict=True)), strict=True)
    ]


@pytest.mark.parametrize("key", [BUYS, KNOWS])
def test_a_link_is_hidden_in_its_type_and_in_every_mirror(key):
    data = shop(False)
    mirror, reverse = (key[2], "echo", key[0]), gk.graph.reverse_of(key)
    data = gk.HeteroData({**data.graphs, mirror: data.graphs[key].edge_index.flip(0)}, data.nodes)
    links = {*map(tuple, data.graphs[key].edge_index.T.tolist())}
    for sample in LinkNeighborLoader(data, fanout=[-1, -1], batch_size=40, edge_type=key[1], negatives=1.5):
        pairs = pairs_in(sample, key, True)
        assert sample.labels.tolist() == [1] * 40 + [0] * 60 and not links & {*pairs[40:]}
        hidden = {*pairs[:40], *(pair[::-1] for pair in pairs[:40] if key == KNOWS)}
        others = {pair for pair in links - hidden if pair[1] in sample.seed_ids[key[2]]}
        assert others <= {*pairs_in(sample, key)} and not hidden & {*pairs_in(sample, key)}
        assert not hidden & {pair[::-1] for own in (mirror, reverse) for pair in pairs_in(sample, own)}


def test_links_in_time_and_their_negatives_know_only_the_past():
    data = shop()
    with pytest.raises(InputError, match="has a time before that of its item"):
        LinkNeighborLoader(data, edge_type=BUYS)
    (users, items), times = data.graphs[BUYS].edge_index, data[BUYS].time
    times.clamp_(min=data["item"].time[items])
    (sample,) = LinkNeighborLoader(data, fanout=[-1, -1], edge_type=BUYS, negatives=3, seed=0)
    when = sample.inputs["user"]["seed_time"][sample.pairs[0]]
    assert when[:200].equal(times) and when.equal(sample.inputs["item"]["seed_time"][sample.pairs[1]])
    for key in (BUYS, SOLD):
        limits = sample.inputs[key[2]]["seed_time"][sample.blocks[0][key].edge_index[1]]
        assert (sample.edges[key]["time"][0] < limits).all()
    bought = [
        times[(users == u) & (items == i)] - t
        for (u, i), t in zip(pairs_in(sample, BUYS, True), when, strict=True)
    ]
    assert all((gaps > 0).all() for gaps in bought[200:]) and any(map(len, bought[200:]))
    assert (sample.inputs["item"]["time"][sample.pairs[1, 200:]] < when[200:]).all()


def test_bipartite_links_in_time():
    data = gk.Data(gk.Graph([[0, 1, 2, 0], [0, 1, 1, 1]], (3, 3)), None, {"time": torch.arange(4)})
    (sample,) = LinkNeighborLoader(data, fanout=[-1], time="time", seed=0)
    # The first link has no earlier destination, and the source of the last has been linked to both.
    assert sample.seed_ids[sample.pairs].T.tolist() == [[0, 3], [1, 4], [2, 4], [0, 4], [1, 3], [2, 3]]


def test_a_random_split_takes_held_out_links_out_of_the_reverse_too():
    data = shop(False)
    split = transforms.split_links(data, val=0.2, test=0.2, edge_type="buys")
    held = {tuple(pair) for part in split[1:] for pair in part.pairs[:, part.labels == 1].T.tolist()}
    rest = {*map(tuple, data.graphs[BUYS].edge_index.T.tolist())} - held
    for part in split:
        assert {*map(tuple, part.graphs[BUYS].edge_index.T.tolist())} == rest and part.edge_type == BUYS
        assert part.graphs[SOLD].edge_index.flip(0).equal(part.graphs[BUYS].edge_index)
        assert part[SOLD].price.equal(part[BUYS].price) and part.graphs[KNOWS].num_edges == 120


def test_a_split_in_time_gives_each_part_only_earlier_edges():
    train, val, test = transforms.split_links(shop(), val=0.2, test=0.2, edge_type="buys")
    assert train.seed_times.max() < val.seed_times.min() <= val.seed_times.max() < test.seed_times.min()
    assert sum(int(part.labels.sum()) for part in (train, val, test)) == 200
    for part, start in ((train, val), (val, val), (test, test)):
        assert (
            max(int(times.max()) for key, times in part.time_dict.items() if key != "item")
            < start.seed_times.min()
        )
    assert 0 < (test.labels == 0).sum() <= test.labels.sum()
