"""The conventions that the data sets share."""

from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import Graph

MAX_DENSE_ENTRIES = 2**29


def undirected(pairs: numpy.ndarray, nodes: int) -> tuple[Graph, numpy.ndarray]:
    """Each distinct pair of ``[E, 2]`` once each way, without self-loops, sorted by destination.

    Also gives the row behind each edge: the first in its own direction, or else in the other.
    """
    rows = (pairs[:, 0] != pairs[:, 1]).nonzero()[0]
    a, b = pairs[rows].astype("int64").T
    keys, first = numpy.unique(numpy.concatenate([b * nodes + a, a * nodes + b]), return_index=True)
    dst, src = numpy.divmod(keys, max(nodes, 1))
    return Graph(torch.from_numpy(numpy.stack([src, dst])), nodes), numpy.tile(rows, 2)[first]


def one_hot(codes: numpy.ndarray, width: int, fix: str) -> Tensor:
    if len(codes) * width > MAX_DENSE_ENTRIES:
        raise InputError(
            f"one-hot features of shape {[len(codes), width]} are over the limit of "
            f"{MAX_DENSE_ENTRIES:,} entries; {fix}"
        )
    result = numpy.zeros((len(codes), width), "float32")
    result[numpy.arange(len(codes)), codes] = 1
    return torch.from_numpy(result)


def degree_features(graph: Graph, top: int | None, fix: str) -> Tensor:
    """One-hot degrees. Those above `top` share its column."""
    degrees = numpy.bincount(graph.edge_index[1].numpy(), minlength=graph.num_nodes)
    top = int(degrees.max(initial=0)) if top is None else top
    return one_hot(degrees.clip(max=top), top + 1, fix)


def csr(values: Any, columns: Any, starts: Any, shape: Any, is_dense: bool) -> Any:
    """A SciPy matrix, or its dense array. SciPy checks the parts only on request, and not all of them."""
    from scipy import sparse

    if (starts[1:] < starts[:-1]).any() or starts[-1] != len(values):
        raise ValueError("its row pointers are inconsistent")
    matrix = sparse.csr_array((values.astype("float32"), columns, starts), tuple(map(int, shape)))
    matrix.check_format(full_check=True)
    if is_dense and matrix.shape[0] * matrix.shape[1] > MAX_DENSE_ENTRIES:
        raise ValueError(f"its shape {list(matrix.shape)} is over {MAX_DENSE_ENTRIES:,} entries")
    return matrix.toarray() if is_dense else matrix


def numbered(count: int) -> list[str]:
    """The names of classes that their files only number."""
    return [str(label) for label in range(count)]


def tensor(array: numpy.ndarray, dtype: str) -> Tensor:
    return torch.from_numpy(array.astype(dtype, order="C"))
