"""Mini-batches of whole graphs, or of nodes and links with their sampled neighbours.

`loaders.DataLoader` batches many small graphs. `loaders.NeighborLoader` and `loaders.LinkNeighborLoader`
sample from one large graph, which may stay on disk in a `loaders.GraphStore`.

## Arguments of both neighbour loaders

- `data`: A `gk.Graph`, a `gk.Data` or `gk.HeteroData` (or PyG's), or a `loaders.GraphStore`. A bipartite
  graph is sampled as one node set, with every edge in both directions: the sources come first, then the
  destinations, and each side has its own columns of `x`. Its `edge_ids` count the reversed edges first.
- `fanout`: How many incoming edges to sample for each node, with one number per layer; -1 takes all.
  `fanout[0]` is for the seeds, as in PyG's `num_neighbors`. DGL's list is the reverse. On a heterogeneous
  graph the number applies to each edge type, or `fanout` is a dict with a list for every edge type.
- `batch_size`: The number of seeds or given pairs in a mini-batch, counted over all shards.
- `shuffle`: Take them in a new random order in each epoch.
- `drop_last`: Leave out the last mini-batch if it is short.
- `weights`: A number for each edge, or the name of such an edge field. Each pick takes one of the remaining
  edges in proportion to its weight. Only a fan-out of -1 takes an edge of weight 0. The loader keeps a copy,
  at 4 bytes per edge. Not available on a heterogeneous graph or with times.
- `seed`: Fixes the samples of every epoch, whatever the number of threads, workers and shards. By default
  they follow `torch.manual_seed`.
- `num_workers`: Threads that prepare the next samples, with their `x` and `y`. Each needs 4 bytes per node of
  the graph.
- `shard`: `(rank, world_size)`, to take only this process's share of each mini-batch. It needs a `seed`.
  Every rank gets the same number of samples, no seed is repeated, and a share may be empty.
- `time`: The node or edge field that says when each was created. A seed then sees only the nodes and edges
  from strictly before its own time, at every hop. A type without the field has always existed. The default is
  `"time"` if the data is heterogeneous and has that field, or if `seed_times` is given. False ignores times.
  Not available on a store.
- `seed_times`: A time for each seed or pair. It may not be earlier than the times of its own nodes. By
  default a seed has its node's time and, if `pairs` is left out, each edge has its own.
- `recent`: Take each node's latest edges, listed oldest first, instead of random ones. Of two edges with
  equal times, the later in `edge_index` is the more recent.

## How edges are sampled

Sampling is without replacement, and independent for each node, hop and mini-batch. A repeated edge counts as
often as it occurs. On a heterogeneous graph or with times, a node is sampled only at the hop that first
reaches it, and keeps those edges in the further blocks. Sampling runs on the CPU, and each sample is then put
on the graph's device.

Times should be integers or float64. float32 is accepted only if all times are float32, because rounding could
change their order. The loader sorts the edges by time when it is built. Seeds with times share no nodes, so a
node that two of them reach is in the sample twice.

## How results compare with the whole graph

With a fan-out of -1 for every hop, a model in evaluation mode gives exactly its whole-graph outputs for the
seeds. With a smaller one, gnnkit's layers correct for the missing edges, so that a model trained on samples
also works on the whole graph:

- **Sums are scaled up.** If k of a node's d edges were sampled, each counts d / k times, which is unbiased.
  Self-loops that a layer adds count once. Means, maxima and attention use the sampled edges as they are. A
  sum is not scaled where you may have normalised it yourself: in a layer of your own, or with an
  `edge_weight` other than `sample.edges[name]`.
- **Degrees are those of the whole graph**, in `layers.GCNConv` and `layers.PNAConv`. With times, they are the
  degrees at the seed's time.
- **A weighted GCN needs its weights as an edge field** of the data, passed as `sample.edges[name]`. Any other
  `edge_weight`, or a learned one, is an error unless `normalize=False`. An edit of the field reaches the next
  sample.
- **With `weights`, an edge that was likelier to be picked counts for less** (Murthy's estimator). A sum
  weighted by `sample.edges[name]` is then unbiased over the edges that can be picked. In an unweighted sum,
  the counts add up to d. This applies to `layers.GCNConv` and the layers built on it, `layers.GraphConv`,
  `layers.GINConv` and `layers.SAGEConv`. The other layers use d / k.

`layers.ChebConv`, `flow="target_to_source"` and a model's norm that takes statistics over the whole graph
raise an error on a sample.
"""

from gnnkit.storage import GraphStore

from ._choice import with_both_times
from ._graphs import DataLoader, made_ahead
from ._links import LinkNeighborLoader
from ._neighbors import NeighborLoader
from ._passes import node_ids
from ._sample import LinkSample, Sample
from ._source import Source, fanout_counts, gathered
from ._typed_sample import HeteroLinkSample, HeteroSample
from ._typed_source import TypedSource

__all__ = [
    "DataLoader",
    "GraphStore",
    "HeteroLinkSample",
    "HeteroSample",
    "LinkNeighborLoader",
    "LinkSample",
    "NeighborLoader",
    "Sample",
]
