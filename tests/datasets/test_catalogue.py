import tracemalloc

import numpy
import pytest
import torch

import gnnkit as gk
from gnnkit import datasets
from gnnkit.base.errors import InputError
from gnnkit.datasets import DatasetError, _catalogue

from .samples import benchmark_arrays, heterophilous_arrays, npz, ogb_files, tu_files, write, zipped

PHOTO, EMPIRE = "npz/gnn-benchmark/amazon_electronics_photo.npz", "npz/heterophilous/roman_empire.npz"


def test_names_have_several_spellings_and_say_what_is_here(root):
    assert _catalogue.entry("MolBACE") == _catalogue.entry("ogbg_molbace")
    assert (_catalogue.entry("PTC_MR").name, _catalogue.entry("molesol").task) == (
        "ptc-mr",
        "graph regression",
    )
    write(
        root, {"tu/PTC_MR.zip": b"", EMPIRE: b"", "ogb/lipophilicity.zip": b"", "planetoid/ind.cora.y": b""}
    )
    here = {entry.name for entry in _catalogue.entries() if entry.available}
    assert here == {"karate", "block-model", "power-law", "motifs", "ptc-mr", "roman-empire", "ogbg-mollipo"}
    assert sorted(entry.name for entry in _catalogue.entries()) == datasets.names()


@pytest.mark.parametrize(
    ("metric", "names"),
    [
        ("ap", "molpcba molmuv"),
        ("auc", "molhiv moltox21 minesweeper tolokers questions"),
        ("rmse", "molesol molfreesolv mollipo"),
        ("accuracy", "karate cora amazon-photo roman-empire mutag"),
        (None, "motifs block-model"),
    ],
)
def test_a_set_has_its_publishers_metric(metric, names):
    assert {_catalogue.entry(name).metric for name in names.split()} == {metric}


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("imdb", {}, "Did you mean imdb-binary or imdb-multi"),
        (None, {}, "no data set None"),
        ("cora", {"split": 1}, "no option 'split'; it takes none"),
        ("texas", {"split": -1}, "split is -1"),
        ("mutag", {"attributes": "no"}, "expected True or False"),
        ("block-model", {"nodes": 10**12}, "nodes is 1000000000000"),
        ("block-model", {"nodes": 3}, "classes is 4; expected 2 to 3"),
        ("block-model", {"homophily": float("nan")}, "homophily is nan"),
        ("power-law", {"exponent": 1}, "exponent is 1"),
        ("power-law", {"degree": 1e12}, "degree is"),
        ("motifs", {"graphs": 0}, "graphs is 0"),
    ],
)
def test_wrong_names_and_options(name, options, message, root):
    with pytest.raises(InputError, match=message):
        datasets.load(name, **options)


@pytest.mark.parametrize("ending", ["", "\n", "\r\n\r\n"])
@pytest.mark.parametrize("is_zipped", [False, True])
def test_tu_keeps_a_last_line_with_no_newline_and_a_last_graph_with_no_edges(root, ending, is_zipped):
    files = {name: text + ending.encode() for name, text in tu_files().items()}
    write(root / "tu", {"MUTAG.zip": zipped(files)} if is_zipped else files)
    graphs = datasets.load("mutag")
    assert [(g.graph.num_nodes, g.graph.num_edges) for g in graphs] == [(3, 4), (2, 2), (2, 0)]
    assert (graphs.y.tolist(), graphs.classes) == ([1, 0, 1], ["-1", "1"])
    assert graphs.graph.edge_index.tolist() == [[1, 0, 2, 1, 4, 3], [0, 1, 1, 2, 3, 4]]
    assert torch.equal(graphs.x, torch.eye(2)[[0, 1, 0, 0, 0, 0, 1]])
    assert torch.equal(graphs.edge_attr, torch.eye(3)[[0, 0, 1, 1, 2, 2]])


@pytest.mark.parametrize("labels", ["+1\n-1\n+1", "\ufeff1\r-1\r1\r", " 1\r\n-1 \r\n1"])
def test_tu_labels_as_other_programs_write_them(root, labels):
    write(root / "tu", tu_files(graph_labels=labels))
    graphs = datasets.load("mutag")
    assert (graphs.y.tolist(), graphs.classes) == ([1, 0, 1], ["-1", "1"])


def test_tu_features_by_option(root):
    write(root / "tu", tu_files() | tu_files("COLLAB", node_labels=None, node_attributes=None))
    assert datasets.load("mutag", attributes=True).x[1].tolist() == [0, 1, 1.5, 10]
    assert torch.equal(datasets.load("collab").x, torch.eye(3)[[1, 2, 1, 1, 1, 0, 0]])
    assert torch.equal(datasets.load("collab", max_degree=1).x, torch.eye(2)[[1, 1, 1, 1, 1, 0, 0]])
    for name, options, message in [
        ("collab", {"attributes": True}, "no continuous attributes"),
        ("collab", {"max_degree": 10**9}, "smaller max_degree"),
        ("mutag", {"max_degree": 3}, "labels, not degrees"),
    ]:
        with pytest.raises(InputError, match=message):
            datasets.load(name, **options)


