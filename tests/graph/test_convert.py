import networkx
import numpy
import pytest
import torch

import gnnkit as gk
from gnnkit.base.errors import InputError

CYCLE = gk.Graph([[0, 1, 2], [1, 2, 0]], 3)


@pytest.fixture
def pyg():
    return pytest.importorskip("torch_geometric.data")


def assert_same(found, expected):
    assert torch.equal(found.graph.edge_index, expected.graph.edge_index)
    assert (type(found), list(found.node_ids)) == (type(expected), list(expected.node_ids))
    for level in ("nodes", "edges", "globals"):
        assert getattr(found, level).keys() == getattr(expected, level).keys()
        for name, value in getattr(expected, level).items():
            other = getattr(found, level)[name]
            assert torch.equal(other, value) if torch.is_tensor(value) else other == value


@pytest.mark.parametrize(
    "kind", [networkx.Graph, networkx.DiGraph, networkx.MultiGraph, networkx.MultiDiGraph]
)
def test_a_networkx_round_trip_keeps_ids_and_attributes(kind):
    source = kind([(2, 0), (0, 1)], name="toy")
    source.add_edges_from([(2, 0, {"w": 0.1}), (1, 1, {"key": "loop"}), ("007", (1, 2))])
    for place, fields in enumerate(source.nodes.values()):
        fields.update(x=[place, 0.3], time=1_700_000_000.5 + place, big=2**63 - place, odd=place % 2 == 1)
    source.nodes[0]["kind"] = "b"
    data = gk.Data.from_networkx(source)
    assert (data.node_ids, data.x.dtype) == ([2, 0, 1, "007", (1, 2)], torch.float32)
    back = data.to_networkx(directed=source.is_directed())
    assert (type(back), list(back)) == (kind, list(source))
    assert networkx.utils.graphs_equal(back, source)


def test_networkx_never_merges_what_differs():
    with pytest.raises(InputError, match="the edge 'a' -> 'b' has no reverse"):
        gk.Data(CYCLE, node_ids="abc").to_networkx(directed=False)
    both_ways = gk.Graph([[0, 1], [1, 0]], 2)
    with pytest.raises(InputError, match="with the same fields"):
        gk.Data(both_ways, edges={"w": torch.arange(2)}).to_networkx(directed=False)
    assert (
        gk.Data(both_ways, edges={"w": torch.full((2,), torch.nan)}).to_networkx(directed=False).size() == 1
    )
    with pytest.raises(InputError, match="node_ids repeats 'a'"):
        gk.Data(CYCLE, node_ids="aba").to_networkx()


def test_the_two_sides_of_a_bipartite_graph_stay_apart():
    x = torch.ones(1, dtype=torch.bfloat16, requires_grad=True)
    found = gk.Data(gk.Graph([[0], [0]], (1, 2)), {"x": (x, None)}).to_networkx()
    assert dict(found.nodes) == {("src", 0): {"x": 1}, ("dst", 0): {}, ("dst", 1): {}}
    assert list(found.edges) == [(("src", 0), ("dst", 0))]


def test_a_scipy_round_trip_keeps_order_and_repeats():
    weight = torch.tensor([1.0, 0, 3])
    data = gk.Data(gk.Graph([[1, 0, 1], [2, 0, 2]], 4), None, {"weight": weight}, node_ids=list("abcd"))
    matrix = data.to_scipy()
    assert_same(gk.Data.from_scipy(matrix, node_ids=data.node_ids), data)
    assert (matrix.toarray()[1, 2], data.to_scipy(None).toarray()[1, 2]) == (4, 2)
    matrix.data[:] = 9
    assert weight.tolist() == [1, 0, 3]
    assert gk.Data(gk.Graph([[0], [2]], (1, 3))).to_scipy().toarray().tolist() == [[0, 0, 1]]
    with pytest.raises(InputError, match="weight is 'wieght'"):
        data.to_scipy("wieght")
    with pytest.raises(InputError, match="one number per edge"):
        gk.Data(CYCLE, None, {"weight": torch.ones(3, 2)}).to_scipy()


