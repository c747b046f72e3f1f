"""Inputs on which torch-scatter is wrong or dies, each in every layout that it applies to."""

import math

import pytest
import torch
from torch import tensor

from gnnkit import ops
from tests.support import assert_matches

pytestmark = pytest.mark.usefixtures("backend")
INF, NAN = math.inf, math.nan


def scattered(how, src):
    """One group, made unsorted by a second one that is then dropped."""
    index = tensor([1] + [0] * len(src))
    result = getattr(ops, f"scatter_{how}")(torch.cat([src[:1].detach(), src]), index)
    if isinstance(result, tuple):
        return result[0][:1], result[1][:1] - 1
    return result[1:] if "softmax" in how else result[:1]


ONE_GROUP = {
    "sorted": lambda how, src: getattr(ops, f"scatter_{how}")(src, tensor([0] * len(src))),
    "unsorted": scattered,
    "csr": lambda how, src: getattr(ops, f"segment_{how}_csr")(src, tensor([0, len(src)])),
}
every_layout = pytest.mark.parametrize("one_group", ONE_GROUP.values(), ids=ONE_GROUP)


def gradient(function, data):
    src = tensor(data, dtype=torch.float32, requires_grad=True)
    return torch.autograd.grad(function(src).sum(), src)[0]


def hessian(function):
    return torch.autograd.functional.hessian(lambda x: function(x).square().sum(), tensor([1.0, 2]))


@every_layout
def test_second_derivatives(one_group):
    assert hessian(lambda x: one_group("sum", x)).tolist() == [[2, 2], [2, 2]]
    assert hessian(lambda x: one_group("mean", x)).tolist() == [[0.5, 0.5], [0.5, 0.5]]


def test_second_derivatives_of_gathers():
    assert hessian(lambda x: ops.gather_coo(x, tensor([0, 0, 1]))).tolist() == [[4, 0], [0, 2]]
    assert hessian(lambda x: ops.gather_csr(x, tensor([0, 2, 3]))).tolist() == [[4, 0], [0, 2]]


def test_entries_outside_the_pointers_are_zero():
    assert gradient(lambda x: ops.segment_sum_csr(x, tensor([1, 3, 4])), [1, 2, 3, 4, 5]).tolist() == [
        0,
        1,
        1,
        1,
        0,
    ]
    assert ops.gather_csr(tensor([1, 2]), tensor([2, 3, 5])).tolist() == [0, 0, 1, 2, 2]


@pytest.mark.parametrize("how", ["sum", "mean", "std", "softmax", "logsumexp"])
def test_nan_outside_the_pointers_stays_out_of_the_gradient(how):
    found = gradient(lambda x: getattr(ops, f"segment_{how}_csr")(x, tensor([1, 3])), [NAN, 1, 2, INF])
    assert found.isfinite().all()
    assert found[[0, 3]].tolist() == [0, 0]


@pytest.mark.parametrize("layout", ["sorted", "unsorted"])
@pytest.mark.parametrize(
    ("src", "expected"),
    [
        ([0, 3, 4], [12, 0, 0]),
        ([0, 0, 4], [0, 0, 0]),
        ([1e-30, 1e-30, 2], [2e-30, 2e-30, 0]),
        ([INF, 2], [2, INF]),
    ],
)
def test_gradient_of_a_product(layout, src, expected):
    found = gradient(lambda x: ONE_GROUP[layout]("mul", x), src)
    torch.testing.assert_close(found, tensor(expected, dtype=torch.float32), atol=0, rtol=1e-6)


def test_second_derivative_of_a_product_at_zeros():
    found = torch.autograd.functional.hessian(
        lambda x: ops.scatter_mul(x, tensor([0])).sum(), tensor([0.0, 0, 4])
    )
    assert found.tolist() == [[0, 4, 0], [4, 0, 0], [0, 0, 0]]


