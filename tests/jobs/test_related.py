"""Training and predicting on related tables and on labelled edges, with planted leaks."""

import json

import numpy as np
import pandas as pd
import pytest

import gnnkit as gk
from gnnkit import InputError
from gnnkit.datasets import read_labelled_edges, read_tables
from gnnkit.jobs._related import fanout_for

from .shop import days, payments, shop, written

QUICK = {"target": "y", "verbose": False, "epochs": 8, "lr": 0.01, "hidden": 16}


@pytest.fixture(scope="module")
def trained():
    tables, labels = shop()
    return gk.train(tables=tables, labels=labels, **QUICK)


def predicted(model, tables, labels):
    return gk.predict(model, tables=tables, labels=labels, verbose=False)


def test_an_event_before_the_labels_date_is_learned(trained):
    assert trained.report["metric"] == "auc" and trained.report["test"] > 0.95
    assert 0.3 < trained.report["baseline"]["test"] < 0.7 and "gradient boosting" in repr(trained)


def by_inheritance(tables, labels):
    """The telling amounts are in a table with no date."""
    orders = tables["orders"]
    return {
        **tables,
        "orders": orders.drop(columns="amount"),
        "lines": orders[["order_id", "amount"]],
    }, labels


def by_a_later_date(tables, labels):
    """An old order has a second date, which only some customers have and which is the label's."""
    orders = tables["orders"].assign(amount=0.5, order_date=days([0] * len(tables["orders"])))
    return {**tables, "orders": orders.assign(cancelled_at=labels.date.where(labels.y == 1))}, labels


def at_noon(tables, labels):
    """An order with no time of day may be from the afternoon."""
    return tables, labels.assign(date=labels.date + " 12:00")


def beside_other_labels(tables, labels):
    return {**tables, "older": labels.assign(date=days([0] * len(labels)))}, labels


@pytest.mark.parametrize(
    ("delay", "plant"),
    [
        (0, None),
        (30, None),
        (0, by_inheritance),
        (0, by_a_later_date),
        (0, at_noon),
        (0, beside_other_labels),
    ],
)
def test_an_event_on_or_after_the_labels_date_leaves_the_score_at_chance(delay, plant):
    tables, labels = (plant or (lambda *both: both))(*shop(delay))
    assert 0.3 < gk.train(tables=tables, labels=labels, **QUICK).report["test"] < 0.7


def test_the_same_plants_are_found_when_they_are_earlier():
    tables, labels = by_inheritance(*shop(-1))
    assert gk.train(tables=tables, labels=labels, **QUICK).report["test"] > 0.9
    tables, labels = by_a_later_date(*shop())
    later = labels.assign(date=(pd.to_datetime(labels.date) + pd.Timedelta(days=1)).astype(str))
    assert gk.train(tables=tables, labels=later, **QUICK).report["test"] > 0.9


def later_rows_changed(tables, date):
    rng, orders = np.random.default_rng(1), tables["orders"].copy()
    is_late = orders.order_date >= date
    orders.loc[is_late, "amount"] = rng.normal(0, 1e4, is_late.sum()).round(2)
    orders.loc[is_late, "customer_id"] = rng.permutation(orders.customer_id[is_late].to_numpy())
    added = orders[is_late].assign(
        order_id=lambda t: t.order_id + 10**6, customer_id=7, product_id=6, order_date=date
    )
    return {
        "orders": pd.concat(
            [
                added,
                orders[~is_late | (orders.index % 3 > 0)],
                added.assign(order_id=-added.order_id, customer_id=100),
            ]
        ),
        "customers": pd.concat([pd.DataFrame({"customer_id": [7], "age": [999]}), tables["customers"]]),
        "products": pd.concat([pd.DataFrame({"product_id": [6], "price": [1e5]}), tables["products"]]),
    }


def test_changing_later_rows_leaves_a_predictions_bits(trained):
    tables, labels = shop()
    before = predicted(trained, tables, labels)
    for date in np.sort(labels.date)[[40, 150, 260]]:
        after, is_early = predicted(trained, later_rows_changed(tables, date), labels), labels.date <= date
        assert after[is_early].equals(before[is_early]) and not after.equals(before)
    assert predicted(trained, tables, labels[::-7]).equals(before[::-7].reset_index(drop=True))


def test_rows_of_the_test_period_do_not_reach_the_weights(trained):
    tables, labels = shop()
    is_test = predicted(trained, tables, labels).split == "test"
    labels.loc[is_test, "y"] = 1 - labels.y
    other = gk.train(tables=later_rows_changed(tables, labels.date[is_test].min()), labels=labels, **QUICK)
    weights = zip(*(own.fitted.model.state_dict().values() for own in (trained, other)), strict=True)
    assert all(one.equal(two) for one, two in weights)


