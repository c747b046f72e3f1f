"""Message-passing layers, with PyG's names, arguments and state_dict keys."""

from ._base import MessagePassing
from ._dropout import Dropout
from ._gat import GATConv
from ._gcn import GCNConv
from ._gin import GINConv
from ._sage import SAGEConv

__all__ = ["Dropout", "GATConv", "GCNConv", "GINConv", "MessagePassing", "SAGEConv"]
