"""The columns of an edge table, as features and as a target."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from gnnkit import models, training
from gnnkit.datasets import EdgeTarget, read_graph


@pytest.mark.parametrize("nodes", [None, pd.DataFrame({"id": ["a", "b", "c"], "age": [1, 2, 3]})])
def test_a_target_in_the_edge_table_is_signalled_before_other_complaints(nodes):
    edges = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"], "label": [0, 1]})
    with pytest.raises(EdgeTarget, match=r"column 'label' .* gk\.train predicts for edges"):
        read_graph(edges, nodes, target="Label")
    with pytest.raises(ValueError, match=r"target=") as caught:
        read_graph(edges, nodes, target="absent", link_column="none")
    assert not isinstance(caught.value, EdgeTarget)


def test_a_target_in_both_tables_is_the_nodes():
    edges = pd.DataFrame({"source": ["a", "b"], "target": ["b", "c"]})
    nodes = pd.DataFrame({"id": list("abcdef"), "target": list("xyxyxy")})
    assert read_graph(edges, nodes, target="target").classes == ["x", "y"]


def features(data):
    return [feature["column"] for feature in data.encoder.get("edge_features", ())]


def by_edge(data):
    """Each edge's one feature, in the units of the table."""
    (feature,), ids = data.encoder["edge_features"], data.node_ids
    sources, destinations = ids if data.graph.is_bipartite else (ids, ids)
    values = data.edge_attr[:, 0] * feature["scale"] + feature["mean"]
    pairs = zip(data.graph.edge_index.T.tolist(), values.tolist(), strict=True)
    return sorted((sources[a] + destinations[b], round(value, 3)) for (a, b), value in pairs)


ROWS = pd.DataFrame({"source": list("bacad"), "target": list("abbbd"), "km": [10.0, 20, 5, 60, 7]})


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [("ab", 30), ("ba", 30), ("bc", 5), ("cb", 5), ("dd", 7)]),
        ({"directed": True}, [("ab", 20), ("ab", 60), ("ba", 10), ("cb", 5), ("dd", 7)]),
        ({"bipartite": True}, [("ab", 40), ("ba", 10), ("cb", 5), ("dd", 7)]),
    ],
)
def test_features_follow_their_edges_and_merged_rows_give_the_mean(options, expected):
    data = read_graph(ROWS, **options)
    assert by_edge(data) == expected
    assert any("mean of their features" in said for said in data.assumptions) == ("directed" not in options)


def test_relations_and_rows_that_are_no_links_keep_features_apart():
    rows = ROWS.assign(relation=list("xyxxx"), linked=[1, 1, 0, 1, 1])
    data = read_graph(rows, link_column="linked")
    assert by_edge(data) == [("ab", 20), ("ab", 35), ("ba", 20), ("ba", 35), ("dd", 7)]


def test_the_encoder_reads_other_edges_alike_and_older_ones_read_none():
    data = read_graph(ROWS, directed=True)
    encoder = json.loads(json.dumps(data.encoder))
    assert encoder["version"] == 3
    assert by_edge(read_graph(ROWS.iloc[:1, ::-1], encoder=encoder)) == [("ba", 10)]
    older = read_graph(ROWS, directed=True, ignore=["km"]).encoder
    assert older["version"] == 1 and "edge_attr" not in read_graph(ROWS, encoder=older).edges
    lacking = read_graph(ROWS.drop(columns="km"), encoder=encoder)
    assert "edge_attr" not in lacking.edges and any("no column 'km'" in s for s in lacking.assumptions)


def network(count=120, **columns):
    """Columns are functions of the labels of an edge's two ends."""
    draw = np.random.default_rng(0)
    y, (source, target) = draw.integers(2, size=count), draw.integers(count, size=(2, 5 * count))
    edges = {"source": source, "target": target, "km": draw.normal(size=len(source))}
    edges |= {name: make(y[source], y[target]) for name, make in columns.items()}
    return pd.DataFrame(edges), pd.DataFrame({"id": range(count), "age": draw.normal(size=count), "label": y})


def test_ids_counters_and_what_restates_the_target_are_no_features():
    edges, nodes = network(
        source_label=lambda a, b: a ^ (np.arange(len(a)) % 5 == 0),
        their_plan=lambda a, b: np.array(["free", "paid"])[b],
        alike=lambda a, b: a == b,
        call_id=lambda a, b: np.arange(len(a))[::-1] * 7,
        n=lambda a, b: np.arange(len(a)),
        hint=lambda a, b: a + np.random.default_rng(1).normal(size=len(a)),
    )
    assert features(read_graph(edges, nodes, target="label")) == ["km", "hint"]
    assert features(read_graph(edges, nodes, target="label", features=["alike", "age"])) == ["alike"]


def test_a_bipartite_edge_column_that_restates_the_labelled_side_is_left_out():
    edges, nodes = network(plan=lambda a, b: b)
    data = read_graph(edges, nodes, target="label", node_side="destination")
    assert features(data) == ["km"]


def test_encoders_see_only_edges_at_training_nodes():
    edges, nodes = network()
    data = read_graph(edges, nodes, target="label")
    train = data.train_mask.numpy()
    edges.loc[~(train[edges.source] | train[edges.target]), "km"] = 1e6
    assert read_graph(edges, nodes, target="label").encoder == data.encoder


def test_the_lists_name_columns_of_either_table():
    edges, nodes = network(code=lambda a, b: np.arange(len(a)) % 3)
    data = read_graph(edges, nodes, target="label", categorical=["Code"], ignore=["km", "age"])
    assert data.edge_attr.shape[1] == 3 and data.encoder["structural"]
    assert features(read_graph(edges, nodes, target="label", features=["age"])) == []
    assert features(read_graph(edges, ignore=[-1])) == ["km"]
    with pytest.raises(ValueError, match="features= names column 'source', which holds an edge's source"):
        read_graph(edges, nodes, features=["source"])
    with pytest.raises(ValueError, match="weight_column=none"):
        read_graph(edges.assign(weight=2), nodes, ignore=["weight"])
    assert "weight" not in features(read_graph(edges.assign(weight=2.5), weight_column="none"))


def test_an_unreadable_column_stops_only_those_who_ask_for_it():
    rows = ROWS.assign(cost=["1.5", "2", "3", "free", "4"])
    data = read_graph(rows)
    assert features(data) == ["km"] and any("row 3: column 'cost' has 'free'" in s for s in data.assumptions)
    with pytest.raises(ValueError, match="row 3: column 'cost' has 'free'"):
        read_graph(rows, features=["cost"])


def test_wide_columns_give_way_in_a_large_table(monkeypatch):
    monkeypatch.setattr("gnnkit.datasets._tables._edge_features._MOST_CELLS", 2000)
    edges = network(town=lambda a, b: [f"t{i % 9}" for i in range(len(a))])[0]
    assert features(read_graph(edges)) == ["km"]
    assert features(read_graph(edges, categorical=["town"])) == ["town"]


@pytest.mark.parametrize("kind", [models.GCN, models.GraphSAGE, models.GIN, models.GAT, models.RGCN])
@pytest.mark.parametrize("fanout", [None, [3, 3]])
def test_models_without_edge_dim_fit_as_they_did(kind, fanout):
    tables, found = network(), []
    for ignore in ([], ["km"]):
        data = read_graph(*tables, target="label", ignore=ignore)
        torch.manual_seed(0)
        found.append(
            training.predict(training.fit(kind(1, 8, 2, 2), data, epochs=1, fanout=fanout, seed=0), data)
        )
    assert torch.equal(*found)
