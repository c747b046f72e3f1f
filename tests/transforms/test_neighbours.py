import math

import numpy
import pytest
import torch

from gnnkit import Graph
from gnnkit.base.errors import InputError
from gnnkit.transforms import edge_vectors, knn_graph, radius_graph
from gnnkit.transforms._geometry import _problem, _search, _tree
from tests.support import succeeds


def brute(x, batch=None, r=math.inf, k=None, loop=False):
    is_pair = isinstance(x, tuple)
    src, dst = (side.detach().double().numpy() for side in (x if is_pair else (x, x)))
    src_ids, dst_ids = batch if isinstance(batch, tuple) else (batch, batch)
    pairs = []
    for i, point in enumerate(dst):
        squares = numpy.square(src - point).sum(1)
        allowed = squares < r * r
        if batch is not None:
            allowed &= src_ids.numpy() == int(dst_ids[i])
        if not loop and not is_pair:
            allowed[i] = False
        found = allowed.nonzero()[0]
        if k is not None:
            found = found[squares[found].argsort(kind="stable")][:k]
        pairs += [[j, i] for j in found.tolist()]
    return pairs


def listed(graph):
    assert graph.is_sorted
    return graph.edge_index.T.tolist()


@pytest.fixture(params=["scan", "tree", "threads and small pieces"])
def route(request, monkeypatch):
    """Send small inputs the way that large ones go: to the tree, or if wide to the matrix product."""
    before = torch.get_num_threads()
    torch.set_num_threads(5 if "threads" in request.param else 1)
    monkeypatch.setattr(_search, "_SCANNED", 2**40 if request.param == "scan" else 0)
    monkeypatch.setattr(_search, "_FEW", 1)
    if "pieces" in request.param:
        for module in (_problem, _search, _tree):
            monkeypatch.setattr(module, "BUDGET", 2000)
    yield
    torch.set_num_threads(before)


CLOUDS = {
    "uniform": lambda: (torch.rand(120, 3), 0.35),
    "lattice with copies": lambda: (torch.randint(4, (120, 3)).float(), 2.0),
    "all the same": lambda: (torch.ones(120, 3), 0.5),
    "far from the origin": lambda: (torch.randint(5, (120, 3)).double() / 8 + 2.0**40, 0.25),
    "two distant clusters": lambda: (torch.rand(120, 9).double() + 1e9 * torch.randint(2, (120, 1)), 1.0),
    "five columns": lambda: (torch.rand(120, 5).double(), 0.6),
    "wide": lambda: (torch.randn(120, 35), 7.5),
    "wide and tied": lambda: (torch.randint(2, (120, 14)).float(), 2.0),
}
SIZES = torch.tensor([0, 1, 70, 0, 0, 2, 47])
BATCH = torch.arange(len(SIZES)).repeat_interleave(SIZES)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("batch", [None, BATCH], ids=["one", "batch"])
@pytest.mark.parametrize("cloud", CLOUDS)
def test_every_route_matches_brute_force(cloud, batch):
    x, r = CLOUDS[cloud]()
    for loop in (False, True):
        for k in (1, 60) if loop else (0, 7, 2**50):
            assert listed(knn_graph(x, k, batch, loop)) == brute(x, batch, k=k, loop=loop)
        for reach, cap in ((r, None), (r, 4), (0 if loop else math.inf, None)):
            assert listed(radius_graph(x, reach, batch, loop, cap)) == brute(x, batch, reach, cap, loop)


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("cloud", ["uniform", "lattice with copies", "wide"])
def test_a_pair_of_clouds_gives_a_bipartite_graph(cloud):
    x, r = CLOUDS[cloud]()
    pair, batches = (x, x[::3]), (BATCH, torch.tensor([0] * 2 + [2] * 18 + [3] * 2 + [6] * 17 + [10**15]))
    for batch in (None, batches):
        graph = knn_graph(pair, 5, batch)
        assert graph.is_bipartite and (graph.num_src, graph.num_dst) == (120, 40)
        assert listed(graph) == brute(pair, batch, k=5)
        assert listed(radius_graph(pair, r, batch)) == brute(pair, batch, r)
    src, dst = graph.edge_index
    assert edge_vectors(graph, pair).equal(pair[0][src] - pair[1][dst])


