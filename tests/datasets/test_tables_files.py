"""read_graph: files as people save them, and files that are wrong."""

import gzip
import random
import re
import unicodedata
from pathlib import Path

import pytest
import torch

from gnnkit.base.errors import InputError
from gnnkit.datasets import DatasetError
from gnnkit.datasets._tables import _open, _table, _typed

from .test_tables import _in_empty_folder, pairs, pd, read  # noqa: F401

EDGES = "source,target,weight\n007,7,1.5\nZoë,NA,2\n7,Zoë,1200.25\n"
NODES = "id,size,city\n007,1.5,Oslo\n7,-20,Köln\nZoë,3000.25,Oslo\nNA,4,Köln\n"


def lines(text, change):
    return "".join(change(line) + "\n" for line in text.splitlines())


def below_header(text, row):
    return text.replace("\n", f"\n{row}\n", 1)


SAVED = {
    "semicolons": lambda t: t.replace(",", ";"),
    "decimal commas": lambda t: t.replace(",", ";").replace(".", ","),
    "thousands": lambda t: re.sub(r"(\d)(\d{3},)", r"\1.\2", t.replace(",", ";").replace(".", ",")),
    "quoted decimal commas": lambda t: re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', t),
    "tabs": lambda t: t.replace(",", "\t"),
    "pipes": lambda t: t.replace(",", "|"),
    "aligned": lambda t: lines(t, lambda line: "  " + line.replace(",", "   ") + " "),
    "comments": lambda t: "% made by hand\n#\n" + below_header(t.replace(",", " "), "#more, below"),
    "commented header": lambda t: "# " + t,
    "utf-8 mark": lambda t: t.encode("utf-8-sig"),
    "utf-16": lambda t: t.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 unmarked": lambda t: t.encode("utf-16-be"),
    "windows-1252": lambda t: t.encode("cp1252"),
    "decomposed": lambda t: unicodedata.normalize("NFD", t),
    "bare cr": lambda t: t.replace("\n", "\r"),
    "no final newline": str.rstrip,
    "gzip": lambda t: gzip.compress(t.encode()),
    "title": lambda t: "Friends, in 2024\n\n" + t,
    "padded title": lambda t: "Friends,,\nExported,2024-01-01,\n,,\n" + t,
    "sep line": lambda t: "sep=;\n" + t.replace(",", ";"),
    "empty rows": lambda t: "\n" + below_header(t, "\n,,\n  ") + ",\n\n",
    "header case": lambda t: t.split("\n")[0].upper() + t[t.index("\n") :],
    "no header": lambda t: t.split("\n", 1)[1],
    "quoted with spaces": lambda t: lines(t, lambda line: '"' + line.replace(",", '", "') + '"'),
    "trailing separator": lambda t: lines(t, lambda line: line + ","),
    "trailing separator below the header": lambda t: lines(t, lambda line: line + ",").replace(
        ",\n", "\n", 1
    ),
    "reversed columns": lambda t: lines(t, lambda line: ",".join(line.split(",")[::-1])),
}


@pytest.mark.parametrize("form", SAVED)
def test_saved_files_give_the_clean_graph(form):
    clean = read(EDGES, NODES, directed=True)
    assert pairs(clean) == [("007", "7", 1.5), ("7", "Zoë", 1200.25), ("Zoë", "NA", 2)]
    for edges, nodes in ((SAVED[form](EDGES), NODES), (EDGES, SAVED[form](NODES))):
        data = read(edges, nodes, directed=True)
        assert data.node_ids == clean.node_ids and pairs(data) == pairs(clean)
        assert sorted(data.x.T.tolist()) == sorted(clean.x.T.tolist())
    assert pairs(read(SAVED[form](EDGES), directed=True)) == pairs(clean)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b\nb,c\n", [("a", "b"), ("b", "c")]),
        ("u,v\n1,2\n", [("1", "2")]),
        ("node1,node2\nann,bob\n", [("ann", "bob")]),
        ("node1,node2\nnode3,node4\n", [("node1", "node2"), ("node3", "node4")]),
        (
            "ann,bob\n1,2\n3,4\n5,6\n7,ann\n",
            [("1", "2"), ("3", "4"), ("5", "6"), ("7", "ann"), ("ann", "bob")],
        ),
        ("New York,Los Angeles\nLos Angeles,Rome\n", [("Los Angeles", "Rome"), ("New York", "Los Angeles")]),
        ("source,target\n#python,#java\n# remark\n", [("#python", "#java")]),
        (",from,to\n0,5,6\n1,6,7\n", [("5", "6"), ("6", "7")]),
        ("1\t2\n2 3\n3\t\t4\n", [("1", "2"), ("2", "3"), ("3", "4")]),
        ("1 2 # remark\n2 3\n", [("1", "2"), ("2", "3")]),
        ('"a  b"  c\nc d\n', [("a  b", "c"), ("c", "d")]),
        ("1 2 0,5\n2 3 1,5\n", [("1", "2", 0.5), ("2", "3", 1.5)]),
        ("0 1\n01 1\n", [("0", "1"), ("01", "1")]),
        ("0 1\n4294967297 1\n", [("0", "1"), ("4294967297", "1")]),
        ("1 2 1600000000\n", [("1", "2")]),
        ("from,to\n5'11\",b\n", [("5'11\"", "b")]),
        ("My edges\nsource,target\n1,2\n", [("1", "2")]),
    ],
)
def test_edge_lists(text, expected):
    assert pairs(read(text, directed=True)) == expected


