"""read_graph: ids, edges, features, targets and encoders."""

import copy
import json
import math
import re
from pathlib import Path

import networkx as nx
import pytest
import torch

from gnnkit.base.errors import InputError
from gnnkit.datasets import read_graph

pd = pytest.importorskip("pandas")
pytest.importorskip("pyarrow")

EDGES = "source,target\na,b\nb,c\n"
NODES = """id,age,member,city,note,part,label
a,10,true,Oslo,first one,train,yes
b,30,false,Rome,second,train,no
c,,true,Oslo,third,train,no
d,1000,,Lima,fourth,val,yes
e,20,false,Rome,fifth,test,no
f,40,true,,sixth,train,
"""
X = [[-1, 1, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [98, 1, 0, 0], [0, 0, 0, 1], [2, 1, 0, 0]]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(edges, nodes=None, **options):
    """Read text or bytes as the files e and n."""
    sources = []
    for name, source in (("e", edges), ("n", nodes)):
        if isinstance(source, (str, bytes)):
            Path(name).write_bytes(source.encode() if isinstance(source, str) else source)
        sources.append(name if isinstance(source, (str, bytes)) else source)
    data = read_graph(*sources, **options)
    assert data.graph.is_sorted
    assert all(re.fullmatch(r".* \(\w+=\)", sentence) for sentence in data.assumptions)
    return data


def pairs(data):
    rows = [(data.node_ids[s], data.node_ids[d]) for s, d in data.graph.edge_index.T.tolist()]
    if "weight" in data.edges:
        rows = [(*row, weight) for row, weight in zip(rows, data.weight.tolist(), strict=True)]
    return sorted(rows)


def said(data, text):
    return any(text in sentence for sentence in data.assumptions)


def used(data):
    return [feature["column"] for feature in data.encoder["features"]]


def fitted():
    return read(EDGES, NODES, target="label", split_column="part")


def test_ids_are_labels_in_the_node_tables_order():
    ids = ["Zoë", "007", "NA", "7", "12345678901234567890", "12345678901234567891", "null"]
    data = read(f"from,to\n007,7\nNA,Zoë\n{ids[4]},null\n", "id\n" + "\n".join(ids), directed=True)
    assert data.node_ids == ids
    assert pairs(data) == [("007", "7"), (ids[4], "null"), ("NA", "Zoë")]
    assert said(data, "1 node that no edge")


def test_numbers_without_a_node_table_are_in_numeric_order():
    assert read("10 2\n2 1\n").node_ids == ["1", "2", "10"]


@pytest.mark.parametrize("dtype", ["int64", "float64", "uint8", "Int64", "category", "object"])
def test_typed_ids_match_text(dtype):
    frame = pd.DataFrame({"src": [1, 2], "dst": [2, 30]}).astype(dtype)
    frame.to_parquet("edges.bin")
    for edges in (frame, Path("edges.bin")):
        assert pairs(read(edges, "id\n30\n2\n1\n", directed=True)) == [("1", "2"), ("2", "30")]


def test_frames_with_an_index_mixed_types_and_huge_integers():
    edges = pd.DataFrame({"src": [10**20, "x"], "dst": [1, 1]})
    nodes = pd.DataFrame({"size": [1.5, 2.5, 3.5]}, index=pd.Index(["x", 1, 10**20], name="who"))
    data = read(edges, nodes)
    assert (data.node_ids, used(data)) == (["x", "1", str(10**20)], ["size"])
    with pytest.raises(InputError, match=r"row 0: id .* has lost digits"):
        read(pd.DataFrame({"src": [1e18], "dst": [1.0]}))


def test_binned_numbers_are_categories():
    data = read(EDGES, pd.DataFrame({"id": [*"abcd"], "band": pd.cut([1, 7, 2, 9], [0, 5, 10])}))
    assert data.x.tolist() == [[1, 0], [0, 1], [1, 0], [0, 1]]


def test_a_named_range_index_survives_parquet():
    pd.DataFrame({"size": [0.5, 7.5]}).rename_axis("who").to_parquet("nodes.parquet")
    assert read("0 1\n", Path("nodes.parquet")).encoder["id_column"] == "who"


def test_undirected_rows_are_merged_and_said():
    text = "src,dst,weight,when\na,b,1,x\na,b,2,x\nb,a,4,x\nc,c,5,x\nb,c,7,x\n"
    data = read(text)
    assert pairs(data) == [("a", "b", 7), ("b", "a", 7), ("b", "c", 7), ("c", "b", 7), ("c", "c", 5)]
    for phrase in (
        "1 repeated row",
        "1 pair is listed in both directions",
        "self-loops of 1 row",
        "left out 'when', holding the same text in every row",
    ):
        assert said(data, phrase)
    assert pairs(read(text, directed=True)) == [
        ("a", "b", 1), ("a", "b", 2), ("b", "a", 4), ("b", "c", 7), ("c", "c", 5),
    ]  # fmt: skip
    assert pairs(read("src,dst,w\na,b,3\nb,a,3\n")) == [("a", "b", 3), ("b", "a", 3)]
    assert "weight" not in read(text, weight_column="none").edges


@pytest.mark.parametrize("directed", [False, True])
def test_random_edges_match_networkx(directed):
    rows = torch.randint(30, (200, 2)).tolist()
    oracle = nx.MultiDiGraph(rows) if directed else nx.Graph(rows).to_directed()
    data = read(pd.DataFrame(rows), directed=directed)
    assert pairs(data) == sorted((str(s), str(d)) for s, d in oracle.edges())


def test_triples_keep_their_relation():
    data = read("a\tlikes\tb\nb\tlikes\tc\na\thates\tb\n", directed=True)
    assert pairs(data) == [("a", "b"), ("a", "b"), ("b", "c")]
    assert [data.relations[i] for i in data.relation] == ["hates", "likes", "likes"]


def test_columns_by_name_in_any_case_and_by_position():
    text = "kind,P,Q,0\nk,a,b,2\nk,c,d,3\n"
    data = read(text, source_column="q", destination_column="-3", weight_column="0", directed=True)
    assert pairs(data) == [("b", "a", 2), ("d", "c", 3)]


def test_features_are_fitted_on_labelled_training_rows():
    data = fitted()
    assert data.x.dtype == torch.float32 and data.x.tolist() == X
    assert (data.y.tolist(), data.classes) == ([1, 0, 0, 1, 0, -1], ["no", "yes"])
    masks = [data.nodes[f"{part}_mask"].nonzero().flatten().tolist() for part in ("train", "val", "test")]
    assert masks == [[0, 1, 2], [3], [4]]
    for phrase in (
        "imputed 1 missing value in 'age' with the training mean",
        "unseen category: 'Lima'",
        "'note', holding names or ids",
        "no label in 1",
    ):
        assert said(data, phrase)


@pytest.mark.parametrize(
    ("values", "is_feature"),
    [
        ("Train train TRAIN Val test Test", False),
        ("train training val valid test testing", False),
        ("train train val NA test test", False),
        ("train train train train val val", False),
        ("train train bus bus test test", True),
        ("dev dev dev test test test", True),
    ],
)
def test_a_split_in_any_spelling_is_no_feature(values, is_feature):
    data = read(EDGES, pd.DataFrame({"id": [*"abcdefghijkl"], "part": values.split() * 2}))
    assert bool(data.encoder["features"]) == is_feature
    assert is_feature or said(data, "holding a split")


def test_a_drawn_split_follows_the_seed_and_the_features_follow_the_split():
    nodes = pd.DataFrame(
        {"id": range(40), "size": [i * i + 0.5 for i in range(40)], "y": [*"ab", None, "b"] * 10}
    )
    one, again, other = (read("0 1\n", nodes, target="y", seed=seed) for seed in (1, 1, 2))
    assert torch.equal(one.train_mask, again.train_mask) and not torch.equal(one.train_mask, other.train_mask)
    assert torch.equal(one.train_mask.int() + one.val_mask + one.test_mask, (one.y >= 0).int())
    assert one.x[one.train_mask].mean().abs() < 1e-6 < one.x.mean().abs()


def test_which_columns_become_features():
    rows = range(30)
    nodes = pd.DataFrame({
        "Unnamed: 0": rows, "name": [f"n{i}" for i in rows], "accountId": [7 * i + 900 for i in rows],
        "team_id": [i % 3 + 5 for i in rows], "zip": ["001", "011"] * 15, "split": ["train", "test"] * 15,
        "price_index": [i + 0.5 for i in rows], "since": pd.date_range("2020", periods=30), "none": None,
        "rank": [i + 1 for i in rows], "same": 0.1,
    })  # fmt: skip
    edges = "src,dst\nn0,n1\n"
    data = read(edges, nodes)
    kinds = {feature["column"]: feature["kind"] for feature in data.encoder["features"]}
    numbers = {"price_index": "number", "since": "date", "same": "number"}
    assert kinds == {"team_id": "category", "zip": "category", **numbers}
    assert data.x[:, -1].abs().max() < 1e-6
    assert used(read(edges, nodes, features=["RANK"], categorical="same")) == ["rank", "same"]
    assert used(read(edges, nodes, ignore=["zip", "same", 3])) == ["price_index", "since"]


def test_the_id_column_is_the_one_that_the_edges_use():
    data = read("from,to\n0,1\n1,2\n", "id,size,new_id\n70,.5,2\n1,.7,0\n90,.9,1\n")
    assert (data.node_ids, used(data)) == (["2", "0", "1"], ["size"])
    both = "p,q\n0,2\n1,0\n2,1\n"
    with pytest.raises(InputError, match=r"column 'p' and column 'q' both hold every id.*id_column="):
        read("0 1\n1 2\n", both)
    data = read("0 1\n1 2\n", both, id_column="q")
    assert (data.node_ids, data.encoder["structural"]) == (["2", "0", "1"], True)


def test_structural_features():
    data = read("1 2\n3 2\n2 4\n", directed=True)
    one, two = math.log(2), math.log(3)
    expected = [[1, 0, one, 0], [1, two, one, 0], [1, 0, one, 0], [1, one, 0, two]]
    torch.testing.assert_close(data.x, torch.tensor(expected))
    assert data.encoder["structural"] is True


@pytest.mark.parametrize(
    ("labels", "task", "classes", "y"),
    [
        ("10 2 10 2 NA 2", None, ["2", "10"], [1, 0, 1, 0, -1, 0]),
        ("TRUE FALSE TRUE FALSE ? TRUE", None, ["FALSE", "TRUE"], [1, 0, 1, 0, -1, 1]),
        ("EU NA EU NA AS AS", None, ["AS", "EU", "NA"], [1, 2, 1, 2, 0, 0]),
        ("None Mild None Mild n/a Mild", None, ["Mild", "None"], [1, 0, 1, 0, -1, 0]),
        ("1.5 2 3 4 NA 6", None, None, [1.5, 2, 3, 4, math.nan, 6]),
        ("0 1 0 1 0 1", "regression", None, [0.0, 1, 0, 1, 0, 1]),
        (".5 .5 1.5 1.5 .5 .5", "classification", [".5", "1.5"], [0, 0, 1, 1, 0, 0]),
    ],
)
def test_targets(labels, task, classes, y):
    nodes = "id,y\n" + "".join(f"{i},{label}\n" for i, label in zip("abcdef", labels.split(), strict=True))
    data = read(EDGES, nodes, target="y", task=task)
    assert data.globals.get("classes") == classes
    torch.testing.assert_close(data.y, torch.tensor(y), equal_nan=True)


# Saved models hold dictionaries like this one, so it must be read in this way for ever.
VERSION_1 = {
    "version": 1, "directed": False, "edge_columns": ["source", "target"], "source_column": "source",
    "destination_column": "target", "weight_column": None,
    "node_columns": ["id", "age", "member", "city", "note", "part", "label"], "id_column": "id",
    "split_column": "part", "target": "label", "task": "classification", "classes": ["no", "yes"],
    "features": [
        {"column": "age", "kind": "number", "mean": 20.0, "scale": 10.0},
        {"column": "member", "kind": "boolean", "fill": 1},
        {"column": "city", "kind": "category", "values": ["Oslo", "Rome"]},
    ],
    "structural": False,
}  # fmt: skip


def with_feature(**feature):
    return {**VERSION_1, "features": [feature]}


def test_the_encoder_is_plain_json():
    assert json.loads(json.dumps(fitted().encoder, allow_nan=False)) == VERSION_1


def test_an_encoder_reads_new_files_in_another_dialect():
    encoder = copy.deepcopy(VERSION_1)
    data = read("new\tb\n", "CITY;Member;who;Age;more\nRome;1;new;22,5;1\nKiev;0;b;;2\n", encoder=encoder)
    assert data.x.tolist() == [[0.25, 1, 0, 1], [0, 0, 0, 0]]
    assert data.encoder == encoder == VERSION_1 and data.encoder is not encoder
    assert "y" not in data.nodes and data.classes == ["no", "yes"]
    again = read(EDGES, NODES.replace("val,yes", "val,maybe"), encoder=encoder)
    assert again.x.tolist() == X and again.y.tolist() == [1, 0, 0, -1, 0, -1] and said(again, "'maybe'")


def test_an_encoder_reads_one_new_node_with_or_without_labels():
    encoder = {**VERSION_1, "split_column": None}
    for label in ("", "yes"):
        data = read("source,target\n", f"id,age,member,city,label\nz,30,no,Oslo,{label}\n", encoder=encoder)
        assert (data.x.tolist(), data.y.tolist()) == ([[1, 0, 1, 0]], [1 if label else -1])


def test_an_encoder_follows_columns_without_a_header_when_the_target_is_gone():
    rows = [(i, "uv"[i % 2], i + 0.5, i * i + 0.5) for i in range(8)]
    data = read("0 1\n", "".join("{},{},{},{}\n".format(*row) for row in rows), target="1")
    again = read("0 1\n", "".join("{0},{2},{3}\n".format(*row) for row in rows), encoder=data.encoder)
    assert torch.equal(again.x, data.x) and "y" not in again.nodes
    with pytest.raises(InputError, match="has 2 columns and no header"):
        read("0 1\n", "0,1.5\n1,2.5\n", encoder=data.encoder)


def test_categories_match_across_file_formats():
    nodes = pd.DataFrame({"id": [*"abcd"], "kind": [1.0, 2.0, None, 2.0], "y": [True, False] * 2})
    data = read(EDGES, nodes.assign(part="train"), target="y", categorical=["kind"], split_column="part")
    again = read(EDGES, "id,kind,y\na,1.0,TRUE\nb,2,FALSE\nc,,TRUE\nd,2,FALSE\n", encoder=data.encoder)
    assert torch.equal(again.x, data.x) and torch.equal(again.y, data.y)


@pytest.mark.parametrize("key", VERSION_1)
def test_a_malformed_encoder(key):
    lacking = {name: value for name, value in VERSION_1.items() if name != key}
    for encoder in (lacking, {**VERSION_1, key: [[]]}, {**VERSION_1, key: -1.5}):
        with pytest.raises(InputError, match=f"encoder= is malformed: '{key}'"):
            read(EDGES, NODES, encoder=encoder)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": {**VERSION_1, "version": 4}}, "version 4.*upgrade"),
        ({"encoder": "x"}, "encoder= is of type str"),
        ({"encoder": with_feature(column="age", kind="number", mean=0, scale=0)}, "'scale'"),
        ({"encoder": with_feature(column="tall", kind="boolean", fill=0)}, "no column 'tall'"),
        ({"encoder": {**VERSION_1, "weight_column": "km"}}, "e has no column 'km'"),
        ({"encoder": VERSION_1, "directed": True}, "directed= is True, but the encoder"),
        ({"encoder": VERSION_1, "ignore": ["age"]}, "ignore= cannot be changed"),
        ({"target": "lable"}, "target= is 'lable', but n has no such column; its columns are 'id', 'age'"),
        ({"target": 7}, "target= is 7"),
        ({"target": "label", "features": ["label"]}, "holds the target and cannot be a feature"),
        ({"features": ["id"]}, "holds the ids and cannot be a feature"),
        ({"target": "id", "id_column": 0}, "id_column= and target= both name"),
        ({"target": "label", "task": "regression"}, "n, line 2: column 'label' has 'yes', which is not"),
        ({"target": "label", "split_column": "city"}, "n, line 2: column 'city' has 'Oslo'; expected train"),
        ({"task": "regression"}, "pass target="),
        ({"task": "guess", "target": "label"}, "task= is 'guess'"),
        ({"separator": "ab"}, "separator= is 'ab'"),
        ({"encoding": "rot13"}, "encoding= is 'rot13'"),
        ({"decimal": ";"}, "decimal= is ';'"),
        ({"header": "yes"}, "header= is 'yes'"),
        ({"directed": "no"}, "directed= is 'no'"),
        ({"target": 1.5}, "target= is 1.5"),
    ],
)  # fmt: skip
def test_wrong_options(options, message):
    with pytest.raises(InputError, match=message):
        read(EDGES, NODES, **options)


