"""A batch norm needs two rows, whatever is left for the last mini-batch."""

import pytest
import torch
from torch import nn

import gnnkit as gk
from gnnkit import layers, models
from gnnkit.training import evaluate, fit

from .support import network


def rings(sizes):
    def ring(number, size):
        nodes = torch.arange(size)
        graph = gk.Graph(torch.stack([nodes, nodes.roll(1)]), size)
        return gk.Data(graph, {"x": torch.rand(size, 3)}, None, {"y": number % 2, "train_mask": True})

    return gk.Batch([ring(number, size) for number, size in enumerate(sizes)])


class NormAfterPooling(nn.Module):
    def __init__(self):
        super().__init__()
        self.lin, self.norm = nn.Linear(3, 2), nn.BatchNorm1d(2)

    def forward(self, x, batch, num_graphs):
        return self.norm(layers.global_mean_pool(self.lin(x), batch, num_graphs))


def norm_on_nodes():
    return models.GraphPredictor(models.GIN(-1, 4, 2, norm="batch_norm"), 2)


@pytest.mark.parametrize(
    ("build", "size", "batch_size", "expected"),
    [
        (norm_on_nodes, 1, 4, [4, 5]),
        (norm_on_nodes, 1, 1, [2, 2, 2, 3]),
        (norm_on_nodes, 3, 4, [4, 4, 1]),
        (NormAfterPooling, 3, 4, [4, 5]),
    ],
)
def test_a_graph_that_would_give_a_batch_norm_one_row_joins_another_mini_batch(
    build, size, batch_size, expected
):
    model, graphs, rows = build(), rings([size] * 9), []
    model.register_forward_hook(lambda module, _, out: rows.append(len(out)) if module.training else None)
    fitted = fit(model, graphs, epochs=2, batch_size=batch_size, seed=0)
    assert rows == expected * 2
    assert evaluate(fitted, graphs, "train", batch_size=1) == pytest.approx(evaluate(fitted, graphs, "train"))


def test_a_batch_norm_that_cannot_get_two_rows_is_named():
    with pytest.raises(gk.InputError, match="a batch norm in the model got one row"):
        fit(models.MLP([5, 4, 3]).double(), network(), epochs=1, fanout=[1], batch_size=1)