@every_layout
@pytest.mark.parametrize("src", [[2], [0.1, 0.1, 0.1]])
def test_gradient_of_std_in_a_constant_group(one_group, src):
    assert not gradient(lambda x: one_group("std", x), src).any()


@every_layout
def test_gradient_of_max_at_zero(one_group):
    assert gradient(lambda x: one_group("max", x)[0], [0, -1]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("how", "expected"),
    [("sum", [1, 1]), ("mean", [0.5, 1]), ("mul", [3, 1]), ("max", [0, 1]), ("min", [1, 1])],
)
def test_gradient_flows_into_the_old_contents_of_out(how, expected):
    def combine(old):
        return ops.scatter(tensor([1.0, 3]), tensor([0, 0]), out=old.clone(), reduce=how)

    assert gradient(combine, [0.5, 2]).tolist() == expected


def test_a_strided_out_is_filled():
    whole = torch.zeros(2, 2)
    ops.segment_sum_csr(tensor([1.0, 2]), tensor([0, 1, 2]), out=whole[:, 0])
    ops.segment_max_coo(tensor([3.0, 4]), tensor([0, 1]), out=whole[:, 1])
    assert whole.tolist() == [[1, 3], [2, 4]]


def test_an_index_that_stretches_along_dim_counts_every_entry():
    assert ops.scatter_mean(tensor([1.0, 2, 3]), tensor([0])).tolist() == [2]


@every_layout
@pytest.mark.parametrize(
    ("how", "value", "dtype"),
    [
        ("max", -INF, torch.float32),
        ("min", INF, torch.float16),
        ("min", 255, torch.uint8),
        ("max", -(2**63), torch.int64),
        ("max", NAN, torch.float32),
    ],
)
def test_extreme_values_are_values(one_group, how, value, dtype):
    out, arg = one_group(how, tensor([value, value], dtype=dtype))
    torch.testing.assert_close(out, tensor([value], dtype=dtype), equal_nan=True)
    assert arg.tolist() == [0]


def test_arg_of_the_lowest_value_in_a_later_group():
    assert ops.segment_max_csr(tensor([1, 5, 0], dtype=torch.uint8), tensor([0, 2, 3]))[1].tolist() == [1, 2]


def test_coo_adds_to_the_right_entry_of_out():
    assert ops.segment_sum_coo(tensor([1]), tensor([1]), out=tensor([100, 10])).tolist() == [100, 11]


@every_layout
def test_means_do_not_overflow(one_group):
    assert one_group("mean", torch.full((70_000,), 0.5, dtype=torch.float16)).tolist() == [0.5]
    assert one_group("mean", tensor([100, 100], dtype=torch.int8)).tolist() == [100]
    assert one_group("mean", tensor([2**62 + 1] * 8)).tolist() == [2**62 + 1]


def test_gradient_of_a_mean_of_many_halves():
    src = torch.ones(70_000, dtype=torch.float16, requires_grad=True)
    ops.scatter_mean(src, tensor([0])).backward(tensor([35_000.0], dtype=torch.float16))
    assert_matches(src.grad[:1], [0.5])


@every_layout
def test_std_is_exact(one_group):
    assert_matches(one_group("std", tensor([1.0, 3], dtype=torch.float64)), [2**0.5])
    assert_matches(one_group("std", tensor([10_000.0, 10_001, 10_002])), [1])


def test_variance_with_a_large_offset():
    assert_matches(ops.scatter_var(tensor([10_000.0, 10_001, 10_002]), tensor([0]), unbiased=False), [2 / 3])


def test_std_is_left_in_out():
    out = torch.full((1,), 9.0)
    assert ops.scatter_std(tensor([1.0, 2, 3]), tensor([0]), out=out) is out
    assert out.tolist() == [1]


@every_layout
@pytest.mark.parametrize(
    ("src", "expected"), [([INF, 1], INF), ([NAN, 1], NAN), ([NAN], NAN), ([-INF, -INF], -INF)]
)
def test_logsumexp_of_special_values(one_group, src, expected):
    assert_matches(one_group("logsumexp", tensor(src)), [expected])


