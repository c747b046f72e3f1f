"""The device refuses and counts what the other tests rely on it to."""

import pytest
import torch

from .device import NAME, traffic


@pytest.mark.parametrize(
    "mixed",
    [
        lambda x: x + torch.ones(3),
        lambda x: torch.cat([x, torch.ones(3)]),
        lambda x: x.index_select(0, torch.tensor([0])),
        lambda x: torch.ones(3).index_add(0, x.long(), torch.ones(3)),
        lambda x: torch.ones(3)[x.long()],
        lambda x: torch.ones(()).add_(x.sum()),
    ],
)
def test_mixed_devices_are_refused(mixed):
    with pytest.raises(RuntimeError, match="same device"):
        mixed(torch.ones(3, device=NAME))


@pytest.mark.parametrize(
    ("call", "waits", "uploads"),
    [
        (lambda x: x.sum().item(), 1, 0),
        (lambda x: x.tolist(), 1, 0),
        (lambda x: x[x > 0], 1, 0),
        (lambda x: x.unique(), 1, 0),
        (lambda x: x.equal(x), 1, 0),
        (lambda x: x.long().repeat_interleave(x.long()), 1, 0),
        (lambda x: x.new_tensor(2.0), 0, 1),
        (lambda x: x[torch.tensor([0])], 0, 1),
        (lambda x: (x * torch.tensor(2.0))[x.long()].where(x > 0, 1.0), 0, 0),
        (lambda x: torch._assert_async(x.all()), 0, 0),
    ],
)
def test_traffic_is_counted(call, waits, uploads):
    x = torch.ones(3, device=NAME)
    with traffic() as counts:
        call(x)
    assert counts == {"waits": waits, "uploads": uploads}


def test_autocast_has_the_rules_of_cuda():
    x = torch.ones(3, 3, device=NAME)
    with torch.autocast(NAME, torch.float16):
        half = x @ x
        widened = half.sum(-1), half.exp(), half.softmax(0), half.norm(dim=1), half.addcmul(half, x)
        assert {half.dtype, half.tanh().dtype, half.mean().dtype} == {torch.float16}
    assert {result.dtype for result in widened} == {torch.float32}


def test_what_mps_refuses(like_mps):
    ids = torch.zeros(3, dtype=torch.int64, device=NAME)
    for widen in (ids.double, lambda: torch.ones(1).double().to(NAME), lambda: ids.to("cpu", torch.float64)):
        with pytest.raises(TypeError, match="no float64"):
            widen()
    with pytest.raises(RuntimeError, match="not supported for Long"):
        ids.scatter_reduce(0, ids, ids, "amax")
