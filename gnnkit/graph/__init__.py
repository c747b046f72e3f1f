"""Graph structure, and the data that lives on it."""

from ._data import Data
from ._graph import Graph

__all__ = ["Data", "Graph"]
