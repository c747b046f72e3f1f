"""Pictures of graphs, schemas, curves, embeddings, degrees and importance. They need the `plot` extra."""

from ._degrees import degrees
from ._embeddings import embeddings
from ._graph import graph
from ._history import history
from ._importance import importance
from ._schema import schema

__all__ = ["degrees", "embeddings", "graph", "history", "importance", "schema"]
