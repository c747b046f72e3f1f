import numpy
import pytest
import torch
from torch import tensor

import gnnkit as gk
from gnnkit import ops
from tests.support import succeeds


@pytest.mark.parametrize(("forced", "calls"), [("auto", 30_000), ("reference", 5_000)])
def test_malformed_calls_never_crash_or_write_out_of_bounds(forced, calls):
    # glibc then fills and checks its heap, so a stray write is likely to abort the process.
    heap_checks = {"MALLOC_CHECK_": 3, "MALLOC_PERTURB_": 165}
    output = succeeds("-m", "tests.ops.malformed_calls", 1, calls, GNNKIT_BACKEND=forced, **heap_checks)
    accepted, refused = map(int, output.split())
    assert min(accepted, refused) > calls // 20


@pytest.mark.parametrize(
    ("src", "index", "options", "message"),
    [
        ([1.0], tensor([0]), {}, "src must be a torch.Tensor"),
        (tensor(1.0), tensor(0), {}, "src has no axes"),
        (torch.eye(2).to_sparse(), tensor([0, 1]), {}, "to_dense"),
        (torch.ones(1), tensor([0.0]), {}, r"Pass index.long\(\)"),
        (torch.ones(1), tensor([[0]]), {}, "more axes than src"),
        (torch.ones(1), tensor([0], device="meta"), {}, "index is on meta but src is on cpu"),
        (torch.ones(2), tensor([0, 2]), {"dim_size": 2}, r"index\[1\] is 2, .* dim_size is 2"),
        (torch.ones(2), tensor([0, -1]), {}, r"index\[1\] is -1"),
        (torch.ones(2, 2), tensor([[0, 0], [5, 0]]), {"dim_size": 2}, r"index\[1, 0\] is 5"),
        (torch.ones(1), tensor([0]), {"dim_size": -1}, "dim_size is -1"),
        (torch.ones(1), tensor([0]), {"dim_size": 1.5}, "dim_size must be an integer"),
        (torch.ones(2, 1), tensor([0]), {"out": torch.zeros(3, 1)}, "agree on every axis but 1"),
        (torch.ones(1).bool(), tensor([0]), {"reduce": "mean"}, "torch.bool, for which reduce='mean'"),
        (torch.ones(3, 2), tensor([0, 0, 1]), {}, "size 2 or 1, not 3. To group the rows of src, pass dim=0"),
    ],
)
def test_errors_name_the_cause(src, index, options, message):
    with pytest.raises(RuntimeError, match=message):
        ops.scatter(src, index, **options)


def test_an_unknown_back_end_is_named(monkeypatch):
    monkeypatch.setenv("GNNKIT_BACKEND", "fast")
    with pytest.raises(ValueError, match="GNNKIT_BACKEND is 'fast'"):
        ops.scatter(torch.ones(1), tensor([0]))


@pytest.mark.usefixtures("numba_only")
def test_an_index_corrupted_through_numpy_before_backward_is_not_followed():
    ids = numpy.array([1, 0, 1])
    src = torch.ones(3, requires_grad=True)
    out = ops.scatter_sum(src, torch.from_numpy(ids))
    ids[0] = 2**40
    out.sum().backward()
    assert src.grad.tolist() == [0, 1, 1]


@pytest.mark.usefixtures("numba_only")
def test_tensors_whose_values_are_not_in_memory():
    negated = tensor([1j, 2j]).conj().imag
    assert ops.scatter_sum(negated, tensor([0, 0])).tolist() == [-3]
    freed = torch.ones(2)
    freed.untyped_storage().resize_(0)
    with pytest.raises(RuntimeError, match="storage"):
        ops.scatter_sum(freed, tensor([0, 0]))


RAW_IDS = tensor([0, 10**12])
ROWS = torch.ones(2, 3)
BY_RAW_IDS = {
    "tiny sum": lambda: ops.scatter_sum(torch.ones(2), RAW_IDS),
    "mean": lambda: ops.scatter(ROWS, RAW_IDS, 0, reduce="mean"),
    "given size": lambda: ops.scatter_max(ROWS, RAW_IDS.flip(0), 0, dim_size=10**12 + 1),
    "softmax": lambda: ops.scatter_softmax(ROWS, RAW_IDS, 0),
    "median": lambda: ops.scatter_median(ROWS, RAW_IDS, 0),
    "coo": lambda: ops.segment_coo(ROWS, RAW_IDS),
    "to pointers": lambda: ops.index_to_ptr(RAW_IDS),
    "from pointers": lambda: ops.ptr_to_index(RAW_IDS),
    "gather": lambda: ops.gather_csr(ROWS[:1], RAW_IDS),
    "pool": lambda: gk.layers.global_mean_pool(ROWS, RAW_IDS),
    "dense batch": lambda: gk.layers.to_dense_batch(ROWS, RAW_IDS),
    "norm": lambda: gk.layers.GraphNorm(3)(ROWS, RAW_IDS),
    "edge softmax": lambda: gk.edge_softmax(RAW_IDS.expand(2, 2), ROWS),
    "degree": lambda: gk.Graph(RAW_IDS.expand(2, 2), 10**12 + 1).in_degree(),
    "message": lambda: gk.propagate(RAW_IDS.expand(2, 2), gk.fn.copy_edge, edge=ROWS, num_nodes=10**12 + 1),
    "derivative": lambda: torch.func.grad(lambda x: ops.scatter_sum(x, RAW_IDS, 0).sum())(ROWS),
}


@pytest.mark.parametrize("call", BY_RAW_IDS)
def test_an_id_too_large_for_memory_is_named(call):
    with pytest.raises(gk.InputError, match=r"goes up to 1000000000000, .* renumber"):
        BY_RAW_IDS[call]()


def test_the_width_of_the_rows_decides_whether_an_id_fits():
    src, index = torch.ones(2, 200_000), tensor([0, 20_000_000])
    with pytest.raises(gk.InputError, match="index goes up to 20000000"):
        ops.scatter_sum(src, index, 0)
    with pytest.raises(gk.InputError, match="batch goes up to 20000000"):
        gk.layers.global_add_pool(src, index)
    assert ops.scatter_sum(src[:, :1], index, 0)[[0, 1, -1]].tolist() == [[1], [0], [1]]