def test_molecules(root):
    write(root / "ogb", ogb_files("ogbg_molbace"))
    graphs = datasets.load("molbace")
    assert graphs.graph.edge_index.tolist() == [[1, 0, 2, 1, 4, 3], [0, 1, 1, 2, 3, 4]]
    assert (graphs.edge_attr[:, 0].tolist(), graphs.x[:, 0].tolist()) == ([1, 1, 2, 2, 3, 3], [*range(6)])
    assert graphs.x.dtype == graphs.edge_attr.dtype == graphs.y.dtype == torch.int64
    assert (graphs.y.tolist(), graphs.ptr.tolist(), graphs.classes) == ([1, 0, 1], [0, 3, 5, 6], ["0", "1"])
    masks = torch.stack([graphs.val_mask, graphs.test_mask, graphs.train_mask])
    assert torch.equal(masks, torch.eye(3, dtype=torch.bool))
    assert (len(graphs.node_categories), graphs.edge_categories) == (9, [5, 6, 2])


@pytest.mark.parametrize(
    ("name", "labels", "expected"),
    [
        ("tox21", "1.0,,0.0\n,,\n,1,\n", [[1, -1, 0], [-1, -1, -1], [-1, 1, -1]]),
        ("hiv", '""\n1\n\n', [-1, 1, -1]),
        ("esol", "-0.5\n\n2", [-0.5, float("nan"), 2]),
    ],
)
def test_missing_molecule_labels_keep_their_rows(root, name, labels, expected):
    write(root / "ogb", ogb_files(f"ogbg_mol{name}", graph_label=labels))
    torch.testing.assert_close(datasets.load(f"mol{name}").y, torch.tensor(expected), equal_nan=True)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("amazon-computers", "amazon_electronics_computers"),
        ("amazon-photo", "amazon_electronics_photo"),
        ("coauthor-cs", "ms_academic_cs"),
        ("coauthor-physics", "ms_academic_phy"),
    ],
)
def test_amazon_and_coauthor_features_are_binary(root, name, file):
    write(root, {f"npz/gnn-benchmark/{file}.npz": npz(benchmark_arrays(attr_data=[2.0, 3.0]))})
    assert datasets.load(name).x.tolist() == [[0, 1], [1, 0], [0, 0]]


def test_npz_collections(root):
    write(root, {PHOTO: npz(benchmark_arrays()), EMPIRE: npz(heterophilous_arrays())})
    photo = datasets.load("amazon-photo")
    assert (photo.graph.edge_index.tolist(), photo.y.tolist()) == ([[1, 0, 2, 1], [0, 1, 1, 2]], [1, 0, 1])
    assert photo.x.tolist() == [[0, 1], [1, 0], [0, 0]]
    assert (photo.node_ids, photo.classes) == (["007", "NA", "Zoë"], ["a", "b", "c"])
    empire = datasets.load("Roman_Empire", split=1)
    assert empire.graph.edge_index.tolist() == [[1, 2, 0, 0], [0, 0, 1, 2]]
    assert (empire.x.tolist(), empire.x.dtype) == ([[0, 1], [2, 3], [4, 5]], torch.float32)
    assert (empire.train_mask.tolist(), empire.num_splits) == ([False, True, False], 2)
    with pytest.raises(InputError, match="splits 0 to 1"):
        datasets.load("roman-empire", split=2)


@pytest.mark.parametrize(
    ("name", "file"),
    [("amazon-computers", "amazon_electronics_computers"), ("coauthor-physics", "ms_academic_phy")],
)
def test_word_counts_become_binary_features(root, name, file):
    write(root, {f"npz/gnn-benchmark/{file}.npz": npz(benchmark_arrays())})
    assert datasets.load(name).x.tolist() == [[0, 1], [1, 0], [0, 0]]


@pytest.mark.parametrize(
    ("replaced", "message"),
    [
        ({"A": "1, 2\n2, x"}, r"MUTAG_A.txt, line 2: found '2, x'; expected 2 integers"),
        ({"A": "1, 2\n\n2, 1"}, "line 2: found ''"),
        ({"A": "1, 2\n2, 1.5"}, "line 2"),
        ({"A": "1, 2\n2, " + "9" * 30}, "line 2"),
        ({"A": "1, 2\n0, 1"}, "line 2: the nodes are 1 to 7"),
        ({"A": "1, 4"}, "line 1: the edge joins two graphs"),
        ({"A": None}, "has no MUTAG_A.txt"),
        ({"graph_labels": "1\n1"}, "indicator.txt, line 6: only graphs 1 to 2"),
        ({"graph_labels": ""}, "no graphs"),
        ({"graph_indicator": "1\n2\n1"}, "line 3: nodes are not listed graph by graph"),
        ({"node_labels": "1"}, "has 1 rows, but the other files call for 7"),
    ],
)
def test_damaged_tu_files(root, replaced, message):
    write(root / "tu", tu_files(**replaced))
    with pytest.raises(DatasetError, match=message):
        datasets.load("mutag")


