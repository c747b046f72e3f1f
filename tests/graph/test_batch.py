import copy
import pickle

import networkx
import numpy
import pytest
import scipy.sparse
import torch
from torch import tensor

import gnnkit as gk
from gnnkit import layers


def graph(nodes, edges, label=0, ids=None):
    pairs = torch.randint(max(nodes, 1), (2, edges))
    pairs = pairs[:, pairs[1].argsort()]
    fields = {"x": torch.randn(nodes, 3), "name": [f"n{i}" for i in range(nodes)]}
    whole = {"class_index": tensor(label), "title": f"graph {label}"}
    return gk.Data(gk.Graph(pairs, nodes), fields, {"edge_index_copy": pairs.T}, whole, ids)


def assert_same(a, b):
    assert torch.equal(a.graph.edge_index, b.graph.edge_index) and repr(a.graph) == repr(b.graph)
    for level in ("nodes", "edges", "globals"):
        assert getattr(a, level).keys() == getattr(b, level).keys()
        for name, value in getattr(a, level).items():
            other = getattr(b, level)[name]
            if isinstance(value, (list, str)):
                assert value == other
            else:
                torch.testing.assert_close(value, other, atol=0, rtol=0)


@pytest.fixture
def graphs(_same_start):
    return [graph(*sizes, label) for label, sizes in enumerate([(2, 3), (0, 0), (4, 4), (3, 0), (0, 0)])]


def test_a_batch_is_a_sorted_disjoint_union_that_shifts_no_field(graphs):
    batch = gk.Batch(graphs)
    assert (len(batch), batch.num_graphs, batch.graph.num_nodes, batch.graph.is_sorted) == (5, 5, 9, True)
    assert batch.batch.tolist() == [0, 0, 2, 2, 2, 2, 3, 3, 3] and batch.ptr.tolist() == [0, 2, 2, 6, 9, 9]
    assert batch.class_index.tolist() == [0, 1, 2, 3, 4]
    assert torch.equal(batch.edge_index_copy[3:], graphs[2].edge_index_copy)
    assert torch.equal(batch.graph.edge_index[:, 3:], graphs[2].graph.edge_index + 2)


def test_an_empty_last_graph_is_pooled_too():
    batch = gk.Batch([graph(2, 1), graph(0, 0)])
    assert layers.global_add_pool(batch.x, batch.batch, batch.num_graphs).shape == (2, 3)


def test_every_graph_comes_back(graphs):
    batch = gk.Batch(graphs)
    for copied in (batch, pickle.loads(pickle.dumps(batch)), copy.deepcopy(batch), batch.to("cpu")):
        for found, expected in zip(copied.unbatch(), graphs, strict=True):
            assert_same(found, expected)
            assert type(found) is gk.Data and found.node_ids == expected.node_ids


@pytest.mark.parametrize(
    ("which", "positions"),
    [
        ([2, 0, 2], [2, 0, 2]),
        (slice(None, None, -2), [4, 2, 0]),
        (tensor([-2, 1]), [3, 1]),
        (torch.arange(5) > 1, [2, 3, 4]),
    ],
    ids=str,
)
def test_a_selection_is_the_batch_of_those_graphs(graphs, which, positions):
    chosen, expected = gk.Batch(graphs, {"classes": "abcde"})[which], gk.Batch([graphs[i] for i in positions])
    assert_same(chosen, expected)
    assert torch.equal(chosen.ptr, expected.ptr) and chosen.classes == "abcde"
    assert len(chosen[[]]) == 0


def test_ids_sparse_features_and_plain_numbers():
    parts = [
        gk.Data(
            gk.Graph([[0], [1]], 2),
            {"x": torch.eye(2).to_sparse_csr()},
            None,
            {"y": y, "r": torch.ones(y)},
            ids,
        )
        for y, ids in ((1, ["007", "Zoë"]), (2, None))
    ]
    batch = gk.Batch(parts)
    assert batch.y.tolist() == [1, 2] and [len(row) for row in batch.r] == [1, 2]
    assert [part.node_ids for part in batch] == [["007", "Zoë"], [0, 1]]
    assert torch.equal(batch[1].x.to_dense(), torch.eye(2))


