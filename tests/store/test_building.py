"""What is written comes back, however it was cut up, and a failed build changes nothing."""

import errno
import os
import tracemalloc

import numpy
import pytest
import torch

import gnnkit as gk
from gnnkit import Data, FileError, Graph, InputError
from gnnkit.loaders import GraphStore
from tests.storage.support import assert_same
from tests.support import run_python

from .support import assert_holds, example

NODES = 23
EDGES = torch.tensor([[0, 1], [1, 2]])
DESTINATIONS = {
    "random": lambda: torch.randint(NODES, (150,)),
    "whole runs": lambda: torch.randint(NODES, (64,)),
    "sorted": lambda: torch.randint(NODES, (150,)).sort().values,
    "sorted in each run": lambda: torch.arange(16).repeat(5),
    "falling": lambda: torch.randint(NODES, (150,)).sort(descending=True).values,
    "hub": lambda: torch.randint(NODES, (150,)).where(torch.rand(150) < 0.5, 7),
    "one node": lambda: torch.full((50,), NODES - 1),
    "one edge": lambda: torch.tensor([4]),
    "none": lambda: torch.zeros(0, dtype=torch.int64),
}
DTYPES = "float64 float32 float16 bfloat16 int64 int32 int16 int8 uint8 uint16 bool complex64 float8_e4m3fn"


@pytest.mark.usefixtures("small_pieces")
@pytest.mark.parametrize("kind", DESTINATIONS)
@pytest.mark.parametrize("step", [1, 7, 16, 1000])
def test_chunks_give_the_same_store_as_the_whole(path, kind, step):
    destinations = DESTINATIONS[kind]()
    edge_index = torch.stack([torch.randint(NODES, destinations.shape), destinations])
    x, weight = torch.randn(NODES, 3), torch.randn(len(destinations), 2)
    names = [f"e{edge}" for edge in range(len(weight))]
    data = Data(Graph(edge_index, NODES), {"x": x, "mask": x[:, 0] > 0}, {"weight": weight, "name": names})
    with GraphStore.writer(path, NODES) as writer:
        for start in range(0, 151, step):
            rows = slice(start, start + step)
            writer.add_edges(edge_index[:, rows], weight=weight[rows], name=names[rows])
            writer.add_nodes(x=x[rows])
        writer.add_nodes(mask=data.mask)
        assert not path.exists()
    assert os.listdir(path.parent) == [path.name]
    store = GraphStore(path)
    assert_holds(store, data)
    assert store._layout()[1].dtype == torch.int32
    assert store._digest == GraphStore.create(path.with_name("whole"), data)._digest


@pytest.mark.usefixtures("small_pieces")
def test_indices_too_wide_for_int32(path, monkeypatch):
    monkeypatch.setattr("gnnkit.storage.store.edges.index_dtype", lambda count: "int64")
    data = Data(Graph(torch.randint(NODES, (2, 100)), NODES))
    store = GraphStore.create(path, data)
    assert store._layout()[1].dtype == store._layout()[2].dtype == torch.int64
    assert_holds(store, data)


@pytest.mark.parametrize("dtype", DTYPES.split())
def test_dtypes_and_shapes(path, dtype):
    values = (torch.rand(3, 4, 2) * 3).floor().to(getattr(torch, dtype))
    nodes = {
        "cube": values,
        "strided": values[:, 1, 0],
        "bare": values[:, :0],
        "one": values[:1].expand(3, 4, 2),
    }
    data = Data(Graph(EDGES, 3), nodes, {"turned": values[0].T, "bare": values[:2, :0]})
    assert_holds(GraphStore.create(path, data), data)


@pytest.mark.parametrize("num_nodes", [0, 4])
def test_nothing_added(path, num_nodes):
    with GraphStore.writer(path, num_nodes):
        pass
    assert_holds(GraphStore(path), Data(Graph(EDGES[:, :0], num_nodes)))


