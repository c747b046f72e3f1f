"""The functions that torch-scatter lacks."""

import math

import pytest
import torch
from torch import tensor

from gnnkit import ops
from tests.support import grouping, values

pytestmark = pytest.mark.usefixtures("backend")


def test_median_is_the_lower_middle_and_nan_propagates():
    src, index = tensor([4.0, 1, 9, 3, 2, math.nan, 0]), tensor([0, 0, 3, 0, 0, 3, 3])
    out, arg = ops.scatter_median(src, index)
    assert (out[:3].tolist(), arg.tolist()) == ([2, 0, 0], [4, 7, 7, 5])
    assert out[3].isnan()


@pytest.mark.parametrize("largest", [True, False])
def test_topk_agrees_with_torch_and_pads(largest):
    index, size = grouping("ragged")
    index, src = index[torch.randperm(len(index))], values(2, len(index), 3)
    out, arg = ops.scatter_topk(src, index, 4, dim=1, dim_size=size, largest=largest)
    assert out.shape == arg.shape == (2, size, 4, 3)
    for group in range(size):
        members = (index == group).nonzero().flatten()
        found = min(4, len(members))
        best = src[:, members].topk(found, dim=1, largest=largest)
        assert torch.equal(out[:, group, :found], best.values)
        assert torch.equal(arg[:, group, :found], members[best.indices])
        assert (out[:, group, found:] == 0).all()
        assert (arg[:, group, found:] == len(index)).all()


def test_topk_prefers_earlier_positions_and_takes_empty_input():
    assert ops.scatter_topk(tensor([1, 5, 5, 5]), tensor([0]), 2)[1].tolist() == [[1, 2]]
    assert ops.scatter_topk(tensor([]), tensor([], dtype=torch.int64), 2, dim_size=1)[0].tolist() == [[0, 0]]


@pytest.mark.parametrize("kind", ["ragged", "hubs", "single", "empty"])
def test_pointer_round_trip(kind):
    index, size = grouping(kind)
    ptr = ops.index_to_ptr(index.int(), size)
    assert ptr.tolist() == [int((index < group).sum()) for group in range(size + 1)]
    assert ptr.dtype == torch.int64
    assert torch.equal(ops.ptr_to_index(ptr), index)


def test_conversions_refuse_what_has_no_answer():
    with pytest.raises(ValueError, match=r"index\[2\] is 1, so index is not sorted"):
        ops.index_to_ptr(tensor([0, 2, 1]))
    with pytest.raises(ValueError, match="leaves some of the 3 entries in no group"):
        ops.ptr_to_index(tensor([1, 3]))
