"""The MoleculeNet sets (Wu et al. 2018) as the Open Graph Benchmark packs them (Hu et al. 2020)."""

from pathlib import Path
from typing import Any

import numpy
from torch import Tensor

from gnnkit.graph import Batch, Data

from ._assemble import numbered, tensor, undirected
from ._numbers import check_rows, read_numbers
from ._unpack import Bundle

# Element, chirality, degree, charge, hydrogens, radical electrons, hybridisation, aromatic, in a ring.
_NODE_CATEGORIES = (119, 5, 12, 12, 10, 6, 6, 2, 2)
# Bond type, stereochemistry, conjugated.
_EDGE_CATEGORIES = (5, 6, 2)
_LABELS = "raw/graph-label.csv.gz"


def targets(files: Bundle, graphs: int | None = None) -> numpy.ndarray:
    return read_numbers(files, _LABELS, "float64", rows=graphs, has_gaps=True)


def is_label(y: numpy.ndarray) -> numpy.ndarray:
    return numpy.isnan(y) | (y == 0) | (y == 1)


def load(path: Path, *, has_values: bool) -> Batch:
    """With `has_values`, the targets are numbers to regress on, and not labels of 0 and 1."""
    files = Bundle(path)
    sizes = _counts(files, "raw/num-node-list.csv.gz", None)
    files.require(len(sizes), "it has no graphs")
    bonds = _counts(files, "raw/num-edge-list.csv.gz", len(sizes))
    x = _categories(files, "raw/node-feat.csv.gz", int(sizes.sum()), _NODE_CATEGORIES)
    edge_attr = _categories(files, "raw/edge-feat.csv.gz", int(bonds.sum()), _EDGE_CATEGORIES)
    pairs = read_numbers(files, "raw/edge.csv.gz", rows=len(edge_attr), columns=2)
    is_inside = (pairs >= 0) & (pairs < sizes.repeat(bonds)[:, None])
    check_rows(files, "raw/edge.csv.gz", is_inside, "the edge names an atom that its molecule lacks")
    graph, rows = undirected(pairs + (sizes.cumsum() - sizes).repeat(bonds)[:, None], len(x))

    y = targets(files, len(sizes))
    check_rows(files, _LABELS, is_label(y) | has_values, "a label is not 0, 1 or empty")
    labels = tensor(y, "float32") if has_values else tensor(numpy.nan_to_num(y, nan=-1), "int64")
    whole = {"y": labels.squeeze(1), **_masks(files, len(sizes))}
    data = Data(graph, {"x": tensor(x, "int64")}, {"edge_attr": tensor(edge_attr[rows], "int64")}, whole)
    info: dict[str, Any] = {} if has_values else {"classes": numbered(2)}
    info |= {"node_categories": list(_NODE_CATEGORIES), "edge_categories": list(_EDGE_CATEGORIES)}
    return Batch.from_union(data, tensor(sizes, "int64"), info)


def _counts(files: Bundle, name: str, rows: int | None) -> numpy.ndarray:
    counts = read_numbers(files, name, rows=rows, columns=1)[:, 0]
    check_rows(files, name, (counts >= 0) & (counts < 2**31), "the count is negative or over 2**31")
    return counts


def _categories(files: Bundle, name: str, rows: int, sizes: tuple[int, ...]) -> numpy.ndarray:
    codes = read_numbers(files, name, rows=rows, columns=len(sizes))
    check_rows(files, name, (codes >= 0) & (codes < sizes), f"the columns have {list(sizes)} categories")
    return codes


def _masks(files: Bundle, graphs: int) -> dict[str, Tensor]:
    masks, is_taken = {}, numpy.zeros(graphs, bool)
    for part, stem in (("train", "train"), ("val", "valid"), ("test", "test")):
        name = f"split/scaffold/{stem}.csv.gz"
        members = read_numbers(files, name, columns=1)[:, 0]
        check_rows(files, name, (members >= 0) & (members < graphs), f"the graphs are 0 to {graphs - 1}")
        check_rows(files, name, ~is_taken[members], "the graph is in another part of the split too")
        is_taken[members] = True
        masks[f"{part}_mask"] = tensor(numpy.isin(numpy.arange(graphs), members), "bool")
    return masks
