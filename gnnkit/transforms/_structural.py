"""Features for nodes that have none."""

from typing import Any

import numpy
import torch

from gnnkit.graph import Graph

from ._sides import joined_graph


def structural(graph: Graph) -> Any:
    """``[N, 4]``: 1, log(1 + in-degree), log(1 + out-degree), and the second's mean over neighbours.

    A bipartite graph gives a pair of those, as if each of its edges went both ways.
    """
    if graph.is_bipartite:
        return tuple(side.clone() for side in structural(joined_graph(graph)).tensor_split([graph.num_src]))
    source, destination = graph.edge_index.cpu().numpy()
    into, out = (numpy.bincount(end, minlength=graph.num_nodes) for end in (destination, source))
    level = numpy.log1p(into)
    around = numpy.bincount(destination, level[source], graph.num_nodes) / numpy.maximum(into, 1)
    columns = numpy.stack([numpy.ones_like(level), level, numpy.log1p(out), around], 1)
    return torch.from_numpy(columns).to(graph.device, torch.float32)
