"""Ready stacks of layers. Each is called as ``model(x, graph)`` and takes dense or sparse x."""

from ._stacks import GAT, GCN, GIN, GraphSAGE

__all__ = ["GAT", "GCN", "GIN", "GraphSAGE"]
