"""Writing and reading partitions, in one process."""

import copy
import shutil
import sys
from pathlib import Path

import networkx
import numpy
import pytest
import torch

import gnnkit as gk
from gnnkit import storage, transforms
from gnnkit.distributed import Part, load_part, partition
from gnnkit.loaders import GraphStore
from tests.distributed.part_tables import whole_graph

RELEASED = Path(__file__).parent / "files" / "v1"


def labelled():
    """What the released files hold."""
    pairs = torch.tensor([[0, 3, 1, 4, 2, 2, 0], [4, 0, 2, 3, 2, 1, 4]])
    nodes = {"x": torch.arange(10.0).view(5, 2), "words": torch.eye(5).to_sparse(), "town": list("vwxyz")}
    return gk.Data(gk.Graph(pairs, 5), nodes, {"weight": torch.arange(7) / 2}, {"classes": 3}, list("abcde"))


def plain(pairs, nodes, **options):
    return gk.Data(gk.Graph(torch.as_tensor(pairs, dtype=torch.int64).view(2, -1), nodes), **options)


GRAPHS = {
    "random": whole_graph,
    "labelled": labelled,
    "no edges": lambda: plain([], 6, node_ids=range(20, 8, -2)),
    "only loops": lambda: plain([range(5)] * 2, 5, node_ids=numpy.array(list("abcde"))),
    "star": lambda: plain([range(30), [0] * 30], 30, node_ids=torch.arange(30) * 7),
}


def listed(value):
    if isinstance(value, torch.Tensor):
        return value.to_dense().tolist()
    return value.tolist() if isinstance(value, numpy.ndarray) else list(value)


def parts_in(folder):
    return [load_part(folder, rank) for rank in range(load_part(folder, 0).num_parts)]


def assert_same_graph(parts, data):
    graph = data.graph
    for ids, total in (("global_ids", graph.num_nodes), ("edge_ids", graph.num_edges)):
        assert sorted(i for part in parts for i in getattr(part, ids).tolist()) == list(range(total))
    owner = {node: part.rank for part in parts for node in part.global_ids.tolist()}
    for rank, part in enumerate(parts):
        facts = part.rank, part.num_parts, part.total_nodes, part.total_edges, part._digest
        assert facts == (rank, len(parts), graph.num_nodes, graph.num_edges, parts[0]._digest)
        own, edges, pairs = (
            part.global_ids.tolist(),
            part.edge_ids.tolist(),
            graph.edge_index[:, part.edge_ids],
        )
        assert torch.equal(torch.cat([part.global_ids, part.halo_ids])[part.graph.edge_index], pairs)
        order = list(zip(pairs[1].tolist(), edges, strict=True))
        assert order == sorted(order) and part.graph.is_sorted
        halo = sorted(set(pairs[0].tolist()) - set(own), key=lambda node: (owner[node], node))
        assert part.halo_ids.tolist() == halo
        assert listed(part.node_ids) == [listed(data.node_ids)[node] for node in own]
        for found, whole, rows in ((part.nodes, data.nodes, own), (part.edges, data.edges, edges)):
            expected = {name: [listed(value)[row] for row in rows] for name, value in whole.items()}
            assert {name: listed(value) for name, value in found.items()} == expected
        assert dict(part.globals) == dict(data.globals)


@pytest.fixture(params=["ranges", "metis"])
def method(request):
    if request.param == "metis":
        pytest.importorskip("pymetis")
    return request.param


@pytest.fixture
def folder(tmp_path):
    partition(labelled(), 2, tmp_path, method="ranges")
    return tmp_path


@pytest.mark.parametrize("num_parts", [1, 2, 5])
@pytest.mark.parametrize("name", GRAPHS)
def test_the_parts_add_up_to_the_graph(tmp_path, name, num_parts, method):
    partition(GRAPHS[name](), num_parts, tmp_path, method=method)
    parts = parts_in(tmp_path)
    assert_same_graph(parts, GRAPHS[name]())
    if method == "ranges":
        assert all(len(part.global_ids) for part in parts)
        assert (torch.cat([part.global_ids for part in parts]).diff() == 1).all()


