"""The CPU back end: Numba kernels with explicit vectors, on torch's thread pool."""

import platform

import torch

from .compiler import host_features
from .finding import count_edges, find_edges
from .generated import MOST_COLUMNS, TASK_EDGES, allocate, run_program
from .indices import count, equal, index_to_ptr, ptr_to_index, sort, summarise, summarise_edges
from .launch import NAMES, work_alone
from .sampling import mark, sample_hop
from .scatter import gather, prefers_scatter, scatter
from .segment import segment, spmm, sum_with_own
from .softmax import softmax, softmax_backward

NAME = "numba"
DTYPES = set(NAMES)
if platform.machine().lower() in ("x86_64", "amd64") and "+f16c" not in host_features():
    DTYPES.remove(torch.float16)  # LLVM would call conversion routines that are not loaded

__all__ = [
    "DTYPES",
    "MOST_COLUMNS",
    "NAME",
    "TASK_EDGES",
    "allocate",
    "count",
    "count_edges",
    "equal",
    "find_edges",
    "gather",
    "index_to_ptr",
    "mark",
    "prefers_scatter",
    "ptr_to_index",
    "run_program",
    "sample_hop",
    "scatter",
    "segment",
    "softmax",
    "softmax_backward",
    "sort",
    "spmm",
    "sum_with_own",
    "summarise",
    "summarise_edges",
    "work_alone",
]
