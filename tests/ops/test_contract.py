"""The rules that gnnkit.ops shares with torch-scatter."""

import inspect
import math

import numpy
import pytest
import torch
from torch import tensor

from gnnkit import ops
from tests.support import assert_matches, values

pytestmark = pytest.mark.usefixtures("backend")

_SC, _COO, _CSR = (
    "src, index, dim=-1, out=None, dim_size=None",
    "src, index, out=None, dim_size=None",
    "src, indptr, out=None",
)
_NAMED = ("sum", "add", "mean", "min", "max")
SIGNATURES = {
    **{f"scatter_{how}": _SC for how in (*_NAMED, "mul")},
    **{f"segment_{how}_coo": _COO for how in _NAMED},
    **{f"segment_{how}_csr": _CSR for how in _NAMED},
    "scatter": _SC + ", reduce='sum'",
    "segment_coo": _COO + ", reduce='sum'",
    "segment_csr": _CSR + ", reduce='sum'",
    "gather_coo": "src, index, out=None",
    "gather_csr": _CSR,
    "scatter_std": _SC + ", unbiased=True",
    "scatter_logsumexp": _SC + ", eps=1e-12",
    "scatter_softmax": "src, index, dim=-1, dim_size=None",
    "scatter_log_softmax": "src, index, dim=-1, eps=1e-12, dim_size=None",
}


def first(result):
    return result[0] if isinstance(result, tuple) else result


def arguments(name, length=4):
    """The length of src and a valid second argument, for any of the functions."""
    index = tensor([0, 0, 2, 2][:length], dtype=torch.int64)
    return (3 if "gather" in name else length), ops.index_to_ptr(index, 3) if "csr" in name else index


def test_the_25_signatures():
    assert len(SIGNATURES) == 25
    for name, expected in SIGNATURES.items():
        found = inspect.signature(getattr(ops, name)).parameters.values()
        assert all(p.kind is p.POSITIONAL_OR_KEYWORD for p in found)
        assert (
            ", ".join(p.name if p.default is p.empty else f"{p.name}={p.default!r}" for p in found)
            == expected
        )


@pytest.mark.parametrize("name", SIGNATURES)
def test_only_named_min_and_max_return_arg(name):
    rows, index = arguments(name)
    result = getattr(ops, name)(values(rows), index)
    assert isinstance(result, tuple) == ("_min" in name or "_max" in name)


def test_an_index_of_several_axes_aligns_with_the_leading_ones():
    src = torch.ones(2, 2, 3)
    assert ops.scatter_sum(src, tensor([[0, 0], [0, 1]]), dim=1)[..., 0].tolist() == [[2, 0], [1, 1]]
    assert ops.segment_sum_coo(src, tensor([[0, 0]]))[..., 0].tolist() == [[2], [2]]
    assert ops.gather_coo(torch.arange(4).view(2, 2), tensor([[1, 1, 0]])).tolist() == [[1, 1, 0], [3, 3, 2]]


def test_indptr_may_start_late_and_end_early():
    src, ptr = tensor([9.0, 1, 2, 3, 9]), tensor([1, 3, 3, 4])
    assert ops.segment_mean_csr(src, ptr).tolist() == [1.5, 0, 3]
    assert [t.tolist() for t in ops.segment_max_csr(src, ptr)] == [[2, 0, 3], [2, 5, 3]]


@pytest.mark.parametrize("make", [int, numpy.int32, tensor])
def test_dim_size_forms(make):
    assert ops.scatter_sum(torch.ones(2), tensor([0, 1]), dim_size=make(3)).tolist() == [1, 1, 0]


def test_dim_size_defaults_and_yields_to_out():
    assert ops.scatter_sum(torch.ones(1), tensor([3])).shape == (4,)
    assert ops.scatter_sum(torch.ones(0), tensor([], dtype=torch.int64)).shape == (0,)
    assert ops.scatter_sum(torch.ones(1), tensor([1]), out=torch.zeros(2), dim_size=1).tolist() == [0, 1]


@pytest.mark.parametrize("how", ["sum", "mean", "min", "max", "std", "logsumexp", "mul"])
def test_empty_group(how):
    result = getattr(ops, f"scatter_{how}")(tensor([3.0, 5]), tensor([1, 1]))
    assert first(result)[0] == (how == "mul")
    assert how not in ("min", "max") or result[1][0] == 2


@pytest.mark.parametrize("index", [[0, 0, 0, 0, 1], [1, 1, 1, 1, 0]], ids=["sorted", "unsorted"])
@pytest.mark.parametrize(("how", "sign"), [("max", 1), ("min", -1)])
def test_the_first_position_wins_and_nan_is_skipped(how, sign, index):
    src = (sign * tensor([math.nan, 5, 5, math.nan, 0])).requires_grad_()
    out, arg = getattr(ops, f"scatter_{how}")(src, tensor(index))
    out[index[0]].backward()
    assert (out[index[0]], arg[index[0]], src.grad.tolist()) == (5 * sign, 1, [0, 1, 0, 0, 0])


