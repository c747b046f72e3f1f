"""read_graph: what the columns of an edge table stand for."""

import itertools
import random

import pytest
import torch

from gnnkit.base.errors import InputError
from gnnkit.datasets import read_graph
from tests.datasets.test_tables import _in_empty_folder, pairs, read, said, used  # noqa: F401

pd = pytest.importorskip("pandas")
pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")


def text(header, rows):
    return "".join(",".join(map(str, row)) + "\n" for row in [*([[header]] if header else []), *rows])


def purchases(user="{}", item="{}"):
    """Each of 100 users buys four of 20 items. Both count from 1."""
    draw = random.Random(0)
    return [(user.format(u), item.format(i)) for u in range(1, 101) for i in draw.sample(range(1, 21), 4)]


def links(data):
    sources, destinations = data.node_ids
    return sorted((sources[s], destinations[d]) for s, d in data.graph.edge_index.T.tolist())


@pytest.mark.parametrize(
    ("header", "user", "item"),
    [
        ("user_id,item_id", "{}", "{}"),
        ("userId,movieId", "{}", "{}"),
        ("Customer No,SKU", "{}", "{}"),
        ("author,paper", "{}", "{}"),
        ("uid,iid", "{}", "{}"),
        ("student_id,teacher_id", "{}", "{}"),
        ("user_id,item_id", "{}.0", "{}.0"),
        ("user,item", "u{}", "i{}"),
        ("source,target", "u{}", "i{}"),
        (None, "u{}", "i{}"),
    ],
)
def test_two_kinds_of_thing_are_two_sets_of_nodes(header, user, item):
    rows = purchases(user, item)
    data = read(text(header, rows))
    assert (data.graph.num_src, data.graph.num_dst) == (100, 20) and links(data) == sorted(rows)
    assert [len(x) for x in data.x] == [100, 20]


@pytest.mark.parametrize(
    "header", ["source,target", "sender,receiver", "user1,user2", "author_id,coauthor_id"]
)
def test_two_roles_are_one_set(header):
    data = read(text(header, purchases()))
    assert not data.graph.is_bipartite and data.graph.num_nodes == 100


@pytest.mark.parametrize(
    "header", ["user_id,friend_id", "player,opponent", "account_id,counterparty_id", None]
)
def test_one_range_of_numbers_is_one_set(header):
    draw = random.Random(0)
    data = read(text(header, [draw.sample(range(100), 2) for _ in range(400)]))
    assert not data.graph.is_bipartite and data.graph.num_nodes == 100


@pytest.mark.parametrize(
    ("header", "ends"),
    [
        ("author,coauthor,venue", "author coauthor"),
        ("player,opponent,city", "player opponent"),
        ("user_id,item_id,category", "user_id item_id"),
        ("customer_id,product_id,store_id", "customer_id product_id"),
        ("user_id,item_id,start,end", "user_id item_id"),
        ("buyer,product,category", None),
        ("user_id,anime,genre", None),
        ("transaction_id,card_id,amount", None),
        ("transaction_id,card_id,channel", None),
    ],
)
def test_an_attribute_is_never_an_end(header, ends):
    def cell(name, row):
        if name in ("transaction_id", "amount", "start", "end"):
            return row if name == "transaction_id" else draw.randrange(10**6 if name != "amount" else 90)
        return f"{'p' if name in ('author', 'coauthor', 'player', 'opponent') else name}{draw.randrange(30)}"

    draw = random.Random(0)
    table = text(header, [[cell(name, row) for name in header.split(",")] for row in range(200)])
    if ends is None:
        with pytest.raises(InputError, match="cannot tell which"):
            read(table)
    else:
        assert "{source_column} {destination_column}".format(**read(table).encoder) == ends


def test_users_are_the_sources_in_either_order_of_the_columns():
    assert links(read(text("item_id,user_id", (row[::-1] for row in purchases())))) == sorted(purchases())


def test_counts_in_a_node_table_are_not_taken_for_ends():
    with pytest.raises(InputError, match="cannot tell which"):
        read(text("id,days,views,ok,new_id", [(n * 7, n % 9, n % 5, n % 2 > 0, 50 - n) for n in range(40)]))


def test_a_date_is_not_taken_for_a_missing_end():
    with pytest.raises(InputError, match="needs two columns of ids"):
        read("target,weight,day\na,1.5,2024-01-31\nb,2,2024-02-01\n")


