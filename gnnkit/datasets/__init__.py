"""Public data sets."""

from ._catalogue import load, names
from ._sources import DatasetError

__all__ = ["DatasetError", "load", "names"]
