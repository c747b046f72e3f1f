"""Each built-in message against its own body, reduced by the loop oracle."""

import math

import pytest
import torch
from torch import tensor

import gnnkit as gk
from gnnkit import fn
from tests.support import FLOATS, assert_matches, by_group, check_derivatives, edges, values

pytestmark = pytest.mark.usefixtures("backend")
REDUCTIONS = ["sum", "mean", "max", "min"]


def check(message, how, kind, order, src_shape, edge_shape=None, dtype=torch.float32):
    edge_index, sizes = edges(kind, order)
    src, dst = values(sizes[0], *src_shape, dtype=dtype), values(sizes[1], *src_shape, dtype=dtype)
    edge = values(edge_index.shape[1], *(src_shape if edge_shape is None else edge_shape), dtype=dtype)
    messages = message(src.double()[edge_index[0]], dst.double()[edge_index[1]], edge.double())
    graph, operands = gk.Graph(edge_index, sizes), {"src": src, "dst": dst, "edge": edge}
    out = gk.propagate(graph, message, reduce=how, **operands)
    assert_matches(out, by_group(messages, edge_index[1], sizes[1], how), dtype)
    if how == "sum":
        assert_matches(gk.edgewise(graph, message, **operands), messages.cpu(), dtype)


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize("how", REDUCTIONS)
@pytest.mark.parametrize("name", fn.__all__)
def test_builtins(name, how, order):
    for kind in ("ragged", "hubs", "bipartite", "empty"):
        check(getattr(fn, name), how, kind, order, [7])


@pytest.mark.parametrize("dtype", FLOATS[1:], ids=str)
@pytest.mark.parametrize("how", ["mean", "max"])
@pytest.mark.parametrize("name", fn.__all__)
def test_dtypes_round_once(name, how, dtype):
    check(getattr(fn, name), how, "hubs", "sorted", [7], dtype=dtype)


@pytest.mark.parametrize(
    ("src_shape", "edge_shape"),
    [
        ([], []),
        ([], [3]),
        ([10], []),
        ([100], [1]),
        ([100], [100]),
        ([4, 32], [4]),
        ([8, 8], [8]),
        ([6, 2], [6]),
        ([3, 7], [3]),
        ([2, 150], [2, 1]),
        ([2, 3], [1, 3]),
        ([1, 3], [2]),
        ([0], []),
    ],
)
def test_edge_data_aligns_from_the_left(src_shape, edge_shape):
    check(fn.src_mul_edge, "sum", "hubs", "shuffled", src_shape, edge_shape)


@pytest.mark.parametrize(
    "shape", [[1], [3], [100], [300], [5, 1], [4, 32], [8, 8], [6, 2], [3, 7], [3, 4], [0]], ids=str
)
def test_dot_product_shapes(shape):
    check(fn.src_dot_dst, "sum", "ragged", "shuffled", shape)


def test_a_weight_is_per_edge_even_when_edges_equal_features():
    out = gk.propagate(tensor([[0, 1], [0, 1]]), fn.src_mul_edge, src=torch.ones(2, 2), edge=tensor([2.0, 3]))
    assert out.tolist() == [[2, 2], [3, 3]]


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
@pytest.mark.parametrize("how", REDUCTIONS)
def test_any_function_is_a_message(how, order):
    check(lambda s, d, e: (s - d).tanh() * e, how, "bipartite", order, [7])


def test_operands_may_be_tuples_of_any_dtype():
    src = (tensor([1.0, 10]), None, tensor([True, False]))
    out = gk.propagate(tensor([[0, 1], [1, 1]]), lambda s, d, e: torch.where(s[2], s[0], -s[0]), src=src)
    assert out.tolist() == [0, -9]


def test_mixed_dtypes_promote():
    out = gk.propagate(
        tensor([[0], [0]]), fn.src_mul_edge, src=tensor([3]), edge=tensor([0.5], dtype=torch.float64)
    )
    assert_matches(out, [1.5], torch.float64)


@pytest.mark.parametrize("how", REDUCTIONS[:3])
@pytest.mark.parametrize("name", fn.__all__)
def test_derivatives(name, how):
    # Distinct edges, since a tie has no derivative to check.
    edge_index = edges("short")[0].unique(dim=1)
    graph = gk.Graph(edge_index, (11, 10))

    def function(src, dst, edge):
        return gk.propagate(graph, getattr(fn, name), src=src, dst=dst, edge=edge, reduce=how)

    check_derivatives(function, values(11, 2, 3), values(10, 2, 3), values(graph.num_edges, 2))


