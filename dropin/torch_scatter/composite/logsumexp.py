from gnnkit.ops import scatter_logsumexp

__all__ = ["scatter_logsumexp"]
