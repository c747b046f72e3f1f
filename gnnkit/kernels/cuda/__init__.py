"""The GPU back end: Triton kernels."""

import torch

from gnnkit.kernels.reference import equal, ptr_to_index, summarise_edges

from .generated import MOST_COLUMNS, Launcher
from .indices import index_to_ptr, sort, summarise
from .launch import INTERPRETED, dense
from .scatter import gather, must_sort, prefers_scatter, scatter
from .stages import StagedLauncher

NAME = "triton"
DTYPES = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
DTYPES |= {torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
