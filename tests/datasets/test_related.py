"""`read_tables` and `read_labelled_edges`: keys, times, splits and features."""

import json
import sqlite3

import numpy as np
import pandas as pd
import pytest
import torch

from gnnkit import InputError
from gnnkit.datasets import DatasetError, read_labelled_edges, read_tables
from tests.jobs.shop import days, payments, shop, written

SCHEMA = {
    "customers": {"key": "customer_id", "links": {}, "time": None},
    "orders": {
        "key": "order_id",
        "links": {"customer_id": "customers", "product_id": "products"},
        "time": "order_date",
    },
    "products": {"key": "product_id", "links": {}, "time": None},
}


@pytest.fixture
def small():
    return shop(customers=40)


def read(tables, labels, **options):
    return read_tables(tables, labels, **{"target": "y", **options})


def said(data, phrase):
    return any(phrase in sentence for sentence in data.assumptions)


def assert_same(one, other):
    assert one.schema == other.schema and one.seed_names == other.seed_names
    for name in (
        "x_dict",
        "time_dict",
        "edge_index_dict",
        "seed_ids",
        "seed_times",
        "y",
        "train_mask",
        "test_mask",
    ):
        torch.testing.assert_close(getattr(one, name), getattr(other, name), rtol=0, atol=0)


def test_keys_times_and_a_split_by_time(small):
    tables, labels = small
    data = read(tables, labels)
    assert data.schema == SCHEMA and data.seed_type == "customers" and data.seed_ids.tolist() == [*range(40)]
    rows, owners = data["orders", "customer_id", "customers"].edge_index
    assert rows.tolist() == [*range(160)] and (owners + 100).tolist() == tables["orders"].customer_id.tolist()
    assert data["orders"].time.tolist() == [
        pd.Timestamp(day).timestamp() for day in tables["orders"].order_date
    ]
    train, val, test = (data.seed_times[data.globals[f"{part}_mask"]] for part in ("train", "val", "test"))
    assert train.max() < val.min() <= val.max() < test.min() and [len(train), len(val), len(test)] == [
        24,
        8,
        8,
    ]


@pytest.mark.parametrize("form", ["csv", "german", "parquet", "sqlite", "american"])
def test_every_form_of_the_tables_reads_alike(small, tmp_path, form):
    tables, labels = small
    source, copy = tmp_path / "shop", dict(tables)
    if form in ("german", "american"):
        spelling = "%d.%m.%Y" if form == "german" else "%m/%d/%Y"
        copy["orders"] = tables["orders"].assign(
            order_date=lambda t: pd.to_datetime(t.order_date).dt.strftime(spelling)
        )
    if form == "sqlite":
        with sqlite3.connect(source) as database:
            for name, table in tables.items():
                table.to_sql(name, database, index=False)
    elif form == "parquet":
        source.mkdir()
        for name, table in tables.items():
            table.to_parquet(source / f"{name}.parquet")
    else:
        written(
            source,
            {**copy, "labels": labels, "more_labels": labels[:9]},
            **({"sep": ";", "decimal": ","} if form == "german" else {}),
        )
        (source / "README.txt").write_text("About the shop")
    assert_same(read(source, labels), read(tables, labels))


def test_a_database_gives_keys_that_no_name_shows(tmp_path):
    with sqlite3.connect(path := tmp_path / "club #1.db") as database:
        database.executescript('''
            create table "the ""people""" (badge integer primary key, mail text unique, height real);
            create table visits (who references "the ""people""", host references "the ""people"""(mail),
                                 at_ text);
        ''')  # fmt: skip
        database.executemany(
            'insert into "the ""people""" values (?, ?, ?)', [(2**60 + n, f"p{n}", n / 2) for n in range(9)]
        )
        database.executemany(
            "insert into visits values (?, ?, ?)",
            [(2**60 + 1, "p3", "2022-01-01"), (None, "p2", "2022-01-02")],
        )
    data = read(
        path, pd.DataFrame({"badge": 2**60 + np.arange(9), "date": days(range(9)), "y": np.arange(9) / 2 % 3})
    )
    assert data["who"].edge_index.tolist() == [[0], [1]] and data["host"].edge_index.tolist() == [
        [0, 1],
        [3, 2],
    ]
    with pytest.raises(DatasetError, match="not a folder of tables or a valid SQLite file"):
        read(__file__, pd.DataFrame({"id": [1], "y": [1]}))


