"""Ready networks, with PyG's names, arguments and state_dict keys. Each takes dense or sparse x."""

from ._mlp import MLP
from ._stacks import GAT, GCN, GIN, GraphSAGE, GraphTransformer

__all__ = ["GAT", "GCN", "GIN", "MLP", "GraphSAGE", "GraphTransformer"]
