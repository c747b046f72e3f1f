"""Data sets that are given by the path of their files, and the cache folder."""

import sys
from pathlib import Path

import numpy
import platformdirs.macos
import platformdirs.unix
import pytest
import torch

import gnnkit as gk
from gnnkit import datasets
from gnnkit.base.errors import InputError
from gnnkit.base.files import cache_folder
from gnnkit.datasets import DatasetError, _catalogue, _formats

from .samples import benchmark_arrays, heterophilous_arrays, npz, ogb_files, tu_files, write, zipped

PHOTO, EMPIRE = "npz/gnn-benchmark/amazon_electronics_photo.npz", "npz/heterophilous/roman_empire.npz"


@pytest.fixture(autouse=True)
def _files(root, monkeypatch):
    write(root, {PHOTO: npz(benchmark_arrays()), EMPIRE: npz(heterophilous_arrays())})
    write(root / "tu", tu_files() | {"DD.zip": zipped(tu_files("DD") | {"__MACOSX/._DD_A.txt": b""})})
    write(root / "pyg", {name.replace("/", "/raw/"): text for name, text in tu_files().items()})
    write(root / "ogb", ogb_files() | {"esol.zip": zipped(ogb_files("esol", graph_label="1\n2.5\n0\n"))})
    monkeypatch.chdir(root)


@pytest.mark.parametrize("read", [datasets.load, datasets.read_graph])
@pytest.mark.parametrize(
    ("path", "name"),
    [
        (PHOTO, "amazon-photo"),
        (EMPIRE, "roman-empire"),
        ("tu/MUTAG/", "mutag"),
        ("tu/DD.zip", "dd"),
        ("./pyg/MUTAG", "mutag"),
        ("ogb/bace", "molbace"),
        ("ogb/esol.zip", "molesol"),
    ],
)
def test_a_path_gives_what_the_name_gives(read, path, name):
    found, expected = read(path), datasets.load(name)
    assert (type(found), found.node_ids) == (type(expected), expected.node_ids)
    torch.testing.assert_close(
        (found.graph.edge_index, dict(found.nodes), dict(found.edges), found.y),
        (expected.graph.edge_index, dict(expected.nodes), dict(expected.edges), expected.y),
    )
    entry, named = _catalogue.entry(path), _catalogue.entry(name)
    assert (entry.name, entry.metric, entry.available) == (path, None, True)
    assert (entry.family, entry.task, entry.options) == (named.family, named.task, named.options)


def test_a_users_own_set_keeps_all_its_features(root):
    dense = {"attr_matrix": numpy.array([[0.5], [-2], [7]])}
    write(root, {"a.npz": npz(benchmark_arrays()), "b.npz": npz(benchmark_arrays(**dense))})
    write(root, tu_files("own"))
    assert datasets.load("a.npz").x.tolist() == [[0, 2], [3, 0], [0, 0]]
    assert datasets.load("b.npz").x.tolist() == [[0.5], [-2], [7]]
    assert datasets.read_graph("own").x[1].tolist() == [0, 1, 1.5, 10]
    assert datasets.load("own", attributes=False).x[1].tolist() == [0, 1]


def test_a_users_own_npz_keeps_its_weights(root):
    weighted = npz(benchmark_arrays(adj_data=numpy.array([9, 2.5, 4])))
    write(root, {"a.npz": weighted, PHOTO: weighted, "b.npz": npz(benchmark_arrays())})
    assert datasets.load("a.npz").weight.tolist() == [2.5, 2.5, 4, 4]
    assert not datasets.load(PHOTO).edges and not datasets.load("b.npz").edges


def test_repeated_entries_of_a_users_own_npz_add_up_as_in_scipy(root):
    twice = {"adj_data": [2.0, 3.0], "adj_indices": [1, 1], "adj_indptr": [0, 2, 2, 2]}
    write(root, {"a.npz": npz(benchmark_arrays(**twice))})
    assert datasets.load("a.npz").weight.tolist() == [5, 5]


def test_names_that_pandas_saved_as_objects_are_kept(root):
    ids, classes = numpy.array(["007", "NA", "Zoë"], object), numpy.array([10, 20], object)
    write(root, {"a.npz": npz(benchmark_arrays(node_names=ids, class_names=classes))})
    data = datasets.load("a.npz")
    assert (data.node_ids, data.classes) == (["007", "NA", "Zoë"], ["10", "20"])


def test_a_name_wins_over_a_folder(root):
    write(root, tu_files("karate"))
    assert datasets.load("karate").graph.num_nodes == 34
    for graphs in (datasets.load("./karate"), datasets.load(Path("karate")), datasets.read_graph("karate")):
        assert isinstance(graphs, gk.Batch)


def test_other_paths_are_refused(root):
    write(root, {"other.npz": npz({"a": [1]}), "cut.npz": b"PK", "edges.zip": zipped({"edges.csv": "a,b"})})
    write(root, {"two.zip": zipped(tu_files() | tu_files("DD"))})
    assert not any(map(_formats.is_graph_file, ["edges.zip", "tu", "absent", ""]))
    for read, path, error, message in [
        (datasets.load, "tu", InputError, "tu is not a gnn-benchmark"),
        (datasets.load, "absent.npz", InputError, "no file or folder absent.npz"),
        (datasets.load, "two.zip", DatasetError, "holds the TU sets DD and MUTAG"),
        (datasets.read_graph, "other.npz", InputError, "nor is it a gnn-benchmark"),
        (datasets.read_graph, "cut.npz", DatasetError, "cut.npz cannot be read"),
        (datasets.read_graph, "absent.npz", DatasetError, "No such file"),
    ]:
        with pytest.raises(error, match=message):
            read(path)
    with pytest.raises(InputError, match="leave out directed="):
        datasets.read_graph(PHOTO, directed=True)


@pytest.mark.skipif(sys.platform == "win32", reason="the folders of Linux and macOS")
@pytest.mark.parametrize(
    ("system", "usual"), [(platformdirs.unix.Unix, ".cache"), (platformdirs.macos.MacOS, "Library/Caches")]
)
def test_the_cache_folder_is_where_the_manual_says(monkeypatch, tmp_path, system, usual):
    monkeypatch.setattr(platformdirs, "PlatformDirs", system)
    monkeypatch.delenv("GNNKIT_CACHE", raising=False)
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    for variable, rest in [("HOME", f"{usual}/gnnkit"), ("XDG_CACHE_HOME", "gnnkit"), ("GNNKIT_CACHE", "")]:
        monkeypatch.setenv(variable, str(tmp_path))
        assert cache_folder() == tmp_path / rest