@pytest.mark.parametrize(("width", "r"), [(2, 0.05), (12, 0.8)])
def test_large_and_small_graphs_share_a_batch(width, r):
    batch = torch.arange(4).repeat_interleave(torch.tensor([9, 900, 30, 800]))
    x = torch.rand(len(batch), width)
    assert listed(knn_graph(x, 12, batch)) == brute(x, batch, k=12)
    assert listed(radius_graph(x, r, batch)) == brute(x, batch, r)


@pytest.mark.parametrize("loop", [False, True])
@pytest.mark.parametrize("x", [torch.arange(5.0)[:, None], 9 * torch.eye(3), torch.arange(4)])
def test_a_result_knows_what_a_checked_graph_would(x, loop):
    for points in (x, (x, x.flip(0))):
        with torch.inference_mode():
            graph = radius_graph(points, 1.5, loop=loop)
        ours, checked = graph._end.edges, Graph(graph.edge_index, graph._size())._end.edges
        assert (ours.is_sorted, ours.num_loops) == (checked.is_sorted, checked.num_loops)
        assert ours.pairs.dtype is checked.pairs.dtype and not ours.pairs.is_inference()


def test_a_radius_graph_is_complete_and_a_cap_keeps_the_nearest():
    x = torch.arange(100.0).flip(0)
    assert radius_graph(x, 1000).in_degree().tolist() == [99] * 100
    assert listed(radius_graph(x, 1000, max_num_neighbors=3))[-3:] == [[98, 99], [97, 99], [96, 99]]


def test_a_tree_is_not_given_every_copy_of_a_point(monkeypatch):
    sizes, build = [], _tree._tree
    monkeypatch.setattr(_tree, "_tree", lambda points: sizes.append(len(points)) or build(points))
    sources = knn_graph(torch.zeros(5000, 3), 2).edge_index[0].view(-1, 2)
    assert sizes[0] == 3
    assert sources.tolist() == [[1, 2], [0, 2]] + [[0, 1]] * 4998


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("width", [3, 20])
def test_cosine_ranks_by_angle(width):
    x = torch.randn(80, width).double()
    similarity = torch.cosine_similarity(x[:, None], x[None], dim=2).fill_diagonal_(-2)
    graph = knn_graph(x * 10.0 ** torch.randint(-200, 100, (80, 1)).double(), 6, cosine=True)
    assert graph.edge_index[0].view(80, 6).equal(similarity.topk(6).indices)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.uint8])
