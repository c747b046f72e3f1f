import collections
import gc
import itertools
import pickle
import re
import threading
import weakref

import pytest
import scipy.stats
import torch

import gnnkit as gk
from gnnkit.loaders import GraphStore, LinkNeighborLoader, NeighborLoader

from .support import NODES, awkward, contents, only


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize("weights", [None, "weight"])
@pytest.mark.parametrize("fanout", [[3], [2, 4, 1], [-1, 2], [0, 3], [35, 10**12]], ids=str)
def test_blocks_hold_the_right_number_of_real_edges(fanout, weights, order, stored, tmp_path):
    data = awkward(order)
    pairs, degree, seeds = data.graph.edge_index, data.graph.in_degree(), [5, NODES - 1, 2, 5, 17, 9, 0]
    source = GraphStore.create(tmp_path / "store", data) if stored else data
    samples = list(NeighborLoader(source, seeds, fanout, 4, weights=weights))
    assert [sample.seed_ids.tolist() for sample in samples] == [seeds[:4], seeds[4:]]
    for sample in samples:
        ids, size = sample.input_ids, len(sample.seed_ids)
        assert torch.equal(ids[:size], sample.seed_ids)
        assert len(ids.unique()) == len(ids) - size + len(sample.seed_ids.unique())
        for block, edge_ids, count in zip(sample.blocks[::-1], sample.edge_ids[::-1], fanout, strict=True):
            assert block.is_block and block.is_sorted and not block.is_bipartite and block.num_dst == size
            assert torch.equal(ids[block.edge_index], pairs[:, edge_ids])
            assert block.edge_index[1].diff().ge(0).all()
            whole = degree[ids[:size]]
            assert torch.equal(block.in_degree(), whole if count < 0 else whole.clamp(max=count))
            assert len(set(zip(block.edge_index[1].tolist(), edge_ids.tolist(), strict=True))) == len(
                edge_ids
            )
            assert block.out_degree()[size:].gt(0).all()
            size = block.num_src
        assert size == len(ids)
        assert torch.equal(sample.x, data.x[ids]) and torch.equal(sample.y, data.y[sample.seed_ids])
        for rows, edge_ids in zip(sample.edges["attr"], sample.edge_ids, strict=True):
            assert torch.equal(rows, data.attr[edge_ids])


def draws(degree, fanout, weights=None, copies=6000):
    """The neighbours that each of many identical nodes draws."""
    pairs = torch.stack([torch.arange(degree).repeat(copies), torch.arange(copies).repeat_interleave(degree)])
    pairs[1] += degree
    weights = None if weights is None else torch.tensor(weights, dtype=torch.float64).repeat(copies)
    seeds = torch.arange(copies) + degree
    sample = only(NeighborLoader(gk.Graph(pairs, degree + copies), seeds, [fanout], copies, weights=weights))
    return sample.input_ids[sample.blocks[0].edge_index[0]].view(copies, -1)


def fits(counts, shares):
    total = sum(counts)
    return scipy.stats.chisquare(counts, [share * total / sum(shares) for share in shares]).pvalue > 1e-3


@pytest.mark.parametrize(
    "weights", [None, [1] * 6, [1, 2, 0, 8, 0.5, 3], [1e-200, 3e-200, 2e-200, 0, 0, 5e-200]]
)
@pytest.mark.parametrize("fanout", [1, 2, 3])
def test_every_subset_has_the_chance_of_successive_draws(fanout, weights):
    shares, expected = weights or [1] * 6, collections.Counter()
    for order in itertools.permutations([i for i in range(6) if shares[i]], fanout):
        chance, left = 1.0, sum(shares)
        for i in order:
            chance, left = chance * shares[i] / left, left - shares[i]
        expected[frozenset(order)] += chance
    found = collections.Counter(map(frozenset, draws(6, fanout, weights).tolist()))
    assert set(found) <= set(expected)
    assert fits([found[subset] for subset in expected], list(expected.values()))


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("degree", "fanout"), [(400, 40), (60, 40)])
def test_wide_draws_are_uniform(degree, fanout, weighted):
    drawn = draws(degree, fanout, [2.0] * degree if weighted else None, copies=2000)
    assert drawn.sort(1).values.diff().gt(0).all()
    share = fanout / degree
    gaps = (drawn.flatten().bincount(minlength=degree) - 2000 * share) / (2000 * share * (1 - share)) ** 0.5
    assert 1e-3 < scipy.stats.chi2.sf(float(gaps.square().sum()), degree - 1) < 1 - 1e-3


def test_hops_and_mini_batches_draw_independently():
    graph = gk.Graph(torch.stack([torch.arange(1, 4), torch.zeros(3, dtype=torch.int64)]), 4)
    picks = torch.tensor(
        [[int(e[0]) for e in s.edge_ids] for s in NeighborLoader(graph, [0] * 900, [1, 1], 1)]
    )
    assert fits((3 * picks[:, 0] + picks[:, 1]).bincount().tolist(), [1] * 9)
    assert fits((3 * picks[::2, 0] + picks[1::2, 0]).bincount().tolist(), [1] * 9)


