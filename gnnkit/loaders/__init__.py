"""Mini-batches."""

from gnnkit._store import GraphStore

from ._graphs import DataLoader

__all__ = ["DataLoader", "GraphStore"]
