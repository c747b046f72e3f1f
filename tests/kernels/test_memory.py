"""Large outputs are used again, but never while anything refers to them."""

import pickle
import sys

import pytest
import torch

from gnnkit import ops
from gnnkit.kernels.cpu import memory

pytestmark = [
    pytest.mark.skipif(sys.platform != "linux", reason="Linux only"),
    pytest.mark.usefixtures("numba_only"),
]
ROWS = 1 << 17


@pytest.fixture(autouse=True)
def _no_idle_blocks(monkeypatch):
    monkeypatch.setattr(memory, "_idle", {})


def filled(value, rows=ROWS):
    return ops.gather_coo(torch.full((1, 16), value), torch.zeros(rows, dtype=torch.int64))


@pytest.mark.parametrize(
    "hold",
    [
        lambda t: t[5:],
        torch.Tensor.detach,
        torch.Tensor.numpy,
        torch.Tensor.untyped_storage,
        torch.from_dlpack,
    ],
    ids=["view", "detach", "numpy", "storage", "dlpack"],
)
def test_a_block_comes_back_only_when_its_last_holder_goes(hold):
    first = filled(1.0)
    address, holder = first.data_ptr(), hold(first)
    del first
    second = filled(2.0)
    assert second.data_ptr() != address
    kept = (
        torch.empty(0).set_(holder) if isinstance(holder, torch.UntypedStorage) else torch.as_tensor(holder)
    )
    assert (kept == 1).all()
    del holder, kept
    third = filled(3.0, ROWS + 100)
    assert third.data_ptr() == address and (third == 3).all() and (second == 2).all()


def test_idle_blocks_are_bounded_and_expire(monkeypatch):
    monkeypatch.setattr(memory, "_MOST_IDLE", 30 << 20)
    blocks = [memory.empty(torch.uint8, 8 << 20) for _ in range(5)]
    del blocks
    assert [len(block) for block in memory._idle.values()] == [12 << 20] * 2
    for _ in range(memory._PATIENCE + 2):
        memory.empty(torch.uint8, 4 << 20)
    assert [len(block) for block in memory._idle.values()] == [8 << 20]


def test_idle_blocks_beyond_a_few_are_marked_as_free(monkeypatch):
    advice = []
    monkeypatch.setattr(memory, "_MOST_HELD", 30 << 20)
    blocks = [memory.empty(torch.uint8, 8 << 20) for _ in range(5)]
    monkeypatch.setattr(memory, "_advise", lambda block, name: advice.append(name) or True)
    del blocks
    assert advice == ["MADV_FREE"] * 3


def test_a_large_result_is_an_ordinary_tensor():
    out = filled(1.0)
    assert not out._is_view() and out.untyped_storage().nbytes() == out.nbytes
    assert torch.equal(pickle.loads(pickle.dumps(out)), out) and (out.share_memory_() == 1).all()
    with pytest.raises(RuntimeError, match="allocate"):
        memory.empty(torch.uint8, 1 << 61)