@pytest.mark.parametrize(
    ("replaced", "message"),
    [
        ({"edge": "0,1\n2,1\n0,2\n"}, "edge.csv.gz, line 3: the edge names an atom"),
        ({"edge_feat": "0,0,0\n0,6,0\n0,0,0\n"}, "line 2: the columns have"),
        ({"num_node_list": "3\n2\n2000000000\n"}, "has 6 rows"),
        ({"num_edge_list": "4\n-1\n0\n"}, "line 2: the count is negative"),
        ({"graph_label": "1\n2\n0\n"}, "line 2: a label is not"),
        ({"test": "1\n2\n"}, "test.csv.gz, line 2: the graph is in another part"),
        ({"test": "3\n"}, "the graphs are 0 to 2"),
    ],
)
def test_damaged_molecule_files(root, replaced, message):
    write(root / "ogb", ogb_files(**replaced))
    with pytest.raises(DatasetError, match=message):
        datasets.load("molbace")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("attr_shape", [3, 2**40], "attr .* is over 536,870,912 entries"),
        ("adj_indices", [0, 1, 7], "adj cannot be read .*< 3"),
        ("adj_indptr", [0, 3, 2, 3], "adj .*row pointers are inconsistent"),
        ("labels", [0, 1, 3], "a label is outside"),
        ("edges", [[0, 3]], "outside 0 to 2"),
        ("edges", [[0.0, 1.0]], r"edges.npy cannot be read \(it holds float64"),
        ("val_masks", [[True]], "masks differ"),
    ],
)
def test_damaged_npz_files(root, key, value, message):
    replaced = {key: numpy.array(value)}
    write(root, {PHOTO: npz(benchmark_arrays(**replaced)), EMPIRE: npz(heterophilous_arrays(**replaced))})
    with pytest.raises(DatasetError, match=message):
        datasets.load("amazon-photo" if key in benchmark_arrays() else "roman-empire")


@pytest.mark.parametrize("name", ["block-model", "power-law", "motifs"])
def test_generators_follow_the_conventions_and_their_seed(name):
    state = torch.get_rng_state()
    first, again, other = (datasets.load(name, seed=seed) for seed in (1, 1, 2))
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(first.graph.edge_index, again.graph.edge_index)
    assert torch.equal(first.x, again.x) and not torch.equal(first.y, other.y)
    pairs = set(zip(*first.graph.edge_index.tolist(), strict=True))
    assert len(pairs) == first.graph.num_edges and all(u != v and (v, u) in pairs for u, v in pairs)
    assert (first.graph.is_sorted, first.x.dtype, first.y.dtype) == (True, torch.float32, torch.int64)
    assert first.y.unique().tolist() == list(range(len(first.classes)))


def held_out_accuracy(x, y):
    x, half = torch.cat([x, torch.ones(len(x), 1)], 1).double(), len(x) // 2
    weight = torch.linalg.pinv(x[:half]) @ torch.nn.functional.one_hot(y[:half]).double()
    return ((x[half:] @ weight).argmax(1) == y[half:]).float().mean()


@pytest.mark.parametrize(("name", "has_hubs"), [("block-model", False), ("power-law", True)])
def test_neighbours_help_to_predict_generated_labels(name, has_hubs):
    data = datasets.load(name, nodes=2000)
    (src, dst), degrees = data.graph.edge_index, data.graph.out_degree()
    smoothed = data.x.index_add(0, dst, data.x[src]) / (degrees[:, None] + 1)
    alone = held_out_accuracy(data.x, data.y)
    assert alone > 0.4 and held_out_accuracy(smoothed, data.y) > alone + 0.2  # chance is 0.25
    assert (data.y[src] == data.y[dst]).float().mean() == pytest.approx(0.8, abs=0.03)
    assert (9 < degrees.float().mean() <= 10, degrees.max() > 100) == (True, has_hubs)


def test_the_class_of_a_generated_graph_is_its_number_of_cycles():
    graphs = datasets.load("motifs", graphs=30)
    assert isinstance(graphs, gk.Batch)
    cycles = [g.graph.num_edges // 2 - g.graph.num_nodes + 1 for g in graphs]
    assert cycles == [(1, 2, 4)[label] for label in graphs.y]


def test_generators_take_linear_memory():
    datasets.load("power-law", nodes=10)
    tracemalloc.start()
    try:
        datasets.load("power-law", nodes=30_000, degree=4)
        assert tracemalloc.get_traced_memory()[1] < 30_000 * 1000
    finally:
        tracemalloc.stop()