@pytest.mark.parametrize(
    ("table", "key", "column"),
    [
        ("categories", "id", "category_id"),
        ("Addresses", "ID", "shippingAddressId"),
        ("statuses", "id", "status"),
        ("movies", "id", "MOVIEID"),
        ("dim_thing_v2", "sku", "sku"),
        ("warehouses", "warehouse_no", "warehouse_no"),
    ],
)
def test_usual_names_of_keys(small, table, key, column):
    tables, labels = small
    ids = [f"k{n}" for n in range(4)] if key == "sku" else [11, 12, 13, 14]
    tables[table] = pd.DataFrame({key: ids, "size": [0.5, 1, 2, 3]})
    tables["orders"][column] = ids * 40
    assert read(tables, labels).schema["orders"]["links"][column] == table


def test_a_row_with_no_date_takes_its_latest_parents(small):
    tables, labels = small
    tables["products"]["created_at"] = days([0] * 5)
    tables["order_lines"] = pd.DataFrame(
        {"order_id": [3, 9, None], "product_id": [1, 2, 3], "count": [1, 5, 2]}
    )
    data = read(tables, labels)
    assert data.schema["order_lines"]["time"] == ["order_id", "product_id"]
    assert data["order_lines"].time.tolist() == [*data["orders"].time[[2, 8]].tolist(), np.inf]
    assert said(data, "no label sees the 1 row with no time")


def test_a_birthday_or_a_renewal_is_a_feature_and_not_the_rows_time(small):
    tables, labels = small
    tables["customers"] = tables["customers"].assign(
        dob=days(-9000 - np.arange(40)), renews_on=days(np.arange(40) * 9 + 100)
    )
    tables["orders"]["shipped_on"] = days(np.arange(160))
    data = read(tables, labels)
    assert (
        data.schema == SCHEMA
        and data["customers"].dates.shape == (40, 2)
        and data["orders"].dates.shape == (160, 1)
    )


def test_a_label_from_before_its_row_sees_none_of_it(small):
    tables, labels = small
    tables["customers"]["signup_date"] = days([999] + [0] * 39)
    data = read(tables, labels)
    assert data.seed_ids[:2].tolist() == [40, 1] and not data["customers"].x[40].any()
    assert said(data, "1 label cannot use the columns of their row of 'customers'")


def test_ids_with_no_table_of_their_own(small):
    tables, labels = small
    data = read({"orders": tables["orders"]}, labels)
    assert data.schema["customer_id"]["ids_only"] and data["customer_id"].num_nodes == 40
    new = pd.DataFrame({"customer_id": [7], "date": ["2023-01-01"]})
    assert read_tables({"orders": tables["orders"]}, new, encoder=data.encoder).seed_ids.tolist() == [40]


def test_features_are_fitted_on_the_training_period_alone(small):
    tables, labels = small
    tables["orders"]["note"] = ["gift wrap asked for", "left at the door"] * 80
    before = read(tables, labels)
    end = labels.date[before.train_mask.numpy()].max()
    orders, late = tables["orders"].astype({"amount": object}), tables["orders"].order_date >= end
    orders.loc[late, ["amount", "note"]] = "refunded", "never seen before"
    orders.loc[len(orders)] = 999, 100, 6, "2030-01-01", 1e9, "nor this"
    products = pd.concat([tables["products"], pd.DataFrame({"product_id": [6], "price": [1e6]})])
    customers = tables["customers"].assign(
        age=lambda t: (
            t.age
            + 500
            * ~t.customer_id.isin(
                [*orders.customer_id[:160][~late], *labels.customer_id[before.train_mask.numpy()]]
            )
        )
    )
    after = read({"orders": orders, "products": products, "customers": customers}, labels)
    assert json.dumps(after.encoder) == json.dumps(before.encoder)
    assert after["orders"].x[:160][~late.to_numpy()].equal(before["orders"].x[~late.to_numpy()])


