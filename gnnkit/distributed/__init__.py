"""Train on a graph that is too large for one machine: each process holds a part of it."""

from ._part import Part, load_part
from ._partition import partition

__all__ = ["Part", "load_part", "partition"]
