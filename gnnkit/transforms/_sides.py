"""The two sides of a bipartite graph as one node set: the sources, and then the destinations."""

import torch
from torch import Tensor

from gnnkit.graph import Graph


def joined_pairs(pairs: Tensor, num_src: int) -> Tensor:
    """``[2, P]`` pairs of a source and a destination, in the numbering of the joined nodes."""
    return torch.stack([pairs[0].long(), pairs[1].long() + num_src])


def joined_graph(graph: Graph) -> Graph:
    """Every edge turned round, and then every edge as it is."""
    pairs = joined_pairs(graph.edge_index, graph.num_src)
    return Graph(torch.cat([pairs.flip(0), pairs], 1), graph.num_src + graph.num_dst)