@pytest.mark.parametrize(
    ("write", "name"), [(nx.write_graphml, "g.graphml"), (nx.write_gml, "g.gml"), (nx.write_gexf, "g.gexf")]
)
def test_a_graph_files_attributes_are_the_node_table(write, name):
    graph = nx.karate_club_graph()
    nx.set_node_attributes(graph, {node: node / 2 for node in graph}, "size")
    write(graph, name)
    assert read_graph(name).club[0] == "Mr. Hi"
    data = read(Path(name), target="club")
    assert (data.classes, used(data)) == (["Mr. Hi", "Officer"], ["size"])
    assert pairs(data) == sorted((str(s), str(d), w) for s, d, w in graph.to_directed().edges(data="weight"))
    again = read(Path(name), encoder=data.encoder)
    assert torch.equal(again.x, data.x) and pairs(again) == pairs(data)


def test_a_matrix_with_a_node_table():
    Path("a.mtx").write_text("%%MatrixMarket matrix coordinate real general\n3 3 2\n1 2 5\n2 3 6\n")
    data = read(Path("a.mtx"), "id,size\n3,.5\n2,.7\n1,.9\n")
    assert data.node_ids == ["3", "2", "1"] and pairs(data) == [("1", "2", 5), ("2", "3", 6)]


@pytest.mark.parametrize(
    ("files", "target", "nodes", "edges", "loops", "features", "classes"),
    [
        (["cora/cora.cites", "cora/cora.content"], "-1", 2708, 5278, 0, 1433, 7),
        (["twitch_engb/ENGB_edges.csv", "twitch_engb/ENGB_target.csv"], "mature", 7126, 35324, 0, 3, 2),
        (["github/git_edges.csv"], None, 37700, 289003, 0, 4, 0),
        (["snap/as20graph.txt"], None, 6474, (26467 - 1323) // 2, 1323, 4, 0),
        (["../formats/polbooks.gml"], "value", 105, 441, 0, 4, 3),
    ],
)
def test_public_tables(public_data, files, target, nodes, edges, loops, features, classes):
    data = read_graph(*(public_data / "edgelists" / name for name in files), target=target)
    source, destination = data.graph.edge_index
    assert data.x.shape == (nodes, features) and len(data.globals.get("classes", ())) == classes
    assert (data.graph.num_edges, int((source == destination).sum())) == (2 * edges + loops, loops)


def test_public_triples(public_data):
    data = read_graph(public_data / "triples/umls/train.txt", directed=True)
    assert (data.graph.num_nodes, data.graph.num_edges, len(data.relations)) == (135, 5216, 46)


@pytest.mark.parametrize("graph_column", [None, "auto", "none"])
def test_an_encoder_names_the_columns_of_a_table_with_no_header(graph_column):
    data = read(EDGES, NODES, target="label")
    again = read(EDGES, NODES.split("\n", 1)[1], encoder=data.encoder, graph_column=graph_column)
    assert torch.equal(again.x, data.x) and torch.equal(again.y, data.y)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("from,to\na,b\nb,cc\n", []),
        ("from,to\na,b\nb,Zoë\n", []),
        ("from,to\na,b\nb,it\u2019s\n", []),
        ("\ufefffrom,to\na,b\n", []),
        ("from;to\na;b\nb;Zoë\n".encode("cp1252"), ["encoding", "separator"]),
        ("from,to\na,b\nb,cc\n".encode("utf-16-le"), ["encoding"]),
        ("1,2\n2,3\n", ["header"]),
    ],
)
def test_only_an_unusual_file_format_gets_notes(content, options):
    data = read(content)
    assert [name for name in ("encoding", "separator", "header") if said(data, f"({name}=)")] == options


