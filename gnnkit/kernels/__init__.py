"""The back ends. Private: tensors in, tensors out, and no checks.

Every back end is a module with the same functions. `reference` documents those that work on an
index; the CSR ones, which it has no use for, are:

``segment(csr, src, reduction, arg_dtype) -> (out, arg)``
    Reduce ``src [B, E, F]`` to ``[B, N, F]``. ``arg`` is the winning item, or E for an empty group.
``spmm(csr, cols, x, weight, combine, reduction, arg_dtype) -> (out, arg)``
    Reduce ``x[cols[p]] [H, C]``, times or plus ``weight[item] [H]``, over each row's positions p.
    ``arg`` is the winning edge, or without a weight the winning row of ``x``.
``softmax(csr, src, mode, eps)``, ``softmax_backward(csr, out, grad)``
    ``mode`` is "softmax", "log_softmax" or "logsumexp".
``prefers_scatter(length, width)``
    Whether an unsorted index that is used once is better scattered than sorted.
``run_program(program, tasks, buffers)``, ``allocate(shape, dtype, device)``
    Generate and run the kernel of a `program.Program`, on tasks of up to TASK_EDGES edges and
    heads of up to MOST_COLUMNS columns; and make an uninitialised output for one.

A back end may leave these out:

``must_sort(reduction, dtype, longest, reproducible)``
    Whether its ``scatter`` cannot do this reduction, or not reproducibly when that is wanted.
``spmm_matching(csr, cols, x, arg)``
    The gradient of spmm's min or max, by source and without atomics.
``sum_with_own(csr, cols, x, own)``
    For ``x [N, F]``: each row times the number `own`, plus the sum of its neighbours.
``count(index, size)``
    For an index ``[E]``: the number of items in each group.

The CPU's also take rows ``[rows, F]`` with no batch or head axis, and it alone samples neighbours.
"""

from . import reference
from .choice import backend_for, cpu_backend, forced, recover
from .spec import REDUCTIONS, BuildError, Csr, Excluded, Hop, Rows, index_dtype
