"""Scatter, segment and gather functions, with torch-scatter's names and signatures.

They reduce the entries of a tensor into groups along one axis, or copy each group's value back to its
entries. They need no `gk.Graph`. There are three families, which differ in how the groups are given:

| Family | Groups | Axis |
|---|---|---|
| `scatter_*` | An index in any order | `dim` |
| `*_coo` | An index that is usually sorted | The last axis of `index`: 0 if it is 1-D, 1 if it is 2-D |
| `*_csr` | Pointers, as in a CSR matrix | The last axis of `indptr`, likewise |

**Shared arguments.** Below, `E` is the length of `src` along that axis.

- `src`: The values, with any strides. An axis may have size 0.
- `index`: The group of each value, as integers. In a scatter, a 1-D index runs along `dim`. Any other index
  lines up with the first axes of `src` and is shared by the rest. Axes of size 1 are broadcast. A negative
  entry is an error: it never counts from the end.
- `indptr`: Pointers that do not decrease. Group `j` is `indptr[j]:indptr[j + 1]`, so two equal pointers make
  an empty group, and fewer than two make no group. Each row of pointers counts within its own row of `src`.
  Values before the first pointer or after the last are ignored, and their gradient is 0.
- `dim`: The axis to reduce. The default is the last, so pass `dim=0` for features of shape `[E, F]`.
- `dim_size`: The number of groups, as an int or a one-element tensor. The default is `index.max() + 1`, or 0
  for an empty index. Pass it under `torch.compile`, so that the result's size is known. It is required for
  meta tensors, and under `vmap` over the index.
- `out`: A tensor of the result's dtype, with any strides, that is written in place and returned. It overrides
  `dim_size`. Scatter and COO reductions combine its old contents with the result, as each one describes, and
  gradients reach those contents. The CSR functions, the gathers, `scatter_var` and `scatter_std` overwrite
  it. Under `vmap` over `src`, it must be batched too.

**Results.** An empty group gives 0, or 1 for a product. NaN spreads to its group's result, except in a
minimum, a maximum and `scatter_topk`. Floating-point results have derivatives of every order, in reverse and
forward mode, and may be edited in place before `backward`.

| `src` | Accepted by | Result |
|---|---|---|
| float32, float64 | Everything | The same dtype, also under autocast |
| float16, bfloat16 | Everything | Accumulated in float32 and rounded once |
| Integers | All but softmax, log-softmax and logsumexp | The same dtype, or float32 for a variance or std |
| bool | Sum (a logical or), product, min, max, variance, std, gathers | As for integers |
| Complex | Sum, mean, gathers | The same dtype |

**Errors.** Bad input raises `gk.InputError` before anything is written to `out`. The error is also an
`IndexError` for an index, pointer or `dim` out of range, and a `TypeError` for a wrong type, dtype or layout.
An id so large that the result could not fit in memory is refused too.

**Kernels.** `gk.explain` shows which route a call took. On the CPU these are:

| Route | Taken for |
|---|---|
| `csr` | Pointers, or an index that turns out to be sorted |
| `permuted-csr`, which sorts first | An unsorted index with large, wide input, or in the softmax family |
| `scatter` | An unsorted index with small or narrow input, or one that differs between columns |

The following holds for the layers' kernels too.

- The CPU kernels obey `torch.set_num_threads`, release the GIL, and give the same bits on every run and for
  any number of threads. Two routes, or two releases, may round differently. A forked process starts with one
  thread.
- A kernel is compiled on first use, and Ctrl-C waits for that to finish. It is kept under `kernels/` in the
  user's cache folder, or in `$GNNKIT_CACHE`. A damaged file is rebuilt, and a read-only folder is tolerated.
- A device or dtype that has no kernel falls back to plain torch operators. The environment variable
  `GNNKIT_BACKEND` overrides this choice, which is `auto`: `numba` demands the CPU kernels, `triton` the GPU
  kernels, and `reference` plain torch everywhere.
- On Linux, gnnkit reuses the memory of CPU results of 4 MiB or more. Up to an eighth of the machine's memory
  may sit idle and count as resident, but the system can reclaim all except 128 MiB. Such a result cannot grow
  by `resize_`, so clone it first.
"""

from ._convert import index_to_ptr, ptr_to_index
from ._moments import scatter_std, scatter_var, segment_std_csr
from ._order import scatter_median, scatter_topk
from ._problem import Problem
from ._scatter import scatter, scatter_add, scatter_max, scatter_mean, scatter_min, scatter_mul, scatter_sum
from ._segment_coo import (
    gather_coo,
    segment_add_coo,
    segment_coo,
    segment_max_coo,
    segment_mean_coo,
    segment_min_coo,
    segment_sum_coo,
)
from ._segment_csr import (
    gather_csr,
    segment_add_csr,
    segment_csr,
    segment_max_csr,
    segment_mean_csr,
    segment_min_csr,
    segment_sum_csr,
)
from ._softmax import (
    check_floating,
    editable,
    scatter_log_softmax,
    scatter_logsumexp,
    scatter_softmax,
    segment_log_softmax_csr,
    segment_logsumexp_csr,
    segment_softmax_csr,
)

__all__ = [
    "gather_coo",
    "gather_csr",
    "index_to_ptr",
    "ptr_to_index",
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_median",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "scatter_topk",
    "scatter_var",
    "segment_add_coo",
    "segment_add_csr",
    "segment_coo",
    "segment_csr",
    "segment_log_softmax_csr",
    "segment_logsumexp_csr",
    "segment_max_coo",
    "segment_max_csr",
    "segment_mean_coo",
    "segment_mean_csr",
    "segment_min_coo",
    "segment_min_csr",
    "segment_softmax_csr",
    "segment_std_csr",
    "segment_sum_coo",
    "segment_sum_csr",
]
