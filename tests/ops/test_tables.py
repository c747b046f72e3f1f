"""Back end x operation x dtype x awkward grouping, against the loop oracle."""

import pytest
import torch

import gnnkit as gk
from gnnkit import ops
from tests.support import FLOATS, INTEGERS, assert_matches, by_element, by_group, grouping, values

pytestmark = pytest.mark.usefixtures("backend")
LAYOUTS = ["csr", "sorted", "shuffled"]


def arrange(layout, kind):
    index, size = grouping(kind)
    return (index[torch.randperm(len(index))] if layout == "shuffled" else index), size


def run(layout, how, src, index, size):
    if layout == "csr":
        return getattr(ops, f"segment_{how}_csr")(src, ops.index_to_ptr(index, size))
    return getattr(ops, f"scatter_{how}")(src, index, dim=0, dim_size=size)


def check(layout, how, src, index, size):
    out = run(layout, how, src, index, size)
    if how in ("min", "max"):
        out, arg = out
        assert_matches(arg, by_group(src, index, size, "arg" + how), torch.int64)
    assert_matches(out, by_group(src, index, size, how), src.dtype)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("how", ["sum", "mean", "min", "max", "softmax", "log_softmax", "logsumexp", "std"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_floats(layout, how, dtype):
    for kind in ("ragged", "hubs", "single", "empty"):
        index, size = arrange(layout, kind)
        check(layout, how, values(len(index), 7, dtype=dtype), index, size)


@pytest.mark.parametrize("width", [1, 2, 3, 8, 9, 16, 33, 64, 100, 129, 256])
@pytest.mark.parametrize("how", ["sum", "max", "softmax"])
@pytest.mark.parametrize("layout", ["csr", "shuffled"])
def test_widths(layout, how, width):
    for kind in ("ragged", "hubs"):
        index, size = arrange(layout, kind)
        check(layout, how, values(len(index), width), index, size)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize("layout", ["csr", "shuffled"])
def test_integers(layout, dtype):
    index, size = arrange(layout, "hubs")
    src = values(len(index), 7, dtype=dtype)
    check(layout, "max", src, index, size)
    assert_matches(run(layout, "sum", src, index, size), by_group(src, index, size, "sum").to(dtype), dtype)
    mean = by_group(src, index, size, "mean")
    assert_matches(
        run(layout, "mean", src, index, size), mean.trunc() if layout == "csr" else mean.floor(), dtype
    )


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int32], ids=str)
@pytest.mark.parametrize("layout", ["sorted", "shuffled"])
def test_product(layout, dtype):
    for kind in ("ragged", "hubs", "empty"):
        index, size = arrange(layout, kind)
        src = (torch.randint(2, (len(index), 7)) * 2 - 1).to(dtype)
        src[::400] *= 2
        check(layout, "mul", src, index, size)


