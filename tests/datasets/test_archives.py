import gzip
import io
import os
import random
import zipfile

import numpy
import pytest

from gnnkit import datasets
from gnnkit.datasets import DatasetError, _catalogue, _sources, _unpack

from .samples import benchmark_arrays, heterophilous_arrays, npz, ogb_files, tu_files, write, zipped

EMPIRE = "npz/heterophilous/roman_empire.npz"


def cached(tmp_path):
    return [path.name for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("name", "file", "content", "nodes"),
    [
        ("ptc-mr", "PTC_MR.zip", zipped(tu_files("PTC_MR")), 7),
        ("mollipo", "lipophilicity.zip", zipped(ogb_files("lipophilicity")), 6),
        ("coauthor-cs", "ms_academic_cs.npz", npz(benchmark_arrays()), 3),
        ("amazon-ratings", "amazon_ratings.npz", npz(heterophilous_arrays()), 3),
    ],
    ids=["tu", "ogb", "benchmark", "heterophilous"],
)
def test_a_download_shows_progress_and_is_kept(site, root, tmp_path, capsys, name, file, content, nodes):
    write(site, {file: content})
    assert not _catalogue.entry(name).available
    assert datasets.load(name).graph.num_nodes == nodes
    output = capsys.readouterr()
    assert (output.out, f"Downloading {file}" in output.err) == ("", True)
    (site / file).unlink()
    assert _catalogue.entry(name).available and datasets.load(name).graph.num_nodes == nodes
    assert (cached(tmp_path), root.exists(), capsys.readouterr().err) == ([file], False, "")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "404"),
        ({"MUTAG.zip": b"<html>Log in</html>"}, "not a whole zip archive"),
        ({"MUTAG.zip": zipped(tu_files()), "cut": b""}, "IncompleteRead|not a whole zip"),
        ({"MUTAG.zip": bytes(5001)}, "over the limit of 5,000 bytes"),
    ],
)
def test_a_failed_download_leaves_nothing(site, root, tmp_path, monkeypatch, files, message):
    monkeypatch.setattr(_sources, "MAX_BYTES", 5000)
    write(site, files)
    with pytest.raises(DatasetError, match=message) as caught:
        datasets.load("mutag")
    assert str(caught.value).endswith(f"put it in {root / 'tu'}") and not cached(tmp_path)


def test_an_interrupted_download_leaves_nothing(site, tmp_path, monkeypatch):
    write(site, {"MUTAG.zip": zipped(tu_files() | {"padding": random.randbytes(2**18)})})
    on_disk = []

    def interrupt(*args, **options):
        on_disk.append(cached(tmp_path))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("rich.progress.Progress.update", interrupt)
        datasets.load("mutag")
    assert (len(on_disk), "MUTAG.zip" in on_disk[0], cached(tmp_path)) == (1, False, [])
    assert len(datasets.load("mutag")) == 3


@pytest.mark.parametrize(
    "name", ["texas", "actor", "chameleon_filtered", "squirrel_filtered", "cornell", "wisconsin"]
)
def test_an_npz_download_must_match_its_checksum(site, tmp_path, name):
    write(site, {f"{name}.npz": npz(heterophilous_arrays())})
    with pytest.raises(DatasetError, match=r"SHA256 hash .* does not match"):
        datasets.load(name)
    assert not cached(tmp_path)


def test_the_names_in_an_archive_never_become_paths(site, tmp_path):
    escapes = {"../../../escaped": b"", str(tmp_path / "absolute"): b""}
    write(site, {"MUTAG.zip": zipped(tu_files() | escapes)})
    assert len(datasets.load("mutag")) == 3
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["MUTAG.zip"] * 2


def test_bombs_are_refused(root, monkeypatch):
    monkeypatch.setattr(_unpack, "ANY_RATIO_BYTES", 2**20)
    # Gzip members may be joined, so this would unpack to 8 GiB.
    bomb = gzip.compress(bytes(2**24)) * 512
    write(root / "tu", {"MUTAG.zip": zipped(tu_files(A="1" * 2**22))})
    write(root / "ogb", {"bace.zip": zipped(ogb_files() | {"bace/raw/edge.csv.gz": bomb})})
    write(root / "ogb", ogb_files("esol") | {"esol/raw/edge.csv.gz": bomb})
    for name in ("mutag", "molbace", "molesol"):
        with pytest.raises(DatasetError, match="over 200 times its size"):
            datasets.load(name)
    monkeypatch.setattr(_unpack, "MAX_BYTES", 2**21)
    with pytest.raises(DatasetError, match="over the limit of 2,097,152 bytes"):
        datasets.load("mutag")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped(tu_files(), zipfile.ZIP_BZIP2), "other than deflate"),
        (zipped(tu_files() | {"copy/MUTAG_A.txt": b""}), "holds MUTAG_A.txt 2 times"),
        (zipped(tu_files())[:-30], "MUTAG.zip cannot be read"),
    ],
    ids=["bzip2", "twice", "cut"],
)
def test_odd_archives_are_refused(root, content, message):
    write(root / "tu", {"MUTAG.zip": content})
    with pytest.raises(DatasetError, match=message):
        datasets.load("mutag")


def test_pickles_in_an_npz_never_run(root, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    pickled = numpy.array([MakesAFolder()])
    write(root, {EMPIRE: npz(heterophilous_arrays(node_labels=pickled))})
    write(root, {"npz/gnn-benchmark/cora.npz": npz(benchmark_arrays(class_names=pickled))})
    with pytest.raises(DatasetError, match=r"node_labels\.npy holds pickled objects"):
        datasets.load("roman-empire")
    assert datasets.load("cora-npz").classes == ["0", "1"]
    assert not (tmp_path / "ran").exists()


def test_an_array_cannot_claim_a_huge_shape(root):
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**7, 10**7)}
    numpy.lib.format.write_array_header_1_0(content := io.BytesIO(), header)
    write(root, {EMPIRE: zipped({"node_features.npy": content.getvalue()})})
    with pytest.raises(DatasetError, match="does not fit the shape"):
        datasets.load("roman-empire")


@pytest.mark.parametrize(
    ("name", "file", "content"),
    [("mutag", "tu/MUTAG.zip", zipped(tu_files())), ("roman-empire", EMPIRE, npz(heterophilous_arrays()))],
    ids=["zip", "npz"],
)
def test_random_damage_loads_or_is_reported(root, name, file, content):
    rng, refused = random.Random(0), 0
    for _ in range(200):
        damaged = bytearray(content)
        damaged[rng.randrange(len(damaged))] = rng.randrange(256)
        write(root, {file: damaged})
        try:
            datasets.load(name)
        except DatasetError:
            refused += 1
    assert refused > 50
