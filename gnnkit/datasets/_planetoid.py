"""Cora, CiteSeer and PubMed (Sen et al. 2008), with the split of Yang et al. (2016)."""

from operator import index
from pathlib import Path
from typing import Any

import numpy
import torch

from gnnkit.graph import Data

from ._assemble import numbered, undirected
from ._sources import DatasetError
from ._text import decoded
from ._unpack import read_bytes, reading
from ._unpickle import read_pickle

# The file "x" repeats the first rows of "allx", so it is not needed.
PARTS = ("allx", "ally", "tx", "ty", "y", "graph", "test.index")
_VALIDATION_NODES = 500


def _read(path: Path) -> Any:
    """The test nodes, the number of nodes with the pairs of neighbours, or a matrix."""
    with reading(path):
        if path.suffix == ".index":
            return numpy.array(decoded(read_bytes(path), path)[0].split(), "int64")
        stored = read_pickle(read_bytes(path))
        if path.suffix == ".graph":
            pairs = [(index(node), index(other)) for node, others in stored.items() for other in others]
            return len(stored), numpy.array(pairs, "int64").reshape(-1, 2)
        if not isinstance(stored, numpy.ndarray) or stored.ndim != 2:
            raise ValueError("it does not hold a matrix")
        return stored


def load(*paths: Path) -> Data:
    known_x, known_y, test_x, test_y, train_y, (listed, pairs), test = map(_read, paths)

    def require(holds: Any, problem: str) -> None:
        if not holds:
            raise DatasetError(f"the files {paths[0].with_suffix('')}.* do not belong together: {problem}")

    # Test rows go where test.index says. In CiteSeer that leaves gaps: nodes with no data.
    known, nodes = len(known_x), max(listed, len(known_x) + len(test_x))
    require(len(known_y) == known >= len(train_y), "allx, ally and y disagree on the number of rows")
    require(len(test) == len(test_x) == len(test_y), "tx, ty and test.index differ in length")
    require(known_x.shape[1] == test_x.shape[1], "allx and tx differ in width")
    require(known_y.shape[1] == test_y.shape[1] > 0, "ally and ty differ in width")
    require(len(set(test)) == len(test), "test.index repeats a node")
    require(((test >= known) & (test < nodes)).all(), f"test.index leaves {known} to {nodes - 1}")
    require(((pairs >= 0) & (pairs < nodes)).all(), f"graph names a node outside 0 to {nodes - 1}")

    x, y = numpy.zeros((nodes, known_x.shape[1]), "float32"), numpy.full(nodes, -1, "int64")
    for rows, features, one_hot in ((slice(known), known_x, known_y), (test, test_x, test_y)):
        x[rows], y[rows] = features, numpy.where(one_hot.any(1), one_hot.argmax(1), -1)
    position, trained = numpy.arange(nodes), len(train_y)
    fields = {
        "x": x,
        "y": y,
        "train_mask": position < trained,
        "val_mask": (position >= trained) & (position < min(trained + _VALIDATION_NODES, known)),
        "test_mask": numpy.isin(position, test),
    }
    tensors = {key: torch.from_numpy(value) for key, value in fields.items()}
    return Data(undirected(pairs, nodes)[0], tensors, None, {"classes": numbered(known_y.shape[1])})
