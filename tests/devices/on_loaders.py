"""The loaders give the CPU's mini-batches, from data on either device."""

import numpy as np
import pytest
import torch

import gnnkit as gk
from gnnkit import loaders, models
from gnnkit.base import has_float64
from tests.training.support import network, small_graphs
from tests.training.test_typed import LIKES, orders, tastes

from .support import assert_same, tensors_in, with_float64_times


def weighted():
    data = network(torch.float32)
    data.nodes["time"] = 1.7e9 + torch.arange(60).double() / 64
    return data


def typed_links(data, **options):
    pairs = data.graphs[LIKES].edge_index[:, -8:]
    return loaders.LinkNeighborLoader(data, pairs, [2, 2], 8, edge_type=LIKES, seed=0, **options)


def late():
    return torch.full((8,), 1.7e9 + 10, dtype=torch.float64)


LOADERS = {
    "graphs": (small_graphs, lambda data: loaders.DataLoader(data, 8)),
    "lists": (small_graphs, lambda data: loaders.DataLoader(list(data), 8)),
    "nodes": (weighted, lambda data: loaders.NeighborLoader(data, data.train_mask, [2, 2], 8, seed=0)),
    "by weight": (
        weighted,
        lambda data: loaders.NeighborLoader(data, None, [2], 8, weights="weight", seed=0),
    ),
    "links": (
        weighted,
        lambda data: loaders.LinkNeighborLoader(data, None, [2, 2], 8, seed=0, num_workers=1),
    ),
    "timed": (weighted, lambda data: loaders.NeighborLoader(data, [40, 50], [2, 2], time="time", seed=0)),
    "typed": (lambda: orders(0, timed=False), lambda data: loaders.NeighborLoader(data, "user", [2], seed=0)),
    "typed and timed": (
        lambda: with_float64_times(orders(0)),
        lambda data: loaders.NeighborLoader(data, "user", [-1], time="time", seed=0),
    ),
    "typed links": (lambda: tastes(False), typed_links),
    "timed links": (
        lambda: with_float64_times(tastes(True)),
        lambda data: typed_links(data, time="time", seed_times=late()),
    ),
}


def contents(batch):
    def plain(value):
        return {key: plain(value[key]) for key in value} if hasattr(value, "keys") else value

    names = "graph batch ptr nodes globals blocks input_ids seed_ids edge_ids inputs seeds edges pairs labels"
    found = [plain(getattr(batch, name, None)) for name in names.split()]
    if hasattr(batch, "subgraph"):
        whole = batch.subgraph()
        found.append(plain(getattr(whole, "graphs", None) or whole.graph))
    return tensors_in(found)


@pytest.mark.parametrize("kind", LOADERS)
def test_mini_batches(kind, device):
    make, load = LOADERS[kind]
    first = next(iter(load(data := make())))
    for batch in (first.to(device, non_blocking=True), next(iter(load(data.to(device))))):
        found = contents(batch)
        assert_same(found, contents(first), 0)
        for tensor in found:
            assert tensor.is_cpu == (tensor.dtype is torch.float64 and not has_float64(torch.device(device)))


@pytest.mark.parametrize(
    "times", [[1700000001.0, 1700000002.0], [np.float64(0.1), 0.0], [torch.ones(()), 1e300], [2**24 + 1, 0.5]]
)
def test_globals_that_need_float64_are_batched_exactly(times, device):
    graph = gk.Graph(torch.zeros(2, 1, dtype=torch.int64), 1)
    batch = gk.Batch([gk.Data(graph, None, None, {"time": time}).to(device) for time in times])
    assert batch.time.tolist() == [*map(float, times)] and batch.graph.device.type == device


def test_data_on_the_device_can_be_partitioned(like_mps, tmp_path):
    gk.distributed.partition(weighted().to(like_mps), 2, tmp_path / "there", method="ranges")
    gk.distributed.partition(weighted(), 2, tmp_path / "here", method="ranges")
    there, here = (gk.distributed.load_part(tmp_path / name, 1) for name in ("there", "here"))
    moved = there.to(like_mps)
    assert_same([moved.global_ids, dict(moved.nodes)], [here.global_ids, dict(here.nodes)], 0)


@pytest.mark.parametrize("name", ["GCN", "GIN", "GraphSAGE", "GAT"])
@pytest.mark.parametrize("kind", ["nodes", "by weight", "timed"])
def test_a_model_on_blocks(kind, name, like_mps):
    make, load = LOADERS[kind]
    sample = next(iter(load(make())))
    model = getattr(models, name)(5, 4, len(sample.blocks), 2)

    def output(sample):
        return model(sample.x, sample.blocks, *[sample.edges["weight"]] * (name == "GCN"))

    expected = output(sample)
    model.to(like_mps)
    assert_same(output(sample.to(like_mps)), expected)