def test_weight_zero_is_drawn_only_by_taking_all():
    assert draws(4, 3, [0, 1, 0, 1e-300], copies=5).sort(1).values.tolist() == [[1, 3]] * 5
    assert draws(4, 3, [0] * 4, copies=5).numel() == 0
    assert draws(4, -1, [0, 1, 0, 1], copies=5).tolist() == [[0, 1, 2, 3]] * 5


@pytest.mark.parametrize("weighted", [False, True])
def test_one_seed_gives_one_result_whatever_the_threads_and_workers(weighted):
    graph = gk.Graph(torch.randint(5000, (2, 150_000)), 5000)
    options = {"shuffle": True, "seed": 3, "weights": torch.rand(150_000) if weighted else None}
    before, results = torch.get_num_threads(), []
    try:
        for threads, workers in [(1, 0), (3, 0), (2, 1), (2, 3)]:
            torch.set_num_threads(threads)
            loader = NeighborLoader(graph, None, [12, 6], 2000, num_workers=workers, **options)
            results.append([contents(sample) for sample in loader])
    finally:
        torch.set_num_threads(before)
    assert all(result == results[0] for result in results)


def test_passes_differ_and_follow_the_seed_or_torch():
    def one_pass(loader):
        return [contents(sample) for sample in loader]

    loader = NeighborLoader(awkward(), None, [2, 2], 16, shuffle=True, seed=1)
    first, second = one_pass(loader), one_pass(loader)
    loader.set_epoch(1)
    assert first != second and one_pass(loader) == second
    assert sorted(itertools.chain(*(seeds for _, seeds, *_ in first))) == list(range(NODES))
    loader = NeighborLoader(awkward(), None, [2, 2], 16, shuffle=True)
    torch.manual_seed(7)
    first, second = one_pass(loader), one_pass(loader)
    torch.manual_seed(7)
    assert first != second and one_pass(loader) == first


def test_shards_make_up_the_mini_batches_of_one_process():
    data, model = awkward(), gk.models.GCN(4, 5, 2).double()
    options = {"fanout": [2, 2], "batch_size": 13, "shuffle": True, "seed": 0}
    shards = [NeighborLoader(data, shard=(rank, 3), **options) for rank in range(3)]
    assert [len(shard) for shard in shards] == [4] * 3
    for whole, *parts in zip(NeighborLoader(data, **options), *shards, strict=True):
        assert torch.equal(torch.cat([part.seed_ids for part in parts]), whole.seed_ids)
        torch.testing.assert_close(
            torch.cat([model(p.x, p.blocks) for p in parts]), model(whole.x, whole.blocks)
        )
    assert [len(part.seed_ids) for part in parts] == [0, 0, 1]


def test_a_seed_above_every_id_in_the_edges_gets_a_block_without_edges():
    sample = only(NeighborLoader(gk.Graph(torch.tensor([[0], [1]]), 1000), [999], [5, 5]))
    assert sample.input_ids.tolist() == [999]
    assert [(block.num_src, block.num_dst, block.num_edges) for block in sample.blocks] == [(1, 1, 0)] * 2
    empty = gk.Graph(torch.empty(2, 0, dtype=torch.int64), 0)
    assert list(NeighborLoader(empty)) == list(NeighborLoader(awkward(), [])) == []


def test_seeds_may_be_a_mask_and_a_short_last_batch_may_be_dropped():
    data = awkward()
    loader = NeighborLoader(data, data.y == 1, [1], 5, drop_last=True)
    assert len(loader) == 2
    assert [sample.seed_ids.tolist() for sample in loader] == [[1, 4, 7, 10, 13], [16, 19, 22, 25, 28]]


def test_fields_of_every_kind_are_gathered():
    data, table = awkward(), torch.nn.Parameter(torch.randn(NODES, 2))
    data.nodes.update(x=table, names=list(map(str, range(NODES))), sparse=torch.eye(NODES).to_sparse_csr())
    data.nodes.update(flag=data.y == 0, strided=torch.randn(3, NODES).T)
    data.nodes["wide"] = torch.arange(NODES).to(torch.uint64)
    data.edges.update(text=list(map(str, range(data.graph.num_edges))))
    sample = only(NeighborLoader(data, [5, 2], [3, 2], num_workers=1))
    ids = sample.input_ids
    assert sample.inputs["names"] == list(map(str, ids.tolist())) and sample.seeds["names"] == ["5", "2"]
    for name in ("flag", "strided", "sparse"):
        assert torch.equal(sample.inputs[name].to_dense(), data.nodes[name].to_dense()[ids])
    assert sample.inputs["wide"].tolist() == ids.tolist()
    with torch.no_grad():
        assert len(sample.x) == len(ids)
    sample.x.sum().backward()
    assert torch.equal(table.grad[:, 0].nonzero().flatten(), ids.sort().values)
    merged = sample.subgraph()
    edge_ids = list(map(int, merged.text))
    assert torch.equal(ids[merged.graph.edge_index], data.graph.edge_index[:, edge_ids])
    assert merged.graph.is_sorted and len(set(edge_ids)) == len(edge_ids)
    assert list(merged.node_ids) == ids.tolist()


