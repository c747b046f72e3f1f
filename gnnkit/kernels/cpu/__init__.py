"""The CPU back end: Numba kernels with explicit vectors, on torch's thread pool."""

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
