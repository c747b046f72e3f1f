"""The npz collections of Shchur et al. (2018) and of Platonov et al. (2023)."""

import contextlib
from pathlib import Path

import numpy
import torch

from gnnkit._errors import InputError, check_count
from gnnkit.graph import Data

from ._assemble import numbered, tensor, undirected
from ._sources import fetch, find
from ._unpack import MAX_DENSE_ENTRIES, Bundle, PickledError, reading

URLS = {
    "gnn-benchmark": "https://github.com/shchur/gnn-benchmark/raw/master/data/npz/",
    "heterophilous": "https://github.com/yandex-research/heterophilous-graphs/raw/main/data/",
}


def locate(collection: str, name: str) -> Path | None:
    return find(f"npz/{collection}", f"{name}.npz")


def _open(collection: str, name: str, path: Path | None) -> Bundle:
    return Bundle(path or fetch(f"npz/{collection}", URLS[collection], f"{name}.npz")[0])


def load_benchmark(name: str, path: Path | None, is_binary: bool) -> Data:
    """With `is_binary`, the file counts words, and the features only say whether each occurs."""
    files = _open("gnn-benchmark", name, path)
    y = files.array("labels", "iu", 1)
    (links, _, width), nodes = _entries(files, "adj", len(y)), len(y)
    files.require(width == nodes, f"adj has {width} columns for {nodes} nodes")
    if "attr_matrix.npy" in files:
        x = files.array("attr_matrix", "biuf", 2).astype("float32", order="C")
        files.require(len(x) == nodes, "attr_matrix and labels differ in length")
    else:
        cells, values, width = _entries(files, "attr", nodes)
        files.require(nodes * width <= MAX_DENSE_ENTRIES, f"attr is over {MAX_DENSE_ENTRIES:,} entries")
        x = numpy.zeros((nodes, width), "float32")
        numpy.add.at(x, tuple(cells.T), values)
    if is_binary:
        x[x > 0] = 1
    ids = _names(files, "node_names")
    files.require(ids is None or len(ids) == nodes, "node_names and labels differ in length")
    whole = {"classes": _classes(files, y, _names(files, "class_names"))}
    fields = {"x": torch.from_numpy(x), "y": tensor(y, "int64")}
    return Data(undirected(links, nodes)[0], fields, None, whole, ids)


def load_heterophilous(name: str, path: Path | None, *, split: int = 0) -> Data:
    split = check_count("split", split)
    files = _open("heterophilous", name, path)
    x, y = files.array("node_features", "biuf", 2), files.array("node_labels", "iu", 1)
    pairs, nodes = files.array("edges", "iu", 2), len(y)
    masks = {f"{part}_mask": files.array(f"{part}_masks", "b", 2) for part in ("train", "val", "test")}
    splits = len(masks["train_mask"])
    files.require(len(x) == nodes, "node_features and node_labels differ in length")
    files.require(all(m.shape == (splits, nodes) for m in masks.values()), "the masks differ in shape")
    files.require(pairs.shape[1] == 2, f"edges has shape {list(pairs.shape)}; expected [E, 2]")
    files.require(((pairs >= 0) & (pairs < nodes)).all(), f"edges names a node outside 0 to {nodes - 1}")
    if split >= splits:
        raise InputError(f"split is {split}, but {name} has the splits 0 to {splits - 1}")
    fields = {"x": tensor(x, "float32"), "y": tensor(y, "int64")}
    fields |= {key: tensor(rows[split], "bool") for key, rows in masks.items()}
    whole = {"classes": _classes(files, y, None), "num_splits": splits}
    return Data(undirected(pairs, nodes)[0], fields, None, whole)


def _entries(files: Bundle, name: str, rows: int) -> tuple[numpy.ndarray, numpy.ndarray, int]:
    """A CSR matrix's non-zero cells as ``[E, 2]``, their values, and its width."""
    values = files.array(f"{name}_data", "biuf", 1)
    columns, starts, shape = (
        files.array(f"{name}_{part}", "iu", 1).astype("int64") for part in ("indices", "indptr", "shape")
    )
    is_sized = len(shape) == 2 and shape[0] == rows == len(starts) - 1 and shape[1] >= 0
    files.require(is_sized, f"{name} has shape {shape[:2].tolist()} for {rows} labels")
    is_rising = starts[0] == 0 and (starts[1:] >= starts[:-1]).all()
    files.require(is_rising and starts[-1] == len(columns) == len(values), f"{name}_indptr is inconsistent")
    files.require(((columns >= 0) & (columns < shape[1])).all(), f"{name}_indices leaves the matrix")
    cells = numpy.stack([numpy.arange(rows).repeat(numpy.diff(starts)), columns], 1)
    return cells[values != 0], values[values != 0], int(shape[1])


def _names(files: Bundle, name: str) -> list[str] | None:
    """Names are a nicety, so a file that pickles them is read without them."""
    if f"{name}.npy" in files:
        with contextlib.suppress(PickledError), reading(files.path / f"{name}.npy"):
            return files.array(name, "SUiu", 1).astype(str).tolist()
    return None


def _classes(files: Bundle, y: numpy.ndarray, names: list[str] | None) -> list[str]:
    limit = len(names or y)
    files.require(len(y), "it has no nodes")
    files.require(int(y.min()) >= -1 and int(y.max()) < limit, f"a label is outside -1 to {limit - 1}")
    return names or numbered(int(y.max()) + 1)