def test_a_column_that_restates_the_target_is_left_out(small):
    tables, labels = small
    tables["customers"]["state"] = labels.y.map({0: "active", 1: "gone"})
    data = read(tables, labels)
    assert [own["column"] for own in data.encoder["tables"]["customers"]["features"]] == ["age"]


def test_a_schema_is_corrected_in_part_or_passed_back_whole(small, tmp_path):
    tables, labels = small
    (path := tmp_path / "schema.json").write_text(json.dumps(SCHEMA))
    assert_same(read(tables, labels, schema=path), read(tables, labels))
    orders = {"links": {"customer_id": "customers"}, "ignore": ["amount"], "categorical": ["product_id"]}
    data = read(tables, labels, schema={"ORDERS": orders, "products": None})
    assert data.node_types == ["customers", "orders"]
    assert [(own["column"], own["kind"]) for own in data.encoder["tables"]["orders"]["features"]] == [
        ("product_id", "category")
    ]


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        (
            "orders",
            lambda t: t.assign(customer_id=t.customer_id.mask(t.index == 2, 77)),
            "line 4: column 'customer_id' has '77', which is not in .*customers.csv .*unknown_ids=drop",
        ),
        (
            "customers",
            lambda t: t.replace({"customer_id": {101: 100}}),
            "line 3: .*'100', which is already on line 2",
        ),
        (
            "orders",
            lambda t: t.assign(order_date="01/02/2022"),
            "line 2: .*'01/02/2022', where the day or the month may be first; pass date_order=",
        ),
        (
            "orders",
            lambda t: t.assign(order_date=t.order_date.mask(t.index == 3, "soon")),
            "line 5: .*'soon', which is not a date",
        ),
        (
            "orders",
            lambda t: t.rename(columns={"order_date": "a_day"}).assign(b_day=days([3] * 160)),
            """line 2: any of 'a_day', 'b_day' could say when.*put {"orders": {"time": "a_day"}}.*schema=""",
        ),
        (
            "orders",
            lambda t: t.assign(parent_id=[1, 2] * 80),
            """line 2: column 'parent_id' could refer to 'orders', 'products'; .*"parent_id": "orders"}""",
        ),
    ],
)
def test_a_mistake_names_the_table_the_row_and_the_fix(small, tmp_path, name, change, message):
    tables, labels = small
    with pytest.raises(InputError, match=f"{name}.csv, {message}"):
        read(written(tmp_path / "shop", {**tables, name: change(tables[name])}), labels)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda t: t.drop(columns="date"), {}, "there is no column of dates.*time_column=none"),
        (lambda t: t.assign(date="2022-05-01"), {}, "all have the same date.*add a column of train"),
        (lambda t: t.assign(date=t.date.mask(t.index == 1)), {}, "row 1: column 'date' has no time"),
        (lambda t: t.assign(customer_id=t.customer_id + 1), {}, "row 39: .*'140', which is not in"),
        (lambda t: t.assign(product_id=1), {}, "all refer to tables; choose one with id_column="),
        (
            lambda t: t.rename(columns={"customer_id": "id"}),
            {},
            "could hold the ids of 'customers', 'orders'",
        ),
        (lambda t: t, {"target": None}, "with target=COLUMN"),
        (lambda t: t, {"schema": {"ordres": {}}}, "names the table 'ordres'"),
        (lambda t: t, {"schema": {"orders": {"time": "when"}}}, "names the column 'when'"),
        (
            lambda t: t,
            {"schema": {"orders": {"time": "product_id"}}},
            "is to come from 'products', which has none",
        ),
        (
            lambda t: t,
            {"schema": {"products": {"time": "when"}, "orders": {"links": {"product_id": None}}}},
            "names the column 'when'",
        ),
        (lambda t: t, {"schema": {"orders": {"links": ["customers"]}}}, "expected an object from columns"),
        (lambda t: t, {"encoder": {"job": "related", "version": 2}}, "upgrade"),
    ],
)
def test_bad_labels_and_options(small, change, options, message):
    with pytest.raises(InputError, match=message):
        read(small[0], change(small[1]), **options)


