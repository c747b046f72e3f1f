"""Pictures of graphs, learning curves, embeddings and degrees. They need the `plot` extra."""

from ._charts import degrees, embeddings, history
from ._graph import graph

__all__ = ["degrees", "embeddings", "graph", "history"]
