"""A graph and its fields in one memory-mapped file. The format: docs/internals/formats.md."""

from .format import is_store
from .graph_store import GraphStore

__all__ = ["GraphStore", "is_store"]
