"""Graphs to and from SciPy's sparse matrices."""

from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, describe
from gnnkit.graph import Data, Graph, as_array


def from_scipy(matrix: Any, bipartite: bool | None) -> dict[str, Any]:
    from scipy import sparse

    if not sparse.issparse(matrix) or matrix.ndim != 2:
        raise InputTypeError(f"matrix is {describe(matrix)}; expected a 2-D SciPy sparse matrix")
    rows, columns = matrix.shape
    if bipartite is False and rows != columns:
        raise InputError(f"matrix has shape {[rows, columns]}; bipartite=False needs a square matrix")
    entries = matrix.tocoo()
    edge_index = torch.from_numpy(numpy.stack([entries.row, entries.col]))
    graph = Graph(edge_index, (rows, columns) if bipartite or rows != columns else rows)
    return {"graph": graph, "edges": {"weight": entries.data}}


def to_scipy(data: Data, weight: str | None) -> Any:
    from scipy import sparse

    graph = data.graph
    if weight == "weight" and weight not in data.edges and "edge_weight" in data.edges:
        weight = "edge_weight"  # PyG's name for it
    if weight is not None and weight in data.edges:
        values = data.edges[weight]
        if not isinstance(values, Tensor) or values.dim() != 1:
            raise InputError(
                f"edges[{weight!r}] is {describe(values)}; expected one number per edge, or pass weight=None"
            )
    elif weight in (None, "weight"):
        values = torch.ones(graph.num_edges, device="cpu")
    else:
        raise InputError(f"weight is {weight!r}, but the edge fields are {list(data.edges)}")
    ends = tuple(graph.edge_index.cpu().numpy())
    return sparse.coo_array((as_array(values).copy(), ends), shape=(graph.num_src, graph.num_dst))