def test_the_other_table_shows_whether_a_row_is_a_header():
    assert len(pairs(read("ann,bob\ncy,di\n", "ann\nbob\ncy\ndi\n", directed=True))) == 2
    data = read("person,friend\ncy,di\n", "who\ncy\ndi\n", directed=True)
    assert (data.node_ids, pairs(data)) == (["cy", "di"], [("cy", "di")])


@pytest.mark.parametrize(
    "nodes", ["id_1,node,5\nid_2,node,7\n", "who,2020,2021,2022\nid_1,5,9,2\nid_2,1,1,1\n"]
)
def test_first_rows_that_mislead(nodes):
    assert read("id_2,id_2\n", nodes).node_ids == ["id_1", "id_2"]


@pytest.mark.parametrize(
    "nodes", ["a b,\nc,5\nd,6\n", "Our nodes,\na b,\nc,5\nd,6\n", ",x\na b,4\nc,5\nd,6\n"]
)
def test_first_rows_with_an_empty_cell(nodes):
    assert read("from,to\na b,c\n", nodes).node_ids == ["a b", "c", "d"]


def test_options_for_each_file():
    nodes = "ид:x\nЖ:1.000\nb:2.000\n".encode("cp1251")
    options = {
        "separator": (None, ":"),
        "encoding": (None, "cp1251"),
        "header": (False, True),
        "decimal": ",",
    }
    data = read("Ж,b\n", nodes, **options)
    assert data.node_ids == ["Ж", "b"] and data.encoder["features"][0]["mean"] == 1500


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (",", ["1.234", "2.000"], [1.234, 2]),
        (",", ['"1,234"', '"1,234.5"'], [1234, 1234.5]),
        (";", ["1,234", "0,125"], [1.234, 0.125]),
        (";", ["1.234", "1\u00a0000,5"], [1234, 1000.5]),
        (",", ["\u22122", "+1e+2"], [-2, 100]),
        (",", ["$5", "$6.50"], [5, 6.5]),
    ],
)
def test_numbers(separator, cells, expected):
    text = "".join(
        separator.join(row) + "\n" for row in [["from", "to", "w"], *(["a", "b", c] for c in cells)]
    )
    torch.testing.assert_close(read(text, directed=True).weight, torch.tensor(expected, dtype=torch.float32))


AB = "from,to\na,b\n"


