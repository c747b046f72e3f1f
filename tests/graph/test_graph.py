import copy
import gc
import pickle
import weakref

import numpy
import pytest
import torch
from torch import tensor

import gnnkit as gk
from gnnkit import fn, layers
from gnnkit.structure.lookup import edges_of
from tests.support import edges

EDGE_INDEX = [[2, 0, 0, 1, 1], [1, 1, 1, 1, 0]]


@pytest.mark.usefixtures("backend")
def test_it_keeps_order_duplicates_and_loops():
    graph = gk.Graph(tensor(EDGE_INDEX, dtype=torch.int32), 4)
    assert (graph.num_src, graph.num_dst, graph.num_nodes, graph.num_edges) == (4, 4, 4, 5)
    assert (graph.edge_index.tolist(), graph.edge_index.dtype) == (EDGE_INDEX, torch.int64)
    assert (graph.in_degree().tolist(), graph.in_degree().dtype) == ([1, 4, 0, 0], torch.int64)
    assert graph.out_degree().tolist() == [2, 2, 1, 0]
    assert not graph.is_sorted
    assert gk.Graph(tensor(EDGE_INDEX).flip(1), 4).is_sorted


def test_it_is_a_snapshot():
    edge_index = tensor(EDGE_INDEX, dtype=torch.int32)
    graph = gk.Graph(edge_index, 4)
    for editable in (edge_index, graph.edge_index, graph.in_degree()):
        editable.fill_(10**6)
    assert (graph.edge_index.tolist(), graph.in_degree().tolist()) == (EDGE_INDEX, [1, 4, 0, 0])
    with pytest.raises(AttributeError):
        graph.num_edges = 1


@pytest.mark.parametrize("use", [lambda g: g[0], lambda g: g[:, :2], tuple])
def test_using_it_as_an_edge_index_names_the_mend(use):
    with pytest.raises(TypeError, match=r"use graph\.edge_index"):
        use(gk.transforms.knn_graph(torch.arange(4.0), 1))


def test_bipartite_is_declared_and_survives_reversal():
    assert not gk.Graph([[0], [1]], 2).is_bipartite
    assert gk.Graph([[0], [1]], (2, 2)).is_bipartite
    back = gk.Graph(numpy.array([[0, 1], [4, 2]]), (2, 5)).reverse()
    assert (back.num_src, back.num_dst, back.is_bipartite, back.is_sorted) == (5, 2, True, True)
    assert back.edge_index.tolist() == [[4, 2], [0, 1]]
    with pytest.raises(ValueError, match="num_src or num_dst"):
        _ = back.num_nodes


def test_from_csr_needs_to_be_told_what_rows_are():
    ptr, indices = tensor([0, 2, 3]), tensor([1, 0, 1])
    assert gk.Graph.from_csr(ptr, indices, num_nodes=2, by="dst").edge_index.tolist() == [
        [1, 0, 1],
        [0, 0, 1],
    ]
    assert gk.Graph.from_csr(ptr, indices, (2, 3), by="src").edge_index.tolist() == [[0, 0, 1], [1, 0, 1]]
    with pytest.raises(TypeError, match="by"):
        gk.Graph.from_csr(ptr, indices, 2)
    with pytest.raises(ValueError, match=r"expected \[4\]"):
        gk.Graph.from_csr(ptr, indices, (2, 3), by="dst")
    with pytest.raises(ValueError, match="in no group"):
        gk.Graph.from_csr(tensor([0, 1, 2]), indices, 2, by="dst")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda g: pickle.loads(pickle.dumps(g))])
def test_copies(duplicate):
    graph = gk.Graph(tensor(EDGE_INDEX), (3, 2)).reverse()
    assert repr(duplicate(graph)) == repr(graph) == "Graph(num_nodes=(2, 3), num_edges=5, is_sorted=False)"
    assert torch.equal(duplicate(graph).edge_index, graph.edge_index)


def test_to_another_device():
    graph = gk.Graph(tensor(EDGE_INDEX), 4)
    assert graph.to("cpu") is graph
    out = layers.GCNConv(2, 3).to("meta")(torch.empty(4, 2, device="meta"), graph.to("meta"))
    assert (out.shape, out.is_meta) == ((4, 3), True)


@pytest.mark.parametrize(
    ("edge_index", "size", "message"),
    [
        (torch.zeros(5, 2, dtype=torch.int64), 3, r"shape \[5, 2\]; expected \[2, E\]. Pass edge_index.T"),
        (torch.zeros(2, 3), 3, "dtype torch.float32"),
        (tensor([[0, -1], [1, 1]]), 3, r"edge_index\[0, 1\] is -1"),
        (tensor([[0, 1], [1, 3]]), 3, r"edge_index\[1, 1\] is 3, .* there are 3 nodes"),
        (tensor([[0], [2**32]]), 3, "is 4294967296"),
        (tensor([[2], [2]]), (2, 3), "2 source nodes"),
        (tensor([[0], [0]]), -1, "num_nodes is -1"),
        (tensor([[0], [0]]), None, "num_nodes must be an integer"),
        (tensor([[0], [0]]), (1, 1, 1), "sources, destinations"),
        ([[0], [0, 1]], 2, "not an array of integers"),
        (torch.eye(2).to_sparse(), 2, "Graph.from_csr"),
    ],
)
def test_errors_name_the_cause(edge_index, size, message):
    with pytest.raises(ValueError, match=message):
        gk.Graph(edge_index, size)


def test_a_tensor_subclass_is_checked_too():
    class Tagged(torch.Tensor):
        pass

    assert gk.Graph(tensor([[0], [1]]).as_subclass(Tagged), 2).is_sorted
    with pytest.raises(IndexError, match="out of range"):
        gk.Graph(tensor([[0], [2]]).as_subclass(Tagged), 2)


def test_a_plain_edge_index_is_prepared_once_and_then_forgotten():
    edge_index, sizes = edges("ragged")
    prepared = weakref.ref(edges_of(edge_index, sizes))
    gc.collect()
    assert edges_of(edge_index.detach(), sizes) is prepared()
    del edge_index
    assert prepared() is None


def test_slices_of_one_tensor_do_not_pile_up():
    whole = torch.randint(5, (2, 1000))
    prepared = [weakref.ref(edges_of(whole[:, :stop], (5, 5))) for stop in range(500, 1000, 10)]
    assert sum(ref() is not None for ref in prepared) <= 3


@pytest.mark.parametrize("alias", [lambda t: t, lambda t: t.numpy(), lambda t: t.data, torch.from_dlpack])
def test_editing_a_plain_edge_index_is_noticed(alias):
    edge_index, x = tensor([[0, 1], [1, 2]]), tensor([1.0, 10, 100])
    assert gk.propagate(edge_index, fn.copy_src, src=x).tolist() == [0, 1, 10]
    alias(edge_index)[0, 1] = 2
    assert gk.propagate(edge_index, fn.copy_src, src=x).tolist() == [0, 1, 100]
    alias(edge_index)[0, 1] = 3
    with pytest.raises(IndexError, match="out of range"):
        gk.propagate(edge_index, fn.copy_src, src=x)


@pytest.mark.parametrize("as_graph", [True, False])
def test_layouts_built_in_inference_mode_serve_training(as_graph):
    conv, x = layers.GCNConv(2, 2), torch.randn(4, 2)
    with torch.inference_mode():
        graph = gk.Graph(tensor(EDGE_INDEX), 4) if as_graph else tensor(EDGE_INDEX)
        expected = conv(x, graph)
    out = conv(x, graph)
    out.sum().backward()
    assert torch.equal(out, expected)
    assert conv.lin.weight.grad.any()