def test_arrays_of_any_layout(path):
    x = numpy.arange(6.0).reshape(3, 2)
    x.flags.writeable = False
    fields = {"fixed": x, "back": x[::-1], "columns": numpy.asfortranarray(x), "big": x.astype(">f8")}
    with GraphStore.writer(path, 3, node_ids=numpy.array([7, 8, 9]), globals={"n": 1}) as writer:
        writer.add_edges(numpy.array([[0], [2]], ">u8"), edge_index=numpy.ones(1, "float32"))
        writer.add_edges([[1], [0]], edge_index=torch.zeros(1, requires_grad=True))
        writer.add_nodes(**fields, self=numpy.array(["a", "b", "c"]), odd=numpy.uint8([0, 2, 1]).view(bool))
    nodes = {name: torch.tensor(array.tolist(), dtype=torch.float64) for name, array in fields.items()}
    nodes |= {"self": ["a", "b", "c"], "odd": torch.tensor([False, True, True])}
    graph, edges = Graph([[0, 1], [2, 0]], 3), {"edge_index": torch.tensor([1.0, 0])}
    assert_holds(GraphStore(path), Data(graph, nodes, edges, {"n": 1}, numpy.array([7, 8, 9])))


def test_memory_does_not_grow_with_the_edges(path, monkeypatch):
    monkeypatch.setattr("gnnkit.storage.store.edges.RUN", 2**13)
    monkeypatch.setattr("gnnkit.storage.store.chunks.PIECE_BYTES", 2**16)
    monkeypatch.setattr("gnnkit.storage.store.format.BLOCK_BYTES", 2**16)
    GraphStore.create(path, example())  # imports
    edge_index, weight = torch.randint(1000, (2, 2**20)), torch.rand(2**20)
    edge_index[1, ::2] = 500
    tracemalloc.start()
    try:
        with GraphStore.writer(path, 1000) as writer:
            writer.add_edges(edge_index.numpy(), weight=weight.numpy())
        store = GraphStore(path)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * 2**20  # half of the smallest array
    assert torch.equal(store._layout()[2].long(), edge_index[1].argsort(stable=True))