def test_integer_rules():
    src, index = tensor([-1, -2], dtype=torch.int32), tensor([0, 0])
    assert_matches(ops.scatter_mean(src, index), [-2], torch.int32)
    assert_matches(ops.segment_mean_coo(src, index), [-1], torch.int32)
    assert_matches(ops.segment_mean_csr(src, tensor([0, 2])), [-1], torch.int32)
    assert_matches(ops.scatter_std(src, index), [0.5**0.5], torch.float32)
    for name in ("softmax", "log_softmax", "logsumexp"):
        with pytest.raises(ValueError, match="floating point"):
            getattr(ops, f"scatter_{name}")(src, index)


def test_sum_takes_bool_and_complex():
    index = tensor([0, 0, 1])
    assert ops.scatter_sum(tensor([True, True, False]), index).tolist() == [True, False]
    assert ops.scatter_sum(torch.ones(256, dtype=torch.bool), tensor([0])).tolist() == [True]
    assert ops.scatter_sum(tensor([1 + 2j, 3j, 1]).conj(), index).tolist() == [1 - 5j, 1]


def test_std_of_one_element_and_biased_std():
    assert ops.scatter_std(tensor([7.0, 1, 3]), tensor([0, 1, 1]), unbiased=False).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("how", "expected"),
    [("sum", [8, 9, 5]), ("mul", [16, 14, 5]), ("mean", [4, 9, 5]), ("min", [2, 2, 5]), ("max", [4, 7, 5])],
)
def test_scatter_and_coo_combine_with_out(how, expected):
    src, index = tensor([2.0, 4, 7]), tensor([0, 0, 1])
    for name in [f"scatter_{how}"] + [f"segment_{how}_coo"] * (how != "mul"):
        out = tensor([2.0, 2, 5])
        result = getattr(ops, name)(src, index, out=out)
        assert first(result) is out
        assert out.tolist() == expected
        assert how not in ("min", "max") or result[1].tolist() == {"min": [3, 3, 3], "max": [1, 2, 3]}[how]


def test_csr_and_gathers_overwrite_out():
    src, ptr = tensor([2.0, 4]), tensor([0, 2, 2])
    for how, expected in {"sum": 6, "mean": 3, "min": 2, "max": 4}.items():
        out = torch.full((2,), 9.0)
        assert ops.segment_csr(src, ptr, out, how) is out
        assert out.tolist() == [expected, 0]
    assert ops.gather_csr(src, ptr, out) is out
    assert out.tolist() == [2, 2]
    assert ops.gather_coo(src, tensor([1, 0]), out).tolist() == [4, 2]


@pytest.mark.parametrize("name", [name for name, signature in SIGNATURES.items() if "out" in signature])
def test_out_of_another_dtype_is_an_error(name):
    rows, index = arguments(name)
    with pytest.raises(RuntimeError, match="out has dtype"):
        getattr(ops, name)(values(rows), index, out=torch.zeros(7 - rows, dtype=torch.float64))


@pytest.mark.parametrize("name", SIGNATURES)
def test_any_strides_and_int32_indices(name):
    rows, index = arguments(name)
    src, function = values(3, 2 * rows).T[::2], getattr(ops, name)
    options = {"dim": 0} if name.startswith("scatter") else {}
    strided = index.int().repeat_interleave(2)[::2]
    assert_matches(
        first(function(src, strided, **options)), first(function(src.contiguous(), index, **options)).cpu()
    )


@pytest.mark.parametrize("name", SIGNATURES)
@pytest.mark.parametrize(("length", "width"), [(0, 2), (4, 0)])
def test_zero_size_forward_and_backward(name, length, width):
    rows, index = arguments(name, length)
    src = values(rows, width).requires_grad_()
    first(
        getattr(ops, name)(src, index, **({"dim": 0} if name.startswith("scatter") else {}))
    ).sum().backward()
    assert src.grad.shape == src.shape
    assert not src.grad.any()


@pytest.mark.parametrize("pointers", [[], [0]])
def test_a_short_indptr_means_no_groups(pointers):
    ptr = tensor(pointers, dtype=torch.int64)
    assert ops.segment_csr(torch.ones(3, 2), ptr).shape == (0, 2)
    assert ops.gather_csr(torch.ones(0, 2), ptr).shape == (0, 2)


@pytest.mark.parametrize("name", SIGNATURES)
def test_the_result_may_be_edited_before_backward(name):
    rows, index = arguments(name)
    src = values(rows).requires_grad_()
    (expected,) = torch.autograd.grad((2 * first(getattr(ops, name)(src, index)))[0], src)
    result = getattr(ops, name)(src, index)
    if isinstance(result, tuple):
        result[1].fill_(-1)
    first(result).mul_(2)[0].backward()
    assert_matches(src.grad, expected.cpu())


def test_exception_types():
    with pytest.raises(RuntimeError, match="must have size 3 or 1, not 2"):
        ops.scatter(torch.ones(3), tensor([0, 1]))
    for function in (ops.scatter, ops.segment_coo, ops.segment_csr):
        with pytest.raises(ValueError, match="reduce is 'median'"):
            function(torch.ones(2), tensor([0, 1]), reduce="median")