def test_any_dtype_and_layout_is_read_exactly(dtype):
    x = (250 * torch.rand(6, 50)).to(dtype).T[:, ::2].requires_grad_(dtype.is_floating_point)
    before, batch = x.detach().clone(), (torch.arange(50) // 20).int()
    graph = knn_graph(x, 4, batch)
    assert listed(graph) == brute(x, batch, k=4)
    assert listed(radius_graph(x, torch.tensor(90.0))) == brute(x, r=90)
    src, dst = graph.edge_index
    torch.testing.assert_close(
        edge_vectors(graph, x).double(), x.double()[src] - x.double()[dst], atol=1, rtol=0
    )
    assert x.equal(before)


def test_no_points_or_one():
    none, one = torch.empty(0, 3), torch.ones(1, 3)
    for x, batch in ((none, None), (none, torch.empty(0, dtype=torch.int64)), (one, None)):
        for graph in (knn_graph(x, 3, batch), knn_graph(x, 3, batch, cosine=True), radius_graph(x, 1, batch)):
            assert (graph.num_nodes, graph.num_edges) == (len(x), 0)
            assert edge_vectors(graph, x).shape == (0, 3)
    assert knn_graph((none, one), 2).num_edges == knn_graph((one, none), 2).num_edges == 0
    assert listed(radius_graph(one, 1e-300, loop=True)) == [[0, 0]]


def test_the_result_is_on_the_device_of_x_whatever_the_default():
    x = torch.rand(700, 12)
    with torch.device("meta"), torch.autocast("cpu"):
        graph = knn_graph(x, 3)
    assert listed(graph) == brute(x, k=3)
    if torch.cuda.is_available():
        moved = knn_graph(x.cuda(), 3)
        assert moved.device.type == "cuda" and listed(moved) == listed(graph)


def test_a_compiled_function_may_search():
    def lengths(x):
        return edge_vectors(knn_graph(2 * x, 3), x).norm(dim=1)

    compiled = torch.compile(lengths, backend="eager")
    for x in (torch.rand(20, 3), torch.rand(20, 3), torch.rand(31, 3)):
        assert compiled(x).equal(lengths(x))
    torch.compiler.reset()


def test_small_graphs_load_neither_scipy_nor_dynamo():
    program = (
        "import sys, torch, gnnkit; gnnkit.transforms.knn_graph(torch.rand(9, 3), 2); print(*sys.modules)"
    )
    assert not {"scipy.spatial", "torch._dynamo"} & set(succeeds("-c", program).split())


X, IDS = torch.eye(3), torch.tensor([0, 0, 1])
BAD = {
    r"x\[1, 0\] is nan": lambda: knn_graph(torch.tensor([[0], [math.nan]]), 1),
    r"x\[0, 1\] is -inf": lambda: radius_graph(torch.tensor([[0, -math.inf]]), 1),
    r"is 1e\+200": lambda: knn_graph(X.double() * 1e200, 1),
    "must be a torch.Tensor": lambda: knn_graph(X.numpy(), 1),
    "flatten.0, 1": lambda: knn_graph(X[None], 1),
    "D at least 1": lambda: knn_graph(X[:, :0], 1),
    "view_as_real": lambda: knn_graph(X.cfloat(), 1),
    "meta device": lambda: knn_graph(X.to("meta"), 1),
    "Search beforehand": lambda: torch.func.grad(lambda x: edge_vectors(knn_graph(x, 1), x).sum())(X),
    "k is -1": lambda: knn_graph(X, -1),
    "k must be an integer": lambda: knn_graph(X, None),
    "max_num_neighbors must be": lambda: radius_graph(X, 1, max_num_neighbors=2.5),
    "r is nan": lambda: radius_graph(X, math.nan),
    "r is -1": lambda: radius_graph(X, -1),
    "expected one distance": lambda: radius_graph(X, IDS),
    "loop is of type int": lambda: radius_graph(X, 1, None, 32),
    r"batch\[1\] is 0, after 1": lambda: knn_graph(X, 1, IDS.flip(0)),
    "numbered from 0": lambda: knn_graph(X, 1, IDS - 1),
    r"batch has shape \[2\]": lambda: knn_graph(X, 1, IDS[:2]),
    "batch has dtype": lambda: knn_graph(X, 1, IDS.float()),
    r"x\[2\] is zero": lambda: knn_graph(X[:, :2], 1, cosine=True),
    "3 columns but": lambda: knn_graph((X, X[:, :2]), 1),
    "x is a pair": lambda: knn_graph((X, X), 1, IDS),
    "or a pair of tensors": lambda: knn_graph((X, X), 1, (IDS, None)),
    "Check the units of r": lambda: radius_graph(torch.rand(100_000, 2), 5),
    r"1e\+10 edges": lambda: knn_graph(torch.rand(100_000, 2), 10**6),
    "x must be a pair": lambda: edge_vectors(knn_graph((X, X), 1), X),
    "node count": lambda: edge_vectors(knn_graph(X, 1), X[:2]),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_input_is_named(message):
    with pytest.raises(InputError, match=message):
        BAD[message]()
