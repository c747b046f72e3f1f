"""The commonest eager calls on the CPU, straight to their kernels.

On a mini-batch of small graphs, the Python of the general path costs several times what a kernel does.
These run the same kernels by the same routes, on rows ``[rows, F]`` and with no views for autograd to
record. Each gives None for anything else, bad input included, and the general path then takes the call.
So does a backward pass that something may differentiate.

`linear` and `plus_row` stand in for torch's own operators on large inputs, and `linear` rounds otherwise.
"""

from .by_index import gather, scatter, segment, softmax
from .copies import plus_row
from .linear import linear
from .on_graph import dots, neighbours
from .own_sum import own_sum

__all__ = ["dots", "gather", "linear", "neighbours", "own_sum", "plus_row", "scatter", "segment", "softmax"]
