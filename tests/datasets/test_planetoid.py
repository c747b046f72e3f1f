import collections
import hashlib
import os
import pickle
import random

import numpy
import pytest
import torch
from scipy import sparse

from gnnkit import datasets
from gnnkit.datasets import _checksums, _sources


def write_files(folder, protocol=2, name="pubmed", **replaced):
    """Four known nodes, then the test nodes 6 and 4 around the gap 5."""
    parts = {
        "allx": sparse.csr_matrix(numpy.arange(8, dtype="float32").reshape(4, 2)),
        "ally": numpy.eye(2, dtype="int32")[[0, 1, 1, 0]],
        "y": numpy.eye(2, dtype="int32"),
        "tx": sparse.csr_matrix(numpy.array([[60.0, 0], [40, 0]])),
        "ty": numpy.asfortranarray(numpy.eye(2)[[1, 0]]),
        "graph": collections.defaultdict(list, {0: [1, 1, 0], 1: [0], 2: [6], 3: [], 4: [], 5: [], 6: []}),
        "test.index": b"6\n4\n",
    } | replaced
    folder.mkdir(parents=True, exist_ok=True)
    for part, content in parts.items():
        (folder / f"ind.{name}.{part}").write_bytes(
            content if isinstance(content, bytes) else pickle.dumps(content, protocol)
        )
    return folder


@pytest.fixture
def folder(root):
    return root / "planetoid"


@pytest.fixture
def served(site, monkeypatch):
    for path in write_files(site).iterdir():
        monkeypatch.setitem(_checksums.SHA256, path.name, hashlib.sha256(path.read_bytes()).hexdigest())
    return site


@pytest.mark.parametrize("protocol", [2, 4])
def test_test_rows_go_where_the_index_says(folder, protocol):
    write_files(folder, protocol)
    before = sorted(folder.iterdir())
    data = datasets.load("PubMed")
    assert data.x[:, 0].tolist() == [0, 2, 4, 6, 40, 0, 60]
    assert (data.y.tolist(), data.classes) == ([0, 1, 1, 0, 0, -1, 1], ["0", "1"])
    assert [data.nodes[f"{p}_mask"].nonzero().flatten().tolist() for p in ("train", "val", "test")] == [
        [0, 1],
        [2, 3],
        [4, 6],
    ]
    assert data.graph.edge_index.tolist() == [[1, 0, 6, 2], [0, 1, 2, 6]]
    assert sorted(folder.iterdir()) == before


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("cora", (2708, 5278, 1433, 7, 140, 500, 1000, 0)),
        ("citeseer", (3327, 4552, 3703, 6, 120, 500, 1000, 48)),
    ],
)
@pytest.mark.usefixtures("public_data")
def test_public_counts(name, counts):
    data = datasets.load(name)
    masks, graph = (data.train_mask, data.val_mask, data.test_mask), data.graph
    sizes = (graph.num_nodes, graph.num_edges // 2, data.x.shape[1], data.y.max() + 1, *map(torch.sum, masks))
    assert (*sizes, (graph.in_degree() == 0).sum()) == counts
    assert graph.is_sorted


def test_karate_and_unknown_names():
    data = datasets.load("karate")
    assert (data.graph.num_edges, data.graph.is_sorted, data.y.bincount().tolist()) == (156, True, [17, 17])
    with pytest.raises(ValueError, match="Did you mean cora"):
        datasets.load("kora")


def test_a_pickle_cannot_run_code(folder, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    write_files(folder, graph=MakesAFolder())
    with pytest.raises(datasets.DatasetError, match=r"ind.pubmed.graph .*mkdir, which is not plain data"):
        datasets.load("pubmed")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("replaced", "message"),
    [
        ({"ally": b""}, "ind.pubmed.ally cannot be read"),
        ({"y": b"<html>Not found</html>"}, "ind.pubmed.y cannot be read"),
        ({"ty": numpy.array([[None]])}, "not of numbers"),
        ({"tx": sparse.csr_matrix((2, 2**40))}, "entries"),
        ({"tx": sparse.csr_matrix((2, 3))}, "differ in width"),
        ({"graph": {0: [99]}, "test.index": b"4 5"}, "names a node outside"),
        ({"test.index": b"6\n6\n"}, "repeats a node"),
        ({"test.index": b"6\n1\n"}, "test.index leaves 4 to 6"),
        ({"test.index": b"6\n"}, "differ in length"),
        ({"test.index": b"6\nfour\n"}, "test.index cannot be read.*four"),
    ],
)
def test_damaged_files_are_named(folder, replaced, message):
    write_files(folder, **replaced)
    with pytest.raises(datasets.DatasetError, match=message):
        datasets.load("pubmed")


def test_random_damage_loads_or_is_reported(folder):
    rng, refused = random.Random(0), 0
    files = {path: path.read_bytes() for path in sorted(write_files(folder).iterdir())}
    for _ in range(1500):
        path = rng.choice(list(files))
        damaged = bytearray(files[path])
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        path.write_bytes(damaged)
        try:
            datasets.load("pubmed")
        except datasets.DatasetError:
            refused += 1
        path.write_bytes(files[path])
    assert refused > 500


def test_offline_the_error_says_which_files_to_put_where(folder):
    pytest.importorskip("pooch")
    (write_files(folder) / "ind.pubmed.tx").unlink()
    with pytest.raises(datasets.DatasetError) as caught:
        datasets.load("pubmed")
    assert f"Get ind.pubmed.tx from {_sources.URLS['planetoid']} and put it in {folder}" in str(caught.value)


def test_a_download_is_kept(folder, served):
    expected = datasets.load("pubmed").x
    for path in served.iterdir():
        path.unlink()
    assert torch.equal(datasets.load("pubmed").x, expected)
    assert not folder.exists()


def test_a_download_with_the_wrong_checksum_is_not_kept(folder, served, tmp_path, monkeypatch):
    monkeypatch.setitem(_checksums.SHA256, "ind.pubmed.allx", hashlib.sha256(b"other").hexdigest())
    with pytest.raises(datasets.DatasetError, match=r"ind.pubmed.allx \(SHA256 hash .* does not match"):
        datasets.load("pubmed")
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


def test_pubmed_has_checksums(site):
    write_files(site)
    with pytest.raises(datasets.DatasetError, match=r"ind.pubmed.ally \(SHA256 hash"):
        datasets.load("pubmed")


def test_a_damaged_file_in_the_cache_is_downloaded_again(served, tmp_path):
    expected = datasets.load("pubmed").x
    (tmp_path / "cache/datasets/planetoid/ind.pubmed.tx").write_bytes(b"")
    assert torch.equal(datasets.load("pubmed").x, expected)
