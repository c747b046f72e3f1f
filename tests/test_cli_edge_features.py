"""What `gnnkit train` learns from the other columns of an edge table."""

import numpy as np
import pandas as pd
import pytest
import torch

import gnnkit as gk


def tables(count=300, **columns):
    """Each node gets three edges, and its label is whether their mean amount is positive."""
    draw = np.random.default_rng(0)
    amount, ids = draw.normal(size=(count, 3)), np.arange(count)
    edges = {
        "source": draw.integers(count, size=3 * count),
        "target": ids.repeat(3),
        "amount": amount.ravel(),
    }
    edges |= {name: draw.choice(values, 3 * count) for name, values in columns.items()}
    nodes = {"id": ids, "noise": draw.normal(size=count), "y": (amount.mean(1) > 0) * 1}
    return {"edges": pd.DataFrame(edges), "nodes": pd.DataFrame(nodes)}


def train(given, **options):
    return gk.train(**given, **{"target": "y", "epochs": 40, "hidden": 16, "verbose": False, **options})


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({}, {"directed": True}),
        ({"weight": [1, 5], "relation": ["pays", "owes"]}, {"directed": True}),
        ({}, {"node_side": "destination"}),
        ({}, {"node_side": "destination", "fanout": [3, 3], "batch_size": 64, "epochs": 15}),
    ],
)
def test_the_default_model_learns_from_an_edge_column(columns, options, tmp_path):
    given = tables(**columns)
    trained = train(given, **options, out=tmp_path / "m")
    assert trained.report["test"] > 0.8 and trained.report["baseline"]["test"] < 0.65
    found = gk.predict(tmp_path / "m", **given, verbose=False)
    right = found.prediction == given["nodes"].y.astype(str)
    assert right[found.split == "test"].mean() == pytest.approx(trained.report["test"])


def test_a_store_keeps_them(command):
    for name, table in tables().items():
        table.to_csv(f"{name}.csv", index=False)
    assert not command("store --edges edges.csv --nodes nodes.csv --target y --directed --out s")[0]
    assert gk.train("s", fanout=[3, 3], batch_size=64, epochs=15, verbose=False).report["test"] > 0.8


@pytest.mark.parametrize("model", ["gcn", "sage", "sgc", "gin", "gat", "gatv2", "transformer"])
def test_a_model_reads_them_or_says_that_it_does_not(model):
    given = tables(40)
    trained = train(given, model=model, epochs=1, hidden=None)
    other = {**given, "edges": given["edges"].assign(amount=lambda rows: -rows.amount)}
    is_blind = gk.predict(trained, **given, verbose=False).equals(gk.predict(trained, **other, verbose=False))
    assert is_blind == (model in ("gcn", "sage", "sgc"))
    assert is_blind == any("does not use edge features" in said for said in trained.report["assumptions"])
    other["edges"] = given["edges"].drop(columns="amount")
    if is_blind:
        assert len(gk.predict(trained, **other, verbose=False)) == 40
    else:
        with pytest.raises(gk.InputError, match="has no column 'amount', which the encoder needs"):
            gk.predict(trained, **other, verbose=False)


def test_the_edge_term_of_rgcn_is_its_formula():
    torch.manual_seed(0)
    x, pairs, features = torch.randn(5, 3), torch.randint(4, (2, 12)), torch.randn(12, 2)
    kinds, model = torch.arange(12) % 2, gk.models.RGCN(3, 4, 1, num_relations=2, edge_dim=2)
    plain, term = gk.models.RGCN(3, 4, 1, num_relations=2), model.convs[0].edge_term
    plain.load_state_dict(model.state_dict(), strict=False)
    messages = (term.lin_src(x[pairs[0]]) + term.lin_edge(features) + term.relations.weight[kinds]).relu()
    means = torch.stack([messages[pairs[1] == i].mean(0).nan_to_num() for i in range(5)])
    expected = plain(x, pairs, edge_type=kinds) + term.lin_out(means)
    torch.testing.assert_close(model(x, pairs, edge_attr=features, edge_type=kinds), expected)
    with pytest.raises(gk.InputError, match="edge_dim"):
        plain(x, pairs, edge_attr=features, edge_type=kinds)
