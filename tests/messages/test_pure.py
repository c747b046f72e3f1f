"""The layers' own messages are traced once, and nothing stale is ever used."""

import functools
import gc
import weakref

import pytest
import torch

import gnnkit as gk
from gnnkit import layers
from gnnkit.compiler import Recorder
from gnnkit.messages import _call, pure


@pytest.fixture
def traces(monkeypatch):
    """Grows by one at each trace."""
    seen, start = [], Recorder.__init__
    _call._recipe.cache_clear()
    monkeypatch.setattr(Recorder, "__init__", lambda *args: seen.append(None) or start(*args))
    return seen


def problem(nodes=9, edges=40):
    return torch.randn(nodes, 4), torch.randint(nodes, (2, edges)), torch.randn(edges, 4)


LAYERS = {
    "gat": lambda: layers.GATConv(4, 2, heads=2, edge_dim=4, dropout=0.5),
    "gatv2": lambda: layers.GATv2Conv(4, 2, heads=2, edge_dim=4),
    "transformer": lambda: layers.TransformerConv(4, 2, heads=2, edge_dim=4),
    "gine": lambda: layers.GINEConv(torch.nn.Identity()),
    "cg": lambda: layers.CGConv(4, 4),
    "gated": lambda: layers.ResGatedGraphConv(4, 4, edge_dim=4),
    "pna": lambda: layers.PNAConv(4, 4, ["max", "std"], ["identity"], torch.ones(3), 4, pre_layers=2),
}


@pytest.mark.parametrize("name", LAYERS)
def test_another_layer_on_another_graph_needs_no_trace_and_gives_the_same(name, traces):
    LAYERS[name]()(*problem())
    conv, (x, *rest) = LAYERS[name](), problem(12, 70)

    def results():
        torch.manual_seed(1)
        out = conv(x.requires_grad_(), *rest)
        return out, torch.autograd.grad(out.sin().sum(), [x, *conv.parameters()])

    recalled = results()
    assert len(traces) == 1
    _call._recipe.cache_clear()
    torch.testing.assert_close(recalled, results(), rtol=0, atol=0)
    assert len(traces) == 2


@pytest.mark.parametrize("kind", [layers.GATConv, layers.GATv2Conv])
def test_changed_settings_are_seen(kind):
    conv, (x, edge_index, _) = kind(4, 2, heads=2, dropout=0.5), problem()
    for change in (conv.train, lambda: setattr(conv, "negative_slope", 3.0), conv.eval, conv.double):
        change()
        results = []
        for wants_weights in (None, True):  # which is not fused
            torch.manual_seed(1)
            results.append(conv(x.to(conv.bias.dtype), edge_index, return_attention_weights=wants_weights))
        torch.testing.assert_close(results[0], results[1][0])


def test_every_change_to_a_layers_modules_is_seen():
    nn, (x, edge_index, _) = torch.nn, problem()
    mlp = nn.Sequential(nn.Linear(8, 6), nn.LeakyReLU(), nn.Dropout(0.5), nn.Linear(6, 6)).eval()
    conv, (src, dst) = layers.EdgeConv(mlp, "sum"), edge_index

    class Doubled(nn.Linear):
        def forward(self, x):
            return factor * super().forward(x)

    changes = [
        lambda: None,
        lambda: setattr(mlp[1], "negative_slope", 3.0),
        lambda: setattr(mlp, "sizes", ([1, 2], 3)),
        lambda: delattr(mlp, "sizes"),
        mlp.train,
        mlp.eval,
        lambda: mlp[0].weight.data.mul_(2),
        lambda: setattr(mlp[3], "bias", None),
        lambda: mlp.append(nn.LayerNorm(6)),
        lambda: setattr(mlp[4], "forward", lambda x: x * factor),
        lambda: None,
        lambda: mlp.__setitem__(4, Doubled(6, 6)),
        lambda: None,
        lambda: mlp.__setitem__(4, nn.utils.parametrizations.weight_norm(nn.Linear(6, 6))),
    ]
    for factor, change in enumerate(changes):  # noqa: B007
        change()
        torch.manual_seed(0)
        found = conv(x, edge_index)
        torch.manual_seed(0)
        rows = mlp(torch.cat([x[dst], x[src] - x[dst]], 1))
        torch.testing.assert_close(found, torch.zeros(9, 6).index_add(0, dst, rows), atol=1e-4, rtol=1e-4)


def test_one_tensor_in_two_places_and_then_two():
    message = pure(lambda src, dst, edge: src[0] * src[1].tanh())
    x, edge_index, _ = problem()
    for pair in ((x, x), (x, 2 * x)):
        expected = message([part[edge_index[0]] for part in pair], None, None)
        torch.testing.assert_close(gk.edgewise(edge_index, message, src=pair), expected)


def test_a_users_wrapper_of_a_layers_message_is_traced_every_time():
    class Scaled(layers.GINEConv):
        @functools.wraps(layers.GINEConv.message)
        def message(self, src, dst, edge):
            return self.scale * super().message(src, dst, edge)

    conv, (x, *rest) = Scaled(torch.nn.Identity(), eps=-1.0), problem()
    conv.scale = 1.0
    first = conv(x, *rest)
    conv.scale = 2.0
    torch.testing.assert_close(conv(x, *rest), 2 * first)


@pytest.mark.parametrize("name", LAYERS)
def test_a_kept_trace_holds_no_tensor(name, traces):
    conv, (x, edge_index, edge) = LAYERS[name](), problem()
    conv(x.requires_grad_(), edge_index, edge.requires_grad_())
    held = [weakref.ref(tensor) for tensor in (x, edge, *conv.parameters())]
    del conv, x, edge
    gc.collect()
    assert _call._recipe.cache_info().currsize and not any(ref() is not None for ref in held)


@pytest.mark.parametrize("option", ["negative_slope", "dropout"])
def test_a_number_given_as_a_tensor_is_read_at_every_call(option):
    x, edge_index = torch.randn(500, 8), torch.randint(500, (2, 5000))

    def run(value):
        torch.manual_seed(0)
        return layers.GATConv(8, 8, heads=2, **{option: value})(x, edge_index)

    for value in (0.0, 0.5):
        torch.testing.assert_close(run(torch.tensor(value)), run(value))