@pytest.mark.parametrize("gap", ["NaN", "n/a", "NULL", "-", "#REF!"])
def test_a_missing_value_among_numbers_is_no_node(gap):
    table = text("source,target", [*purchases(), (1, gap)])
    with pytest.raises(InputError, match=r"line 402: id .* stands for a missing value"):
        read(table)
    assert gap in read(table, encoder=read("source,target\n1,2\n").encoder).node_ids


def test_ids_that_look_alike_stay_apart_and_are_reported():
    data = read("source,target\nann,Ann\nann.,\uff41nn\nbob,ann\n")
    assert len(data.node_ids) == 5 and said(data, "3 of the ids differ from another only in letter case")


@pytest.mark.parametrize("header", ["bee,flower", "u,i", "drug_id,target_id", None])
def test_unknown_kinds_that_count_apart_are_asked_about(header):
    rows = purchases()
    with pytest.raises(InputError, match=r"both hold '\d+'; pass bipartite=True"):
        read(text(header, rows))
    assert links(read(text(header, rows), bipartite=True)) == sorted(rows)
    assert read(text(header, rows), bipartite=False).graph.num_nodes == 100


@pytest.mark.parametrize(("name", "side", "size"), [("user_id", 0, 100), ("item_id", 1, 20)])
def test_a_node_table_describes_one_side(name, side, size):
    nodes = text(f"{name},age,y", [(n, n * 7 % 13, "ab"[n % 2]) for n in range(size, 0, -1)])
    data = read(text("user_id,item_id", purchases()), nodes, target="y")
    assert links(data) == sorted(purchases()) and data.y[1 - side] is None
    assert data.y[side].tolist() == [int(n) % 2 for n in data.node_ids[side]]
    again = read(text("user_id,item_id", purchases()), nodes, encoder=data.encoder)
    assert again.node_ids == data.node_ids and all(map(torch.equal, again.x, data.x))


@pytest.mark.parametrize("counter", ["order_id", "id", "row", "txn_no", "Unnamed: 0", ""])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_a_row_counter_is_never_an_end(counter, place):
    def among(cells, cell):
        return [*cells[:place], cell, *cells[place:]]

    header = ",".join(among(["user_id", "item_id"], counter))
    data = read(text(header, [among(row, n + 1) for n, row in enumerate(purchases())]))
    assert links(data) == sorted(purchases())


