import math

import pytest
import torch
from torch import tensor

import gnnkit as gk
from gnnkit import fn
from tests.support import assert_matches, by_group, check_derivatives, edges, values

pytestmark = pytest.mark.usefixtures("backend")


def weighted(scores, messages, edge_index, size):
    weights = by_group(scores, edge_index[1], size, "softmax")
    return by_group(fn.src_mul_edge(messages.cpu().double(), None, weights), edge_index[1], size, "sum")


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize("kind", ["ragged", "hubs", "empty"])
def test_edge_softmax_keeps_the_callers_order(kind, order):
    edge_index, sizes = edges(kind, order)
    scores = values(edge_index.shape[1], 7)
    for graph in (gk.Graph(edge_index, sizes), edge_index):
        assert_matches(gk.edge_softmax(graph, scores), by_group(scores, edge_index[1], sizes[1], "softmax"))


@pytest.mark.parametrize("heads", [[], [2]])
@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_attend_with_a_tensor_or_a_message_as_value(order, heads):
    edge_index, (num_src, num_dst) = edges("bipartite", order)
    k, q, v = values(num_src, *heads, 4), values(num_dst, *heads, 4), values(num_src, *heads, 7)
    e, scores = values(edge_index.shape[1], *heads, 4), (k[edge_index[0]] * q[edge_index[1]]).sum(-1)
    out = gk.attend(edge_index, fn.src_dot_dst, v, src=k, dst=q)
    assert_matches(out, weighted(scores, v[edge_index[0]], edge_index, num_dst))
    out = gk.attend(edge_index, fn.src_dot_dst, fn.src_add_edge, src=k, dst=q, edge=e)
    assert_matches(out, weighted(scores, k[edge_index[0]] + e, edge_index, num_dst))


def test_a_fully_masked_node_gets_zero():
    scores = tensor([-math.inf, -math.inf, 0]).requires_grad_()
    out = gk.attend(tensor([[0, 1, 1], [0, 0, 1]]), fn.copy_edge, tensor([1.0, 2]), edge=scores)
    out.sum().backward()
    assert (out.tolist(), scores.grad.tolist()) == ([0, 2], [0, 0, 0])


def test_dropout_drops_whole_weights_and_rescales_the_rest():
    loops, ones = torch.arange(2000).expand(2, -1), torch.ones(2000, 1, 2)
    out = gk.attend(loops, fn.src_dot_dst, ones, src=ones, dst=ones, dropout=0.75)
    assert out.flatten(1).unique(dim=0).tolist() == [[0, 0], [4, 4]]
    assert 0.85 < out.mean() < 1.15


def test_derivatives_of_attend():
    graph = gk.Graph(edges("short", "shuffled")[0], (11, 10))
    inputs = values(11, 2, 3), values(10, 2, 3), values(11, 2, 3)
    check_derivatives(lambda k, q, v: gk.attend(graph, fn.src_dot_dst, v, src=k, dst=q), *inputs)


def test_mismatched_heads_are_an_error():
    with pytest.raises(ValueError, match="same number of heads"):
        gk.attend(tensor([[0], [0]]), fn.copy_edge, torch.ones(1, 3, 2), edge=torch.ones(1, 2))
