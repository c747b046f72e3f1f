"""The settings with which each model is trained on a named data set."""

import dataclasses
import functools
from collections.abc import Callable

from torch import nn

from gnnkit import models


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


# GCN follows Kipf and Welling (2017), and GAT follows Veličković et al. (2018). GraphSAGE and GIN
# have no published settings for these data sets, so they take GCN's with a wider hidden layer.
RECIPES = {
    "gcn": Recipe(models.GCN, 16, 0.5, 0.01, 200, decays_first_layer_only=True),
    "sage": Recipe(models.GraphSAGE, 64, 0.5, 0.01, 200),
    "gin": Recipe(models.GIN, 64, 0.5, 0.01, 200),
    "gat": Recipe(
        functools.partial(models.GAT, heads=8, attention_dropout=0.6), 64, 0.6, 0.005, 1000, patience=100
    ),
}
