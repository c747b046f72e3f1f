"""Internal: runs kernels, and connects them to autograd, torch.func, torch.compile and export.

`ops`, `messages` and `layers` are written with the *jobs* here. A job is one operation on dense tensors and a
`Groups`, which says which rows (*items*) are reduced together. On a graph, the items are edges, the groups
are nodes, and the `Groups` is an `End`.

A job chooses the back end and the *route*: a CSR kernel, or a scatter in the given order. It states its
derivatives once, in terms of other jobs. It also has a *native* form in plain torch operators, for the cases
in which torch has to see every operator.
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
