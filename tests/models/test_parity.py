"""With PyG's weights loaded, the models give PyG's outputs and gradients."""

import copy
import re

import pytest
import torch
from torch import nn

from gnnkit import models
from tests.models.parity import assert_same, copy_weights, random
from tests.support import edges

pytestmark = pytest.mark.parity
pyg = pytest.importorskip("torch_geometric.nn")
BATCH = torch.tensor([0, 0, 0, 2, 2, 2, 2, 3, 3, 3])
every_stack = pytest.mark.parametrize("name", ["GCN", "GraphSAGE", "GIN", "GAT"])


def described(value):
    """A test id without addresses, which differ between workers."""
    return re.sub(r" at 0x\w+", "", str(value))


def pair(name, *args, **options):
    as_pyg = {"norm_per_graph": False} if name == "GIN" else {}
    ours = getattr(models, name)(*args, **copy.deepcopy(options), **as_pyg)
    return copy_weights(ours, getattr(pyg, name)(*args, **copy.deepcopy(options)))


@every_stack
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_layers": 1},
        {"out_channels": None},
        {"act": "leaky_relu", "act_kwargs": {"negative_slope": 0.3}},
        {"act": "PReLU", "norm": "batch_norm", "act_first": True},
        {"act": None, "norm": "BatchNorm", "norm_kwargs": {"momentum": 0.5, "affine": False}},
        {"act": torch.tanh, "norm": nn.LayerNorm(4)},
        {"norm": "layer_norm"},
        {"norm": "layer", "norm_kwargs": {"mode": "node", "eps": 0.1}},
        {"norm": "graph_norm", "jk": "last"},
        {"jk": "cat", "out_channels": None},
        {"jk": "max", "act": "gelu"},
        {"jk": "lstm", "norm": "layer_norm", "norm_kwargs": {"affine": False}},
        {"flow": "target_to_source"},
    ],
    ids=described,
)
def test_shared_options(name, options):
    ours, theirs = pair(name, 4, 4, **{"num_layers": 3, "out_channels": 1, **options})
    edge_index, _ = edges("ragged", "shuffled")
    assert_same(ours, theirs, random(10, 4), edge_index, batch=BATCH, batch_size=5)
    assert_same(ours.eval(), theirs.eval(), random(10, 4), edge_index)


@every_stack
@pytest.mark.parametrize("kind", ["ragged", "empty"])
def test_sorted_and_edgeless_graphs(name, kind):
    edge_index, (nodes, _) = edges(kind)
    assert_same(*pair(name, 4, 4, 2), random(nodes, 4), edge_index)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("GCN", {"dropout": 0.5, "add_self_loops": False, "bias": False}),
        ("GraphSAGE", {"aggr": ["mean", "std"]}),
        ("GraphSAGE", {"dropout": 0.5, "aggr": "sum", "root_weight": False, "jk": "cat"}),
        ("GIN", {"dropout": 0.5, "eps": 0.3, "train_eps": True}),
        ("GAT", {"heads": 2}),
        ("GAT", {"heads": 2, "concat": False, "residual": True}),
        ("GAT", {"heads": 2, "jk": "last"}),
        ("GAT", {"heads": 2, "v2": True}),
    ],
    ids=described,
)
def test_layer_options_and_dropout(name, options):
    assert_same(*pair(name, 4, 4, 2, 2, **options), random(10, 4), edges("ragged")[0])


@pytest.mark.parametrize("v2", [False, True])
def test_edge_features(v2):
    edge_index, _ = edges("ragged", "shuffled")
    both = pair("GAT", 4, 4, 2, 2, heads=2, v2=v2, edge_dim=4)
    assert_same(*both, random(10, 4), edge_index, edge_attr=random(edge_index.shape[1], 4))


def test_edge_weights():
    edge_index, _ = edges("ragged", "shuffled")
    edge_index = edge_index[:, edge_index[0] != edge_index[1]]
    weight = (torch.rand(edge_index.shape[1]).double() + 0.1).requires_grad_()
    assert_same(*pair("GCN", 4, 4, 2), random(10, 4), edge_index, weight)


def test_attention_dropout_follows_dropout():
    ours, theirs = pair("GAT", 4, 4, 2, dropout=0.3)
    assert [conv.dropout for conv in ours.convs] == [conv.dropout for conv in theirs.convs] == [0.3, 0.3]


@every_stack
def test_weights_load_into_a_model_whose_input_width_is_unknown(name):
    ours, theirs = copy_weights(getattr(models, name)(-1, 4, 2), getattr(pyg, name)(4, 4, 2))
    assert_same(ours, theirs, random(10, 4), edges("ragged")[0])


@pytest.mark.parametrize(
    "options",
    [
        {"channel_list": [3, 4, 5, 2]},
        {"channel_list": [3, 2]},
        {"channel_list": 3, "hidden_channels": 4, "out_channels": 2, "num_layers": 3, "dropout": 0.5},
        {"in_channels": 3, "out_channels": 2, "num_layers": 1, "plain_last": False, "dropout": 0.5},
        {"channel_list": [3, 4, 2], "dropout": [0.2, 0.5], "bias": [False, True], "norm": None},
        {"channel_list": [3, 4, 4], "norm": "graph_norm", "plain_last": False, "bias": False},
        {"channel_list": [3, 4, 2], "norm": "layer_norm", "act": "swish", "act_first": True},
    ],
    ids=described,
)
def test_mlp(options):
    ours, theirs = pair("MLP", **options)
    assert_same(ours, theirs, random(10, 3), BATCH)
    assert_same(ours.eval(), theirs.eval(), random(10, 3))
