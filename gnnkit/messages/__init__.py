"""Message passing: compute on edges, and reduce onto nodes."""

from . import fn
from ._attention import attend, edge_softmax
from ._passing import edgewise, propagate

__all__ = ["attend", "edge_softmax", "edgewise", "fn", "propagate"]
