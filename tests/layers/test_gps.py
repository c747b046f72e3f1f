"""`GPSConv`."""

import math

import pytest
import torch
from torch import tensor

import gnnkit as gk
from gnnkit import layers
from tests.layers.cases import gine
from tests.models.parity import assert_same, copy_weights, random

BATCH, EDGES = tensor([0, 0, 0, 0, 2, 2]), tensor([[0, 1, 2, 3, 4], [1, 2, 0, 0, 5]])
PERFORMER = {"attn_type": "performer", "attn_kwargs": {"head_channels": 8, "qkv_bias": True}}
both_kinds = pytest.mark.parametrize("options", [{}, PERFORMER], ids=["multihead", "performer"])


@pytest.mark.parity
@pytest.mark.parametrize("has_conv", [True, False])
@pytest.mark.parametrize(
    ("options", "batch"),
    [
        ({}, BATCH.clamp(max=1)),
        ({"norm": "layer_norm", "act": "leaky_relu", "act_kwargs": {"negative_slope": 0.3}}, None),
        ({"norm": "graph_norm", "attn_kwargs": {"bias": False}}, BATCH.clamp(max=1)),
        ({"norm": None, **PERFORMER}, torch.arange(6) // 3),  # PyG's counts the padding of unequal graphs
    ],
    ids=["batch_norm", "layer_norm", "graph_norm", "performer"],
)
def test_pygs_results(options, batch, has_conv):
    pyg = pytest.importorskip("torch_geometric.nn")
    convs = (lib.GPSConv(4, gine.build(lib) if has_conv else None, 2, **options) for lib in (layers, pyg))
    extra = {"edge_attr": random(5, 4)} if has_conv else {}
    assert_same(*copy_weights(*convs), random(6, 4), EDGES, batch, **extra)


@both_kinds
def test_a_graph_gets_the_same_alone_and_in_a_shuffled_batch_with_an_empty_graph(options):
    conv, x = layers.GPSConv(4, layers.GraphConv(4, 4), 2, norm="layer", **options).double(), random(6, 4)
    order = tensor([4, 0, 3, 5, 1, 2])
    out = conv(x[order], order.argsort()[EDGES], BATCH[order])[order.argsort()]
    alone = [conv(x[:4], EDGES[:, :4], BATCH[:4]), conv(x[4:], EDGES[:, 4:] - 4, BATCH[:2])]
    torch.testing.assert_close(out, torch.cat(alone))
    assert all(g.isfinite().all() for g in torch.autograd.grad(out.sin().sum(), [x, *conv.parameters()]))
    assert conv(x[:0], EDGES[:, :0]).shape == (0, 4)


@both_kinds
def test_reset_dropout_and_autocast(options):
    conv, x = layers.GPSConv(4, layers.GraphConv(4, 4), 2, 0.5, **options), torch.randn(6, 4)
    for value in conv.state_dict().values():
        value.fill_(math.nan if value.is_floating_point() else 0)
    conv.reset_parameters()
    assert not torch.equal(conv(x, EDGES, BATCH), conv(x, EDGES, BATCH))
    expected = conv.eval()(x, gk.Graph(EDGES, 6), BATCH)
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(conv(x, EDGES, BATCH), expected.bfloat16(), atol=0.06, rtol=0.03)


X = torch.ones(6, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layers.GPSConv(4, None, 3), "multiple of heads"),
        (lambda: layers.GPSConv(4, None, attn_type="bird"), "attn_type is 'bird'"),
        (lambda: layers.GPSConv(4, None, act=torch.nn.ReLU), "a function, a module instance"),
        (lambda: layers.GPSConv(4, "gin"), "conv is of type str"),
        (lambda: layers.GPSConv(2, None)(X, EDGES), "takes 2 features"),
        (lambda: layers.GPSConv(4, None)(X, EDGES, edge_attr=X), "nothing would read edge_attr"),
        (lambda: layers.GPSConv(4, None)(X, EDGES, X[:5, 0].long()), "batch has shape"),
        (lambda: layers.GPSConv(4, layers.GraphConv(4, 1))(X, EDGES), "must keep the shape"),
    ],
)
def test_errors_name_the_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_an_activation_may_be_a_function():
    named, given = (layers.GPSConv(4, None, act=act).eval() for act in ("tanh", torch.tanh))
    given.load_state_dict(named.state_dict())
    x = torch.randn(6, 4)
    torch.testing.assert_close(given(x, EDGES, BATCH), named(x, EDGES, BATCH))