def test_editing_the_ids_changes_nothing():
    data, seeds = awkward(), torch.tensor([5, 2])
    loader = NeighborLoader(data, seeds, [3])
    seeds.fill_(10**9)
    sample = only(loader)
    expected = data.x[sample.input_ids], data.y[[5, 2]], data.weight[sample.edge_ids[0]]
    for ids in (sample.input_ids, sample.seed_ids, sample.edge_ids[0]):
        ids.fill_(10**9)
    torch.testing.assert_close((sample.x, sample.y, sample.edges["weight"][0]), expected)


def test_loaders_and_samples_pickle(tmp_path):
    data, model = awkward(), gk.models.GCN(4, 5, 2).double()
    for source in (data, GraphStore.create(tmp_path / "store", data)):
        loader = NeighborLoader(source, [5, 2], [2, 2], seed=0)
        twin, sample = pickle.loads(pickle.dumps(loader)), only(loader)
        copy = pickle.loads(pickle.dumps(sample))
        assert contents(only(twin)) == contents(copy) == contents(sample)
        torch.testing.assert_close(*(model(s.x, s.blocks, s.edges["weight"]) for s in (copy, sample)))


def test_a_sample_moves_to_a_device():
    sample = only(NeighborLoader(awkward(), [5, 2], [2, 2])).to("meta")
    tensors = sample.x, sample.y, sample.input_ids, *sample.edge_ids, *sample.edges["weight"], *sample.blocks
    assert {tensor.device.type for tensor in tensors} == {"meta"} and sample.blocks[0].is_block


def test_an_abandoned_pass_frees_its_threads_and_its_graph():
    data = awkward()
    graph, before = weakref.ref(data.graph), set(threading.enumerate())
    samples = iter(NeighborLoader(data, None, [2], 1, num_workers=2))
    next(samples)
    workers = set(threading.enumerate()) - before
    del samples, data
    for worker in workers:
        worker.join(30)
    gc.collect()
    assert workers and not any(worker.is_alive() for worker in workers) and graph() is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": torch.zeros(2, 3, dtype=torch.int64)}, r"Graph\(edge_index, num_nodes\)"),
        ({"data": gk.Graph([[0], [1]], (2, 2))}, "seeds does not name a node type"),
        ({"seeds": [0, NODES]}, r"seeds\[1\] is 40, which is out of range"),
        ({"seeds": [-1]}, r"seeds\[0\] is -1"),
        ({"seeds": [0.5]}, "expected integers"),
        ({"seeds": [[1]]}, r"seeds has shape \[1, 1\]"),
        ({"seeds": [True, False]}, "a mask of 40 nodes"),
        ({"seeds": torch.ones(NODES, dtype=torch.uint8)}, "may be a mask or ids"),
        ({"fanout": 5}, "a number for each layer"),
        ({"fanout": []}, "a number for each layer"),
        ({"fanout": [3, -2]}, r"fanout\[1\] is -2"),
        ({"fanout": [0.5]}, r"fanout\[0\] is 0.5"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"weights": "cost"}, "the edge fields are"),
        ({"weights": "attr"}, "a number for each of 134 edges"),
        ({"weights": torch.ones(134).index_fill(0, torch.tensor(7), -1)}, r"weights\[7\] is -1"),
        ({"weights": torch.ones(134).index_fill(0, torch.tensor(9), torch.nan)}, r"weights\[9\] is nan"),
        ({"shard": (0, 2)}, "shard needs a seed"),
        ({"shard": (2, 2), "seed": 0}, "the rank must be below"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(gk.InputError, match=message):
        NeighborLoader(**{"data": awkward(), "fanout": [2], **options})


@pytest.mark.parametrize(("loader", "items"), [(NeighborLoader, "source"), (LinkNeighborLoader, None)])
def test_a_bipartite_graph_takes_one_weight_for_each_of_its_own_edges(loader, items):
    edges = torch.stack([torch.randint(size, (60,)) for size in (12, 7)])
    data = gk.Data(gk.Graph(edges, (12, 7)), edges={"weight": torch.arange(60.0) % 3})
    named, given = (list(loader(data, items, [2, 2], 5, weights=w, seed=0)) for w in ("weight", data.weight))
    assert list(map(contents, named)) == list(map(contents, given))
    assert all(rows.all() for sample in given for rows in sample.edges["weight"])


def test_pygs_habits_get_a_pointer():
    with pytest.raises(gk.InputError, match="where PyG has the fan-out"):
        NeighborLoader(awkward(), [15, 10, 5])
    sample = only(NeighborLoader(awkward().graph))
    assert not hasattr(sample, "y")
    with pytest.raises(AttributeError, match=r"use subgraph\(\)"):
        _ = sample.edge_index
    sample = only(NeighborLoader(awkward()))
    for name, hint in [("weight", "sample.edges['weight']"), ("edge_label_index", "sample.pairs")]:
        with pytest.raises(AttributeError, match=re.escape(hint)):
            getattr(sample, name)
