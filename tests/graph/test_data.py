import pickle

import networkx
import numpy
import pytest
import torch
from scipy import sparse

import gnnkit as gk

CYCLE = gk.Graph([[0, 1, 2], [1, 2, 0]], 3)


def test_fields_have_a_declared_level():
    data = gk.Data(CYCLE, {"x": torch.ones(3, 2)}, {"weight": numpy.ones(3)}, {"y": 1})
    assert (data.x.shape, data.weight.dtype, data.y, list(data.node_ids)) == (
        (3, 2),
        torch.float64,
        1,
        [0, 1, 2],
    )
    data.x = torch.zeros(3)
    assert "nodes={x: float32[3]}, edges={weight: float64[3]}, globals={y: 1}" in repr(data)
    assert repr(pickle.loads(pickle.dumps(data))) == repr(data)
    assert data.to("meta").x.is_meta
    with pytest.raises(AttributeError, match=r"data.nodes\['z'\]"):
        data.z = torch.ones(3)
    data.nodes["weight"] = torch.ones(3)
    with pytest.raises(AttributeError, match="two levels"):
        _ = data.weight


def test_lengths_are_checked():
    with pytest.raises(ValueError, match=r"nodes\['x'\] has 2 rows, but the graph has 3 nodes"):
        gk.Data(CYCLE, {"x": torch.ones(2)})
    with pytest.raises(ValueError, match="has 4 rows"):
        gk.Data(CYCLE).edges["weight"] = torch.ones(4)
    with pytest.raises(ValueError, match="node_ids"):
        gk.Data(CYCLE, node_ids=["a"])
    with pytest.raises(TypeError, match="pass Graph"):
        gk.Data(CYCLE.edge_index)


def test_bipartite_node_fields_are_pairs():
    graph = gk.Graph([[0], [2]], (1, 3))
    assert gk.Data(graph, {"x": (torch.ones(1), None)}).to("meta").x[0].is_meta
    with pytest.raises(ValueError, match="must be a pair"):
        gk.Data(graph, {"x": torch.ones(1)})


@pytest.mark.parametrize("form", [sparse.coo_array, sparse.csr_matrix, sparse.csc_array])
def test_from_scipy_reads_rows_as_sources(form):
    data = gk.Data.from_scipy(form(numpy.array([[0, 5.0, 0], [0, 0, 7]])))
    assert (data.graph.edge_index.tolist(), data.weight.tolist()) == ([[0, 1], [1, 2]], [5, 7])
    assert data.graph.is_bipartite
    assert not gk.Data.from_scipy(form(numpy.eye(2))).graph.is_bipartite


def test_from_networkx_keeps_labels_and_attributes():
    source = networkx.Graph([(2, 0, {"w": 0.5}), (0, 1, {"w": 2.0}), (1, 1, {"w": 4.0})], name="toy")
    networkx.set_node_attributes(source, {2: "a", 0: "b"}, "kind")
    networkx.set_node_attributes(source, {2: [1, 2], 0: [3, 4], 1: [5, 6]}, "x")
    data = gk.Data.from_networkx(source)
    assert (data.node_ids, data.kind, data.name) == ([2, 0, 1], ["a", "b", None], "toy")
    assert data.x.tolist() == [[1, 2], [3, 4], [5, 6]]
    found = zip(*data.graph.edge_index.tolist(), data.w.tolist(), strict=True)
    labelled = sorted((data.node_ids[u], data.node_ids[v], w) for u, v, w in found)
    assert labelled == [(0, 1, 2), (0, 2, 0.5), (1, 0, 2), (1, 1, 4), (2, 0, 0.5)]
    assert data.graph.is_sorted


def test_from_networkx_keeps_direction_and_parallel_edges():
    assert gk.Data.from_networkx(networkx.MultiDiGraph([(0, 1), (0, 1)])).graph.edge_index.tolist() == [
        [0, 0],
        [1, 1],
    ]
    assert gk.Data.from_networkx(networkx.Graph()).graph.num_edges == 0


def test_printing_stays_on_one_short_line():
    whole = {
        "text": "word\n" * 1000,
        "encoder": {"columns": [{"name": n} for n in range(1000)]},
        "array": numpy.ones((50, 50)),
        "ids": tuple(range(1000)),
        "matrix": sparse.eye(3),
    }
    data = gk.Data(CYCLE, {f"column{n}": torch.ones(3) for n in range(1000)}, None, whole)
    assert "column9: float32[3], and 990 more}" in repr(data)
    assert "encoder: dict[1], array: float64[50, 50], ids: tuple[1000]" in repr(data)
    batch = gk.Batch([gk.Data(CYCLE)], whole)
    assert "info={text: 'word" in repr(batch)
    assert all(len(repr(shown)) < 600 and "\n" not in repr(shown) for shown in (data, batch))


def test_pygs_shorthands():
    data = gk.Data(CYCLE, {"x": torch.ones(3, 2)})
    batch = gk.Batch([data, data])
    assert (data.num_nodes, data.num_edges, data.num_features) == (3, 3, 2)
    assert (batch.num_nodes, batch.num_edges, batch.num_features) == (6, 6, 2)
    assert torch.equal(batch.edge_index, torch.cat([CYCLE.edge_index, CYCLE.edge_index + 3], 1))
    assert (gk.Data(CYCLE).num_features, gk.Data(CYCLE, {"x": torch.ones(3)}).num_features) == (0, 1)
    pair = gk.Data(gk.Graph([[0], [2]], (1, 3)), {"x": (torch.ones(1, 5), None)})
    assert pair.num_features == (5, 0)
    with pytest.raises(ValueError, match="two node counts"):
        _ = pair.num_nodes
    with pytest.raises(AttributeError, match="build a new Data"):
        data.edge_index = CYCLE.edge_index


def test_edge_index_is_one_tensor_until_it_is_edited():
    data = gk.Data(CYCLE)
    with torch.inference_mode():
        first = data.edge_index
    assert data.edge_index is first and not first.is_inference()
    first.zero_()
    assert torch.equal(data.edge_index, CYCLE.edge_index) and CYCLE.edge_index.any()
    assert data.to("meta").edge_index.shape == (2, 3)


def test_a_field_keeps_the_name_of_a_shorthand(tmp_path):
    data = gk.Data(CYCLE, {"num_features": torch.arange(3)}, {"edge_index": torch.ones(3)}, {"num_nodes": 7})
    data.num_nodes = 8
    gk.save(gk.Batch([data, data], {"num_edges": "many"}), tmp_path / "batch")
    batch = gk.load(tmp_path / "batch")
    assert (batch.num_nodes.tolist(), batch.num_edges, batch.graph.num_nodes) == ([8, 8], "many", 6)
    assert batch[1].num_features.tolist() == [0, 1, 2] and batch[1].edge_index.tolist() == [1, 1, 1]