def test_bipartite_graphs():
    parts = [
        gk.Data(gk.Graph([[m - 1], [n - 1]], (m, n)), {"x": (torch.randn(m, 2), None)})
        for m, n in ((2, 3), (4, 1))
    ]
    batch = gk.Batch(parts)
    assert batch.graph.edge_index.tolist() == [[1, 5], [2, 3]]
    assert [side.tolist() for side in batch.batch] == [[0, 0, 1, 1, 1, 1], [0, 0, 0, 1]]
    assert_same(batch[1], parts[1])


def test_pinning_reaches_the_tensors_in_pairs_and_lists(monkeypatch):
    monkeypatch.setattr(torch.Tensor, "pin_memory", torch.neg)  # pinning needs a GPU
    graph, x = gk.Graph([[0], [0]], (1, 2)), torch.ones(1)
    parts = [gk.Data(graph, {"x": (x, None)}, {"w": x}, {"ragged": torch.ones(n)}) for n in (1, 2)]
    batch = gk.Batch(parts).pin_memory()
    assert [field.tolist() for field in (batch.x[0], batch.w, batch.ragged[1])] == [[-1, -1]] * 3
    typed = gk.Batch([gk.HeteroData({}, {"user": {"x": x}}, globals={"y": 1})]).pin_memory()
    assert (typed["user"].x.item(), typed.y.item()) == (-1, -1)


def test_from_union(graphs):
    batch = gk.Batch(graphs)
    union = gk.Data(batch.graph, batch.nodes, batch.edges, batch.globals)
    assert_same(gk.Batch.from_union(union, [2, 0, 4, 3, 0])[2], graphs[2])
    for pairs, problem in (([[0], [1]], "joins graphs"), ([[1, 0], [1, 0]], "graph by graph")):
        with pytest.raises(ValueError, match=problem):
            gk.Batch.from_union(gk.Data(gk.Graph(pairs, 2)), [1, 1])
    with pytest.raises(ValueError, match="add up to 3"):
        gk.Batch.from_union(union, [1, 2])


def test_errors_name_the_graph_and_the_field(graphs):
    batch = gk.Batch(graphs)
    graphs[2].x = torch.ones(4, 5)
    with pytest.raises(ValueError, match=r"nodes\['x'\].*graph 0.*\[4, 5\] in graph 2"):
        gk.Batch(graphs)
    del graphs[3].nodes["name"]
    with pytest.raises(ValueError, match=r"graph 3 has nodes\['name'\]"):
        gk.Batch(graphs)
    with pytest.raises(IndexError, match="no graph 5"):
        batch[5]
    with pytest.raises(TypeError, match=r"batch\.x"):
        batch["x"]
    with pytest.raises(ValueError, match="has 2 rows, but the batch has 5 graphs"):
        batch.globals["y"] = torch.ones(2)


@pytest.mark.parametrize("is_sorted", [True, False])
def test_a_selection_has_the_layouts_of_a_new_graph(is_sorted):
    parts = [graph(n, 3 * n) for n in (5, 0, 7, 1, 4)]
    parts = parts if is_sorted else [gk.Data(part.graph.reverse(), part.nodes) for part in parts]
    chosen = gk.Batch(parts)[[4, 1, 2, 3, 2]]
    results, weight = [], torch.rand(chosen.graph.num_edges, requires_grad=True)
    for structure in (chosen.graph, gk.Graph(chosen.graph.edge_index, len(chosen.x))):
        torch.manual_seed(1)
        x = chosen.x.clone().requires_grad_()
        out = layers.GCNConv(3, 3)(x, structure, weight) + gk.propagate(
            structure, gk.fn.src_mul_edge, src=x, edge=weight
        )
        results.append([out, *torch.autograd.grad(out.square().sum(), (x, weight))])
    assert all(map(torch.equal, *results))


