"""The GPU back end: Triton kernels. None has run on a real GPU yet.

- `generated` and `templates` serve messages, float reductions on a CSR layout, and softmax. `rows` explains
  how they divide the work. A softmax is one reduction that keeps a running maximum and sum, and then one pass
  that writes the weights.
- `stages` runs messages that have matrix products, which are left to torch.
- `scattering` and `indices` hold the hand-written kernels. Sorting uses torch's operator.
- `verdicts`, `trials` and `bounds` are the first-use check. `checked` puts the hand-written kernels behind
  it.

Offsets are 64-bit. Half types accumulate in float32. Integers are widened to int64 first, so that one kernel
serves them all. No node or edge count causes a recompilation. Triton keeps the compiled kernels in its own
cache.

To run the kernels on CPU tensors, very slowly and with no first-use check, set TRITON_INTERPRET=1 and
GNNKIT_BACKEND=triton.
"""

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