def test_a_pyg_round_trip_keeps_levels_when_nodes_equal_edges(pyg):
    nodes, edges = (
        {"x": torch.rand(3, 2), "y": torch.arange(3)},
        {"weight": torch.rand(3), "kind": list("uvw")},
    )
    data = gk.Data(CYCLE, nodes, edges, {"classes": list("pqr"), "u": torch.rand(3)}, ["007", "NA", "Zoë"])
    converted = data.to_pyg()
    assert converted.validate() and converted.u.shape == (1, 3)
    assert_same(gk.Data.from_pyg(converted.clone()), data)


def test_a_pyg_field_that_fits_two_levels_must_be_declared(pyg):
    source = pyg.Data(torch.ones(3, 1), CYCLE.edge_index, torch.ones(3), y=torch.tensor([7]), w=torch.ones(3))
    with pytest.raises(InputError, match=r"'w' has 3 rows, which fits nodes and edges.*levels=\{'w'"):
        gk.Data.from_pyg(source)
    data = gk.Data.from_pyg(source, {"w": "edges"})
    assert (list(data.nodes), list(data.edges), data.globals["y"].tolist()) == (["x"], ["edge_attr", "w"], 7)
    for levels, message in [({"w": "edge"}, "expected one of"), ({"v": "edges"}, "levels names 'v'")]:
        with pytest.raises(InputError, match=message):
            gk.Data.from_pyg(source, levels)


@pytest.mark.parametrize("is_collated", [False, True])
def test_several_pyg_graphs_settle_a_level_together(pyg, is_collated):
    no_edges = torch.zeros(2, 0, dtype=torch.int64)
    graphs = [
        pyg.Data(edge_index=pairs, num_nodes=nodes, y=torch.tensor([nodes]), w=torch.ones(pairs.shape[1]))
        for pairs, nodes in ((CYCLE.edge_index, 3), (no_edges, 1))
    ]
    batch = gk.Data.from_pyg(pyg.Batch.from_data_list(graphs) if is_collated else graphs)
    assert (batch.ptr.tolist(), batch.globals["y"].tolist(), list(batch.edges)) == ([0, 3, 4], [3, 1], ["w"])


def test_a_batch_goes_to_pyg_and_back(pyg):
    parts = [
        gk.Data(CYCLE, {"h": torch.rand(3)}, None, {"y": torch.rand(2)}, list(ids)) for ids in ("abc", "def")
    ]
    batch = gk.Batch(parts, {"classes": ["p"]})
    converted = batch.to_pyg()
    assert torch.equal(converted.batch, batch.batch) and torch.equal(converted.y, batch.y)
    back = gk.Data.from_pyg(converted)
    assert_same(back, batch)
    assert back.info == batch.info
    converted.late = torch.ones(6)
    with pytest.raises(InputError, match="'late' was added after batching"):
        gk.Data.from_pyg(converted)


def test_what_pyg_cannot_hold_is_refused(pyg):
    ones = numpy.ones(3)
    for data, message in [
        (gk.Data(CYCLE, {"w": ones}, {"w": ones}), r"rename edges\['w'\]"),
        (gk.Data(CYCLE, {"num_nodes": ones}), "PyG cannot use it"),
        (gk.Batch([gk.Data(CYCLE, {"class_index": ones})]), "shifts it"),
        (gk.Data(gk.Graph([[0], [0]], (1, 1))), "bipartite"),
    ]:
        with pytest.raises(InputError, match=message):
            data.to_pyg()
    for source in (pyg.HeteroData(), [], None, pyg.Data(adj_t=torch.eye(2).to_sparse())):
        with pytest.raises(InputError):
            gk.Data.from_pyg(source)


@pytest.mark.parametrize(
    "values", [[1000000.01, 1000000.02], [2**60 + 1, 0.5], [0.1, numpy.float64(0.2)]], ids=str
)
def test_networkx_attributes_are_not_merged_or_narrowed(values):
    source = networkx.Graph()
    source.add_nodes_from((node, {"t": value}) for node, value in enumerate(values))
    found = gk.Data.from_networkx(source).t
    assert (found if isinstance(found, list) else found.tolist()) == values


def test_a_matrix_takes_weights_under_pygs_name():
    data = gk.Data(CYCLE, edges={"edge_weight": torch.tensor([2.0, 3, 4])})
    assert data.to_scipy().data.tolist() == [2, 3, 4]
