"""Pooling, GraphNorm, JumpingKnowledge and to_dense_batch give PyG's outputs and gradients."""

import pytest
import torch
from torch import nn

from gnnkit import layers, models
from tests.models.parity import assert_same, copy_weights, random
from tests.support import grouping

pytestmark = pytest.mark.parity
pyg = pytest.importorskip("torch_geometric.nn")
pyg_utils = pytest.importorskip("torch_geometric.utils")


@pytest.fixture(params=["sorted", "shuffled", "sized", "none"])
def batch_and_size(request):
    batch, size = grouping("ragged")
    return {
        "sorted": (batch, None),
        "shuffled": (batch[torch.randperm(len(batch))], size),
        "sized": (batch, size + 2),
        "none": (None, None),
    }[request.param]


NODES = len(grouping("ragged")[0])


@pytest.mark.parametrize("shape", [(NODES,), (NODES, 4), (2, NODES, 4)], ids=str)
@pytest.mark.parametrize("name", ["global_add_pool", "global_mean_pool", "global_max_pool"])
def test_pools(name, shape, batch_and_size):
    assert_same(getattr(layers, name), getattr(pyg, name), random(*shape), *batch_and_size)


@pytest.mark.parametrize(
    "parts",
    [
        lambda mlp: [nn.Linear(4, 1)],
        lambda mlp: [nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.Tanh())],
        lambda mlp: [mlp([4, 4, 1], norm="graph_norm"), mlp([4, 4, 4], norm="graph_norm")],
    ],
    ids=["gate", "gate for each feature", "MLPs"],
)
def test_attention_pooling(parts, batch_and_size):
    ours = layers.AttentionalAggregation(*parts(models.MLP))
    theirs = pyg.AttentionalAggregation(*parts(pyg.MLP))
    batch, size = batch_and_size
    assert_same(*copy_weights(ours, theirs), random(NODES, 4), batch, dim_size=size)


def test_attention_pooling_by_pointers_and_on_other_axes():
    pair = copy_weights(*(module.AttentionalAggregation(nn.Linear(4, 1)) for module in (layers, pyg)))
    assert_same(*pair, random(5, 4), ptr=torch.tensor([0, 2, 2, 5]))
    assert_same(*pair, random(2, 3, 4), torch.tensor([1, 0, 1]))
    assert_same(*pair, random(3, 1, 4), torch.tensor([1, 0, 1]), dim=0)


def test_graph_norm(batch_and_size):
    pair = copy_weights(layers.GraphNorm(4, eps=0.01), pyg.GraphNorm(4, eps=0.01))
    assert_same(*pair, random(NODES, 4), *batch_and_size)


@pytest.mark.parametrize("arguments", [("cat",), ("MAX",), ("lstm", 3, 2), ("lstm", 3, 3)], ids=str)
def test_jumping_knowledge(arguments):
    pair = copy_weights(layers.JumpingKnowledge(*arguments), pyg.JumpingKnowledge(*arguments))
    assert_same(*pair, [random(5, 3) for _ in range(3)])


@pytest.mark.parametrize("has_batch", [True, False])
@pytest.mark.parametrize(
    "options", [{}, {"fill_value": 7.0}, {"max_num_nodes": 3}, {"max_num_nodes": 60}], ids=str
)
def test_dense_batch(options, has_batch):
    batch = {"batch": grouping("ragged")[0], "batch_size": 12} if has_batch else {}
    assert_same(layers.to_dense_batch, pyg_utils.to_dense_batch, random(NODES, 4), **batch, **options)
