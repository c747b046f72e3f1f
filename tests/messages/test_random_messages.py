"""Random messages, of operations that fuse and ones that do not, against plain torch."""

import random

import pytest
import torch
from torch.nn import functional as F

import gnnkit as gk
from tests.messages.oracle import eager, ours
from tests.messages.test_deferred import Reversed
from tests.support import edges

WIDTH = 6
# Each takes two values and a captured matrix.
FUSABLE = [
    lambda a, b, w: a + b,
    lambda a, b, w: a * b.sigmoid(),
    lambda a, b, w: (a - b).tanh(),
    lambda a, b, w: a / (1 + b.square()),
    lambda a, b, w: F.leaky_relu(a, 0.3) * w[0],
    lambda a, b, w: torch.where(a > 0.1, b, F.silu(a)),
    lambda a, b, w: a * (a * b).mean(-1, keepdim=True).tanh(),
    lambda a, b, w: (a.view(-1, 2, 3) * b.reshape(-1, 2, 3).sum(-1, True).sigmoid()).flatten(1),
    lambda a, b, w: (a * 0.5).add_(b).relu_(),
    lambda a, b, w: a.detach() * F.softplus(b),
    lambda a, b, w: a.sin() + b,
    lambda a, b, w: F.linear(a, w, w[1]),
    lambda a, b, w: (torch.cat([a, b], 1) @ torch.cat([w, w.T]) * 0.3).tanh(),
    lambda a, b, w: torch.cat([a[:, 2:], b[:, :2]], 1),
    lambda a, b, w: F.layer_norm(a + b, [WIDTH], w[0], w[1], 0.1),
    lambda a, b, w: F.dropout(a, 0.3) + b,
    lambda a, b, w: torch.cross(a.reshape(-1, 3, 2), b.reshape(-1, 3, 2).tanh(), dim=1).flatten(1),
    lambda a, b, w: (torch.stack([a, b], 1) @ w).tanh().sum(1),
]
UNFUSABLE = [
    lambda a, b, w: a.atan() + b,
    lambda a, b, w: a + b * torch.rand_like(b),
    lambda a, b, w: F.batch_norm(a, None, None, w[0], training=True, eps=0.1),
    lambda a, b, w: Reversed.apply(a) * b,
    lambda a, b, w: (a + b).flip(0).softmax(1),
    lambda a, b, w: (total := a + b, total[:, ::2].mul_(2))[0],
]


def random_message(draw):
    steps = [
        (
            draw.choice(UNFUSABLE if draw.random() < 0.3 else FUSABLE),
            draw.randrange(-2, 0),
            draw.randrange(3 + k),
        )
        for k in range(draw.randint(2, 5))
    ]

    def message(rows, weight):
        values = [rows[k] for k in (2, 1, 0)]
        for function, first, second in steps:
            values.append(function(values[first], values[second], weight))
        return values[-1] + values[-2]

    return message


@pytest.mark.parametrize("seed", range(40))
def test_values_and_two_derivatives(seed):
    draw, results = random.Random(seed), []
    message, how = random_message(draw), ("sum", "mean", "max", "edgewise", "attend")[seed % 5]
    graph = gk.Graph(*edges(draw.choice(["bipartite", "hubs"]), draw.choice(["sorted", "shuffled"])))
    counts = graph.num_src, graph.num_dst, graph.num_edges, WIDTH
    inputs = src, dst, edge, weight = [torch.randn(n, WIDTH).double().requires_grad_() for n in counts]
    if how == "max":  # without ties, which a last bit may break either way
        edge_order = torch.randperm(graph.num_edges).double()[:, None] * 1e-3
    for run in (ours, eager):
        torch.manual_seed(seed)
        value = {"value": src.view(-1, WIDTH, 1)} if how == "attend" else {}
        offset = edge_order if how == "max" else 0
        out = run(
            graph,
            how,
            lambda *rows, o=offset: message(rows, weight) + o,
            **value,
            src=src,
            dst=dst,
            edge=edge,
        )
        first = torch.autograd.grad(out.sin().sum(), inputs, create_graph=True, materialize_grads=True)
        second = torch.autograd.grad(sum(g.tanh().sum() for g in first), inputs, materialize_grads=True)
        results.append((out, first, second))
    torch.testing.assert_close(*results, rtol=1e-6, atol=1e-6)
