from gnnkit.ops import scatter_std

__all__ = ["scatter_std"]
