"""Plots of graphs, schemas, learning curves, embeddings, degrees and importance.

They need matplotlib: `pip install ".[plot]"`. Each function draws on the axes `ax`, or on a new figure
without it, and returns the axes. Tensors may be on any device and may require gradients. `seed` fixes a
layout or a projection.

`color` has one value for each node or point, and `classes` gives the names of integer values.

| Values of `color` | Shown as |
|---|---|
| Up to 20 different integers, booleans or strings | Classes, with a legend |
| Floats, more than 20 different integers, or integers below -1 | A colour bar. Pass counts as floats |
| -1 among classes, NaN or `None` | Grey, as "no value" |
"""

from ._degrees import degrees
from ._embeddings import embeddings
from ._graph import graph
from ._history import history
from ._importance import importance
from ._schema import schema

__all__ = ["degrees", "embeddings", "graph", "history", "importance", "schema"]
