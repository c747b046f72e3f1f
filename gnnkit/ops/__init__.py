"""Scatter, segment and gather functions, with torch-scatter's names and signatures."""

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
