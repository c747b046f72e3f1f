"""The real files have the counts that their publishers give. Planetoid is in its own file."""

import networkx
import numpy
import pytest
from scipy import io

from gnnkit import datasets
from gnnkit.datasets._formats import read_file

pytestmark = pytest.mark.usefixtures("public_data")


def split_sizes(data):
    return [int(getattr(data, f"{part}_mask").sum()) for part in ("train", "val", "test")]


@pytest.mark.parametrize(
    ("name", "nodes", "pairs", "features", "classes"),
    [
        ("cora-npz", 2708, 5278, 1433, 7),
        ("minesweeper", 10_000, 39_402, 7, 2),
        ("tolokers", 11_758, 519_000, 10, 2),
        ("texas", 183, 279, 1703, 5),
    ],
)
def test_single_graphs(name, nodes, pairs, features, classes):
    data = datasets.load(name)
    assert (data.x.shape, data.graph.num_edges, len(data.classes)) == ((nodes, features), 2 * pairs, classes)
    assert data.graph.is_sorted and data.globals.get("num_splits") == (None if name == "cora-npz" else 10)


@pytest.mark.parametrize(
    ("name", "counts", "classes"),
    [
        ("mutag", (188, 3371, 7, 7442), ["-1", "1"]),
        ("proteins", (1113, 43_471, 3, 162_088), ["1", "2"]),
        ("imdb-binary", (1000, 19_773, 136, 193_062), ["0", "1"]),
    ],
)
def test_tu(name, counts, classes):
    graphs = datasets.load(name)
    assert ((len(graphs), *graphs.x.shape, graphs.graph.num_edges), graphs.classes) == (counts, classes)


def test_molecules():
    bace, esol = datasets.load("ogbg-molbace"), datasets.load("ogbg-molesol")
    assert (len(bace), split_sizes(bace)) == (1513, [1210, 151, 152])
    assert (len(esol), split_sizes(esol)) == (1128, [902, 113, 113])
    assert sum(molecule.graph.num_edges == 0 for molecule in esol) == 1


@pytest.mark.parametrize(
    ("name", "shape", "entries"),
    [("karate", (34, 34), 156), ("west0067", (67, 67), 294), ("lp_afiro", (27, 51), 102)],
)
def test_matrices_match_scipy(public_data, name, shape, entries):
    path = public_data / "formats" / f"{name}.mtx"
    matrix = read_file(path).to_scipy()
    assert (matrix.shape, matrix.nnz) == (shape, entries)
    numpy.testing.assert_allclose(matrix.toarray(), io.mmread(path).toarray(), rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "nodes", "edges", "oracle"),
    [
        ("football.graphml", 115, 613, networkx.read_graphml),
        ("grateful-dead.graphml", 808, 8049, networkx.read_graphml),
        ("polbooks.gml", 105, 441, networkx.read_gml),
        ("us_airports.gexf", 235, 1297, None),
    ],
)
def test_graph_files_match_networkx(public_data, name, nodes, edges, oracle):
    path = public_data / "formats" / name
    found = read_file(path).to_networkx(directed=name.startswith("grateful"))
    assert (len(found), found.number_of_edges()) == (nodes, edges)
    if oracle:
        expected = oracle(path)
        assert all(fields.items() <= found.nodes[node].items() for node, fields in expected.nodes.items())
        assert all(found.number_of_edges(u, v) == expected.number_of_edges(u, v) for u, v in expected.edges())


def test_triples(public_data):
    data = datasets.read_triples(public_data / "triples" / "umls")
    assert (len(data.node_ids), len(data.relations), split_sizes(data)) == (135, 46, [5216, 652, 661])