def test_an_id_beside_its_parents_is_an_end():
    data = read(
        text("id,parent_id,depth", [(n, n // 2, n.bit_length()) for n in range(1, 40)]), directed=True
    )
    assert pairs(data) == sorted((str(n), str(n // 2)) for n in range(1, 40))


@pytest.mark.parametrize("header", ["user,item", "customer,product", "author,paper"])
def test_usual_names_above_text_ids_are_a_header(header):
    data = read(text(header, [("ann", "tea"), ("bob", "tea"), ("bob", "jam")]))
    assert links(data) == [("ann", "tea"), ("bob", "jam"), ("bob", "tea")]


def test_the_encoder_fixes_how_the_two_ways_of_a_pair_combine():
    table = "source,target,weight\na,b,100\nb,a,100\nc,d,5\nd,c,{}\n"
    equal, unequal = read(table.format(5)), read(table.format(6))
    assert pairs(read(table.format(6), encoder=equal.encoder))[::2] == [("a", "b", 100), ("c", "d", 5.5)]
    assert pairs(read(table.format(5), encoder=unequal.encoder))[::2] == [("a", "b", 200), ("c", "d", 10)]


def test_the_encoder_fixes_the_relations():
    table = "source,target,relation\na,b,{}\nb,c,owns\n"
    first = read(table.format("likes"), directed=True)
    again = read(table.format("owns"), encoder=first.encoder)
    assert again.relations == ["likes", "owns"] and again.relation.tolist() == [1, 1]
    with pytest.raises(InputError, match="line 2: the encoder knows no relation 'sells'"):
        read(table.format("sells"), encoder=first.encoder)


def test_codes_that_look_like_one_number_are_different_classes():
    codes = ["250", "250.0", "250.00", "V10"] * 10
    nodes = text("id,code,again", [(n, code, codes[n // 2]) for n, code in enumerate(codes)])
    data = read("source,target\n0,1\n", nodes, target="code")
    assert [data.classes[y] for y in data.y] == codes and len(data.classes) == data.x.shape[1] == 4


@pytest.mark.parametrize("rounded", ["1.23457E+17", "1,23457E+17", "1.2e+15", "1E+17", "9.85E+04"])
def test_ids_that_a_spreadsheet_rounded_are_refused(rounded):
    with pytest.raises(InputError, match=r"line 3: id .* has lost digits, as when a spreadsheet"):
        read(f"source;target\n12;13\n12;{rounded}\n")
    with pytest.raises(InputError, match=r"line 4: id .* has lost digits"):
        read("source,target\n12,13\n", f"id;age\n12;1\n13;2\n{rounded};3\n")


def test_ids_in_scientific_notation_with_all_their_digits_are_read():
    assert pairs(read("source,target\n9.85E+02,985\n1.002E+03,7\n", directed=True)) == [
        ("1002", "7"),
        ("985", "985"),
    ]
    with pytest.raises(InputError, match="has lost digits"):
        read("source,target\n9.85E+02,985\n1.23E+03,7\n")


def test_long_ids_are_refused_only_if_their_ends_are_zeroed():
    ids = [123456789012345671 + 7919 * n for n in range(8)]
    assert len(read(text("source,target", itertools.pairwise(ids))).node_ids) == 8
    ids = [n // 1000 * 1000 for n in ids]
    with pytest.raises(InputError, match="has lost digits"):
        read(text("source,target", itertools.pairwise(ids)))


@pytest.mark.parametrize(
    ("name", "yes", "no"),
    [
        ("label", 1, 0),
        ("y", 1, -1),
        ("is_link", "True", "False"),
        ("Exists", "yes", "no"),
        ("label", "positive", "negative"),
        ("clicked", 1, 0),
    ],
)
def test_rows_that_may_not_be_links_are_asked_about(name, yes, no):
    table = text(f"source,target,{name}", [("a", "b", yes), ("b", "c", no), ("c", "d", yes)])
    with pytest.raises(InputError, match=f"line 3: .* pass link_column={name} .* or link_column=none"):
        read(table)
    data = read(table, link_column=name, directed=True)
    assert pairs(data) == pairs(read(table, encoder=data.encoder)) == [("a", "b"), ("c", "d")]
    assert read(table, link_column="none", directed=True).graph.num_edges == 3


def test_an_empty_label_does_not_hide_the_others():
    with pytest.raises(InputError, match=r"line 4: .* pass link_column=label"):
        read("source,target,label\na,b,\nb,c,1\nc,d,0\n")


@pytest.mark.parametrize("name", ["relation_id", "Relationship Type", "etype", "edge_type"])
def test_usual_names_of_a_relation(name):
    assert read(f"source,target,{name}\na,b,owns\na,b,likes\n").relations == ["likes", "owns"]


@pytest.mark.parametrize("ignore", [None, ["tags", "place"]])
def test_parquet_with_lists_and_structs(ignore):
    nested = {"tags": [["x"], [], None], "place": [{"lat": 1.0, "town": "Oslo"}, None, {"lat": 2.0}]}
    pq.write_table(pa.table({"id": ["a", "b", "c"], **nested, "age": [1.5, 2, 3]}), "n.parquet")
    pq.write_table(pa.table({**nested, "source": ["a", "b", "c"], "target": ["b", "c", "a"]}), "e.parquet")
    data = read_graph("e.parquet", "n.parquet", ignore=ignore)
    assert used(data) == ["tags"] * (not ignore) + ["age"] and data.graph.num_edges == 6


def test_ids_that_the_node_table_lacks_are_added_or_dropped():
    tables = "source,target\na,b\nb,z\n", "id,age\na,1\nb,3\n"
    with pytest.raises(InputError, match=r"line 3: id 'z' .* unknown_ids=add .* unknown_ids=drop"):
        read(*tables)
    added, dropped = (read(*tables, unknown_ids=rule, directed=True) for rule in ("add", "drop"))
    assert pairs(added) == [("a", "b"), ("b", "z")] and added.x.tolist() == [[-1], [1], [0]]
    assert pairs(dropped) == [("a", "b")] and dropped.node_ids == ["a", "b"]


def test_files_are_joined_by_the_names_of_their_columns(tmp_path):
    (tmp_path / "jan").write_text("source,target,weight\na,b,1.5\n")
    (tmp_path / "feb").write_text("Weight;Target;Source\n2,5;c;b\n")
    (tmp_path / "mar").write_text("source,target,cost\na,c,1\n")
    assert pairs(read_graph(["jan", "feb"], directed=True)) == [("a", "b", 1.5), ("b", "c", 2.5)]
    for files, message in [(["jan", "mar"], "need the same columns"), (["jan", "./jan"], "twice")]:
        with pytest.raises(InputError, match=message):
            read_graph(files)