@pytest.mark.parametrize("how", ["min", "max"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_values_alone_equal_those_with_arg(layout, how):
    index, size = arrange(layout, "hubs")
    src = values(len(index), 7)
    assert_matches(ops.scatter(src, index, 0, None, size, how), by_group(src, index, size, how))


@pytest.mark.parametrize("dtype", [*FLOATS, torch.int8, torch.int64, torch.bool, torch.complex128], ids=str)
@pytest.mark.parametrize("width", [1, 7, 100])
def test_gathers(dtype, width):
    index, size = grouping("ragged")
    src, shuffled = (3 * torch.randn(size, width)).to(dtype), index[torch.randperm(len(index))]
    assert torch.equal(ops.gather_coo(src, shuffled), src[shuffled])
    assert torch.equal(ops.gather_csr(src, ops.index_to_ptr(index, size)), src[index])


@pytest.mark.parametrize("how", ["sum", "mean", "max", "softmax", "logsumexp", "var", "median"])
@pytest.mark.parametrize("index_shape", [(6,), (1, 6), (2, 6), (2, 6, 1), (1, 6, 3), (2, 6, 3), (2, 1), ()])
@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_broadcast_indices(order, index_shape, how):
    src, index = values(3, 6, 2).permute(2, 1, 0), torch.randint(4, index_shape)
    if order == "sorted" and index_shape:
        index = index.sort(dim=min(1, index.dim() - 1)).values
    full = index.view(1, 6, 1) if index.dim() == 1 else index.reshape(*index_shape, *[1] * (3 - index.dim()))
    out = getattr(ops, f"scatter_{how}")(src, index, dim=1, dim_size=5)
    assert_matches(out[0] if isinstance(out, tuple) else out, by_element(src, full.expand_as(src), 1, 5, how))


def test_each_row_of_a_many_row_indptr_counts_from_its_own_start():
    src, ptr = torch.arange(8.0).view(2, 4), torch.tensor([[0, 1, 4], [1, 3, 3]])
    assert ops.segment_sum_csr(src, ptr).tolist() == [[0, 6], [11, 0]]
    assert ops.segment_max_csr(src, ptr)[1].tolist() == [[0, 3], [2, 4]]
    assert ops.gather_csr(src[:, :2], ptr).tolist() == [[0, 1, 1, 1], [0, 4, 4, 0]]
    assert_matches(ops.segment_softmax_csr(0 * src, ptr), [[1, 1 / 3, 1 / 3, 1 / 3], [0, 0.5, 0.5, 0]])


@pytest.mark.parametrize("how", ["sum", "max", "softmax"])
def test_long_rows_in_several_batches(how):
    index, size = grouping("hubs")
    src = values(2, len(index), 2)
    out = getattr(ops, f"segment_{how}_csr")(src, ops.index_to_ptr(index, size)[None])
    expected = by_element(src, index.view(1, -1, 1).expand_as(src), 1, size, how)
    assert_matches(out[0] if how == "max" else out, expected)


@pytest.mark.parametrize("width", [7, 1])
@pytest.mark.parametrize("how", ["softmax", "log_softmax", "logsumexp"])
def test_a_long_row_whose_blocks_are_masked_far_apart_or_not_finite(how, width):
    index, size = grouping("hubs")
    src, hub = values(len(index), 7), (index == 1).nonzero().flatten()
    src[hub[:-1], 0] = src[hub[1:], 1] = src[hub, 2] = -torch.inf
    src[hub[-1], 3], src[hub[0], 4] = 500, -500
    src[hub[-1], 5], src[hub[-1], 6] = torch.nan, torch.inf
    out = torch.cat([run("csr", how, part, index, size) for part in src.split(width, 1)], 1)
    rows = src[hub].double()
    expected = getattr(torch, how)(rows, 0)
    expected[..., 2] = 0 if how == "softmax" else -torch.inf
    found = out[1] if how == "logsumexp" else out[hub]
    torch.testing.assert_close(found, expected.float(), equal_nan=True)


@pytest.mark.parametrize("how", ["sum", "mean", "max", "softmax", "log_softmax", "logsumexp", "std"])
def test_a_sorted_index_takes_the_segment_route(how, backend):
    index, size = grouping("ragged")
    with gk.explain() as plan:
        run("sorted", how, values(len(index), 7), index, size)
    route = "scatter" if backend == "reference" else "csr"
    assert {(step.route, step.backend) for step in plan.steps} == {(route, backend)}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("width", [1, 2, 4])
@pytest.mark.parametrize("layout", ["csr", "shuffled"])
def test_narrow_softmax_for_every_remainder_of_a_register(layout, width, dtype):
    lengths = torch.tensor([*range(19), 1030, 0, 1])
    index, size = torch.arange(len(lengths)).repeat_interleave(lengths), len(lengths)
    index = index[torch.randperm(len(index))] if layout == "shuffled" else index
    src, seed = (
        values(len(index), width, dtype=dtype).requires_grad_(),
        values(len(index), width, dtype=dtype),
    )
    for how in ("softmax", "log_softmax", "logsumexp"):
        check(layout, how, src.detach(), index, size)
    out = run(layout, "softmax", src, index, size)
    weights, change = out.detach().double(), seed.double()
    mean = by_group(weights * change, index, size, "sum")[index]
    assert_matches(torch.autograd.grad(out, src, seed)[0], weights * (change - mean), dtype)
