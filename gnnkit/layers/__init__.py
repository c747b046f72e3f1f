"""Message-passing and pooling layers, with the names, arguments and `state_dict` keys of PyG's.

```python
data = gk.datasets.load("karate")
conv = gk.layers.GCNConv(34, 16)
out = conv(data.x, data.graph)  # [34, 16]. A plain edge_index works too
```

Weights load from PyG and back. In the formulas, `j -> i` is an edge from source `j` to destination `i`,
`w[j, i]` is its weight, `e[j, i]` its features, and `[a, b]` a concatenation. `N` counts nodes and `E` edges.

**Constructor arguments that the layers share**

- `in_channels`: The input width. A layer that takes bipartite input also takes a pair of widths,
  `(source, destination)`.
- `out_channels`: The output width.
- `edge_dim`: The width of `edge_attr`, or None if the layer is to take no edge features.
- `aggr`: How a node combines its messages: "sum" (or "add"), "mean", "max" or "min". A layer that takes
  more says so.
- `flow`: "target_to_source" sends messages against the edges. It needs a whole graph on one node set; for a
  bipartite graph, pass `graph.reverse()` instead.
- `bias`: Add a learned bias.
- `root_weight`: Add a linear layer on the destination's own features.
- `heads`: The number of attention heads. In a layer that has `concat`, each head is `out_channels` wide, and
  the heads are concatenated, or averaged if `concat` is False.
- `cached`, `num_workers`: Accepted so that PyG code runs, and ignored.

An input width of -1, `edge_dim` included, is inferred by the first call or by `load_state_dict`. The weights
can be trained even if that call ran under `torch.inference_mode`. Make one such call before compiling or
exporting. `reset_parameters()` initialises a layer's weights again, and those of any network given to it.

**Arguments of `forward` that the layers share**

- `x`: Node features `[N, F]`. Bipartite input is a pair `(x_src, x_dst)`, and gives a row for each
  destination. Some layers also take `[..., N, F]`, for several signals on one graph.
- `edge_index`: A `gk.Graph`, a block of a sample, or a `[2, E]` tensor of sources and destinations.
- `edge_weight`: One number for each edge, `[E]`.
- `edge_attr`: Floating-point edge features, `[E, edge_dim]`.
- `size`: In a convolution, the numbers of sources and destinations. It is needed only if `x_dst` is None and
  `edge_index` is a tensor.
- `batch`: The number of each node's graph, `[N]`, in any order. None means one graph.
- `batch_size`: The number of graphs, which the pools call `size` or `dim_size`. By default it is that of the
  `gk.Batch` whose own `batch` you pass, empty graphs included, and for any other vector `batch.max() + 1`.
  Pass it under `torch.compile(fullgraph=True)`.
- `return_attention_weights`: If True, return `(out, (edge_index, alpha))`, with weights `alpha [E, heads]`.
  The edges keep your order. If the layer adds self-loops, yours are left out and the added ones come last.
  This option, or an `aggr` other than "sum", splits the attention kernel into steps that store `[E, heads]`
  tensors.

A convolution's `message(src, dst, edge)` and `propagate` are described under `layers.MessagePassing`.

**Sparse features**

`x` may be a sparse COO or CSR tensor `[N, F]`. The output is dense. `GCNConv`, `SGConv`, `SAGEConv`,
`GraphConv`, `GINConv`, `GATConv`, `GATv2Conv`, `TransformerConv`, `GENConv` and `CFConv` read only the stored
values, except where they say otherwise. `GPSConv` needs dense features, and other layers convert them.

**Dtypes**

The input must have the dtype of the weights. Under autocast a layer returns what `torch.nn.Linear` would: the
autocast dtype, unless it works in float64. A layer that ends in a network of yours returns what that does. On
a CPU for which torch has no fast float16 or bfloat16 product, large linear layers run in float32, and their
result is rounded.

**Differences from PyG 2.8.1 in all layers**

- A tie in a max or min sends the whole gradient to the earliest edge. PyG shares it between the edges.
- "var" and "std" use the mean squared distance from the mean. PyG subtracts the squared mean from the mean
  square, which loses all accuracy for float32 values near 10,000.
- Under autocast, some of PyG's layers, such as its GCN and GAT, return float32.
- Building a layer leaves a network that you pass to it as it is. PyG reinitialises it.
- These are errors: a module as `aggr`; `aggr_kwargs`, `node_dim` and other options of PyG's base class; a
  sparse matrix as the graph (use `gk.Graph.from_csr`); and `batch=None` with more than one graph.
"""

from ._activations import Activation, Options, activation, activation_module
from ._appnp import APPNP
from ._arguments import Width, both_widths, inferable, positive
from ._base import MessagePassing
from ._cf import CFConv
from ._cg import CGConv
from ._cheb import ChebConv
from ._convolution import own_rows
from ._dense_batch import to_dense_batch
from ._dropout import Dropout, dropout
from ._dynamic_edge_conv import DynamicEdgeConv
from ._edge_conv import EdgeConv
from ._edge_data import check_ids, edge_features, edge_types, edge_weights
from ._formulas import cosine_cutoff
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
from ._linear import LazyLinear, add_bias, infer, linear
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
