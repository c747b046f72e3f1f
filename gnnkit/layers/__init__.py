"""Message-passing and pooling layers, with PyG's names, arguments and state_dict keys."""

from ._activations import Activation, Options, activation
from ._appnp import APPNP
from ._arguments import Width, both_widths, inferable, positive
from ._base import MessagePassing
from ._cf import CFConv
from ._cg import CGConv
from ._cheb import ChebConv
from ._convolution import Features, Size, own_rows
from ._dense_batch import to_dense_batch
from ._dropout import Dropout, dropout
from ._dynamic_edge_conv import DynamicEdgeConv
from ._edge_conv import EdgeConv
from ._edge_data import check_ids, edge_features, edge_types, edge_weights
from ._gat import GATConv
from ._gated_graph import GatedGraphConv
from ._gatv2 import GATv2Conv
from ._gcn import GCNConv
from ._gcn2 import GCN2Conv
from ._gen import GENConv
from ._gin import GINConv
from ._gine import GINEConv
from ._gps import GPSConv
from ._graph_conv import GraphConv
from ._graph_norm import GraphNorm
from ._guard import Guarded
from ._hetero import HeteroConv
from ._hgt import HGTConv
from ._interpolate import knn_interpolate
from ._jumping import JumpingKnowledge
from ._lg import LGConv
from ._linear import LazyLinear, add_bias, infer, is_sparse, linear
from ._networks import keep_trainable
from ._nn_conv import NNConv
from ._normalise import Diffusion
from ._norms import LayerNorm, Norm, normalisation, takes_batch
from ._parameters import reset
from ._pna import PNAConv
from ._point_net import PointNetConv
from ._pool import AttentionalAggregation, global_add_pool, global_max_pool, global_mean_pool, pool_nodes
from ._relations import slots_of
from ._res_gated import ResGatedGraphConv
from ._rgcn import RGCNConv
from ._sage import SAGEConv
from ._samples import whole_degree
from ._sg import SGConv
from ._top_k import SAGPooling, TopKPooling
from ._transformer import TransformerConv
from ._typed import Metadata, check_relation, checked_metadata, destination_rows, in_relation, state_names

__all__ = [
    "APPNP",
    "AttentionalAggregation",
    "CFConv",
    "CGConv",
    "ChebConv",
    "Dropout",
    "DynamicEdgeConv",
    "EdgeConv",
    "GATConv",
    "GATv2Conv",
    "GCN2Conv",
    "GCNConv",
    "GENConv",
    "GINConv",
    "GINEConv",
    "GPSConv",
    "GatedGraphConv",
    "GraphConv",
    "GraphNorm",
    "HGTConv",
    "HeteroConv",
    "JumpingKnowledge",
    "LGConv",
    "MessagePassing",
    "NNConv",
    "PNAConv",
    "PointNetConv",
    "RGCNConv",
    "ResGatedGraphConv",
    "SAGEConv",
    "SAGPooling",
    "SGConv",
    "TopKPooling",
    "TransformerConv",
    "global_add_pool",
    "global_max_pool",
    "global_mean_pool",
    "knn_interpolate",
    "to_dense_batch",
]
