"""A graph and its fields in one memory-mapped file. docs/store.md gives the format."""

from .format import is_store
from .graph_store import GraphStore

__all__ = ["GraphStore", "is_store"]
