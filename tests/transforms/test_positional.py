"""The positional encodings, against dense matrices."""

import networkx
import pytest
import torch

import gnnkit as gk
from gnnkit import transforms
from gnnkit.transforms import _spectrum, _walks, add_laplacian_eigenvector_pe, add_random_walk_pe


def of(graph):
    return gk.Data(gk.Data.from_networkx(graph).graph)


def dense(data):
    weight = data.edges.get("weight", torch.ones(data.num_edges)).double()
    matrix = torch.zeros(data.num_nodes, data.num_nodes, dtype=torch.float64)
    return matrix.index_put_(tuple(data.edge_index), weight, accumulate=True)


SMALL = {
    "empty": networkx.empty_graph(0),
    "single": networkx.empty_graph(1),
    "isolated": networkx.empty_graph(7),
    "pair": networkx.path_graph(2),
    "looped": networkx.MultiGraph([(0, 0), (0, 1), (0, 1), (1, 2)]),
    "pieces": networkx.gnm_random_graph(30, 24, seed=1),
    "pairs": networkx.Graph([(i, i + 9) for i in range(9)]),
    "club": networkx.Graph(networkx.karate_club_graph().edges),
}
# All but the first have repeated eigenvalues.
LARGE = {
    "random": networkx.gnm_random_graph(450, 3000, seed=0),
    "ring": networkx.cycle_graph(450),
    "star": networkx.star_graph(450),
    "cube": networkx.hypercube_graph(9),
    "tree": networkx.balanced_tree(2, 8),
    "twins": networkx.disjoint_union(*[networkx.grid_2d_graph(21, 21)] * 2),
}


@pytest.mark.parametrize("limit", [1, 1 << 21], ids=["in parts", "whole"])
@pytest.mark.parametrize("edges", [0, 40, 300])
def test_walks_on_a_directed_weighted_multigraph(edges, limit, monkeypatch):
    monkeypatch.setattr(_walks, "_MOST_ENTRIES", limit)
    weight = torch.rand(edges) * (torch.rand(edges) < 0.9)
    data = gk.Data(gk.Graph(torch.randint(28, (2, edges)), 30), edges={"weight": weight})
    step = (dense(data) / dense(data).sum(1, keepdim=True)).nan_to_num()
    expected = torch.stack([step.matrix_power(power).diagonal() for power in range(1, 8)], 1)
    torch.testing.assert_close(add_random_walk_pe(data, 7).random_walk_pe, expected.float())


def check_eigenvectors(data, k):
    """Vectors of a repeated eigenvalue are not unique, so check what defines them."""
    found = add_laplacian_eigenvector_pe(data, k).laplacian_eigenvector_pe.double()
    links = dense(data).fill_diagonal_(0)
    scale = links.sum(1).rsqrt().nan_to_num(posinf=0)
    laplacian = torch.eye(len(links)) - scale[:, None] * links * scale
    values = torch.linalg.eigvalsh(laplacian)[1 : k + 1]
    assert found.shape == (data.num_nodes, k) and not found[:, len(values) :].any()
    found = found[:, : len(values)]
    torch.testing.assert_close(laplacian @ found, found * values, atol=1e-6, rtol=0)
    torch.testing.assert_close(found.T @ found, torch.eye(len(values)).double(), atol=1e-6, rtol=0)


@pytest.mark.parametrize(("name", "k"), [*((n, k) for n in SMALL for k in (5, 40)), *((n, 8) for n in LARGE)])
def test_eigenvectors(name, k):
    check_eigenvectors(of({**SMALL, **LARGE}[name]), k)


def test_eigenvectors_with_weights_and_when_products_do_not_converge(monkeypatch):
    monkeypatch.setattr(_spectrum, "_RESTARTS", 1)
    data = of(LARGE["random"])
    data.edges["weight"] = data.edge_index.sum(0) % 5
    check_eigenvectors(data, 4)


def both(data):
    data = add_laplacian_eigenvector_pe(
        add_random_walk_pe(data, 4, name=None), 3, name=None, random_signs=False
    )
    return data.x


