"""The layers that find their own neighbours, against a search of all pairs."""

import pytest
import torch
from torch import tensor

import gnnkit as gk
from gnnkit import layers
from tests.layers.cases import mlp
from tests.models.parity import assert_same, copy_weights, random

SOURCES, TARGETS = tensor([0] * 7 + [1] * 2 + [3] * 5), tensor([0, 0, 0, 1, 3, 3])


def knn(x, y, k, batch_x=None, batch_y=None, num_workers=1):
    """Row 0 is the position in `y`, and row 1 that of one of its nearest in `x`."""
    pairs = []
    for i, point in enumerate(y):
        mates = [j for j in range(len(x)) if batch_x is None or batch_x[j] == batch_y[i]]
        pairs += [(i, j) for j in sorted(mates, key=lambda j: (x[j] - point).norm().item())[:k]]
    return tensor(pairs).T


@pytest.mark.parity
@pytest.mark.parametrize("is_batched", [False, True])
@pytest.mark.parametrize("is_pair", [False, True])
def test_dynamic_edge_conv_is_pygs_edge_conv_on_the_nearest(is_pair, is_batched):
    pyg = pytest.importorskip("torch_geometric.nn")
    ours, theirs = copy_weights(layers.DynamicEdgeConv(mlp(8, 4), 3), pyg.EdgeConv(mlp(8, 4)))
    x = random(len(SOURCES), 4)
    y, batches = (random(len(TARGETS), 4), (SOURCES, TARGETS)) if is_pair else (x, (SOURCES, SOURCES))
    batch = (batches if is_pair else SOURCES) if is_batched else None
    edge_index = knn(x, y, 3, *(batches if is_batched else ())).flip(0)
    outs = ours((x, y) if is_pair else x, batch), theirs((x, y), edge_index)
    found, expected = (
        (out, torch.autograd.grad(out.sin().sum(), [x, y, *conv.parameters()]))
        for out, conv in zip(outs, (ours, theirs), strict=True)
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parity
@pytest.mark.parametrize("batches", [(), (SOURCES, TARGETS)], ids=["one", "batch"])
def test_knn_interpolate_is_pygs(batches, monkeypatch):
    theirs = pytest.importorskip("torch_geometric.nn").knn_interpolate
    monkeypatch.setitem(theirs.__globals__, "knn", knn)  # its own needs a binary
    x, pos_x, pos_y = random(len(SOURCES), 4), random(len(SOURCES), 3), random(len(TARGETS), 3)
    pos_y.data[0] = pos_x.data[2]
    assert_same(layers.knn_interpolate, theirs, x, pos_x, pos_y, *batches)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_knn_interpolate_on_paper(dtype):
    x, known, wanted = (tensor(rows, dtype=dtype).unsqueeze(1) for rows in ([10, 60, 99], [0, 3, 50], [1, 3]))
    out = layers.knn_interpolate(x, known, wanted, k=2)
    torch.testing.assert_close(out, tensor([[20], [60]], dtype=dtype))
    assert layers.knn_interpolate(x, known, wanted[:0]).shape == (0, 1)


def test_dynamic_edge_conv_fuses_and_counts_a_point_as_its_own_neighbour():
    conv, x = layers.DynamicEdgeConv(mlp(8, 4), 1), torch.randn(5, 4)
    with gk.explain() as plan:
        out = conv(x)
    torch.testing.assert_close(out, conv.nn(torch.cat([x, 0 * x], 1)))
    assert plan.steps[-1].fused and conv(x[:0]).shape == (0, 4)


X, IDS = torch.arange(12.0).view(3, 4), tensor([0, 0, 1])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layers.DynamicEdgeConv(mlp(8, 4), 0), "k is 0"),
        (lambda: layers.DynamicEdgeConv(mlp(8, 4), 2)(X, tensor([[0], [1]])), "finds its own edges"),
        (lambda: layers.DynamicEdgeConv(mlp(8, 4), 2)(X, IDS.flip(0)), "batch is not sorted"),
        (lambda: layers.DynamicEdgeConv(mlp(4, 4), 2)(X), "twice the width"),
        (lambda: layers.knn_interpolate(X[:2], X, X), r"floating point \[3, F\]"),
        (lambda: layers.knn_interpolate(X, X, X[:, :2]), r"pos_y \[3, 2\]"),
        (lambda: layers.knn_interpolate(X, X, X, IDS), "both or neither"),
        (lambda: layers.knn_interpolate(X, X, X, k=0), "k is 0"),
        (lambda: layers.knn_interpolate(X, X, X, IDS, 2 * IDS), r"pos_y\[2\] has no point"),
    ],
)
def test_errors_name_the_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call()
