"""Graph structure, and the data that lives on it."""

from ._batch import Batch
from ._data import Data
from ._graph import Graph

__all__ = ["Batch", "Data", "Graph"]
