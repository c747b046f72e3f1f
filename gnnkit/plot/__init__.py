"""Pictures of graphs, learning curves, embeddings and degrees. They need the `plot` extra."""

from ._degrees import degrees
from ._embeddings import embeddings
from ._graph import graph
from ._history import history

__all__ = ["degrees", "embeddings", "graph", "history"]
