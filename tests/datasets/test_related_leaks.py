"""Ways in which usual schemas would let a label see its future, or would give a wrong key."""

import numpy as np
import pandas as pd
import pytest

from gnnkit import InputError
from gnnkit.datasets import read_labelled_edges, read_tables
from gnnkit.loaders import NeighborLoader
from tests.jobs.shop import days, payments, shop, written


@pytest.fixture
def small():
    return shop(customers=60)


def read(tables, labels, **options):
    return read_tables(tables, labels, **{"target": "y", **options})


def features(data, name):
    known = data.encoder["tables"][name]
    return [own["column"] for own in (*known["features"], *known["dates"])]


def seen(data, name, label=0):
    """The rows of a table that a label reaches."""
    seeds, times = (data.seed_type, data.seed_ids[[label]]), data.seed_times[[label]]
    (sample,) = NeighborLoader(data, seeds, [-1, -1], seed_times=times)
    return sorted(sample.input_ids[name].tolist())


def later(dates, by):
    return (pd.to_datetime(dates) + pd.Timedelta(days=by)).astype(str)


@pytest.mark.parametrize("column", ["date", "processed_at"])
def test_a_later_row_that_an_earlier_one_refers_to_keeps_its_time(small, column):
    tables, labels = small
    tables["orders"]["refund_id"] = pd.Series(range(60))
    tables["refunds"] = pd.DataFrame({"refund_id": range(60), column: later(labels.date, 5), "sum": 3.5})
    data = read(tables, labels)
    assert data.schema["refunds"]["time"] == column and data.schema["orders"]["time"] == "order_date"
    assert 0 in seen(data, "orders") and seen(data, "refunds") == []


@pytest.mark.parametrize(
    ("name", "column"),
    [("cancellations", "cancelled_at"), ("shipments", "shipped_at"), ("payments", "paid_on")],
)
def test_a_table_named_for_what_comes_later_takes_that_date(small, name, column):
    tables, labels = small
    tables[name] = tables["orders"][["order_id", "order_date"]].assign(**{column: days([500] * 240)})
    assert read(tables, labels).schema[name]["time"] == column


def test_a_row_is_not_seen_before_the_row_that_it_is_part_of(small):
    tables, labels = small
    tables["lines"] = pd.DataFrame({"order_id": range(1, 241), "manufactured": days(-np.arange(240))})
    data = read(tables, labels)
    assert data.schema["lines"]["time"] == ["manufactured", "order_id"]
    assert data["lines"].time.equal(data["orders"].time)


@pytest.mark.parametrize(
    ("column", "cell"), [("order_date", "31JAN2022"), ("date", 220131), ("month", 3), ("placed_at", "Q1 22")]
)
@pytest.mark.parametrize("has_signup", [False, True])
def test_a_time_that_cannot_be_read_is_an_error(small, column, cell, has_signup):
    tables, labels = small
    tables["orders"] = tables["orders"].drop(columns="order_date").assign(**{column: cell})
    if has_signup:
        tables["customers"]["signup_date"] = days([0] * 60)
    with pytest.raises(
        InputError, match=f"orders.*row 0: column '{column}' has '{cell}', which is not a date"
    ):
        read(tables, labels)
    assert "time" not in read(tables, labels, schema={"orders": {"time": None}}).nodes["orders"]


def test_taking_a_parents_time_is_said(small):
    tables, labels = small
    tables["customers"]["signup_date"] = days([0] * 60)
    data = read({**tables, "orders": tables["orders"].drop(columns="order_date")}, labels)
    assert any("orders" in own and "as soon as its row of 'customers'" in own for own in data.assumptions)


@pytest.mark.parametrize(
    ("dates", "asked", "visible"),
    [
        (["2022-02", "2022-03"], "2022-03-15", [0]),
        (["2022-02", "2022-03"], "2022-03-01", [0]),
        (["2022-02-28T23:30+02:00", "2022-03-01T00:30+02:00"], "2022-03-01", [0]),
        (["2022-02-28T23:30+02:00", "2022-03-01T00:30+02:00"], "2022-03-01T00:00+00:00", [0, 1]),
        (
            pd.to_datetime(["2022-02-28 23:30", "2022-03-01 05:00"]).tz_localize("Asia/Tokyo"),
            "2022-03-01",
            [0],
        ),
    ],
)
def test_a_month_or_a_zone_does_not_bring_a_row_forward(small, dates, asked, visible):
    tables, labels = small
    tables["bills"] = pd.DataFrame({"customer_id": 100, "date": dates, "sum": [1.5, 2.5]})
    labels = labels.assign(date=labels.date.mask(labels.index == 0, asked))
    assert seen(read(tables, labels), "bills") == visible


def test_a_second_date_with_no_time_of_day_is_not_known_on_that_day():
    table = payments(600)
    table["chargeback_date"] = pd.to_datetime(table.timestamp, unit="s").dt.date.astype(str)
    data = read_labelled_edges(table, target="is_fraud")
    assert (data["edges"].dates[:, 0] > data.seed_times).all()