@pytest.mark.parametrize("prepare", [copy.copy, transforms.sort_edges], ids=["unsorted", "sorted"])
def test_a_store_gives_the_same_partition(tmp_path, prepare, method):
    data = prepare(whole_graph())
    partition(data, 3, tmp_path / "data", method=method)
    partition(GraphStore.create(tmp_path / "store", data), 3, tmp_path / "parts", method=method)
    assert_same_graph(parts_in(tmp_path / "parts"), data)
    assert load_part(tmp_path / "parts", 0)._digest == load_part(tmp_path / "data", 0)._digest


def test_ranges_balance_nodes_and_edges(tmp_path):
    targets = (torch.rand(20000) ** 2 * 2000).long()
    partition(
        plain(torch.stack([torch.randint(2000, (20000,)), targets]), 2000), 4, tmp_path, method="ranges"
    )
    for part in parts_in(tmp_path):
        assert part.graph.num_nodes / 2000 + part.graph.num_edges / 20000 == pytest.approx(2 / 4, abs=0.01)


def test_metis_finds_shuffled_communities(tmp_path):
    pytest.importorskip("pymetis")
    pairs = torch.tensor(list(networkx.ring_of_cliques(4, 12).edges)).T
    partition(plain(torch.randperm(48)[pairs], 48), 4, tmp_path)
    parts = parts_in(tmp_path)
    assert [len(part.global_ids) for part in parts] == [12] * 4
    assert sum(len(part.halo_ids) for part in parts) == 4


def test_a_missing_pymetis_names_the_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "pymetis", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[metis\]"'):
        partition(labelled(), 2, tmp_path)


def test_released_files_still_open():
    assert_same_graph(parts_in(RELEASED), labelled())


def test_one_part_is_an_ordinary_graph(tmp_path):
    data, model = whole_graph(), gk.models.GCN(4, 4, 2, norm="batch_norm").double()
    partition(data, 1, tmp_path, method="ranges")
    part = load_part(tmp_path)
    with part.shared_statistics():
        torch.testing.assert_close(model(part.x, part.graph), model(data.x, data.graph))


def test_a_part_keeps_its_facts_when_it_moves(folder):
    part = load_part(folder, 1)
    for other in (part.to("cpu"), part.to("meta"), copy.deepcopy(part)):
        assert type(other) is type(part) and type(other.graph) is type(part.graph)
        assert other.x.device == other.graph.device == other.global_ids.device
        assert other.graph._parent.routes is part.graph._parent.routes
        assert repr(other).startswith("Part(1 of 2, Graph(")


def test_writing_again_replaces_the_partition_and_nothing_else(folder):
    (folder / "part-0-notes.txt").write_text("mine")
    partition(whole_graph(), 3, folder, method="ranges")
    assert_same_graph(parts_in(folder), whole_graph())
    assert len(list(folder.iterdir())) == 5 and (folder / "part-0-notes.txt").exists()


def test_a_failed_write_leaves_the_old_partition(folder):
    before, data = sorted(folder.iterdir()), labelled()
    data.nodes["town"][4] = object()
    with pytest.raises(gk.InputError, match=r"town.*cannot be saved"):
        partition(data, 3, folder, method="ranges")
    assert sorted(folder.iterdir()) == before
    assert_same_graph(parts_in(folder), labelled())


def cut(data, num_parts=2, method="ranges"):
    return lambda folder: partition(data, num_parts, folder, method=method)


def on_part(use):
    return lambda folder: use(load_part(folder, 0))


