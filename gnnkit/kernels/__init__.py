"""Internal: the back ends. Tensors in, tensors out, and no checks of the arguments.

Every back end is a module with the same functions. `reference` documents those that work on an index. It has
no use for the rest:

``Launcher(program, shapes).bind(sizes, batch)(ptr, far, perm, inputs, numbers)``
    Generate and run the kernel of a `Program`, and give its results, whose rows have these shapes. The inputs
    are ``dense``, and no sum is over more than MOST_COLUMNS columns.
``StagedLauncher(staged, shapes)``
    The same for a pass that has matrix products, with no batch axis. A result for "all" has one row.
``prefers_scatter(length, width)``
    Whether an unsorted index that is used once is better scattered than sorted.
``must_sort(reduction, longest, reproducible)``
    Whether ``scatter`` cannot reduce floats so, or not reproducibly when that is wanted.

Their tensors may lack the batch axis, and their index may be flat. The CPU's alone has
``count(index, size)``, samples neighbours and searches among points. Triton's alone has
``forget_verdicts(device)``, and raises a `KernelError` from a kernel that it cannot build or trust.
"""

from . import reference
from .choice import backend_for, cpu_backend, forced, plain_torch, recover
from .spec import REDUCTIONS, Csr, Excluded, Hop, KernelError, Rows, Walk, index_dtype
