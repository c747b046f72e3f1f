"""A store is what was written, or an error."""

import gc
import multiprocessing
import os
import pickle
import sys

import pytest
import torch

import gnnkit as gk
from gnnkit import FileError, InputError
from gnnkit.loaders import GraphStore
from gnnkit.storage import is_store
from tests.support import succeeds

from .support import assert_holds, checksums, example, forge


def flip(path, position):
    """In place, as another program might, and at a later time even on a coarse clock."""
    time = path.stat().st_mtime_ns + 2 * 10**9
    with path.open("r+b") as file:
        file.seek(position)
        (byte,) = file.read(1)
        file.seek(position)
        file.write(bytes([byte ^ 1 << position % 8]))
    os.utime(path, ns=(time, time))


def test_attributes(store, path):
    assert store.path == path and store.x is store.nodes["x"] and store.classes == ["a", "b", "ç"]
    assert "num_edges=7" in repr(store) and "weight: float64[7]" in repr(store)
    assert not hasattr(store, "z") and store.nodes.get("z") is None
    with pytest.raises(AttributeError, match="to_data"):
        _ = store.graph
    with pytest.raises(AttributeError, match="read-only"):
        store.x = store.x
    with pytest.raises(InputError, match="read-only"):
        store.nodes["z"] = store.x
    data = example()
    data.edges["x"] = data.weight
    with pytest.raises(AttributeError, match="two levels"):
        _ = GraphStore.create(path.with_name("other"), data).x


def test_a_write_stays_in_the_tensor(store, path):
    before = path.read_bytes()
    store.x.fill_(9)
    store.to_data().tag.clear()
    assert (store.x == 9).all() and path.read_bytes() == before
    assert torch.equal(store.to_data().x, example().x) and len(store.tag) == 5
    assert_holds(GraphStore(path), example())


def test_a_tensor_outlives_its_store_and_can_be_trained_on(store, path):
    with torch.inference_mode():
        x = GraphStore(path).x
    gc.collect()
    weight = torch.ones(3, requires_grad=True)
    (x @ weight).sum().backward()
    assert torch.equal(weight.grad, example().x.sum(0))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_descriptors_are_closed(store, path):
    gc.collect()
    before = len(os.listdir("/proc/self/fd"))
    GraphStore.create(path, example())
    flip(path, 130)
    with pytest.raises(FileError):
        GraphStore(path)
    gc.collect()
    assert len(os.listdir("/proc/self/fd")) == before


@pytest.mark.usefixtures("small_pieces")
def test_a_flip_in_any_byte_is_found(path):
    GraphStore.create(path, example())
    for position in range(path.stat().st_size):
        flip(path, position)
        with pytest.raises(FileError, match="damaged"):
            GraphStore(path)
        flip(path, position)
    assert_holds(GraphStore(path), example())


def test_any_other_length_is_found(path):
    GraphStore.create(path, example())
    size = path.stat().st_size
    for length in [size + 1, *range(size - 1, 130, -29), *range(130, -1, -1)]:
        os.truncate(path, length)
        with pytest.raises(FileError, match="is damaged"):
            GraphStore(path)


def test_other_files(store, tmp_path):
    with pytest.raises(FileError, match=r"open it with loaders\.GraphStore"):
        gk.load(store.path)
    gk.save(example(), tmp_path / "saved")
    (tmp_path / "table").write_text("source,target\n0,1\n")
    (tmp_path / "text").write_bytes(store.path.read_bytes().replace(b"\r\n", b"\n"))
    forge(tmp_path / "new", version=2)
    cases = {"saved": "gnnkit.load", "table": "not a graph store", "text": "copied as text"}
    cases |= {"new": "has format version 2.*upgrade", "absent": "does not exist", ".": "a folder"}
    if hasattr(os, "mkfifo"):
        os.mkfifo(tmp_path / "pipe")
        cases["pipe"] = "device or pipe"
    for name, message in cases.items():
        with pytest.raises(FileError, match=message):
            GraphStore(tmp_path / name)
        assert is_store(tmp_path / name) == (name in ("text", "new"))


def test_the_documented_format_is_read(path):
    data = gk.Data(gk.Graph([[0, 1, 1], [1, 1, 0]], 2), {"x": torch.tensor([5, 6])})
    assert_holds(GraphStore(forge(path)), data)