def test_the_commands(command, tmp_path):
    tables, labels = shop(customers=60)
    written(tmp_path / "shop", {**tables, "labels": labels.assign(y=labels.y * 2.5 + labels.index / 100)})
    status, out, err = command(
        "train --tables shop --labels shop/labels.csv --target y --epochs 2 --out m.st --json"
    )
    report = json.loads(out)
    assert status == 0 and report["metric"] == "mae" and report["baseline"]["model"] == "gradient boosting"
    printed = err[err.index("\n{") : err.index("\n}") + 2]
    assert json.loads(printed) == report["schema"] and not (tmp_path / "m.st.checkpoint").exists()
    (tmp_path / "schema.json").write_text(printed)
    again = command(
        "train --tables shop --labels shop/labels.csv --target y --epochs 2 --schema schema.json --json"
    )
    assert json.loads(again[1])["test"] == report["test"]
    (tmp_path / "asked.csv").write_text(f"Date;Customer_ID\n31.12.2030;105\n{labels.date[0]};100\n")
    for _ in range(2):  # predictions replace predictions
        assert command("predict m.st --tables shop --labels asked.csv --out p.csv")[0] == 0
    found = pd.read_csv(tmp_path / "p.csv")
    assert list(found) == ["id", "date", "prediction", "split"] and found.id.tolist() == [105, 100]
    assert found.split[0] == "none" and found.split[1] != "none"
    assert "take both --tables and --labels" in command("predict m.st --tables shop")[2]
    assert (
        "--top has no use for related tables"
        in command("predict m.st --tables shop --labels asked.csv --top 3")[2]
    )


def test_the_model_needs_its_tables_and_columns(trained):
    tables, labels = shop()
    with pytest.raises(InputError, match="the model needs the table 'products'"):
        predicted(trained, {name: tables[name] for name in ("orders", "customers")}, labels)
    with pytest.raises(InputError, match="has no column 'amount'"):
        predicted(trained, {**tables, "orders": tables["orders"].drop(columns="amount")}, labels)


def test_the_usual_fanout_goes_down_once_and_then_up():
    tables, labels = by_inheritance(*shop(customers=40))
    found = fanout_for(read_tables(tables, labels, target="y"), None, None)
    assert {key[::2]: counts for key, counts in found.items() if any(counts)} == {
        ("orders", "customers"): [32, 0, 0],
        ("lines", "orders"): [0, 4, 0],
        ("customers", "orders"): [0, 1, 0],
        ("products", "orders"): [0, 1, 0],
        ("orders", "lines"): [0, 0, 1],
    }
    found = fanout_for(read_labelled_edges(payments(100), target="is_fraud"), None, None)
    assert found["nodes", "rev_sender", "edges"] == [1, 0, 1] and found["edges", "sender", "nodes"] == [
        0,
        32,
        0,
    ]


def test_a_table_that_begins_after_the_training_period_is_not_followed():
    tables, labels = shop(customers=60)
    calls = pd.DataFrame({"customer_id": labels.customer_id, "call_date": days([300] * 60), "minutes": 2.5})
    model = gk.train(tables={**tables, "calls": calls}, labels=labels, **{**QUICK, "epochs": 1})
    assert any("'customer_id' of 'calls' is not followed" in said for said in model.report["assumptions"])
    both = [predicted(model, {**tables, "calls": own}, labels) for own in (calls, calls[:1])]
    assert both[0].equals(both[1]) and (labels.date > days([301])[0]).any()


def test_an_edge_is_predicted_from_earlier_edges_and_never_from_labels_or_later_ones():
    table = payments()
    options = {**QUICK, "target": "is_fraud", "fanout": [1, 3], "epochs": 6}
    model = gk.train(edges=table, **options)
    assert model.report["test"] > 0.95 and model.report["baseline"]["test"] < 0.6
    before = gk.predict(model, edges=table, verbose=False)
    assert before.id.tolist() == [*map(str, range(1500))] and before.split[::749].tolist() == [
        "train",
        "train",
        "test",
    ]
    changed = table.assign(is_fraud=1 - table.is_fraud, amount=table.amount.where(table.index < 1000, 7.0))
    assert gk.predict(model, edges=changed[:1200], verbose=False)[:1000].equals(before[:1000])
    from_the_next = table.assign(is_fraud=(table.groupby("sender").amount.shift(-1) > 100).astype(int))
    assert 0.4 < gk.train(edges=from_the_next[:1200], **options).report["test"] < 0.6


def test_edges_with_no_time_are_split_at_random():
    table = (
        payments(300)
        .drop(columns=["timestamp", "payment_id"])
        .assign(is_fraud=lambda t: (t.amount > 100) ^ (t.index % 9 == 0))
    )
    model = gk.train(edges=table, **{**QUICK, "target": "is_fraud"})
    assert model.report["test"] > 0.75 and any(
        "a random split" in said for said in model.report["assumptions"]
    )
    assert gk.predict(model, edges=table, verbose=False).id[0] == f"{table.sender[0]} -> {table.receiver[0]}"
