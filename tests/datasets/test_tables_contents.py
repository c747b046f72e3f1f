"""Dates, lists, vectors and text as features."""

import datetime
import json

import numpy as np
import pandas as pd
import pytest
import torch

from gnnkit import InputError
from gnnkit.datasets import read_graph
from gnnkit.datasets._tables import _dates, _open
from gnnkit.datasets._tables._options import Options

EDGES = pd.DataFrame({"source": ["n0"], "target": ["n1"]})


def nodes(cells, **more):
    return pd.DataFrame({"id": [f"n{i}" for i in range(len(cells))], "value": cells, **more})


def read(cells, **options):
    return read_graph(EDGES, nodes(cells), **options)


def moments(name, cells, **options):
    table = _open.open_table(pd.DataFrame({name: cells}), "events", Options(**options), {})
    found = _dates.moments(table, 0)
    return [None if np.isnan(value) else _dates.spelled(value, found.unit) for value in found.seconds]


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("d", ["2020-01-31", "2020-02-01", ""]),
        ("d", ["2020/1/31", "2020-02-01T02:00:00+02:00", "\\N"]),
        ("d", ["31/01/2020", "1/2/2020 12:00 AM", "NULL"]),
        ("d", ["01/31/20", "2/1/20 0:00", "NaT"]),
        ("d", ["31.01.2020", "01.02.2020", ""]),
        ("d", ["Friday, January 31, 2020", "1-Feb-20", ""]),
        ("d", [datetime.date(2020, 1, 31), datetime.date(2020, 2, 1), None]),
        ("d", pd.to_datetime(["2020-01-31 01:00", "2020-02-01 01:00", None]).tz_localize("CET")),
        ("timestamp", [1580428800, 1580515200, None]),
        ("ts", [1580428800000, 1580515200000, None]),
        ("date", [20200131, 20200201, None]),
        ("date", [43861, 43862, None]),
    ],
)
def test_every_spelling_gives_the_same_moments(name, cells):
    assert moments(name, cells) == ["2020-01-31", "2020-02-01", None]


@pytest.mark.parametrize(
    ("cells", "options", "message"),
    [
        (
            ["03/03/2020", "01/02/2020"],
            {},
            "row 1: .*'01/02/2020', where the day or the month.*date_order=dmy",
        ),
        (["31/01/2020", "01/31/2020"], {}, "row 1: .*month first, but also '31/01/2020' at row 0"),
        (["01/31/2020"], {"date_order": "dmy"}, "row 0: .*date_order=dmy puts the day first"),
        (["2020-01-01", "2020-13-01"], {}, "row 1: .*not a date"),
        (["2020-02-30"], {}, "row 0: .*not a date"),
        (["2020-01-01", "soon"], {}, "row 1: .*'soon', which is not a date"),
    ],
)
def test_a_doubtful_date_names_its_row(cells, options, message):
    with pytest.raises(InputError, match=message):
        moments("d", cells, **options)


def test_a_date_is_a_standardised_age():
    data = read(["2020-01-01", "2020-01-03", ""])
    assert data.x.flatten().tolist() == [1, -1, 0] and data.encoder["version"] == 3
    assert read(["02/01/2020", "13/01/2020"], encoder=data.encoder).x.flatten().tolist() == [0, -11]


ODD_DATES = {
    "0001-01-01": [
        "0001-01-01", "01/01/0001", "1/1/0001 12:00:00 AM", "1 Jan 0001", "Monday, January 1, 0001",
        "0001-01-01T00:00:00.0000000",
    ],
    "0020-01-13": ["0020-01-13", "13/01/0020", "13/1/020", "13 Jan 0020", "0020/1/13 12:00 AM"],
    "9999-12-31": ["9999-12-31", "31/12/9999", "31 Dec 9999", "9999-12-31 00:00:00.0000000"],
}  # fmt: skip


@pytest.mark.parametrize(("date", "cell"), [(date, cell) for date in ODD_DATES for cell in ODD_DATES[date]])
def test_a_placeholder_date_is_a_missing_feature_however_it_is_spelled(date, cell):
    if date > "2262" and pd.__version__ < "3":
        pytest.skip("pandas 2 parses to nanoseconds, which end in 2262")
    cells = ["13/01/2020", "15/01/2020", cell]
    assert moments("d", cells) == ["2020-01-13", "2020-01-15", date]
    for data in (read(cells), read(cells, encoder=read(cells[:2]).encoder)):
        assert data.x.flatten().tolist() == [1, -1, 0]
        said = " ".join(data.assumptions)
        assert (
            "1 date before the year 100 or after 9998, taken as missing" in said and "two digits" not in said
        )


@pytest.mark.parametrize(
    "cells", [["13/1/69", "13/1/00", "13/1/5"], ["13 Jan 69", "Thu, 13th January 00", "13-JAN-05 00:00"]]
)
def test_a_short_year_gets_a_century_and_a_note(cells):
    assert moments("d", cells) == ["1969-01-13", "2000-01-13", "2005-01-13"]
    assert any("years of two digits" in said for said in read(cells).assumptions)


