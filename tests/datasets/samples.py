"""Tiny data sets in the publishers' layouts."""

import gzip
import io
import zipfile

import numpy
from scipy import sparse


def tu_files(name="MUTAG", **replaced):
    """A path of three nodes, one edge listed one way, and a last graph of two nodes and no edges."""
    parts = {
        "A": "2, 1\n1, 2\n2, 3\n3, 2\n4, 5",
        "graph_indicator": "1\n1\n1\n2\n2\n3\n3",
        "graph_labels": "1\n-1\n1",
        "node_labels": "3\n5\n3\n3\n3\n3\n5",
        "edge_labels": "0\n0\n1\n1\n2",
        "node_attributes": "\n".join(f" {node}.5, 1e1" for node in range(7)),
    } | replaced
    return {f"{name}/{name}_{part}.txt": text.encode() for part, text in parts.items() if text is not None}


def ogb_files(folder="bace", **replaced):
    """Molecules of three atoms, two and one."""
    parts = {
        "raw/num-node-list": "3\n2\n1\n",
        "raw/num-edge-list": "2\n1\n0\n",
        "raw/node-feat": "".join(f"{atom},0,1,5,0,0,2,0,1\n" for atom in range(6)),
        "raw/edge": "0,1\n2,1\n0,1\n",
        "raw/edge-feat": "1,0,0\n2,0,0\n3,0,1\n",
        "raw/graph-label": "1\n0\n1\n",
        "split/scaffold/train": "2\n",
        "split/scaffold/valid": "0\n",
        "split/scaffold/test": "1\n",
    }
    parts |= {f"raw/{part.replace('_', '-')}": text for part, text in replaced.items() if part != "test"}
    parts |= {"split/scaffold/test": replaced["test"]} if "test" in replaced else {}
    return {f"{folder}/{part}.csv.gz": gzip.compress(text.encode()) for part, text in parts.items()}


def benchmark_arrays(**replaced):
    links = sparse.csr_array(numpy.array([[1.0, 1, 0], [0, 0, 0], [0, 1, 0]]))
    words = sparse.csr_array(numpy.array([[0, 2.0], [3, 0], [0, 0]]))
    arrays = {
        f"{name}_{part}": numpy.array(getattr(matrix, part))
        for name, matrix in (("adj", links), ("attr", words))
        for part in ("data", "indices", "indptr", "shape")
    }
    names = {"node_names": numpy.array(["007", "NA", "Zoë"]), "class_names": numpy.array(["a", "b", "c"])}
    return arrays | names | {"labels": numpy.array([1, 0, 1], "int8")} | replaced


def heterophilous_arrays(**replaced):
    return {
        "node_features": numpy.asfortranarray(numpy.arange(6.0).reshape(3, 2)),
        "node_labels": numpy.array([0, 1, 0]),
        "edges": numpy.array([[2, 0], [0, 1]]),
        "train_masks": numpy.eye(3, dtype=bool)[[0, 1]],
        "val_masks": numpy.eye(3, dtype=bool)[[1, 2]],
        "test_masks": numpy.eye(3, dtype=bool)[[2, 0]],
    } | replaced


def npz(arrays):
    numpy.savez_compressed(content := io.BytesIO(), **arrays)
    return content.getvalue()


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        for name, member in files.items():
            archive.writestr(name, member)
    return content.getvalue()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
