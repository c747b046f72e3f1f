"""The npz collections of Shchur et al. (2018) and of Platonov et al. (2023)."""

import io
import math
from pathlib import Path
from typing import Any

import numpy
import torch
from numpy.lib import format as npy

from gnnkit.base import InputError
from gnnkit.graph import Data

from ._assemble import csr, numbered, tensor, undirected
from ._sources import DatasetError
from ._unpack import Bundle, reading
from ._unpickle import read_names


def benchmark(path: Path, *, is_binary: bool) -> Data:
    """With `is_binary`, the features only say whether each word occurs, and links have no weights."""
    files = Bundle(path)
    y, links = _array(files, "labels", "iu", 1), _csr(files, "adj").tocoo()
    x = _array(files, "attr_matrix", "biuf", 2) if "attr_matrix.npy" in files else _csr(files, "attr")
    x, ids, nodes = x.astype("float32", order="C", copy=False), _names(files, "node_names"), len(y)
    files.require(links.shape == (nodes, nodes), f"adj has shape {list(links.shape)} for {nodes} labels")
    files.require(len(x) == nodes, "attr and labels differ in length")
    files.require(ids is None or len(ids) == nodes, "node_names and labels differ in length")
    if is_binary:
        x[x > 0] = 1
    links.sum_duplicates()
    links.eliminate_zeros()
    graph, rows = undirected(numpy.stack([links.row, links.col], 1), nodes)
    edges = {} if is_binary or (links.data == 1).all() else {"weight": torch.from_numpy(links.data[rows])}
    whole = {"classes": _classes(files, y, _names(files, "class_names"))}
    return Data(graph, {"x": torch.from_numpy(x), "y": tensor(y, "int64")}, edges, whole, ids)


def heterophilous(path: Path, *, split: int = 0) -> Data:
    files = Bundle(path)
    x, y = _array(files, "node_features", "biuf", 2), _array(files, "node_labels", "iu", 1)
    pairs, nodes = _array(files, "edges", "iu", 2), len(y)
    masks = {f"{part}_mask": _array(files, f"{part}_masks", "b", 2) for part in ("train", "val", "test")}
    splits = len(masks["train_mask"])
    files.require(len(x) == nodes, "node_features and node_labels differ in length")
    files.require(all(m.shape == (splits, nodes) for m in masks.values()), "the masks differ in shape")
    files.require(pairs.shape[1] == 2, f"edges has shape {list(pairs.shape)}; expected [E, 2]")
    files.require(((pairs >= 0) & (pairs < nodes)).all(), f"edges names a node outside 0 to {nodes - 1}")
    if split >= splits:
        raise InputError(f"split is {split}, but {path.stem} has the splits 0 to {splits - 1}")
    fields = {"x": tensor(x, "float32"), "y": tensor(y, "int64")}
    fields |= {key: tensor(rows[split], "bool") for key, rows in masks.items()}
    whole = {"classes": _classes(files, y, None), "num_splits": splits}
    return Data(undirected(pairs, nodes)[0], fields, None, whole)


def _array(files: Bundle, name: str, kinds: str, ndim: int) -> numpy.ndarray:
    """An array with so many axes and a dtype of one of NumPy's `kinds`."""
    label, stream = files.path / f"{name}.npy", io.BytesIO(content := files.read(f"{name}.npy"))
    with reading(label):  # NumPy allocates the shape that a header states, so look at the header first
        is_short = npy.read_magic(stream) == (1, 0)
        shape, _, dtype = (npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0)(stream)
        if dtype.hasobject:
            raise DatasetError(f"{label} holds pickled objects, which are never loaded")
        if dtype.kind not in kinds or len(shape) != ndim:
            raise ValueError(f"it holds {dtype}{list(shape)}, which is not what this layout has")
        if math.prod(shape) * max(dtype.itemsize, 1) != len(content) - stream.tell():
            raise ValueError(f"its size does not fit the shape {list(shape)} that it states")
        return npy.read_array(io.BytesIO(content), allow_pickle=False)


def _csr(files: Bundle, name: str) -> Any:
    columns, starts, shape = (_array(files, f"{name}_{p}", "iu", 1) for p in ("indices", "indptr", "shape"))
    with reading(files.path / name):
        return csr(_array(files, f"{name}_data", "biuf", 1), columns, starts, shape, is_dense=name == "attr")


def _names(files: Bundle, name: str) -> list[str] | None:
    """pandas saves text as pickled objects. A pickle of anything else is skipped, as names are a nicety."""
    if f"{name}.npy" not in files:
        return None
    header, _, content = files.read(f"{name}.npy").partition(b"\n")
    if b"'|O'" in header:
        return read_names(content)
    with reading(files.path / f"{name}.npy"):
        return _array(files, name, "SUiu", 1).astype(str).tolist()


def _classes(files: Bundle, y: numpy.ndarray, names: list[str] | None) -> list[str]:
    limit = len(names or y)
    files.require(len(y), "it has no nodes")
    files.require(int(y.min()) >= -1 and int(y.max()) < limit, f"a label is outside -1 to {limit - 1}")
    return names or numbered(int(y.max()) + 1)