def test_a_batch_gives_each_graphs_own():
    graphs = [of(graph) for graph in (*SMALL.values(), SMALL["empty"])]
    torch.testing.assert_close(both(gk.Batch(graphs)), torch.cat([both(graph) for graph in graphs]))
    assert len(add_random_walk_pe(gk.Batch(graphs), 1)) == len(graphs)


def test_a_graph_whose_dense_matrix_would_not_fit_in_memory():
    nodes = torch.arange(size := 100_000)
    ring = transforms.to_undirected(gk.Graph(torch.stack([nodes, nodes.roll(1)]), size))
    x = both(ring)
    assert (x[:, :4] == torch.tensor([0, 0.5, 0, 0.375])).all()
    torch.testing.assert_close(x[:, 4:6].square().sum(1) * size, torch.full((size,), 2.0), atol=1e-3, rtol=0)


def test_fields_and_signs():
    data = of(SMALL["club"])
    for x in (torch.ones(34), torch.ones(34, 1).double(), torch.ones(34, 1).to_sparse()):
        data.nodes["x"] = x
        out = add_random_walk_pe(data, 2, name=None).x
        assert (out.shape, out.dtype, out.layout) == ((34, 3), x.dtype, x.layout) and data.x is x
    fixed = add_laplacian_eigenvector_pe(data, 20, name="pe", random_signs=False).pe
    signs = (add_laplacian_eigenvector_pe(data, 20, name="pe").pe * fixed).sum(0)
    assert signs.round().unique().tolist() == [-1, 1]


@pytest.mark.parity
@pytest.mark.parametrize("size", [30, 450])
def test_pygs_results(size):
    pyg = pytest.importorskip("torch_geometric.transforms")
    data = of(networkx.connected_watts_strogatz_graph(size, 4, 0.3, seed=0))
    for graph in (data, of(SMALL["pieces"]), of(networkx.gnm_random_graph(20, 50, seed=0, directed=True))):
        expected = pyg.AddRandomWalkPE(6)(graph.to_pyg()).random_walk_pe
        torch.testing.assert_close(add_random_walk_pe(graph, 6).random_walk_pe, expected)
    data.edges["edge_weight"] = data.edge_index.sum(0) % 3 + 1.0
    expected = pyg.AddLaplacianEigenvectorPE(4, "pe", is_undirected=True)(data.to_pyg()).pe
    found = add_laplacian_eigenvector_pe(data, 4, name="pe").pe
    torch.testing.assert_close(found * (found * expected).sum(0).sign(), expected, atol=1e-3, rtol=0)


PAIR = gk.Graph([[0, 1], [1, 0]], 2)


@pytest.mark.parametrize("add", [add_random_walk_pe, add_laplacian_eigenvector_pe])
@pytest.mark.parametrize(
    ("data", "count", "options", "message"),
    [
        (PAIR, 0, {}, "is 0; it must be at least 1"),
        (PAIR, 1.5, {}, "must be an integer"),
        (PAIR.edge_index, 1, {}, "pass a Data"),
        (gk.Graph([[0], [1]], (2, 2)), 1, {}, "bipartite"),
        (PAIR, 1, {"weight": "w"}, "weight is 'w'"),
        (gk.Data(PAIR, edges={"weight": -torch.ones(2)}), 1, {}, r"\[0\] is -1.0"),
        (gk.Data(PAIR, edges={"weight": torch.ones(2, 2)}), 1, {}, "a weight for each edge"),
        (gk.Data(PAIR, {"x": torch.arange(2)}), 1, {"name": None}, "give a name"),
    ],
)
def test_errors_name_the_argument(add, data, count, options, message):
    with pytest.raises(ValueError, match=message):
        add(data, count, **options)


def test_a_directed_graph_has_no_laplacian_encoding():
    with pytest.raises(ValueError, match="to_undirected"):
        add_laplacian_eigenvector_pe(gk.Graph([[0], [1]], 2), 1)
