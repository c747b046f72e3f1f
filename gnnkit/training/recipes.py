"""The settings with which each model is trained on a named data set."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from torch import nn

from gnnkit import layers, models


@dataclasses.dataclass(frozen=True)
class Recipe:
    model: Callable[..., nn.Module]
    hidden: int
    dropout: float
    learning_rate: float
    epochs: int
    patience: int | None = None  # stop after this many epochs without a better validation score
    weight_decay: float = 5e-4
    decays_first_layer_only: bool = False

    def build(self, features: int, classes: int) -> nn.Module:
        return self.model(features, self.hidden, 2, classes, self.dropout, input_dropout=self.dropout)


class _WideGIN(models.GIN):
    """Every perceptron has the hidden width inside. The last of `models.GIN` has only the output's."""

    def _layer(self, in_channels: int, out_channels: int, is_output: bool, **options: Any) -> nn.Module:
        width = self.hidden_channels
        mlp = nn.Sequential(nn.Linear(in_channels, width), nn.ReLU(), nn.Linear(width, out_channels))
        return layers.GINConv(mlp, **options)


# GCN follows Kipf and Welling (2017), and GAT follows Veličković et al. (2018). GraphSAGE and GIN
# have no published settings for these data sets, so they take GCN's with a wider hidden layer.
RECIPES = {
    "gcn": Recipe(models.GCN, 16, 0.5, 0.01, 200, decays_first_layer_only=True),
    "sage": Recipe(models.GraphSAGE, 64, 0.5, 0.01, 200),
    "gin": Recipe(_WideGIN, 64, 0.5, 0.01, 200),
    "gat": Recipe(
        functools.partial(models.GAT, act="elu", heads=8, output_heads=1), 64, 0.6, 0.005, 1000, patience=100
    ),
}
