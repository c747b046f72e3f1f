"""A node table with a column of graphs."""

import numpy as np
import pandas as pd
import pytest
import torch

import gnnkit as gk
from gnnkit.datasets import read_graph


def tables(count=40, is_local=False, shuffled=True):
    """Paths of three to five atoms. Those with a triple bond are toxic."""
    draw, atoms, bonds = np.random.default_rng(0), [], []
    for number in range(count):
        size, start, name = 3 + number % 3, 0 if is_local else len(atoms), f"m{number:03}"
        toxic, orders = number % 2, draw.choice(["single", "double"], size - 1)
        orders[draw.integers(size - 1)] = "triple" if toxic else "single"
        atoms += [(name, start + i, draw.choice(list("CNO")), ["no", "yes"][toxic]) for i in range(size)]
        bonds += [(name, start + i, start + i + 1, order) for i, order in enumerate(orders)]
    nodes = pd.DataFrame(atoms, columns=["molecule_id", "atom", "element", "toxic"])
    edges = pd.DataFrame(bonds, columns=["molecule_id", "atom_1", "atom_2", "bond"])
    nodes = nodes.sample(frac=1, random_state=0, ignore_index=True) if shuffled else nodes
    return edges if is_local else edges.drop(columns="molecule_id"), nodes


def read(edges, nodes, **options):
    return read_graph(edges, nodes, **{"target": "toxic", "graph_column": "molecule_id", **options})


@pytest.mark.parametrize("is_local", [False, True])
@pytest.mark.parametrize("column", ["molecule_id", "auto"])
def test_each_graph_has_its_own_nodes_edges_and_label(is_local, column):
    edges, nodes = tables(is_local=is_local)
    batch = read(edges, nodes, graph_column=column)
    assert batch.graph_id == list(nodes.molecule_id.unique()) and batch.classes == ["no", "yes"]
    assert [feature["column"] for feature in batch.encoder["features"]] == ["element"]
    for one in batch:
        number, own = int(one.graph_id[1:]), nodes[nodes.molecule_id == one.graph_id]
        assert one.node_ids == [*map(str, own.atom)] and one.y == number % 2 == one.edge_attr[:, 2].max()
        assert one.x.argmax(1).tolist() == ["CNO".index(element) for element in own.element]
        steps = torch.tensor(own.atom.to_numpy())[one.graph.edge_index].diff(dim=0).abs()
        assert steps.flatten().tolist() == [1] * (2 * len(own) - 2)
    assert [int(batch.globals[f"{part}_mask"].sum()) for part in ("train", "val", "test")] == [24, 8, 8]


@pytest.mark.parametrize("column", [None, "none"])
def test_unasked_it_is_one_graph(column):
    data = read(*tables(), graph_column=column)
    assert not isinstance(data, gk.Batch) and "graph_column" not in data.encoder


def crossing(edges, nodes):
    edges.loc[2, "atom_1"] = 0


def two_labels(edges, nodes):
    nodes.loc[4, "toxic"] = "no"


def two_parts(edges, nodes):
    nodes["split"] = np.resize(["train", "train", "val", "test"], len(nodes))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (crossing, "edges DataFrame, row 2: the edge joins '0' of graph 'm000' to '4' of graph 'm001'"),
        (two_labels, "row 4: column 'toxic' has 'no', but 'yes' on row 3, which is in graph 'm001' too"),
        (two_parts, "row 2: column 'split' has 'val', but 'train' on row 0"),
    ],
)
def test_groups_that_are_not_apart_are_an_error_or_stay_one_graph(spoil, message):
    spoil(*(given := tables(shuffled=False)))
    with pytest.raises(gk.InputError, match=message):
        read(*given)
    data = read(*given, graph_column="auto")
    assert data.encoder == read(*given, graph_column=None).encoder
    assert sum(message in said for said in data.assumptions) == 1


def test_mistakes_in_ids_name_their_rows():
    edges, nodes = tables(is_local=True, shuffled=False)
    with pytest.raises(
        gk.InputError, match=r"row 3: id '0' .* give the edges DataFrame column 'molecule_id'"
    ):
        read(edges.drop(columns="molecule_id"), nodes)
    edges.loc[1, "atom_2"] = 4
    with pytest.raises(gk.InputError, match="row 1: id '4 of graph m000' is not in column 'atom'"):
        read(edges, nodes)
    assert read(edges, nodes, unknown_ids="drop").graph.num_edges == 2 * len(edges) - 2
    edges, nodes = tables()
    with pytest.raises(gk.InputError, match=r"row 2: column 'molecule' has 'm000', but .* graph 'm001'"):
        read(edges.assign(molecule="m000"), nodes)


