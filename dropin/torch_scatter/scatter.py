from gnnkit.ops import scatter, scatter_add, scatter_max, scatter_mean, scatter_min, scatter_mul, scatter_sum

__all__ = [
    "scatter",
    "scatter_add",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_sum",
]