def test_notes_name_the_classes_an_unnamed_column_and_each_frame():
    data = read(
        "from,to\na,b\nc,d\n", ",id,on,y\n0,a,true,x\n1,b,,TBD\n2,c,false,x\n3,d,true,z\n", target="y"
    )
    assert said(data, "the classes are 'TBD', 'x', 'z'; name any that means no label (unlabelled=)")
    assert said(data, "left out the unnamed column 0")
    assert said(
        read("from,to\na,b\n", "id,on\na,true\nb,\nc,false\n"), "'on' with the commonest training value"
    )
    frame = pd.DataFrame({"from": ["a"], "to": ["b"]})
    assert said(read([frame, frame]), "edges DataFrame 1 + edges DataFrame 2")


def test_errors_lead_with_the_likeliest_fix():
    edges, nodes = "from,to\na,b\nb,c\n", "id,size\na,1.5\nb,2.5\nc,4\n"
    encoder = read(edges, nodes).encoder
    with pytest.raises(InputError, match=r"\(2 such ids\); the model holds no graph, .* old rows"):
        read(edges, "id,size\nc,4\n", encoder=encoder)
    with pytest.raises(InputError, match="trained with a node table; pass nodes="):
        read(edges, encoder=encoder)
    with pytest.raises(InputError, match="'>10', which is not a number; correct it or empty the cell"):
        read(edges, nodes + "d,>10\n", target="size")