def test_an_ambiguous_date_is_left_out_with_its_cause_until_the_order_is_given():
    cells = ["01/02/2020", "02/01/2020"]
    assert any("day or the month may be first" in said for said in read(cells).assumptions)
    assert read(cells).encoder["structural"]
    assert [read(cells, date_order=order).x[0, 0] for order in ("dmy", "mdy")] == [-1, 1]


LISTS = [
    ["Comedy", "Drama"],
    ["Drama"],
    [],
    ["Sci Fi", "Comedy"],
    ["Comedy", "Drama", "Sci Fi"],
    ["Drama", "Comedy"],
]


@pytest.mark.parametrize("spell", ["|".join, "; ".join, ",".join, str, json.dumps, list])
def test_a_list_marks_its_items(spell):
    data = read([spell(items) for items in LISTS])
    assert data.encoder["features"][0]["values"] == ["Comedy", "Drama", "Sci Fi"]
    assert data.x.tolist() == [[1, 1, 0], [0, 1, 0], [0, 0, 0], [1, 0, 1], [1, 1, 1], [1, 1, 0]]
    assert read([spell(["Horror", "Drama"]), spell([])], encoder=data.encoder).x.tolist() == [
        [0, 1, 0],
        [0, 0, 0],
    ]


@pytest.mark.parametrize(
    "spell", [list, np.array, str, lambda v: str(np.array(v)), lambda v: ";".join(map(str, v))]
)
def test_a_vector_is_standardised(spell):
    data = read([spell([0.5, 10.5, 3.5]), spell([1.5, -10.5, 3.5]), None])
    assert data.x.tolist() == [[-1, 1, 0], [1, -1, 0], [0, 0, 0]]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("[1.5, 2, 3]", "3 numbers where 2"),
        ("[1.5 ... 2]", "shortened"),
        ("[1.5, x]", "finite"),
        ("[inf, 1]", "finite"),
    ],
)
def test_a_damaged_vector_names_its_row(cell, message):
    with pytest.raises(InputError, match=f"row 1: .*{message}"):
        read(["[1, 2]", cell], encoder=read(["[0.5, 1]", "[1.5, 2]"]).encoder)


def test_text_is_tf_idf_of_the_training_rows_words():
    from sklearn.feature_extraction.text import TfidfVectorizer

    cells = [
        "The cat sat, and sat",
        "the dog sat down",
        "a cat and a bird",
        "the zebra ran off",
        "zebra and cat too",
    ]
    table = nodes(cells, y=[0.5, 1.7, 2.1, 3.3, 4.9], split=["train"] * 3 + ["val", "test"])
    data = read_graph(EDGES, table, target="y")
    expected = TfidfVectorizer(min_df=2, sublinear_tf=True).fit(cells[:3])
    assert data.encoder["features"][0]["values"] == ["and", "cat", "sat", "the"]
    torch.testing.assert_close(data.x, torch.from_numpy(expected.transform(cells).toarray()).float())
    assert read_graph(EDGES, table, encoder=json.loads(json.dumps(data.encoder))).x.equal(data.x)


def test_names_are_left_out():
    assert read([f"Ann{i} Lee" for i in range(30)]).encoder["structural"]


def kinds(data):
    return [feature["kind"] for feature in data.encoder["features"]]


@pytest.mark.parametrize("gap", ["[]", "[None, null]", "[nan, nan]", ""])
def test_a_gap_among_vectors_is_their_mean(gap):
    assert read(["[1.5, 2]", gap, "[0.5, 4]"]).x.tolist() == [[1, -1], [0, 0], [-1, 1]]


def test_measurements_of_several_lengths_are_no_list():
    data = read(["[1.5, 2, 3]", "[1.1, 2]", "[0.5, 3.3]"])
    assert not kinds(data) and "vectors that differ in length" in data.assumptions[-2]
    assert kinds(read(["[1, 2, 3]", "[1, 2]", "[3]"])) == ["list"]


@pytest.mark.parametrize("first", [1580428800, 20200101])
def test_distinct_times_in_digits_are_dates_and_not_ids(first):
    table = nodes([first + n for n in range(25)]).rename(columns={"value": "signup_date"})
    assert kinds(read_graph(EDGES, table)) == ["date"]


def test_a_word_among_dates_is_named():
    data = read(["2020-01-01", "2020-02-01", "unknown", "2020-03-01"])
    assert any("row 2: column 'value' has 'unknown', which is not a date" in s for s in data.assumptions)


def test_only_an_order_that_was_shown_is_remembered():
    with pytest.raises(InputError, match="the day or the month may be first"):
        read(["01/02/2020", "03/04/2020"], encoder=read(["01/01/2020", "02/02/2020"]).encoder)
    dotted = read(["01.31.2020", "02.01.2020"])
    assert read(["02.01.2020", "02.01.2020"], encoder=dotted.encoder).x[0] == dotted.x[1]