REFUSED = {
    "high node": (lambda w: w.add_edges(EDGES + 1, w=torch.ones(2)), "holds 3, but num_nodes is 3"),
    "negative node": (lambda w: w.add_edges(EDGES - 1, w=torch.ones(2)), "holds -1"),
    "wrapping node": (lambda w: w.add_edges(EDGES + 2**32, w=torch.ones(2)), "holds 4294967296"),
    "pairs as rows": (lambda w: w.add_edges(numpy.zeros((5, 2), int)), r"Pass edge_index\.T"),
    "float nodes": (lambda w: w.add_edges(EDGES.float()), "expected integers"),
    "missing field": (lambda w: w.add_edges(EDGES), r"its first call had \['w'\]"),
    "short field": (lambda w: w.add_edges(EDGES, w=torch.ones(1)), "1 rows, but edge_index has 2"),
    "other dtype": (lambda w: w.add_edges(EDGES, w=numpy.ones(2)), "is float64.*first chunk was float32"),
    "other width": (lambda w: w.add_nodes(x=torch.ones(1, 3)), r"shape \[3\].*shape \[2\]"),
    "list": (lambda w: w.add_nodes(x=[[1.0, 1.0]]), "is a list, but"),
    "too many rows": (lambda w: w.add_nodes(x=torch.ones(2, 2)), "would have 4 rows"),
    "unequal": (lambda w: w.add_nodes(x=torch.ones(1, 2), y=torch.ones(3)), "pass equal ones"),
    "scalar": (lambda w: w.add_nodes(y=torch.tensor(1)), "expected a dense tensor"),
    "sparse": (lambda w: w.add_nodes(y=torch.eye(3).to_sparse()), r"nodes\['y'\]\.to_dense\(\)"),
    "meta": (lambda w: w.add_nodes(y=torch.ones(3, device="meta")), "plain values"),
    "masked": (lambda w: w.add_nodes(y=numpy.ma.masked_equal([1, 2, 3], 2)), "mask would be lost"),
    "objects": (lambda w: w.add_nodes(y=[1, {2}, 3]), r"nodes\['y'\]\[1\] is of type set"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_refused_chunk_changes_nothing(path, case):
    call, message = REFUSED[case]
    with GraphStore.writer(path, 3) as writer:
        writer.add_edges(EDGES, w=torch.ones(2))
        writer.add_nodes(x=torch.ones(2, 2))
        with pytest.raises(InputError, match=message):
            call(writer)
        writer.add_nodes(x=torch.ones(1, 2))
    assert_holds(GraphStore(path), Data(Graph(EDGES, 3), {"x": torch.ones(3, 2)}, {"w": torch.ones(2)}))


BAD_STARTS = {
    "negative count": (lambda p: GraphStore.writer(p, -1), "at least 0"),
    "labels as a count": (lambda p: GraphStore.writer(p, 2**61).__enter__(), "Number the nodes from 0"),
    "few ids": (lambda p: GraphStore.writer(p, 3, node_ids=[1]), "1 entries"),
    "unordered ids": (lambda p: GraphStore.writer(p, 1, node_ids={1}), "expected a sequence"),
    "odd global": (lambda p: GraphStore.writer(p, 3, globals={"f": len}), r"globals\['f'\]"),
    "no block": (lambda p: GraphStore.writer(p, 3).add_edges(EDGES), "not open"),
    "graph": (lambda p: GraphStore.create(p, Graph(EDGES, 3)), "Data of one graph"),
    "batch": (lambda p: GraphStore.create(p, gk.Batch([Data(Graph(EDGES, 3))])), "Data of one graph"),
    "bipartite": (lambda p: GraphStore.create(p, Data(Graph(EDGES, (3, 3)))), "one node set"),
    "number as a name": (lambda p: GraphStore.create(p, Data(Graph(EDGES, 3), {0: [1, 2, 3]})), "strings"),
    "swapped": (lambda p: GraphStore.create(example(), p), "data is of type"),
}


@pytest.mark.parametrize("case", BAD_STARTS)
def test_bad_arguments(path, case):
    call, message = BAD_STARTS[case]
    with pytest.raises(InputError, match=message):
        call(path)
    assert not os.listdir(path.parent)


def interrupt(writer, monkeypatch):
    raise KeyboardInterrupt


def leave_rows_out(writer, monkeypatch):
    writer.add_nodes(x=torch.ones(2))


def fill_the_disk(writer, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("gnnkit.storage.store.output.write_at", full)


def ignore_a_full_disk(writer, monkeypatch):
    fill_the_disk(writer, monkeypatch)
    with pytest.raises(FileError, match="No space"):
        writer.add_nodes(x=torch.ones(3))
    monkeypatch.undo()


@pytest.mark.parametrize(
    ("mishap", "error", "message"),
    [
        (interrupt, KeyboardInterrupt, None),
        (leave_rows_out, InputError, "has 2 rows, but num_nodes is 3"),
        (fill_the_disk, FileError, "No space"),
        (ignore_a_full_disk, FileError, "failed part-way"),
    ],
)
def test_a_failed_build_leaves_only_the_old_store(store, path, monkeypatch, mishap, error, message):
    with pytest.raises(error, match=message), GraphStore.writer(path, 3) as writer:
        writer.add_edges(EDGES, w=torch.ones(2))
        mishap(writer, monkeypatch)
    assert os.listdir(path.parent) == [path.name]
    assert_holds(GraphStore(path), example())
    with pytest.raises(InputError, match="not open"):
        writer.add_edges(EDGES)


@pytest.mark.skipif(os.name == "nt", reason="Windows does not replace an open file")
def test_the_next_writer_clears_up_after_a_killed_one_but_not_a_live_one(store, path):
    program = (
        "import os, sys, torch, gnnkit\n"
        "with gnnkit.loaders.GraphStore.writer(sys.argv[1], 3) as writer:\n"
        "    writer.add_edges([[0], [1]], w=torch.ones(1)); os._exit(9)"
    )
    assert run_python("-c", program, path).returncode == 9
    assert len(os.listdir(path.parent)) == 2
    assert_holds(GraphStore(path), example())
    with GraphStore.writer(path, 3):
        GraphStore.create(path, example(is_sorted=True))
    assert os.listdir(path.parent) == [path.name] and GraphStore(path).num_nodes == 3


def test_only_a_store_is_replaced(path, tmp_path):
    with pytest.raises(FileError, match="is not a graph store"), GraphStore.writer(path, 3):
        path.write_text("my thesis")
    for target, message in (
        (path, "is not a graph store"),
        (tmp_path, "a folder"),
        (path / "a", "cannot write"),
    ):
        with pytest.raises(FileError, match=message):
            GraphStore.writer(target, 3).__enter__()
    assert os.listdir(tmp_path) == [path.name] and path.read_text() == "my thesis"


@pytest.mark.skipif(os.name == "nt", reason="Windows does not replace an open file")
def test_replacing_follows_a_link_keeps_permissions_and_spares_readers(store, path, tmp_path):
    path.chmod(0o640)
    (link := tmp_path / "link").symlink_to(path)
    with GraphStore.writer(link, 5) as writer:
        writer.add_nodes(x=store.x)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    assert_same(dict(GraphStore(path).nodes), {"x": example().x})
    assert_holds(store, example())
