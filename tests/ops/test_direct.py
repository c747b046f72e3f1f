"""The direct path gives what the general one does, which `explain` forces."""

import contextlib

import pytest
import torch

import gnnkit as gk
from gnnkit import fn, ops
from gnnkit.runtime import primitive

NODES = 50
pytestmark = pytest.mark.usefixtures("numba_only")


def calls(graph):
    """For each call: the levels of its tensors, and a function of them."""
    index, sorted_index = graph.edge_index[1], graph.edge_index[1].sort().values
    ptr = ops.index_to_ptr(sorted_index, NODES)[2:-1]  # it leaves out rows at both ends
    found = {
        "gather": ("n", lambda x: ops.gather_coo(x, index)),
        "softmax": ("e", lambda x: ops.scatter_softmax(x, index, 0)),
        "dot": ("nn", lambda a, b: gk.edgewise(graph, fn.src_dot_dst, src=a, dst=b)),
    }
    for how in ("sum", "mean", "max"):
        found[f"scatter {how}"] = "e", lambda x, how=how: ops.scatter(x, index, 0, dim_size=NODES, reduce=how)
        found[f"segment {how}"] = "e", lambda x, how=how: ops.segment_csr(x, ptr, reduce=how)
        found[f"copy {how}"] = "n", lambda x, how=how: gk.propagate(graph, fn.copy_src, src=x, reduce=how)
    for how in ("sum", "mean"):
        found[f"weighted {how}"] = (
            "nw",
            lambda x, w, how=how: gk.propagate(graph, fn.src_mul_edge, src=x, edge=w, reduce=how),
        )
    return found


def setting(name, edges, is_sorted, width, dtype):
    pairs = torch.randint(NODES - 2, (2, edges))
    graph = gk.Graph(pairs[:, pairs[1].argsort()] if is_sorted else pairs, NODES)
    levels, call = calls(graph)[name]
    shapes = {"n": (NODES, width), "e": (edges, width), "w": (edges,)}
    return call, [torch.randn(shapes[level]).to(dtype).requires_grad_() for level in levels]


NAMES = list(calls(gk.Graph([[0], [0]], NODES)))


@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize(
    ("edges", "width", "dtype"),
    [(70_000, 1, torch.float32), (9000, 16, torch.float32), (90, 16, torch.bfloat16)],
)
@pytest.mark.parametrize("name", NAMES)
def test_the_bits_are_the_same(name, edges, width, dtype, is_sorted, monkeypatch):
    call, inputs = setting(name, edges, is_sorted, width, dtype)

    def results():
        out = call(*inputs).mul_(2)  # a result may be edited in place
        return out, torch.autograd.grad(out, inputs, out.detach().cos())

    with gk.explain():
        expected = results()
    torch.testing.assert_close(results(), expected, rtol=0, atol=0)
    monkeypatch.setattr(primitive.Primitive, "__call__", None)
    with torch.no_grad():
        assert torch.equal(2 * call(*inputs), expected[0])


@pytest.mark.parametrize("is_sorted", [True, False])
@pytest.mark.parametrize("name", NAMES)
def test_a_backward_pass_can_be_differentiated_and_batched(name, is_sorted):
    call, inputs = setting(name, 90, is_sorted, 3, torch.float64)

    def results(context):
        with context:
            out = call(*inputs)
            seeds = torch.stack([out.detach().sin(), out.detach().cos()])
            batched = torch.autograd.grad(out, inputs, seeds, is_grads_batched=True, retain_graph=True)
            first = torch.autograd.grad(out.sin().sum(), inputs, create_graph=True)
            return batched, torch.autograd.grad(sum(grad.square().sum() for grad in first), inputs)

    torch.testing.assert_close(results(contextlib.nullcontext()), results(gk.explain()))


@pytest.mark.parametrize("needs_grad", [False, True])
@pytest.mark.parametrize("bad", [-1, 4, 2**40])
def test_a_gather_finds_a_bad_index_as_it_goes(bad, needs_grad):
    index = torch.zeros(100_000, dtype=torch.int64)
    index[99_998] = bad
    with pytest.raises(IndexError, match=rf"index\[99998\] is {bad}"):
        ops.gather_coo(torch.ones(4, 16, requires_grad=needs_grad), index)


@pytest.mark.parametrize("context", [contextlib.nullcontext, torch.autograd.graph.save_on_cpu])
def test_an_index_that_is_edited_before_the_backward_pass_is_an_error(context):
    x, index = torch.randn(4, 2, requires_grad=True), torch.tensor([0, 0, 1])
    with context():
        out = ops.gather_coo(x, index)
    index.add_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()
