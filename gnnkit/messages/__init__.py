"""Message passing: compute on edges, and reduce onto nodes."""

from . import fn
from ._attention import attend, edge_softmax
from ._indexed import Caller
from ._masking import EdgeMask
from ._operands import Message, Operand, bind, check_rows, over_rows
from ._pairs import count_edges
from ._parts import Ranks
from ._passing import REDUCTIONS, edgewise, propagate
from ._pure import private, pure, reading
from ._spread import graph_means, graphs_of, held, sharing, statistics_for
from ._watching import call_watched

__all__ = ["attend", "edge_softmax", "edgewise", "fn", "propagate"]
