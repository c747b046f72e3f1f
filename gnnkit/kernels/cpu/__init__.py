"""The CPU back end: kernels with explicit SIMD vectors, compiled by LLVM and run on torch's thread pool.

Every kernel is a C function ``loop(begin, end, args)``. It does the *tasks* from `begin` to `end`, and `args`
points to a block of 64-bit integers and addresses. `compiler` builds and caches it, and `launch` runs it.
There are two kinds:

- Generated kernels run a `Program`, and are written directly in LLVM IR. Start at `generated`, which launches
  them, and then read `templates`, `sinks` and `emit`. `stages` and `matrices` add matrix products.
- Hand-written kernels are Numba functions over the types in `vector`. They are in `scatter`, `gather`,
  `indices` and `products`; for sampling, in `sampling`, `histories`, `finding` and `degrees`; and for point
  clouds, in `geometry` and `images`.

A kernel imports its Numba helpers inside the function that defines it, so a warm cache never imports Numba.
"""

import platform

import torch

from . import geometry
from .compiler import host_features
from .degrees import weighted_degrees
from .finding import count_edges, find_edges
from .gather import gather
from .generated import MOST_COLUMNS, Launcher
from .histories import bounds_before, number_apart, order_in_time
from .indices import count, equal, index_to_ptr, ptr_to_index, sort, summarise, summarise_edges
from .launch import NAMES, dense, work_alone
from .memory import empty
from .products import beats_torch, product, takes_long_sum, takes_product, transposed_product
from .sampling import draw_edges, mark, sample_hop
from .scatter import must_sort, prefers_scatter, scatter
from .stages import StagedLauncher

NAME = "numba"
DTYPES = set(NAMES)
if platform.machine().lower() in ("x86_64", "amd64") and "+f16c" not in host_features():
    DTYPES.remove(torch.float16)  # LLVM would call conversion routines that are not loaded
