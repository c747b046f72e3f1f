"""Sets of graphs in the TUDataset format (Morris et al. 2020)."""

from pathlib import Path

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import Batch, Data

from ._assemble import degree_features, one_hot, tensor, undirected
from ._numbers import check_rows, read_numbers
from ._unpack import Bundle


def load(
    name: str, is_public: bool, path: Path, *, attributes: bool | None = None, max_degree: int | None = None
) -> Batch:
    """By default, continuous attributes are left out of a public set only, as in its published scores."""
    if max_degree is None and is_public and name.startswith("REDDIT"):
        max_degree = 63  # a column for each degree, for millions of nodes, would not fit in memory
    files = Bundle(path)
    links, indicator = f"{name}_A.txt", f"{name}_graph_indicator.txt"

    # The labels say how many graphs there are, and the indicator how many nodes: edges say neither.
    labels = read_numbers(files, f"{name}_graph_labels.txt", columns=1)[:, 0]
    files.require(len(labels), "it has no graphs")
    owner = read_numbers(files, indicator, columns=1)[:, 0] - 1
    is_known = (owner >= 0) & (owner < len(labels))
    check_rows(files, indicator, is_known, f"only graphs 1 to {len(labels)} have labels")
    check_rows(files, indicator, numpy.diff(owner, prepend=0) >= 0, "nodes are not listed graph by graph")
    pairs = read_numbers(files, links, columns=2) - 1
    check_rows(files, links, (pairs >= 0) & (pairs < len(owner)), f"the nodes are 1 to {len(owner)}")
    check_rows(files, links, owner[pairs[:, 0]] == owner[pairs[:, 1]], "the edge joins two graphs")
    graph, rows = undirected(pairs, len(owner))

    x = _categories(files, f"{name}_node_labels.txt", len(owner))
    if x and max_degree is not None:
        raise InputError(f"max_degree is {max_degree}, but the features of {name} are labels, not degrees")
    x = x or [degree_features(graph, max_degree, "pass a smaller max_degree")]
    edge_attr = _categories(files, f"{name}_edge_labels.txt", len(pairs))
    extra = [(x, f"{name}_node_attributes.txt", owner), (edge_attr, f"{name}_edge_attributes.txt", pairs)]
    if attributes and not any(file in files for _, file, _ in extra):
        raise InputError(f"attributes is True, but {name} has no continuous attributes")
    for parts, file, items in extra:
        if file in files and (not is_public if attributes is None else attributes):
            parts.append(tensor(read_numbers(files, file, "float64", rows=len(items)), "float32"))

    classes, y = numpy.unique(labels, return_inverse=True)
    edges = {"edge_attr": torch.cat(edge_attr, 1)[torch.from_numpy(rows)]} if edge_attr else {}
    data = Data(graph, {"x": torch.cat(x, 1) if x[1:] else x[0]}, edges, {"y": tensor(y, "int64")})
    sizes = tensor(numpy.bincount(owner, minlength=len(labels)), "int64")
    return Batch.from_union(data, sizes, {"classes": [str(label) for label in classes]})


def _categories(files: Bundle, name: str, rows: int) -> list[Tensor]:
    """Each column of a file of labels, one-hot over the values that occur."""
    if name not in files:
        return []
    found = (numpy.unique(column, return_inverse=True) for column in read_numbers(files, name, rows=rows).T)
    return [one_hot(codes, len(values), f"check {files.path / name}") for values, codes in found]
