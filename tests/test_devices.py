"""What gnnkit asks of a GPU, seen on the device in devices/, on the meta device and through mocks.

`test_on_gpu` needs a real one.
"""

import importlib.util
import types
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode

import gnnkit as gk
from gnnkit import layers, loaders, models
from gnnkit.base import any_autocast
from gnnkit.distributed import Group, _swap
from gnnkit.training import _objectives, _target_scale, fit, infer
from tests.devices.device import COMPILER
from tests.support import succeeds
from tests.training.support import NODES, network, small_graphs

needs_pyg = pytest.mark.skipif(not importlib.util.find_spec("torch_geometric"), reason="needs PyG")


@pytest.mark.skipif(not COMPILER, reason="the second device needs a C++ compiler like g++")
@pytest.mark.parametrize(
    "chosen", ["not parity", pytest.param("parity", marks=[pytest.mark.parity, needs_pyg])]
)
def test_on_a_second_device(chosen):
    report = succeeds(
        "-m", "tests.devices", "-q", "--tb=short", "-p", "no:cacheprovider", "-m", chosen, timeout=1800
    )
    assert " passed" in report


def test_autocast_on_mps_is_noticed():
    assert not any_autocast()
    torch.set_autocast_enabled("mps", True)
    try:
        assert any_autocast()
    finally:
        torch.set_autocast_enabled("mps", False)


class Calls(TorchFunctionMode):
    def __init__(self, *names):
        super().__init__()
        self.names, self.seen = names, []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if getattr(func, "__name__", None) in self.names:
            self.seen.append((args, kwargs or {}))
        return func(*args, **kwargs or {})


def a_part(folder):
    gk.distributed.partition(network(), 2, folder, method="ranges")
    return gk.distributed.load_part(folder, 0)


RECORDS = {
    "Graph": lambda folder: network().graph,
    "Data": lambda folder: network(),
    "Batch": lambda folder: small_graphs(),
    "Sample": lambda folder: next(iter(loaders.NeighborLoader(network(), None, [2], NODES))),
    "Part": a_part,
}


@pytest.mark.parametrize("kind", RECORDS)
@pytest.mark.parametrize("device", ["meta", "cpu"])
def test_only_a_copy_to_the_cpu_is_waited_for(kind, device, tmp_path):
    record = RECORDS[kind](tmp_path)
    with Calls("to") as calls:
        moved = record.to(device, non_blocking=True)
        assert (moved if kind == "Graph" else moved.x).device.type == device
    assert type(moved) is type(record)
    flags = {options.get("non_blocking") for args, options in calls.seen if args[1] == torch.device(device)}
    assert flags == {device != "cpu"}


def test_infer_moves_the_model_and_leaves_it_trainable(monkeypatch):
    model, moves = models.GraphSAGE(5, 4, 2, 3).double(), []
    monkeypatch.setattr(model, "to", lambda to: moves.append((to, torch.is_inference_mode_enabled())))
    with torch.inference_mode():
        infer(model, network(), device="cpu")
    assert moves == [("cpu", False)]


@pytest.mark.parametrize("has_started", [False, True])
def test_a_seed_leaves_every_gpus_generator_as_it_was(monkeypatch, has_started):
    states, during = ["a", "b", "c"], []
    mocks = {
        "is_initialized": lambda: has_started,
        "device_count": lambda: 3,
        "get_rng_state": states.__getitem__,
        "set_rng_state": lambda state, index: states.__setitem__(index, state),
        "manual_seed_all": lambda seed: states.__setitem__(slice(None), [seed] * 3),
    }
    model, data, before = models.GCN(5, 4, 2, 3, dropout=0.5).double(), network(), torch.get_rng_state()
    for name, mock in mocks.items():
        monkeypatch.setattr(torch.cuda, name, mock)
    fit(model, data, epochs=1, seed=5, progress=lambda row: during.extend(states))
    assert during == ([5, 5, 5] if has_started else states)
    assert states == ["a", "b", "c"] and torch.equal(torch.get_rng_state(), before)


def test_a_number_for_lambda_max_is_not_copied_from_the_host():
    data, conv = network(), layers.ChebConv(5, 2, 3).double()
    expected = conv(data.x, data.graph, lambda_max=torch.tensor(2.5))
    with Calls("tensor", "as_tensor", "new_tensor") as calls:
        torch.testing.assert_close(conv(data.x, data.graph, lambda_max=2.5), expected)
    assert not calls.seen


@pytest.mark.parametrize(
    ("current", "bound", "local_rank", "expected"),
    [(0, None, "2", 2), (0, None, None, 1), (0, torch.device("cuda", 3), "2", 3), (3, None, "2", 3)],
    ids=["torchrun", "spawned", "device_id", "set_device"],
)
def test_a_group_with_only_nccl_uses_each_ranks_own_card(monkeypatch, current, bound, local_rank, expected):
    cards = [current]
    monkeypatch.setattr(dist, "get_backend_config", lambda: "cuda:nccl")
    monkeypatch.setattr(dist, "get_rank", lambda: 5)
    monkeypatch.setattr(
        dist, "group", types.SimpleNamespace(WORLD=types.SimpleNamespace(bound_device_id=bound))
    )
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: cards[-1])
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: cards.append(device.index))
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    if local_rank:
        monkeypatch.setenv("LOCAL_RANK", local_rank)
    assert _swap.carrier_for(torch.device("cpu")) == torch.device("cuda", expected)
    assert Group(5, 8).place(torch.device("cuda")).index == int(local_rank or expected)


def test_regression_asks_for_float64_only_on_the_cpu():
    class Elsewhere(torch.Tensor):
        def cpu(self):
            return self.as_subclass(torch.Tensor)

        def double(self):
            raise TypeError("this device has no float64")

    y = torch.tensor([-1, 3]).as_subclass(Elsewhere)
    assert _objectives.Regression().labelled(y).all()
    assert _target_scale.target_scale(SimpleNamespace(labels=lambda split: y), True) == [[1], [2]]
