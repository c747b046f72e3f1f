"""Internal: the jobs that `ops`, `messages` and `layers` are written with, and the operator that runs them.

A job takes a `Groups`, which says what is reduced together, and dense tensors. It picks the route and the
back end, and states its derivatives once, in terms of other jobs.
"""

from .dense import copy, product
from .indices import count, index_of, item_index, origin
from .job import call_operator
from .operator import LIBRARY
from .plans import planned
from .recipes import follow
from .reductions import gather, reduce, select
from .softmaxes import softmax
from .steps import annotate, explain