def test_gradient_of_a_wide_mean():
    graph = gk.Graph(edges("short", "shuffled")[0], (11, 10))
    check_derivatives(lambda x: gk.propagate(graph, fn.copy_src, src=x, reduce="mean"), values(11, 16))


@pytest.mark.parametrize("message", [fn.copy_src, fn.src_mul_edge, lambda s, d, e: s])
@pytest.mark.parametrize(("how", "sign"), [("max", 1), ("min", -1)])
def test_ties_infinities_and_nan(message, how, sign):
    edge_index = tensor([[3, 1, 0, 2, 0, 4, 1], [2, 0, 0, 1, 2, 2, 2]])
    src = (sign * tensor([5, 5, -math.inf, 1, math.nan])).requires_grad_()
    for grad_mode in (torch.no_grad, torch.enable_grad):
        with grad_mode():
            out = gk.propagate(edge_index, message, src=src, edge=torch.ones(7), reduce=how)
        assert_matches(out, [5 * sign, -math.inf * sign, math.nan, 0, 0])
    out[0].backward()
    assert src.grad.tolist() == [0, 1, 0, 0, 0]


@pytest.mark.parametrize("name", ["copy_src", "src_mul_edge"])
def test_the_result_may_be_edited_before_backward(name):
    src = torch.ones(2, 3, requires_grad=True)
    gk.propagate(tensor([[0], [1]]), getattr(fn, name), src=src, edge=torch.ones(1)).mul_(2).sum().backward()
    assert src.grad[:, 0].tolist() == [2, 0]


@pytest.mark.parametrize(
    ("message", "options", "error"),
    [
        (fn.copy_src, {"src": torch.ones(4, 2)}, r"src has shape \[4, 2\], but the graph has 3 source nodes"),
        (fn.copy_src, {"dst": torch.ones(3)}, "needs src to be a tensor, but it is None"),
        (fn.copy_edge, {"edge": torch.ones(3)}, "has 2 edges"),
        (fn.copy_src, {"src": torch.ones(3, device="meta")}, "src is on meta"),
        (fn.copy_src, {"src": torch.ones(3), "reduce": "std"}, "reduce is 'std'"),
        (fn.copy_src, {"src": torch.ones(3).long(), "reduce": "mean"}, "mean of torch.int64"),
        (fn.copy_src, {"src": torch.ones(3), "num_nodes": 4}, "given as 4"),
        (fn.src_mul_edge, {"src": torch.ones(3, 2), "edge": torch.ones(2, 3)}, "cannot combine"),
        (fn.src_dot_dst, {"src": torch.ones(3), "dst": torch.ones(3)}, "cannot combine"),
        (lambda s, d, e: s.sum(0), {"src": torch.ones(3, 5)}, "one row for each of the 2 edges"),
        ("sum", {"src": torch.ones(3)}, "expected a function"),
    ],
)
def test_errors_name_the_cause(message, options, error):
    options = {
        k: v.to(tensor(0).device) if torch.is_tensor(v) and v.is_cpu else v for k, v in options.items()
    }
    with pytest.raises(ValueError, match=error):
        gk.propagate(gk.Graph(tensor([[0, 1], [1, 2]]), 3), message, **options)


def test_a_plain_edge_index_never_guesses_the_node_count():
    with pytest.raises(ValueError, match="pass num_nodes"):
        gk.propagate(tensor([[0], [1]]), fn.copy_edge, edge=torch.ones(1))
    assert gk.propagate(tensor([[0], [1]]), fn.copy_edge, edge=torch.ones(1), num_nodes=3).tolist() == [
        0,
        1,
        0,
    ]


class Swapped(gk.layers.MessagePassing):
    def message(self, dst, src, edge):
        return src - dst


@pytest.mark.parametrize(
    "message",
    [
        lambda dst, src, edge: src - dst,
        lambda x_i, x_j, edge: x_j - x_i,
        lambda src, dst: src,
        Swapped().message,
    ],
)
def test_parameters_out_of_order_are_refused(message):
    x, pairs = tensor([[1.0], [10.0]]), tensor([[0], [1]])
    for call in (gk.propagate, gk.edgewise, torch.compile(gk.propagate, backend="eager")):
        with pytest.raises(gk.InputError, match=r"called with \(src, dst, edge\) in that order"):
            call(pairs, message, src=x, dst=x)
    assert gk.propagate(pairs, lambda x_j, x_i, *_: x_j - x_i, src=x, dst=x).tolist() == [[0], [-9]]


def test_an_operand_that_was_not_passed_is_named():
    with pytest.raises(gk.InputError, match="no dst= or edge="):
        gk.propagate(tensor([[0], [1]]), lambda src, dst, edge: src - dst, src=torch.ones(2, 1))