@pytest.mark.parametrize(
    ("edges", "nodes", "message"),
    [
        ("Title\n\nfrom,to\n# x\na,b\n,\nb,B\n", "id\na\nb\n", "e, line 7: id 'B' is not in .*n, .* 'b'"),
        ("from,to\n7,8\n", "id\n007\n8\n", "e, line 2: id '7' is not in .*'007'"),
        (AB, 'id,t\na,"x\ny"\nb,z\n\na,z\n', "n, line 6: id 'a' in column 'id' is already on line 2"),
        (AB, "id,x\na,1\nb,2\n,3\n", "n, line 4: column 'id' has no id"),
        ("from,to\na,b\nb,c,d\nc,d\n", None, "e, line 3: has 3 cells where the table has 2"),
        ("from,to\ra,b\rb\rc,d\r", None, "e, line 3: has 1 cell where the table has 2"),
        ("1\n2 3\n3 4\n", None, "e, line 1: has 1 cell"),
        ("1,2,3\n2,3\n3,4\n4,5\n", None, "e, line 1: has 3 cells"),
        ("from,to\n1,2,3\n2,3,4\n", None, "e, line 2: has 3 cells"),
        pytest.param("1 2\n" * 500 + "3\n", None, "e, line 501: has 1 cell", id="late ragged row"),
        ('from,to\na,"b\nb,c\n', None, "e, line 2: a quote .* is not closed"),
        pytest.param(AB + "a,b\n" * 300 + 'a,"b', None, "e, line 303: a quote", id="late quote"),
        (AB, 'id,t\na,x\nb,"y\nc,"z\nd,w\n', "n, line 3: a quote"),
        ("from,to\na,b\nfrom,to\nb,c\n", None, "e, line 3: the header appears again"),
        ("ann,bob\ncy,di\n", None, "e, line 1: cannot tell whether 'ann,bob'.*header="),
        ("when,p,q\n2020,1,2\n", None, "cannot tell which .*source_column="),
        ("from,to\n1,2.0\n2,3.0\n", None, "e, line 2: one column writes ids like '2.0'"),
        (AB, 'id,x\na,5\nb,"1,234"\n', "n, line 3: column 'x' has '1,234', where .*decimal="),
        (AB, "id;x\na;1.234\nb;5\n", "n, line 2: column 'x' has '1.234', where .*decimal="),
        (AB, "id;x\na;1,5\nb;2.5\nc;3,5\n", "n, line 3: column 'x' has '2.5', but .*decimal comma"),
        (AB, "id,x\na,1\nb,ten\nc,3\n", "n, line 3: column 'x' has 'ten', .*not a number.*categorical="),
        (AB, "id,x\na,1\nb,1e99\n", "n, line 3: .*too large for float32"),
        (AB, "id,x,x\na,1,2\nb,3,4\n", "columns 1 and 2 are both named 'x'"),
        (AB, "id,x\na,1\nb,2\nTotal,3\n", "n, line 4: 'Total' looks like a row of totals"),
        ("from,to,weight\na,b,1\nb,c,\n", None, "e, line 3: column 'weight' has no weight"),
        ("from,to\né,ü\n".encode() + b"a,\xff\n", None, "e, line 3: byte 0xff is not UTF-8.*encoding="),
        ("from,to\na,b\0\n", None, "e, line 2: has a NUL"),
        ('{"a": [1, 2]}', None, "e is JSON"),
        ("", None, "e has no rows"),
        ("from,to\n", None, "e has a header but no rows"),
        ("1\n2\n", None, "e has one column"),
    ],
)  # fmt: skip
def test_mistakes_name_the_file_the_line_and_the_cause(edges, nodes, message):
    with pytest.raises(InputError, match=message) as caught:
        read(edges, nodes)
    assert "\n" not in str(caught.value)


def test_classes_that_look_alike():
    nodes = "id,y\na,yes\nb,no\nc,Yes\nd,yes\ne,no\n"
    with pytest.raises(InputError, match="n, line 4: column 'y' has 'Yes' and elsewhere 'yes'"):
        read(AB, nodes, target="y")
    assert read(AB, nodes, target="y", task="classification").classes == ["Yes", "no", "yes"]


@pytest.mark.parametrize(
    ("edges", "message"),
    [
        (Path("absent.csv"), "absent.csv cannot be read"),
        (Path("."), "cannot be read"),
        (gzip.compress(EDGES.encode(), mtime=0)[:-9], "cannot be read .*ended before"),
        (b"PAR1\x15 and no more", "damaged or incomplete Parquet"),
        (b"PK\x03\x04", "Excel workbook"),
    ],
)
def test_files_that_cannot_be_opened(edges, message):
    with pytest.raises(DatasetError, match=message):
        read(edges)


def test_size_limits(monkeypatch):
    with open("sparse", "wb") as file:
        file.truncate(_table.MAX_BYTES + 1)
    with pytest.raises(DatasetError, match="limit of 2,147,483,648 bytes"):
        read(Path("sparse"))
    with pytest.raises(DatasetError, match="over 200 times its size"):
        read(gzip.compress(b"1 2\n" * 2**18) * 4096)
    for module in (_open, _typed):
        monkeypatch.setattr(module, "MAX_BYTES", 20_000)
    frame = pd.DataFrame({"from": ["a" * 100] * 1000, "to": "b"})
    for packed in (gzip.compress(b"1 2\n" * 9000), frame.to_parquet()):
        with pytest.raises(DatasetError, match="limit of 20,000 bytes"):
            read(packed)
    monkeypatch.setattr(_table, "MAX_CELLS", 100)
    for edges in (frame, frame.to_parquet(), "1 2\n" * 99):
        with pytest.raises(InputError, match="too large"):
            read(edges)


def test_damaged_files_are_read_or_refused_in_one_line():
    rng, outcomes = random.Random(0), set()
    for _ in range(150):
        files = [bytearray(EDGES.encode()), bytearray(NODES.encode())]
        file = rng.choice(files)
        for _ in range(rng.randint(1, 4)):
            start = rng.randrange(len(file) + 1)
            file[start : start + rng.choice([0, 1, 9])] = rng.choices(
                b',;\t "\n\r#%.-e0\xff', k=rng.randint(0, 2)
            )
        try:
            outcomes.add(type(read(bytes(files[0]), rng.choice([None, bytes(files[1])]))))
        except InputError as error:
            outcomes.add(InputError)
            assert "\n" not in str(error)
    assert len(outcomes) == 2