def test_dangling_keys_may_be_dropped_and_short_rows_are_filled(small, tmp_path):
    tables, labels = small
    folder = written(tmp_path / "shop", tables)
    with (folder / "orders.csv").open("a") as file:
        file.write("900,100,77,2022-03-01\n")
    data = read(folder, labels, unknown_ids="drop")
    assert (data["customer_id"].num_edges, data["product_id"].num_edges) == (161, 160)
    assert said(data, "1 short row, the first at line 162") and said(data, "taken as empty in 1 row")


def test_the_target_of_an_edge_table_is_no_feature_and_nor_is_a_copy_of_it():
    table = payments(200).assign(verdict=lambda t: t.is_fraud.map({0: "fine", 1: "blocked"}))
    data = read_labelled_edges(table, target="is_fraud")
    assert [own["column"] for own in data.encoder["tables"]["edges"]["features"]] == ["amount"]
    assert data.seed_times.equal(data["edges"].time) and data.node_types == ["edges", "nodes"]
    again = read_labelled_edges(table.drop(columns=["is_fraud", "verdict"]), encoder=data.encoder)
    assert again["edges"].x.equal(data["edges"].x) and "y" not in again.globals


def test_unknown_ids_of_labelled_edges_are_not_dropped_when_asked_to_be_added():
    nodes = pd.DataFrame({"id": [f"a{n}" for n in range(59)], "size": np.arange(59) / 7})
    with pytest.raises(InputError, match=r"unknown_ids=.*'add'.*drop"):
        read_labelled_edges(payments(200), nodes, target="is_fraud", unknown_ids="add")
    data = read_labelled_edges(payments(200), nodes, target="is_fraud", unknown_ids="drop")
    assert said(data, "taken as empty")


def test_an_edge_table_with_two_kinds_of_end_and_a_node_table():
    table = payments(200).rename(columns={"sender": "card_id", "receiver": "merchant_id"})
    table["card_id"], table["merchant_id"] = (
        table[name].str[1:].astype(int) for name in ("card_id", "merchant_id")
    )
    merchants = pd.DataFrame({"merchant_id": range(60), "size": np.arange(60) / 7})
    data = read_labelled_edges(table, merchants, target="is_fraud")
    assert data["destination"].x.shape == (60, 2) and data["source"].x.shape[1] == 0
    assert data["merchant_id"].edge_index[1].tolist() == table.merchant_id.tolist()
    with pytest.raises(InputError, match="trained with a node table; pass nodes="):
        read_labelled_edges(table, encoder=data.encoder)


@pytest.mark.parametrize(
    ("entry", "columns"),
    [
        ({"links": {"Buyer": "customers"}}, {"buyer", "customer_id", "product_id"}),
        ({"links": {"PRODUCT_ID": None}}, {"customer_id"}),
        ({**SCHEMA["orders"], "links": {"buyer": "customers"}}, {"buyer"}),
        ({**SCHEMA["orders"], "links": {"buyer": "customers", "product_id": None}}, {"buyer"}),
    ],
)
def test_given_links_join_the_inferred_unless_the_entry_is_complete(small, entry, columns):
    tables, labels = small
    tables["orders"]["buyer"] = tables["orders"].customer_id
    data = read(tables, labels, schema={"orders": entry})
    assert set(data.schema["orders"]["links"]) == columns
    assert_same(read(tables, labels, schema=data.schema), data)
    assert read_tables(tables, labels, encoder=data.encoder).schema == data.schema


def test_tables_of_which_none_is_linked_to_the_labels_are_an_error(small):
    tables, labels = small
    tables["orders"] = tables["orders"].rename(columns={"customer_id": "borrower"})
    fix = {"orders": {"links": {"borrower": "customers"}}}
    with pytest.raises(InputError, match=f"no key links 'orders', 'products' .*{json.dumps(fix)}.* null"):
        read(tables, labels)
    assert read(tables, labels, schema=fix).node_types == [*tables]
    assert read(tables, labels, schema={"orders": None, "products": None}).node_types == ["customers"]
    with pytest.raises(InputError, match='"COLUMN": "customers"'):
        read({**tables, "orders": tables["orders"].drop(columns="borrower")}, labels)