def test_one_label_for_a_graph_is_enough_and_its_copies_are_no_features():
    edges, nodes = tables(is_local=True, shuffled=False)
    nodes["verdict"] = nodes.toxic.map({"no": "safe", "yes": "harmful"})
    edges["flag"] = edges.molecule_id.str[1:].astype(int) % 2
    nodes.loc[(nodes.atom != 1) | (nodes.molecule_id == "m000"), "toxic"] = None
    nodes["split"] = np.array(["train", "train", "val", "test"])[nodes.molecule_id.str[1:].astype(int) // 10]
    batch = read(edges, nodes)
    assert batch.y.tolist() == [-1] + [n % 2 for n in range(1, 40)]
    assert batch.test_mask.nonzero().flatten().tolist() == [*range(30, 40)]
    used = [feature["column"] for key in ("features", "edge_features") for feature in batch.encoder[key]]
    assert used == ["element", "bond"]


def test_train_and_predict_go_by_graph(command):
    edges, nodes = tables(120, is_local=True)
    edges.to_csv("bonds.csv", index=False)
    nodes.to_csv("atoms.csv", index=False)
    line = "train --edges bonds.csv --nodes atoms.csv --target toxic --epochs 15 --layers 2 --out m"
    status, out, err = command(line)
    assert not status and "in 120 graphs" in err and "random forest on pooled node features" in out
    found = gk.predict("m", edges=edges, nodes=nodes, verbose=False).set_index("id")
    assert list(found.index) == list(nodes.molecule_id.unique())
    assert (found.prediction == nodes.groupby("molecule_id").toxic.first()[found.index]).mean() > 0.9
    assert found.split.value_counts().to_dict() == {"train": 72, "val": 24, "test": 24}

    kept = [table[table.molecule_id < "m010"].iloc[::-1].replace("m000", "new") for table in (edges, nodes)]
    again = gk.predict("m", edges=kept[0], nodes=kept[1].drop(columns="toxic"), verbose=False).set_index("id")
    assert again.split.pop("new") == "none"
    pd.testing.assert_frame_equal(again.drop("new"), found.loc[again.index.drop("new")], atol=1e-5)


@pytest.mark.parametrize("options", [{"graph_column": "none"}, {"fanout": [2]}, {"model": "mlp"}])
def test_train_can_be_kept_to_nodes(options):
    edges, nodes = tables()
    trained = gk.train(edges=edges, nodes=nodes, target="toxic", epochs=1, verbose=False, **options)
    assert len(gk.predict(trained, edges=edges, nodes=nodes, verbose=False)) == len(nodes)


def test_weights_relations_and_a_numeric_target():
    edges, nodes = tables()
    edges = edges.assign(weight=2.0, relation=edges.bond)
    nodes["toxic"] = nodes.molecule_id.str[1:].astype(int) * 0.37
    report = gk.train(edges=edges, nodes=nodes, target="toxic", epochs=1, verbose=False).report
    assert (report["model"], report["task"]) == ("rgcn", "regression") and report["baseline"]["test"] > 0


@pytest.mark.parametrize("is_constant", [False, True])
def test_a_column_that_only_sounds_like_graphs_changes_nothing(is_constant):
    shows = pd.DataFrame({"item_id": [f"s{i}" for i in range(30)], "network": np.arange(30) // 3})
    shows["toxic"] = (shows.network if is_constant else shows.index) % 2
    views = pd.DataFrame({"user_id": [f"u{i % 7}" for i in range(30)], "item_id": shows.item_id})
    assert read(views, shows, graph_column="auto").encoder == read(views, shows, graph_column=None).encoder


def test_when_neither_reading_works_the_error_is_about_the_graphs():
    edges, nodes = tables(is_local=True, shuffled=False)
    two_labels(edges, nodes)
    with pytest.raises(gk.InputError, match="give each graph one value"):
        read(edges, nodes, graph_column="auto")
    assert (
        read(edges, nodes.assign(toxic=nodes.toxic.mask(nodes.index == 4, "tbd")), unlabelled="tbd").y[1] == 1
    )


@pytest.mark.parametrize("negative", ["(0.{})", "0.{}-"])
def test_an_accountants_negative_numbers_are_not_taken_for_categories(negative):
    edges, nodes = tables()
    nodes["charge"] = [(negative if i % 3 else "0.{}").format(i % 9) for i in range(len(nodes))]
    with pytest.raises(gk.InputError, match=r"column 'charge' has .* which is not a number"):
        read(edges, nodes)