def test_logsumexp_takes_out_as_one_more_term():
    def combine(old):
        return ops.scatter_logsumexp(tensor([-1.0, -50]), tensor([0, 0]), out=old.clone())

    assert_matches(combine(tensor([-10.0, -10])), [-1 + math.log1p(math.exp(-9)), -10])
    assert_matches(gradient(combine, [-10, -10]), [1 / (1 + math.exp(9)), 1])


@every_layout
def test_softmax_of_masked_scores(one_group):
    lowest = torch.full((2,), torch.finfo(torch.float32).min)
    assert one_group("softmax", lowest).tolist() == [0.5, 0.5]
    assert_matches(one_group("log_softmax", lowest), [math.log(0.5)] * 2)
    assert one_group("softmax", tensor([-INF, -INF])).tolist() == [0, 0]
    assert one_group("softmax", tensor([-INF, 0])).tolist() == [0, 1]
    assert one_group("log_softmax", tensor([-INF, -INF])).tolist() == [-INF, -INF]
    assert gradient(lambda x: one_group("softmax", x) * tensor([1, 2]), [-INF, -INF]).tolist() == [0, 0]
    assert gradient(lambda x: one_group("log_softmax", x), [-INF, -INF]).tolist() == [0, 0]
    assert one_group("softmax", tensor([NAN, 0])).isnan().all()


def test_empty_inputs():
    nothing, x = tensor([], dtype=torch.int64), torch.ones(3, 2)
    assert ops.scatter_mul(tensor([]), nothing, dim_size=2).tolist() == [1, 1]
    assert gradient(lambda src: ops.segment_mean_coo(src, nothing, dim_size=2), []).shape == (0,)
    assert ops.gather_coo(x, nothing).shape == ops.segment_csr(x, tensor([0])).shape == (0, 2)


@pytest.mark.parametrize(
    ("name", "index", "options", "message"),
    [
        ("scatter_sum", [0, -1, 1], {}, r"index\[1\] is -1"),
        ("scatter_max", [0, 1, 2], {}, r"index\[2\] is 2, which is out of range: the length of out is 2"),
        ("segment_mean_coo", [0, 7, 9], {}, r"index\[1\] is 7"),
        ("gather_coo", [0, 3], {}, r"index\[1\] is 3"),
        ("segment_sum_csr", [0, 2, 4], {}, r"indptr\[2\] is 4"),
        ("segment_min_csr", [-1, 2, 3], {}, r"indptr\[0\] is -1"),
        ("segment_max_csr", [0, 3, 2], {}, r"indptr\[2\] is 2, below"),
        ("gather_csr", [0, 1, 1, 3], {}, r"indptr\[3\] is 3"),
        ("scatter_sum", [0, 0, 1], {"dim": 1}, "dim is 1"),
        ("scatter_std", [0, 0, 1], {"dim": -2}, "dim is -2"),
    ],
)
def test_a_bad_index_is_named_and_out_is_untouched(name, index, options, message):
    out = tensor([5.0, 6])
    with pytest.raises(RuntimeError, match=message):
        getattr(ops, name)(torch.ones(3), tensor(index), out=out, **options)
    assert out.tolist() == [5, 6]


def test_an_unsorted_coo_index():
    assert ops.segment_coo(tensor([1, 2, 4]), tensor([2, 1, 0])).tolist() == [4, 2, 1]


def test_an_inference_index_may_be_refilled_before_the_backward_pass():
    src = torch.ones(3, 1, requires_grad=True)
    with torch.inference_mode():
        index = torch.tensor([1, 0, 1])
    out = ops.scatter_sum(src, index, 0)
    with torch.inference_mode():
        index.fill_(0)
    out[1].backward()
    assert src.grad.flatten().tolist() == [1, 0, 1]
