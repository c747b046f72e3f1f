import re

import networkx
import numpy
import pytest
import torch

from gnnkit import Batch, Data, Graph, storage
from gnnkit._saving import load, save
from gnnkit.base import FileError
from gnnkit.base.errors import InputError

from .examples import GRAPHS, RING, X, batch, bipartite, own_module
from .support import assert_same, contents

OBJECTS = {
    **GRAPHS,
    "no edges": lambda: Graph([[], []], 2**40),
    "equal sides": lambda: Graph([[0], [1]], (2, 2)),
    "reversed": RING.reverse,
    "networkx": lambda: Data.from_networkx(networkx.grid_2d_graph(2, 3)),
    "array ids": lambda: Data(RING, node_ids=numpy.array(list("abcd"))),
    "bipartite batch": lambda: Batch([bipartite(), bipartite()]),
    "no graphs": lambda: batch()[:0],
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "file.safetensors"


@pytest.mark.parametrize("name", OBJECTS)
def test_round_trip(path, name):
    save(OBJECTS[name](), path)
    assert_same(contents(load(path, device="cpu")), contents(OBJECTS[name]()))


def test_device(path):
    for name, graph_of in [
        ("graph", lambda obj: obj),
        ("batch", lambda obj: obj.x),
        ("heterogeneous", lambda obj: obj["tag", "near", "tag"]),
        ("link_split", lambda obj: obj.test.graph),
    ]:
        save(GRAPHS[name](), path)
        assert graph_of(load(path, device="meta")).device.type == "meta"


@pytest.mark.parametrize(
    ("obj", "message"),
    [
        (X, "expected a Graph"),
        ("file", "the order is save(obj, path)"),
        ({"weight": X}, "pass the module itself"),
        (type("Mine", (Data,), {})(RING), "subclass"),
        (Data(RING, {"tags": [1, 2, {3}, 4]}), "data['nodes']['tags'][2] is of type set"),
    ],
    ids=range(5),
)
def test_refusals(path, obj, message):
    with pytest.raises(InputError, match=re.escape(message)):
        save(obj, path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": own_module()}, "no weights"),
        ({"model": torch.nn.Linear}, "the class Linear"),
        ({"device": "gpu"}, "device is 'gpu'"),
    ],
)
def test_bad_options(path, options, message):
    save(RING, path)
    with pytest.raises(InputError, match=message):
        load(path, **options)


@pytest.mark.parametrize(
    ("kind", "message"),
    [("checkpoint", "training checkpoint"), ("new", "upgrade"), ("data", "lacks 'nodes'")],
)
def test_other_kinds(path, kind, message):
    storage.write(path, kind, {})
    with pytest.raises(FileError, match=message):
        load(path)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tree: tree["graph"]["edge_index"][0, 0].fill_(8), "edge_index"),
        (lambda tree: tree["graph"]["edge_index"][1, 0].fill_(-1), "edge_index"),
        (lambda tree: tree["graph"].update(edge_index=range(10**12)), "edge_index"),
        (lambda tree: tree["graph"]["edge_index"][0, 0].fill_(5), "leaves its graph"),
        (lambda tree: tree["bounds"][2, 1].fill_(2**50), "do not add up"),
        (lambda tree: tree["bounds"][0, 2].fill_(5), "do not add up"),
        (lambda tree: tree.update(bounds=torch.empty(2**40, 0, dtype=torch.int64)), "do not add up"),
        (lambda tree: tree["nodes"].update(x=numpy.empty((2**40, 0), "U1")), "is an array"),
        (lambda tree: tree["nodes"].update(x=X), "has 4 rows"),
        (lambda tree: tree["globals"].update(y=[1]), "has 1 rows"),
    ],
)
def test_what_is_read_is_checked(path, edit, message):
    save(batch(), path)
    kind, tree = storage.read(path)
    edit(tree)
    storage.write(path, kind, tree)
    with pytest.raises(FileError, match=f"is damaged: .*{message}"):
        load(path)


def test_saving_replaces_only_a_file_of_its_own_kind(path):
    path.write_text("name,age\nann,31\n")
    with pytest.raises(FileError, match="is not a file that gnnkit saved; remove it"):
        save(RING, path)
    assert path.read_text() == "name,age\nann,31\n"
    path.write_bytes(b"")
    save(RING, path)
    path.write_bytes(path.read_bytes()[:-1])
    save(batch(), path)
    with pytest.raises(FileError, match="is a saved 'batch' file"):
        save(own_module(), path)
    assert len(load(path)) == 3