def test_the_last_order_of_a_customer_is_no_feature_link_or_time(small):
    tables, labels = small
    last = tables["orders"].sort_values("order_date").groupby("customer_id").last().reset_index(drop=True)
    tables["customers"] = tables["customers"].assign(
        last_order_id=last.order_id, last_order_date=last.order_date
    )
    tables["orders"]["last_login"] = later(tables["orders"].order_date, -3)  # as it was at the order
    data = read(tables, labels)
    assert data.schema["customers"] == {
        "key": "customer_id",
        "links": {},
        "time": None,
        "ignore": ["last_order_id"],
    }
    assert features(data, "customers") == ["age"] and features(data, "orders") == ["amount", "last_login"]


def test_a_table_takes_no_time_from_the_rows_that_refer_to_it(small):
    tables, labels = small
    tables["customers"]["biggest_order_id"] = range(1, 61)
    tables["orders"]["first_line_id"] = range(0, 480, 2)
    tables["lines"] = pd.DataFrame({"line_id": range(480), "order_id": np.arange(480) // 2 + 1})
    schema = read(tables, labels).schema
    assert schema["customers"]["time"] is None and schema["lines"]["time"] == "order_id"


def test_plain_numbers_are_times_only_under_such_a_name():
    rows = np.arange(200)
    orders = pd.DataFrame({"order_id": rows, "user_id": rows // 10, "order_number": rows % 10})
    orders = orders.assign(order_hour_of_day=rows % 24, days_since_prior_order=rows % 7)
    lines = pd.DataFrame({"order_id": rows // 2, "add_to_cart_order": rows % 3})
    labels = orders[["user_id", "order_number"]].assign(y=rows % 3)
    schema = read({"orders": orders, "lines": lines}, labels, time_column="order_number").schema
    assert schema["orders"] == {"key": "order_id", "links": {"user_id": "user_id"}, "time": "order_number"}
    assert schema["lines"] == {"key": None, "links": {"order_id": "orders"}, "time": "order_id"}


def test_the_time_of_an_edge_is_no_duration_or_birthday():
    table = payments(200).drop(columns="timestamp").assign(response_time=7, dob=days(-np.arange(200)))
    assert read_labelled_edges(table, target="is_fraud").schema["edges"]["time"] is None
    table["step"] = table.index
    assert read_labelled_edges(table, target="is_fraud").schema["edges"]["time"] == "step"
    data = read_labelled_edges(table.assign(opened=table.dob), target="is_fraud")
    assert data.schema["edges"]["time"] == "step"
    with pytest.raises(InputError, match="any of 'opened', 'paid_at' could be the time"):
        read_labelled_edges(
            table.rename(columns={"dob": "opened"}).drop(columns="step").assign(paid_at=days(table.step)),
            target="is_fraud",
        )
    with pytest.raises(InputError, match="row 0: column 'date' has '31JAN2022', which is not a date"):
        read_labelled_edges(table.drop(columns="step").assign(date="31JAN2022"), target="is_fraud")


def test_the_ends_of_paysim():
    table = payments(200).rename(columns={"sender": "nameOrig", "receiver": "nameDest"})
    data = read_labelled_edges(table.assign(type="CASH", oldbalanceOrg=5), target="is_fraud")
    assert list(data.schema["edges"]["links"]) == ["nameOrig", "nameDest"]


@pytest.mark.parametrize("column", ["total_orders", "orders", "sort_order"])
def test_a_count_is_no_key(small, column):
    tables, labels = small
    tables["products"][column] = [1, 5, 2, 2, 9]
    data = read(tables, labels)
    assert data.schema["products"]["links"] == {} and column in features(data, "products")


def test_a_second_numbering_is_looked_up_in_its_own_column(small):
    tables, labels = small
    tables["customers"]["customer_no"] = tables["customers"].customer_id.to_numpy()[::-1]
    tables["calls"] = pd.DataFrame({"customer_no": [100, 100], "date": days([1, 2])})
    data = read(tables, labels.rename(columns={"customer_id": "customer_no"}))
    assert data.schema["calls"]["links"] == {"customer_no": "customers.customer_no"}
    assert data.schema["customers"]["links"] == {} and data["customer_no"].edge_index[1].tolist() == [59, 59]
    asked = pd.DataFrame({"customer_no": [100], "date": days([9])})
    assert data.seed_ids[0] == read_tables(tables, asked, encoder=data.encoder).seed_ids[0] == 59


@pytest.mark.parametrize(
    ("name", "make"),
    [
        ("answers", lambda t: t.drop(columns="date")),
        ("train", lambda t: t.assign(weight=0.5)),
        ("spend", lambda t: t.rename(columns={"y": "sum"}).assign(split=["train", "test"] * 30)),
        ("asked", lambda t: t.drop(columns="y")),
        ("p", lambda t: t.set_axis(["id", "date", "prediction"], axis=1).assign(split="none")),
        ("refunds", lambda t: t[:0].rename(columns={"y": "sum"})),
    ],
)
def test_labels_predictions_and_empty_tables_are_left_out(small, name, make):
    tables, labels = small
    labels["customer_id"] = "c" + labels.customer_id.astype(str)
    orders = tables["orders"].assign(customer_id=lambda t: "c" + t.customer_id.astype(str))
    assert list(read({"orders": orders, name: make(labels)}, labels).schema) == ["orders", "customer_id"]


def test_events_with_just_an_id_and_a_date_are_kept(small):
    tables, labels = small
    visits = pd.DataFrame({"customer_id": labels.customer_id, "date": later(labels.date, -2)})
    assert read({**tables, "visits": visits}, labels).schema["visits"]["time"] == "date"


def test_labels_of_another_target_are_asked_about(small):
    tables, labels = small
    tables["spend"] = labels.drop(columns="y").assign(next_90_days=np.arange(60) % 7 / 2)
    with pytest.raises(InputError, match=r'spend.*the ids and dates of the labels.*{"spend": null}'):
        read(tables, labels)
    assert features(read(tables, labels, schema={"spend": {"time": "date"}}), "spend") == ["next_90_days"]


def test_a_copy_of_the_target_in_a_profile_or_a_node_table_is_left_out(small):
    tables, labels = small
    state = labels.y.map({0: "active", 1: "gone"})
    tables["profiles"] = pd.DataFrame(
        {"customer_id": labels.customer_id, "state": state, "height": labels.index % 7}
    )[::-1]
    assert features(read(tables, labels), "profiles") == ["height"]
    nodes = pd.DataFrame(
        {"id": [f"a{n}" for n in range(60)], "is_fraud": labels.y, "height": labels.index % 7}
    )
    assert features(read_labelled_edges(payments(200), nodes, target="is_fraud"), "nodes") == ["height"]


def test_an_undated_list_of_the_positive_cases_is_an_error(small):
    tables, labels = small
    tables["leavers"] = labels[labels.y == 1][["customer_id"]].assign(reason="price")
    with pytest.raises(InputError, match=r"leavers.*having one of them gives the target away"):
        read(tables, labels)


def test_the_labels_may_be_a_column_of_one_of_the_tables(small, tmp_path):
    tables, _ = small
    tables["orders"]["y"] = np.arange(240) % 2
    folder = written(tmp_path / "shop", tables)
    data = read(folder, folder / "orders.csv")
    assert data.seed_type == "orders" and features(data, "orders") == ["amount"]
    assert data.seed_times.equal(data["orders"].time)
    again = read_tables(folder, folder / "orders.csv", encoder=data.encoder)
    assert again.seed_ids.tolist() == [*range(240)]


@pytest.mark.parametrize("spelling", ["({})", "{}-"])
def test_an_accountants_negative_numbers(small, spelling):
    tables, labels = small
    amounts = [spelling.format(f"{-own:.2f}") if own < 0 else f"{own:.2f}" for own in tables["orders"].amount]
    data = read({**tables, "orders": tables["orders"].assign(amount=amounts)}, labels)
    assert data["orders"].x.equal(read(tables, labels)["orders"].x)


def test_training_rows_of_one_class(small):
    tables, labels = small
    with pytest.raises(InputError, match="every training row has 'stays' in column 'y'"):
        read(tables, labels.assign(y=np.where(labels.date == labels.date.max(), "leaves", "stays")))


def test_tables_with_no_times_at_all_keep_their_features(small):
    tables, labels = small
    tables["orders"] = tables["orders"].drop(columns="order_date")
    tables["lines"] = pd.DataFrame({"order_id": np.arange(480) // 2 + 1, "count": np.arange(480) % 5})
    data = read(tables, labels.drop(columns="date"))
    assert [features(data, name) for name in ("orders", "lines", "products")] == [
        ["amount"],
        ["count"],
        ["price"],
    ]
    assert any("each may see every other row" in own for own in data.assumptions)


def test_the_labels_own_file_never_gives_earlier_labels_as_features(small, tmp_path):
    tables, labels = small
    loans = labels.assign(loan_id=labels.index, rate=labels.index % 7 / 2)
    folder = written(tmp_path / "bank", {**tables, "loans": loans})
    assert features(read(folder, folder / "loans.csv", id_column="customer_id"), "loans") == ["rate"]
    folder = written(tmp_path / "shop", {**tables, "labels": labels.assign(label_id=labels.index)})
    data = read(folder, folder / "labels.csv")
    assert data.node_types == list(tables) and not any("left out" in own for own in data.assumptions)


def test_a_column_of_numbers_that_has_none_when_predicting(small):
    tables, labels = small
    encoder = read(tables, labels).encoder
    with pytest.raises(InputError, match="row 0: column 'amount' has '5 EUR' and no number"):
        read_tables({**tables, "orders": tables["orders"].assign(amount="5 EUR")}, labels, encoder=encoder)