def setting(array=None, **values):
    return {"edit": lambda t: {None: t, "x": t["nodes"]["x"], "ptr": t["ptr"]}[array].update(values)}


INVALID = {
    "late start": ({"ptr": (1, 1, 3)}, "ptr does not rise"),
    "falling": ({"ptr": (0, 4, 3)}, "ptr does not rise"),
    "falling between blocks": ({"ptr": (0,) * 7 + (3, 2, 3), "x": range(9)}, "ptr does not rise"),
    "early end": ({"ptr": (0, 1, 2)}, "ptr ends at 2"),
    "late end": ({"ptr": (0, 1, 4)}, "ptr ends at 4"),
    "high source": ({"sources": (0, 2, 1)}, "sources holds 2"),
    "negative source": ({"sources": (0, -1, 1)}, "sources holds -1"),
    "high edge": ({"edge_ids": (0, 3, 1)}, "edge_ids holds 3"),
    "few edges": ({"edge_ids": (0, 1)}, "expected 3 rows"),
    "float sources": ({"sources": (0.0, 1.0, 1.0)}, "sources has dtype"),
    "narrow pointers": (setting("ptr", dtype="int32"), "ptr has dtype"),
    "few rows": ({"x": (1,)}, "expected 2 rows"),
    "odd booleans": (setting("x", dtype="bool"), "neither 0 nor 1"),
    "unknown dtype": (setting("x", dtype="object"), "lacks"),
    "large shape": (setting("x", shape=[2, 2**40]), "one checksum a block"),
    "large empty shape": (setting("x", shape=[2, 0, 2**70]), "has shape"),
    "negative shape": (setting("x", shape=[2, -1]), "list of sizes"),
    "beyond the end": (setting("x", offset=2**40), "starts at byte"),
    "overlap": (setting("x", offset=128), "starts at byte"),
    "unlisted array": (setting(nodes={}), "arrays end at"),
    "short list": (setting(edges={"name": ["a"]}), "1 rows, not 3"),
    "few ids": (setting(node_ids=[1]), "1 ids for 2"),
    "no blocks": (setting(block_bytes=0), "blocks of 0"),
    "missing key": ({"edit": lambda tree: tree.pop("globals")}, "lacks 'globals'"),
    "version 0": ({"version": 0}, "damaged"),
}


@pytest.mark.parametrize("case", INVALID)
def test_correct_checksums_do_not_excuse_invalid_content(path, case):
    options, message = INVALID[case]
    with pytest.raises(FileError, match=message):
        GraphStore(forge(path, **options))


def test_a_repeated_edge_id_gives_no_data(path):
    with pytest.raises(FileError, match="an edge twice"):
        GraphStore(forge(path, edge_ids=(0, 1, 1))).to_data()


@pytest.mark.usefixtures("small_pieces")
def test_a_large_field_is_sampled_and_verify_reads_it_all(path, monkeypatch):
    monkeypatch.setattr("gnnkit.storage.store.reader.WHOLE_BYTES", 64)
    monkeypatch.setattr("gnnkit.storage.store.reader.SAMPLED_BLOCKS", 3)
    data = gk.Data(gk.Graph(torch.randint(5, (2, 90)), 5), {"x": torch.randn(5, 16)})
    index = GraphStore.create(path, data)._reader.index
    for block in range(5):
        flip(path, index.nodes["x"].offset + 64 * block)
        for call in (
            [GraphStore(path).verify, GraphStore(path).to_data] if block % 2 else [lambda: GraphStore(path)]
        ):
            with pytest.raises(FileError, match=rf"nodes\['x'\] fails in the block at byte {64 * block}\."):
                call()
        flip(path, index.nodes["x"].offset + 64 * block)
    GraphStore(path).verify()
    flip(path, index.sources.offset + 64)
    with pytest.raises(FileError, match="checksum of sources"):
        GraphStore(path)


