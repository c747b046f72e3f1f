"""The conventions that the data sets share."""

import numpy
import torch
from torch import Tensor

from gnnkit._errors import InputError
from gnnkit.graph import Graph

from ._unpack import MAX_DENSE_ENTRIES


def undirected(pairs: numpy.ndarray, nodes: int) -> tuple[Graph, numpy.ndarray]:
    """Each distinct pair of ``[E, 2]`` once each way, without self-loops, sorted by destination.

    Also gives the row behind each edge: the first in its own direction, or else in the other.
    """
    rows = (pairs[:, 0] != pairs[:, 1]).nonzero()[0]
    a, b = pairs[rows].astype("int64").T
    keys, first = numpy.unique(numpy.concatenate([b * nodes + a, a * nodes + b]), return_index=True)
    dst, src = numpy.divmod(keys, max(nodes, 1))
    return Graph(torch.from_numpy(numpy.stack([src, dst])), nodes), numpy.tile(rows, 2)[first]


def one_hot(codes: numpy.ndarray, width: int, mend: str) -> Tensor:
    if len(codes) * width > MAX_DENSE_ENTRIES:
        raise InputError(
            f"one-hot features of shape {[len(codes), width]} are over the limit of "
            f"{MAX_DENSE_ENTRIES:,} entries; {mend}"
        )
    result = numpy.zeros((len(codes), width), "float32")
    result[numpy.arange(len(codes)), codes] = 1
    return torch.from_numpy(result)


def numbered(count: int) -> list[str]:
    """The names of classes that their files only number."""
    return [str(label) for label in range(count)]


def tensor(array: numpy.ndarray, dtype: str) -> Tensor:
    return torch.from_numpy(array.astype(dtype, order="C"))
