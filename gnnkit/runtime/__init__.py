"""Private: the differentiable primitives that `ops`, `messages` and `layers` are written with.

A primitive takes a `Groups`, which says what is reduced together, and dense tensors in one
canonical shape. It picks the route and the back end, and states its derivatives once, in terms
of other primitives.
"""

from . import direct, reductions, steps
from .dots import row_dots
from .indices import count, index_of, item_index, origin
from .primitive import LIBRARY
from .reductions import gather, per_member, reduce, select
from .softmax import softmax, softmax_derivative
from .sparse import sddmm, spmm
from .steps import Step, active_plans, annotate, explain, record
from .walk import walk
