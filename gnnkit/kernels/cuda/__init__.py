"""The GPU back end: Triton kernels. Sorting and summarising an index are left to torch."""

import torch

from gnnkit.kernels.reference import equal, index_to_ptr, ptr_to_index, sort, summarise, summarise_edges

from .generated import MOST_COLUMNS, TASK_EDGES, allocate, run_program
from .launch import INTERPRETED
from .scatter import gather, must_sort, prefers_scatter, scatter
from .segment import segment, spmm, spmm_matching
from .softmax import softmax, softmax_backward

NAME = "triton"
DTYPES = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
DTYPES |= {torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