def test_numpy_globals_tensor_ids_and_info():
    parts = [
        gk.Data(gk.Graph([[], []], 1), globals={"y": numpy.array([n, 2])}, node_ids=tensor([n]))
        for n in (5, 6)
    ]
    batch = gk.Batch(parts, {"classes": "ab"})
    batch.classes = "cd"
    assert (batch.y.tolist(), batch.node_ids, batch.info) == ([[5, 2], [6, 2]], [5, 6], {"classes": "cd"})
    with pytest.raises(TypeError, match="a mask"):
        batch[tensor([1, 0], dtype=torch.uint8)]
    with pytest.raises(ValueError, match="needs another name"):
        gk.Batch([gk.Data(parts[0].graph, {"batch": torch.ones(1)})])


def test_a_converter_of_one_graph_says_how_to_make_a_batch():
    with pytest.raises(gk.InputError, match="call it on Data"):
        gk.Batch.from_networkx(networkx.path_graph(2))
    with pytest.raises(gk.InputError, match="call it on Data"):
        gk.Batch.from_scipy(scipy.sparse.eye(2))


def with_globals(*values):
    return gk.Batch([gk.Data(gk.Graph([[], []], 1), globals={"t": value}) for value in values]).t


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1700000001.0, 1700000002.0], torch.float64),
        ([1.7e12, 1.8e12], torch.float64),
        ([1234567.89, 0.5], torch.float64),
        ([1e-60, 1e60], torch.float64),
        ([2**24 + 1, 0.5], torch.float64),
        ([numpy.float64(0.5), 0.0], torch.float64),
        ([0.1, numpy.float64(0.5)], torch.float64),
        ([numpy.float32(0.5), 1700000001.0], torch.float64),
        ([numpy.int64(1700000001), numpy.float32(0.5)], torch.float64),
        ([tensor([1700000001]), tensor([0.5])], torch.float64),
        ([numpy.int8(1), 300, True], torch.int64),
        ([numpy.uint32(2**32 - 1), -1], torch.int64),
        ([tensor(0.5), 2], torch.float32),
        ([2**60 + 1, 0.5], None),
        ([2**63, 1], None),
    ],
    ids=str,
)
def test_globals_keep_their_values(values, dtype):
    found = with_globals(*values)
    assert getattr(found, "dtype", None) is dtype
    assert (found if dtype is None else found.tolist()) == [numpy.asarray(value).tolist() for value in values]


def test_short_decimals_stay_float32():
    assert with_globals(0.1, 3, -2.75e-5, float("nan"), float("inf")).dtype is torch.float32


def weighted(*weights, **about):
    source = networkx.empty_graph(3, networkx.DiGraph)
    source.add_edges_from((0, i, {} if w is None else {"weight": w}) for i, w in enumerate(weights))
    source.graph.update(about)
    return gk.Data.from_networkx(source)


@pytest.mark.parametrize(
    "weights",
    [[[], [2.0]], [[2.0], []], [[2], [1.5]], [[True], [], [3]], [[2**24 + 1], [1.5]], [[0.1], [None, 2]]],
    ids=str,
)
def test_networkx_graphs_are_batched_whatever_their_weights(weights):
    batch = gk.Batch([weighted(*own) for own in weights])
    found = batch.weight if isinstance(batch.weight, list) else batch.weight.tolist()
    assert found == [weight for own in weights for weight in own]


def test_a_graph_may_lack_only_fields_with_no_rows_or_a_title():
    named = gk.Data.from_networkx(networkx.karate_club_graph())
    batch = gk.Batch([gk.Data.from_networkx(networkx.Graph()), named])
    assert (batch.club, batch.name) == (named.club, [None, named.name])
    for other, field in ((weighted(None), r"edges\['weight"), (weighted(y=1), r"globals\['y")):
        with pytest.raises(gk.InputError, match=f"only one of graph 0 and graph 1 has {field}"):
            gk.Batch([weighted(1), other])


@pytest.mark.parametrize("value", [1 / 3, 5 / 7, 0.1 + 0.2, -40000.123456789, 2e6])
def test_ordinary_fractions_stay_float32(value):
    assert with_globals(value).equal(tensor([value])) and with_globals(value, 0.5).dtype is torch.float32


@pytest.mark.parametrize("value", [1700000000.0, 1700000001.0, 1700000002.0])
def test_a_time_is_exact_alone(value):
    assert with_globals(value).dtype is torch.float64 and with_globals(value).item() == value
