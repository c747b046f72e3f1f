"""A graph and its fields in one memory-mapped file. docs/store.md gives the format."""

from ._format import is_store
from ._store import GraphStore

__all__ = ["GraphStore", "is_store"]
