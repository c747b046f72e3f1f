"""The GPU back end: Triton kernels."""

import torch

from gnnkit.kernels.reference import equal, ptr_to_index, summarise_edges

from .checked import gather, index_to_ptr, scatter, sort, summarise
from .generated import MOST_COLUMNS, Launcher
from .launch import INTERPRETED, dense
from .scattering import must_sort, prefers_scatter
from .stages import StagedLauncher
from .verdicts import forget_verdicts

NAME = "triton"
DTYPES = {torch.float16, torch.bfloat16, torch.float32, torch.float64}
DTYPES |= {torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64}
