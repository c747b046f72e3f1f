"""Random shapes, axes, strides and indices against the loop oracle."""

import pytest
import torch

from gnnkit import ops
from tests.support import assert_matches, by_element

hypothesis = pytest.importorskip("hypothesis")
st = hypothesis.strategies
seeded = hypothesis.settings(max_examples=150, derandomize=True, deadline=None, database=None)


@st.composite
def problems(draw):
    shape = draw(st.lists(st.integers(0, 4), min_size=1, max_size=4))
    dim, size = draw(st.integers(-len(shape), len(shape) - 1)), draw(st.integers(1, 4))
    generator = torch.Generator().manual_seed(draw(st.integers(0, 2**16)))
    # Small whole numbers, so that ties are common.
    src = (
        torch.randint(-3, 4, shape[::-1], generator=generator).double().permute(*reversed(range(len(shape))))
    )
    rank = draw(st.integers(1, len(shape)))
    if rank == 1:
        index = torch.randint(size, (shape[dim],), generator=generator)
        index = index.sort().values if draw(st.booleans()) else index
        full = index.view([-1 if axis == dim % len(shape) else 1 for axis in range(len(shape))])
    else:
        index = torch.randint(
            size, [n if draw(st.booleans()) else 1 for n in shape[:rank]], generator=generator
        )
        full = index.reshape(*index.shape, *[1] * (len(shape) - rank))
    full = full.expand(shape)
    return src, full if draw(st.booleans()) else index, full, dim, size


@pytest.mark.parametrize("how", ["sum", "mean", "mul", "min", "max", "var", "softmax", "logsumexp", "median"])
@seeded
@hypothesis.given(problem=problems())
def test_scatter_matches_the_oracle(how, problem):
    src, index, full, dim, size = problem
    out = getattr(ops, f"scatter_{how}")(src, index, dim=dim, dim_size=size)
    if how in ("min", "max"):
        assert_matches(out[1], by_element(src, full, dim, size, "arg" + how))
    assert_matches(out[0] if isinstance(out, tuple) else out, by_element(src, full, dim, size, how))


@seeded
@hypothesis.given(pointers=st.lists(st.integers(0, 9), min_size=1, max_size=6), seed=st.integers(0, 99))
def test_gather_is_the_transpose_of_sum(pointers, seed):
    torch.manual_seed(seed)
    ptr = torch.tensor(sorted(pointers))
    items, groups = torch.randn(max(pointers), 3).double(), torch.randn(len(pointers) - 1, 3).double()
    torch.testing.assert_close(
        (ops.segment_csr(items, ptr) * groups).sum(), (items * ops.gather_csr(groups, ptr)).sum()
    )
