"""Times in float64 seconds lose nothing on a device that has no float64."""

import pytest
import torch

import gnnkit as gk
from gnnkit import loaders, models

from .support import assert_same, on_both, step

PLACED, NOW = ("order", "by", "user"), 1.7e9


def sample(dates_dtype):
    """One user, with orders and dates from a second before the seed's time to a second after it."""
    times = NOW + torch.tensor([-1, -0.001, 0, 0.001, 1], dtype=torch.float64)
    orders = {"x": torch.eye(5), "time": times, "dates": times[[1, 3, 0, 0, 0], None].to(dates_dtype)}
    pairs = torch.stack([torch.arange(5), torch.zeros(5).long()])
    data = gk.HeteroData({PLACED: pairs}, {"user": {"x": torch.ones(1, 1)}, "order": orders}).with_reverses()
    now = torch.tensor([NOW], dtype=torch.float64)
    return data, next(iter(loaders.NeighborLoader(data, ("user", [0]), [-1], time="time", seed_times=now)))


def call(model, sample):
    def field(name):
        return {kind: own[name] for kind, own in sample.inputs.items() if name in own}

    return model(field("x"), sample.blocks, field("seed_time"), field("time"), field("dates"))


@pytest.mark.parametrize("dates_dtype", [torch.float64, torch.float32])
def test_table_gnn_sees_the_ages_that_it_sees_on_the_cpu(dates_dtype, device):
    data, drawn = sample(dates_dtype)
    model = models.TableGNN({"user": 1, "order": 5}, data.edge_types, 4, 1, 2, dates={"order": [[0, 1]]})
    (there, moved), _ = on_both(model, drawn)
    assert moved.input_ids["order"].tolist() == [0, 1]
    assert_same(step(there, call, moved), step(model, call, drawn))
