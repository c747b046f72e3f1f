"""Splits, negative edges, subgraphs, edge transforms, positional encodings and graphs from positions.

No function changes its input. PyG's graphs are converted. A store, a sampled block and a part of a partition
are refused.

## Splits

`split_nodes`, `split_graphs` and `split_links` share three arguments:

- `val` and `test` are fractions, or counts if they are `int`. A fraction above 0 gets at least one item.
  Training gets the rest, and it is an error if nothing is left.
- `seed` alone fixes the split, on every device. Torch's generator is not used.

## Subgraphs and edge transforms

`data` is a `gk.Data` or a `gk.Graph`. The result is of the same type, on the same device, with its edges
sorted by destination. Node and edge fields follow their nodes and edges, and globals are kept. Fields that do
not change share their tensors with the input.

| Function | Takes a `gk.Batch` | Takes a bipartite graph |
|---|---|---|
| `subgraph`, `sort_edges`, `coalesce` | Yes | Yes |
| `to_undirected`, `add_self_loops`, `remove_self_loops` | Yes | No |
| `k_hop_subgraph` | No | No |

## Positional encodings

`add_random_walk_pe` and `add_laplacian_eigenvector_pe` return a copy of a `gk.Data` or `gk.Batch` with one
more node field. A graph gets the same encoding alone and in a batch, apart from random signs, so encode a
data set once. Both run on the CPU, and neither takes a bipartite graph.

- `name` is the node field to write. With `None`, the columns are appended to `x`.
- `weight` names an edge field of weights that are at least 0. By default it is `weight` or `edge_weight`, if
  there is one, and `None` uses none. Repeated edges add up.

## Graphs from positions

The four neighbour searches and `fps` share these arguments:

- `x` is `[N, D]` positions, or `[N]` for points on a line, of any real dtype. NaN, infinity and values beyond
  ±1e150 are errors. `knn_graph` and `radius_graph` also take a tuple `(sources, destinations)` and then
  return a bipartite graph; `batch` is then a tuple too, and `loop` has no effect.
- `batch` is `[N]` and sorted, and gives the graph of each point. No edge joins two graphs. A graph may be
  empty.
- `loop` lets a point be its own neighbour, which then counts towards `k` or `max_num_neighbors`. Another
  point in the same place is always a candidate.
- `max_num_neighbors` keeps only that many of the nearest. By default there is no cap, where PyG's is 32.

Edges are sorted by destination. With `k` or a cap, the edges into a point go from nearest to farthest, and
the lower source wins a tie. Otherwise they go by source. Distances are computed in float64, so the edges
depend neither on the number of threads nor on the other graphs in the batch.

Searches and `fps` run on the CPU, on at most `torch.get_num_threads()` threads, and return their result on
the device of `x`. A search compares all pairs in a small graph or a cell of up to a few hundred atoms. A
large graph uses SciPy's k-d tree in few dimensions. In many dimensions it uses a matrix product in chunks,
whose time is quadratic in the points but whose memory is not. Every method gives the same edges.

A search has no gradient. It causes a graph break in `torch.compile`, and is an error under `torch.func` and
in an export. It is also an error if it would give over 2³¹ edges, which usually means that `r` is in the
wrong unit.
"""

from ._edges import add_self_loops, coalesce, remove_self_loops, sort_edges, to_undirected
from ._geometry import edge_vectors, fps, knn_graph, periodic_knn_graph, periodic_radius_graph, radius_graph
from ._groups import are_many, decides, labelled_components, without_giants
from ._kinds import Pattern, find_pattern, order_in, slope
from ._links import LinkSplit, split_links
from ._masks import FORCE_FIELDS, MASKS, draw_parts, has_force_labels, split_graphs, split_nodes
from ._negatives import count_any, count_free, negative_edges, pattern_of
from ._positional import add_laplacian_eigenvector_pe, add_random_walk_pe
from ._rebuild import as_data, distinct, is_in, pairs_of, sorted_set, stable_order
from ._sides import SIDES, checked_pairs, joined, joined_pairs, side_by_side
from ._structural import features_by_side, structural
from ._subgraph import k_hop_subgraph, subgraph
from ._times import Clock, checked_times, time_field
from ._typed_links import Negatives, check_link_times, edge_type_of, mirrors_of, numbered

__all__ = [
    "LinkSplit",
    "add_laplacian_eigenvector_pe",
    "add_random_walk_pe",
    "add_self_loops",
    "coalesce",
    "edge_vectors",
    "fps",
    "k_hop_subgraph",
    "knn_graph",
    "negative_edges",
    "periodic_knn_graph",
    "periodic_radius_graph",
    "radius_graph",
    "remove_self_loops",
    "sort_edges",
    "split_graphs",
    "split_links",
    "split_nodes",
    "subgraph",
    "to_undirected",
]
