"""Graphs, data and models in files."""

from ._kinds import load, save

__all__ = ["load", "save"]
