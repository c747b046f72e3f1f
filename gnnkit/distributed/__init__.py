"""Train on a graph that is too large for one machine: each process holds a part of it."""

from ._group import Group, join
from ._part import Part, load_part
from ._partition import partition
from ._statistics import OverRanks
from ._swap import Channel

__all__ = ["Part", "load_part", "partition"]
