"""Ready-made networks. Those that PyG also has share its arguments and `state_dict` keys.

```python
data = gk.datasets.load("karate")
model = gk.models.GCN(34, 16, num_layers=2, out_channels=2, dropout=0.5)
logits = model(data.x, data.graph)  # [34, 2]
```

`GCN`, `GraphSAGE`, `GIN`, `GINE`, `GAT`, `GraphTransformer` and `RGCN` are *stacks* of one type of layer.
Each layer is followed by a norm, the activation and dropout, unless it gives the model's output.

**Constructor arguments that the models share**

- `in_channels`: The input width, or -1 to infer it at the first call. In a stack whose layers take bipartite
  input, a pair such as `(-1, -1)` gives sources and destinations separate weights, for `models.to_hetero`.
- `hidden_channels`: The width between layers.
- `num_layers`: The number of message-passing layers.
- `out_channels`: The output width. Where it is optional, the default is `hidden_channels`.
- `dropout`: The dropout probability after each activation.
- `input_dropout`: The dropout probability of `x`. Sparse input stays sparse.
- `act`: The activation: a function, a module, None, or one of "relu", "leaky_relu", "prelu", "elu", "selu",
  "gelu", "silu" (or "swish"), "mish", "softplus", "sigmoid" and "tanh".
- `norm`: None, a name from the table below, or a module, which is copied for each layer. A module is called
  with `(x, batch, batch_size)` if its `forward` has a `batch` parameter.
- `act_kwargs`, `norm_kwargs`: Arguments for an activation or a norm given by name. In those names, case and
  underscores do not matter, and "_norm" may be left off.
- `act_first`: Put the activation before the norm.

| `norm` | Standardises | `norm_kwargs` |
|---|---|---|
| "batch_norm" | Each feature, over all nodes | `eps`, `momentum`, `affine`, `track_running_stats` |
| "layer_norm" | All the values of each graph together | `eps`, `affine`, `mode` |
| "graph_norm" | Each feature within each graph, as `layers.GraphNorm` | `eps` |

As in PyG, "layer_norm" is not `torch.nn.LayerNorm` unless you pass `norm_kwargs={"mode": "node"}`. A norm
over each graph does not run on a sample.

**More arguments of the stacks**

- `jk`: End with a linear layer on the "last" layer's output, or on those of all layers, combined by "cat",
  "max" or "lstm" as in `layers.JumpingKnowledge`.
- `residual_blocks`: Use the form below, after Platonov et al. (2023). It cannot be combined with `act_first`.
- `**layer_options`: Any other keyword, such as `aggr="max"` or `edge_dim=3`, goes to every layer.

```text
h   = dropout(act(linear(x)))
h   = h + dropout(feed_forward(layer(norm(h)))), once for each layer
out = linear(norm(h))
```

After an attention layer, `feed_forward` is a linear layer, the activation, dropout and a second linear layer.
Other layers end in a linear layer of their own, so they get only the last three. The authors' code puts
dropout before the activation instead. With `jk`, the output combines `norm(h)` from every block.

**Arguments of `forward` that the models share**

- `x`: Node features `[N, in_channels]`, dense or sparse.
- `edge_index`: A `gk.Graph` on one node set, or a `[2, E]` tensor. The stacks, `SGC` and `GCNII` also take
  the list `sample.blocks`, with edge data as lists too, and then give a row for each seed.
- `edge_weight`, `edge_attr`, `edge_type`: Weights `[E]`, features `[E, edge_dim]` and integer types `[E]`.
- `batch`, `batch_size`: The graph of each node, and the number of graphs. Only norms and pools read them.

Every model has `reset_parameters()`, which initialises its weights again.

**Differences from PyG 2.8.1 in all models**

- Edge data that a model does not use is an error. PyG ignores it.
- An activation or a norm that is not listed above must be passed as a module.
- There is no `inference()`: use `training.infer`. In place of `num_sampled_nodes_per_hop` and
  `num_sampled_edges_per_hop`, pass a sample's blocks.
- PyG has no `input_dropout` or `residual_blocks`.
"""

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