@pytest.fixture
def large(path, small_pieces, monkeypatch, tmp_path):
    """A store whose field `x` counts as large, and where its five blocks start. Opening reads 0, 2 and 4."""
    monkeypatch.setenv("GNNKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("gnnkit.storage.store.reader.WHOLE_BYTES", 64)
    monkeypatch.setattr("gnnkit.storage.store.reader.SAMPLED_BLOCKS", 3)
    x = torch.randn(5, 16).index_fill(0, torch.tensor(3), 0)
    return GraphStore.create(path, gk.Data(gk.Graph([[0], [1]], 5), {"x": x}))._reader.index.nodes["x"].offset


@pytest.mark.parametrize("block", [1, 3])
def test_a_damaged_large_field_gives_no_rows(path, large, block):
    opened = GraphStore(path)
    assert len(opened.x) == 5
    flip(path, large + 64 * block)
    for store in (opened, GraphStore(path)):
        for use in (lambda s: s.x, lambda s: next(iter(gk.loaders.NeighborLoader(s, [0], fanout=[1]))).x):
            with pytest.raises(FileError, match=r"checksum of nodes\['x'\] fails"):
                use(store)


@pytest.mark.parametrize("has_cache", [True, False])
def test_a_large_field_is_read_in_full_only_once(path, large, monkeypatch, has_cache):
    if not has_cache:
        monkeypatch.setenv("GNNKIT_CACHE", str(path))
    first, second, x = GraphStore(path), GraphStore(path), GraphStore(path).to_data().x
    assert torch.equal(first.x, x)
    monkeypatch.delattr("gnnkit.storage.store.reader.read_at")
    assert torch.equal((second if has_cache else first).x, x)


def test_a_store_that_was_edited_in_place_is_not_sent_to_a_spawned_worker(store):
    store.x.mul_(2)
    worker = multiprocessing.get_context("spawn").Process(target=repr, args=(store,))
    with pytest.raises(InputError, match="'x' was edited in place"):
        worker.start()


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files and Linux's overcommit rule")
def test_a_store_larger_than_memory_opens_and_can_be_written_into(path, monkeypatch, tmp_path):
    monkeypatch.setenv("GNNKIT_CACHE", str(tmp_path / "cache"))
    with open("/proc/sys/vm/overcommit_memory") as rule:
        if rule.read().strip() == "2":
            pytest.skip("this system reserves memory for every private mapping")
    size = 2 ** (4 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")).bit_length()

    def add_zeros(tree):
        entry = {"dtype": "uint8", "shape": [2, size // 2], "offset": tree["nodes"]["x"]["offset"] + 64}
        tree["nodes"]["wide"] = {**entry, "checksums": checksums(bytes(2**20)).repeat(size // 2**20)}
        tree["block_bytes"] = 2**20

    try:
        wide = GraphStore(forge(path, edit=add_zeros, hole=size)).wide
        wide[1, -1] = 3
        assert wide[:, -1].tolist() == [0, 3]
    finally:
        path.unlink()


@pytest.mark.skipif(os.name == "nt", reason="Windows does not truncate a mapped file")
@pytest.mark.parametrize("change", ["truncate", "flip", "overwrite"])
@pytest.mark.parametrize("read", [lambda store: store.x, GraphStore._layout], ids=["field", "edges"])
def test_a_change_to_an_open_file_is_noticed(store, path, tmp_path, change, read):
    os.utime(path, (1, 1))
    assert len(read(store)) > 0  # a new date alone is no damage
    if change == "truncate":
        os.truncate(path, 0)
    elif change == "flip":
        flip(path, 130)
    else:
        path.write_bytes(GraphStore.create(tmp_path / "other", example(is_sorted=True)).path.read_bytes())
    with pytest.raises(FileError, match="overwritten" if change == "overwrite" else "damaged"):
        read(store)


def test_a_pickle_holds_the_path_and_works_in_another_process(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = gk.Data(gk.Graph([[0], [1]], 1000), {"x": torch.arange(1000)})
    content = pickle.dumps(GraphStore.create("new/données", data))
    assert len(content) < 1000
    program = "import pickle, sys; print(int(pickle.loads(bytes.fromhex(sys.argv[1])).x.sum()))"
    assert int(succeeds("-c", program, content.hex())) == sum(range(1000))


def test_unpickling_notices_other_content(path):
    content = pickle.dumps(GraphStore.create(path, example()))
    GraphStore.create(path, example())
    assert_holds(pickle.loads(content), example())
    content = pickle.dumps(GraphStore(path))
    flip(path, 130)
    with pytest.raises(FileError, match="is damaged"):
        pickle.loads(content)
    data = example()
    data.x[4, 2] += 1
    GraphStore.create(path, data)
    with pytest.raises(FileError, match="has changed"):
        pickle.loads(content)
