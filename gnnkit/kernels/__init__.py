"""Internal: the back ends. They take tensors and give tensors, and do not check their arguments.

A back end is a module: `cpu`, `cuda` or `reference`. `backend_for` picks one for a tensor. All three have the
functions on an index, such as ``scatter``, ``gather`` and ``sort``, which `reference` documents. In `cpu` and
`cuda`, tensors may lack the batch axis and an index may be flat. Those two also have:

- ``Launcher(program, shapes).bind(sizes, batch)(ptr, far, perm, inputs, numbers)`` generates and runs the
  kernel of a `Program`. `shapes` are those of a row of each result, and `Walk` describes the layout. The
  inputs must have been through ``dense``, and no sum may be over more than ``MOST_COLUMNS`` columns.
- ``StagedLauncher(staged, shapes)`` does the same for a pass with matrix products. It takes no batch axis,
  and a result for "all" has one row.
- ``prefers_scatter(length, width)`` says whether scattering beats sorting, for an unsorted index used once.
- ``must_sort(reduction, longest, reproducible)`` says whether ``scatter`` cannot do this float reduction, or
  cannot do it reproducibly when that is required.

Only `cpu` has ``count``, neighbour sampling, geometry and dense products. Only `cuda` has
``forget_verdicts``, and raises a `KernelError` for a kernel that fails to build or fails its first-use check.

A *layout* lists the edges in CSR order, and a *position* is a place in that order. A *hub* is a row so long
that it is cut into *blocks*, which are reduced separately and then merged. `compiler` defines the other
terms.
"""

from . import reference
from .choice import backend_for, cpu_backend, forced, plain_torch, recover
from .spec import REDUCTIONS, Csr, Excluded, Hop, KernelError, Rows, Walk, index_dtype