REFUSED = {
    "num_parts is 0": cut(labelled(), 0),
    "from 1 to the 5 nodes": cut(labelled(), 6),
    "must be an integer": cut(labelled(), 2.0),
    "expected one of metis, ranges": cut(labelled(), method="random"),
    "of type Graph": cut(labelled().graph),
    "of type Batch": cut(gk.Batch([labelled()])),
    "on one node set": cut(plain([0, 1], (2, 2))),
    "expected a whole graph": lambda folder: cut(load_part(folder, 0))(folder),
    "has 2 parts, but 1 process is running": load_part,
    "numbered 0 to 1": lambda folder: load_part(folder, 2),
    "rank is -1": lambda folder: load_part(folder, -1),
    "Start 2 processes": on_part(lambda part: gk.layers.GCNConv(2, 2)(part.x, part.graph)),
    "only load_part makes": lambda folder: Part.from_networkx(networkx.path_graph(2)),
    "to_scipy needs the whole": on_part(lambda part: part.to_scipy()),
    "to_networkx needs the whole": on_part(lambda part: part.to_networkx()),
    "to_pyg needs the whole": on_part(lambda part: part.to_pyg()),
    "work on the whole graph": on_part(transforms.remove_self_loops),
    "one part of a partition": on_part(lambda part: transforms.to_undirected(part.graph)),
}


@pytest.mark.parametrize("message", REFUSED)
def test_bad_input_is_refused(folder, message):
    with pytest.raises(gk.InputError, match=message):
        REFUSED[message](folder)


def file_of(folder, rank):
    return folder / storage.MANIFEST if rank is None else next(folder.glob(f"part-{rank}-*"))


def edited(rank, **changes):
    """With a valid checksum, as another program might write it."""

    def edit(folder):
        kind, tree = storage.read(file_of(folder, rank))
        tree.update({key: new(tree[key]) if callable(new) else new for key, new in changes.items()})
        storage.write(file_of(folder, rank), kind, {k: v for k, v in tree.items() if v is not None})

    return edit


def shortened(rank):
    return lambda folder: file_of(folder, rank).write_bytes(file_of(folder, rank).read_bytes()[:-1])


DAMAGE = {
    "does not exist; name a folder": shutil.rmtree,
    "has no partition.safetensors": lambda folder: file_of(folder, None).unlink(),
    "does not exist; copy it": lambda folder: file_of(folder, 0).unlink(),
    "partition.safetensors is damaged: its checksum": shortened(None),
    "part-0.* is damaged: its checksum": shortened(0),
    "is not part 0": lambda folder: file_of(folder, 1).replace(file_of(folder, 0)),
    "is a saved 'data' file": lambda folder: storage.write(file_of(folder, 0), "data", {}),
    "partition version 2.*upgrade": edited(None, version=2, digests=None),
    "lists no parts": edited(None, digests=["../x"]),
    "are not counts": edited(None, total_nodes="5"),
    "lacks 'halo_ids'": edited(0, halo_ids=None),
    "global_ids does not ascend": edited(0, global_ids=lambda ids: ids.flip(0)),
    "halo_ids is out of range": edited(0, halo_ids=lambda ids: ids + 5),
    "edge_ids is a torch.float32": edited(0, edge_ids=lambda ids: ids.float()),
    "edge_ids does not match": edited(0, edge_ids=lambda ids: ids[1:]),
    "edge_index is out of range": edited(0, edge_index=lambda ids: ids - 1),
    "damaged: edge_index.*destination": edited(0, edge_index=lambda ids: ids.flip(0)),
    "halo_counts does not fit": edited(0, halo_counts=lambda counts: counts[::-1]),
    "node_ids has 1 entries": edited(0, node_ids=["a"]),
    "damaged: nodes..x.. has 9 rows": edited(0, nodes={"x": torch.ones(9)}),
    "a field has no rows": edited(0, edges={"weight": 1}),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_a_file_error(folder, message):
    DAMAGE[message](folder)
    with pytest.raises(gk.FileError, match=message):
        load_part(folder, 0)


def test_a_file_is_not_a_folder(folder):
    with pytest.raises(gk.FileError, match="is a file"):
        load_part(file_of(folder, None))
    with pytest.raises(gk.FileError, match="is not a folder"):
        cut(labelled())(file_of(folder, None))


def test_another_file_with_the_manifests_name_is_kept(tmp_path):
    gk.save(labelled(), tmp_path / storage.MANIFEST)
    with pytest.raises(gk.FileError, match="is a saved 'data' file"):
        partition(labelled(), 2, tmp_path, method="ranges")
    assert [gk.load(path).node_ids for path in tmp_path.iterdir()] == [list("abcde")]
