"""Ready networks. Those that PyG has share its arguments and state_dict keys."""

from ._atomistic import Atomistic, is_periodic
from ._base import Model, unwrapped
from ._diffusion import GCNII, SGC
from ._egnn import EGNN
from ._graph_level import GraphPredictor
from ._hetero import HeteroModel, to_hetero
from ._layered import EDGE_DATA, Layered, State
from ._light_gcn import LightGCN
from ._mesh import MeshGraphNet
from ._mlp import MLP
from ._painn import PaiNN
from ._relational import RGCN
from ._saving import Mismatch, NeedsInstance, TooNew, pack_model, unpack_model
from ._schnet import SchNet
from ._stacks import GAT, GCN, GIN, GINE, GraphSAGE, GraphTransformer
from ._tables import TableGNN

__all__ = [
    "EGNN",
    "GAT",
    "GCN",
    "GCNII",
    "GIN",
    "GINE",
    "MLP",
    "RGCN",
    "SGC",
    "GraphPredictor",
    "GraphSAGE",
    "GraphTransformer",
    "LightGCN",
    "MeshGraphNet",
    "PaiNN",
    "SchNet",
    "TableGNN",
    "to_hetero",
]
