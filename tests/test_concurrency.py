"""Python threads and DataLoader workers give what one thread gives."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from gnnkit.compiler.expression import as_expr
from tests.concurrent_jobs import ROUNDS, THREADS, Jobs, comparable
from tests.support import succeeds

pytestmark = pytest.mark.usefixtures("numba_only")


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_threads_may_share_graphs_and_layers_from_their_first_call(tmp_path, set_threads):
    set_threads(1)
    expected = [
        dict(enumerate(map(Jobs(seed).with_gradient, range(len(Jobs.NAMES))))) for seed in range(ROUNDS)
    ]
    # A new process, so that the threads also race to import modules, load kernels and plan messages.
    succeeds("-m", "tests.concurrent_jobs", tmp_path / "results.pt")
    torch.testing.assert_close(torch.load(tmp_path / "results.pt"), [[each] * THREADS for each in expected])


def test_threads_that_build_equal_expressions_get_one_object():
    """The message compiler finds a leaf's tensor and gradient by its identity."""
    barrier, before = threading.Barrier(THREADS), sys.getswitchinterval()

    def build(_):
        barrier.wait()
        return [as_expr(number + 0.25) for number in range(10_000)]

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            built = list(pool.map(build, range(THREADS)))
    finally:
        sys.setswitchinterval(before)
    assert {len(set(map(id, equal))) for equal in zip(*built, strict=True)} == {1}


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_data_loader_workers_after_the_parent_has_used_several_threads(method, set_threads):
    if method == "fork" and sys.platform != "linux":
        pytest.skip("Windows has no fork, and macOS's libraries do not survive one")
    set_threads(2)
    used, cold = Jobs(0), Jobs(0)
    expected = [comparable(used[position]) for position in range(len(used))]
    loader = torch.utils.data.DataLoader(
        torch.utils.data.ConcatDataset([used, cold]),
        batch_size=None,
        num_workers=2,
        multiprocessing_context=method,
        timeout=300,
    )
    torch.testing.assert_close([comparable(result) for result in loader], expected * 2)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_runs_after_the_parent_has_used_several_threads():
    program = """
import os, signal, torch
from gnnkit import ops
torch.set_num_threads(2)
x, ptr = torch.ones(40_000, 16), torch.arange(0, 40_001, 4)
check = lambda: bool((ops.segment_sum_csr(x, ptr) == 4).all())
assert check()
if not os.fork():
    signal.alarm(30)
    os._exit(not check())
print(os.wait()[1], torch.get_num_threads())
"""
    assert succeeds("-c", program).split() == ["0", "2"]
