"""Mini-batches."""

from ._graphs import DataLoader

__all__ = ["DataLoader"]
