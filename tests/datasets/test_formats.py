import contextlib
import gzip
import itertools
import random

import networkx
import numpy
import pytest
import torch
from scipy import io, sparse

from gnnkit.base.errors import InputError
from gnnkit.datasets import DatasetError, read_graph
from gnnkit.datasets._formats import is_graph_file, read_file

MTX = "%%MatrixMarket matrix coordinate real general\n"
GRAPHML = '<graphml><key id="k" for="node" attr.name="age" attr.type="int"/><graph>\n{}</graph></graphml>'
GEXF = (
    '<gexf><graph><attributes class="node"><attribute id="0" title="age" type="integer"/></attributes>\n'
    "{}</graph></gexf>"
)
WRITERS = {"graphml": networkx.write_graphml, "gml": networkx.write_gml, "gexf": networkx.write_gexf}


@pytest.fixture
def read(tmp_path):
    def read(suffix, content, **options):
        path = tmp_path / f"g.{suffix}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_file(path, **options)

    return read


def people(kind):
    graph = kind(
        [("Zoë", "007", {"weight": 0.1}), ("007", "NA", {"weight": 2.0}), ("NA", "NA", {"weight": 3.0})]
    )
    graph.add_node('7 & "<alone>"')
    if graph.is_multigraph():
        graph.add_edge("Zoë", "007", weight=5.0)
    networkx.set_node_attributes(graph, {node: len(node) for node in graph}, "age")
    graph.nodes["007"]["team"] = "01"
    return graph


def links(data):
    return sorted((data.node_ids[u], data.node_ids[v]) for u, v in data.graph.edge_index.T.tolist())


@pytest.mark.parametrize(
    "kind", [networkx.Graph, networkx.DiGraph, networkx.MultiGraph, networkx.MultiDiGraph]
)
@pytest.mark.parametrize("suffix", ["graphml", "gml", "gexf", "graphml.gz", "GML.gz", "gexf.gz"])
def test_what_networkx_writes_keeps_ids_and_attributes(tmp_path, kind, suffix):
    graph, path = people(kind), tmp_path / f"people.{suffix}"
    WRITERS[suffix.lower().removesuffix(".gz")](graph, path)
    data = read_file(path)
    assert is_graph_file(path) and data.graph.is_sorted
    assert (data.node_ids, data.age.tolist(), data.team) == (
        [*graph],
        [3, 3, 2, 13],
        [None, "01", None, None],
    )
    back = data.to_networkx(directed=graph.is_directed())
    assert (type(back), list(back.edges(data="weight"))) == (kind, list(graph.edges(data="weight")))
    assert "Some nodes lack 'team'; those values are None." in data.assumptions


def test_direction_can_be_mixed_or_overruled(read):
    text = GRAPHML.format(
        '<edge source="a" target="b" directed="true"/><edge source="b" target="a" directed="true"/>'
        '<edge source="b" target="c" directed="true"/><edge source="c" target="d"/>'
        + "".join(f'<node id="{node}"/>' for node in "abcd")
    )
    for directed, expected in [(None, "ab ba bc cd dc"), (False, "ab ba bc cb cd dc"), (True, "ab ba bc cd")]:
        assert " ".join(map("".join, links(read("graphml", text, directed=directed)))) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "windows-1252"])
def test_graphml_defaults_nesting_and_drawings(read, encoding):
    text = f"""<?xml version="1.0" encoding="{encoding}"?><graphml>
        <key id="b" for="node" attr.name="member" attr.type="boolean"><default>True</default></key>
        <key id="y" for="node" yfiles.type="nodegraphics"/><key id="t" for="graph" attr.name="assumptions"/>
        <graph edgedefault="directed"><data key="t">none</data>
        <node id="Zoë"><data key="y"><y:Shape/></data>
            <graph><node id="in"><data key="b">false</data></node><edge source="in" target="Zoë"/></graph>
        </node></graph></graphml>"""
    data = read("graphml", text.encode(encoding))
    assert (links(data), data.member.tolist(), list(data.nodes)) == (
        [("in", "Zoë")],
        [True, False],
        ["member"],
    )
    assert data.file_assumptions == "none" and "drawing instructions" in data.assumptions[0]


def test_gexf_weights_default_to_one(read):
    edges = '<edge source="a" target="b" weight="2.5" type="directed"/><edge source="b" target="b"/>'
    data = read("gexf", GEXF.format(f'<nodes><node id="a"/><node id="b"/></nodes><edges>{edges}</edges>'))
    assert (links(data), data.weight.tolist()) == ([("a", "b"), ("b", "b")], [2.5, 1])


@pytest.mark.parametrize(
    ("own", "values", "weight"), [("", ["2.5"], 2.5), ("", ["7", "2.5"], 2.5), ('weight="4"', ["2.5"], 4)]
)
def test_gexf_weights_need_no_declaration(read, tmp_path, own, values, weight):
    listed = "".join(f'<attvalue for="weight" value="{value}"/>' for value in values)
    data = read(
        "gexf",
        '<gexf xmlns="http://www.gexf.net/1.2draft"><graph><nodes><node id="a"/><node id="b"/></nodes><edges>'
        f'<edge source="a" target="b" {own}><attvalues>{listed}</attvalues></edge></edges></graph></gexf>',
    )
    assert data.weight.tolist() == [weight] * 2
    assert networkx.read_gexf(tmp_path / "g.gexf")["a"]["b"]["weight"] == weight


def test_gml_as_igraph_writes_it(read):
    edges = "".join(f"edge [ source 1 target 0 weight {word} ]\n" for word in ("1e-05", "Inf", "3"))
    nodes = 'node [ id 0 Xy "[]" größe.cm 2 ] node [ id 1 Xy "&quot;" größe.cm +3 ]'
    data = read("gml", f'Creator "igraph"\nVersion 1\ngraph\n[\ndirected 1 # 5" disk\n{nodes}\n{edges}]')
    assert (links(data), data.Xy, data.nodes["größe.cm"].tolist()) == ([("1", "0")] * 3, ["[]", '"'], [2, 3])
    assert data.weight.tolist() == pytest.approx([1e-5, numpy.inf, 3])


def test_gml_without_distinct_labels_keeps_its_ids(read):
    text = """# a comment\rgraph [ name "a\rb &amp; c&d" node [ id 007 label "x" at [ x 1 ] v 1 v 2.5 ]
        node [ id 7 label "x" v 3 v -INF note "Zoë [#1]" ] edge [ source 7 target 007 ] directed 1 ]"""
    data = read("gml", text.encode("cp1252"))
    assert (links(data), data.label, data.name) == ([("7", "007")], ["x", "x"], "a\nb & c&d")
    assert (data.v.tolist(), data.at) == ([[1, 2.5], [3, -numpy.inf]], [{"x": 1}, None])
    assert data.note == [None, "Zoë [#1]"] and "Windows-1252" in data.assumptions[0]


@pytest.mark.parametrize("form", [sparse.coo_array, numpy.array])
@pytest.mark.parametrize("dtype", ["int64", "float32"])
@pytest.mark.parametrize(
    ("symmetry", "rows"),
    [
        ("general", [[0, 1, -2], [3, 0, 4]]),
        ("general", [[0, 0], [0, 0]]),
        ("symmetric", [[1, 2, 3], [2, 0, 4], [3, 4, 5]]),
        ("skew-symmetric", [[0, 1, 2], [-1, 0, 3], [-2, -3, 0]]),
    ],
)
def test_what_scipy_writes_is_the_same_matrix(tmp_path, form, dtype, symmetry, rows):
    io.mmwrite(tmp_path / "m.mtx", form(numpy.array(rows, dtype)), symmetry=symmetry)
    data = read_file(tmp_path / "m.mtx")
    assert data.to_scipy().toarray().tolist() == rows
    assert (data.graph.num_edges, data.graph.is_sorted) == (numpy.count_nonzero(rows), True)
    assert data.graph.is_bipartite == (len(rows) != len(rows[0]))


@pytest.mark.parametrize("form", [sparse.coo_array, numpy.array])
@pytest.mark.parametrize(("largest", "dtype"), [(2**63 - 1, torch.int64), (2**64 - 1, torch.uint64)])
def test_unsigned_matrices_are_exact(tmp_path, form, largest, dtype):
    io.mmwrite(path := tmp_path / "m.mtx", form(numpy.array([[0, largest], [3, 0]], "uint64")))
    data = read_file(path)
    assert "unsigned-integer" in path.read_text()
    assert (links(data), data.weight.tolist(), data.weight.dtype) == ([(1, 2), (2, 1)], [3, largest], dtype)


@pytest.mark.parametrize("layout", ["coordinate", "array"])
@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
def test_no_size_crashes_scipy_or_makes_it_allocate(read, layout, symmetry):
    sizes = itertools.product([0, 1, 2, 2**31, 2**64], repeat=3 if layout == "coordinate" else 2)
    entry = "\n2 1 1" if layout == "coordinate" else "\n1"
    for size, count in itertools.product(sizes, range(5)):
        text = f"%%MatrixMarket matrix {layout} real {symmetry}\n{' '.join(map(str, size))}{entry * count}"
        with contextlib.suppress(DatasetError):
            assert count <= read("mtx", text).graph.num_edges <= 2 * count


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", "\r").encode("utf-8-sig"),
        lambda text: ("\n" + text.upper().replace("\n", " \r\n\r\n").replace(" ", "\t")).encode("utf-16"),
    ],
)
def test_matrices_as_people_save_them(read, save):
    data = read("mtx", save(MTX + "% by Zoë\n3 3 2\n1 2 .5\n% halfway\n3 1 -1e1"))
    assert (links(data), data.weight.tolist(), data.weight.dtype) == (
        [(1, 2), (3, 1)],
        [-10, 0.5],
        torch.float32,
    )


def test_options(read, tmp_path):
    square = MTX + "2 2 1\n1 2 7\n"
    assert read("mtx", square, directed=False).to_scipy().toarray().tolist() == [[0, 7], [7, 0]]
    assert read("mtx", square, bipartite=True).graph.is_bipartite
    with pytest.raises(InputError, match="directed= is 'no'; expected True or False"):
        read_graph(tmp_path / "g.mtx", directed="no")
    assert not any(map(is_graph_file, ["edges.csv.gz", "gml", None]))
    for suffix, text, options, message in [
        ("mtx", MTX + "2 3 0\n", {"bipartite": False}, "two node sets"),
        ("gml", "", {"bipartite": True}, "only a matrix"),
        ("csv", "", {}, "not named as a graph file"),
    ]:
        with pytest.raises(InputError, match=message):
            read(suffix, text, **options)


LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
AGED = '<nodes><node id="a"><attvalues>{}</attvalues></node></nodes>'
WRONG = [
    ("mtx", "", "line 1: found ''; expected a header"),
    ("mtx", MTX.replace("real", "complex"), "line 1: the header says 'complex'"),
    ("mtx", MTX + "2 2\n", "line 2: found '2 2'; expected the numbers of rows, columns and entries"),
    ("mtx", MTX + "2 2 99999999999999\n1 1 1\n", "line 2: 99,999,999,999,999 entries are declared"),
    ("mtx", MTX + "2 2 1\n1 1 1\n2 2 1\n", "line 2: 1 entries are declared, but the file has 2"),
    ("mtx", MTX + f"{10**20} 2 1\n1 1 1\n", "line 2: .* is over the limit"),
    ("mtx", MTX.replace("coordinate", "array") + "999999 999999\n1\n", "line 2: .* the file has 1"),
    ("mtx", MTX + "2 2 2\n1 1 1\n\n%\n0 1 1\n", "line 6: the entry '0 1 1' is outside rows 1 to 2"),
    ("mtx", MTX + "2 2 1\n1 1 1,5\n", "line 3: found '1 1 1,5'"),
    ("mtx", MTX + "2 2 1\n1.5 1 1\n", "line 3: found '1.5 1 1'"),
    ("mtx", MTX + "2 2 1\n1 1 1 1\n", "line 3: found '1 1 1 1'"),
    ("mtx", MTX.replace("general", "symmetric") + "2 2 2\n2 1 1\n1 2 1\n", "line 4: .* both triangles"),
    ("mtx", MTX.replace("general", "symmetric") + "2 3 0\n", "line 2: .* must be square"),
    ("mtx", MTX + "2 2 60001\n" + "1 2 0.5\n" * 60_000 + "1 1 1,5\n", "line 60003: found '1 1 1,5'"),
    ("mtx", MTX + "2 2 1\n1 1 1x", "line 3: found '1 1 1x'"),
    ("mtx", MTX + f"2 2 1\n{10**30} 1 1\n", "line 3: the entry .* is outside"),
    ("mtx", MTX.replace("real", "integer") + f"2 2 1\n1 1 {2**63}\n", "line 3: .* over 64 bits"),
    ("mtx", MTX.replace("real", "unsigned-integer") + "2 2 1\n1 1 -1\n", "line 3: found '1 1 -1'"),
    ("mtx", "%%MatrixMarket matrix array real symmetric\n2 2\n1\n2\n", "line 2: 3 entries are declared"),
    ("mtx", gzip.compress(MTX.encode())[:-9], "cannot be read"),
    (
        "graphml",
        f'<!DOCTYPE g [\n<!ENTITY e0 "ha">{LAUGHS}]><graphml>&e12;</graphml>',
        "line 2: XML entities",
    ),
    ("gexf", '<!DOCTYPE g [<!ENTITY e SYSTEM "absent.txt">]><gexf>&e;</gexf>', "line 1: XML entities"),
    ("graphml", "<a>" * 10_000, "nested over 100 deep"),
    ("graphml", "<graphml>\n<graph>", "line 2: it is not well-formed XML"),
    ("graphml", '<?xml version="1.0" encoding="none"?><graphml/>', "line 1: its encoding"),
    ("graphml", "<html/>", "root element is 'html'"),
    ("graphml", GRAPHML.format("</graph><graph>"), "line 2: the file holds 2 graphs"),
    ("graphml", GRAPHML.format('<node id="a"/>\n<node id="a"/>'), "line 3: .* 'a' is already used on line 2"),
    ("graphml", GRAPHML.format('<edge source="a" target="a"/>'), "line 2: .* 'a', which is not declared"),
    ("graphml", GRAPHML.format("<node/>"), "line 2: <node> has no id"),
    ("graphml", GRAPHML.format("<hyperedge/>"), "line 2: a <hyperedge>"),
    ("graphml", GRAPHML.format('<node id="a"><data key="k">old</data></node>'), "line 2: 'age' is 'old'"),
    ("graphml", GRAPHML.format('<node id="a"><data key="j"/></node>'), "line 2: the key 'j'"),
    ("gexf", GEXF.format(AGED.format('<attvalue for="0" value="1"/>' * 2)), "line 2: 'age' has a second"),
    ("gexf", GEXF.format(AGED.format('<attvalue for="1" value="1"/>')), "line 2: .* '1' is not declared"),
    ("gexf", GEXF.format('<edges><edge source="a" target="a" type="up"/></edges>'), "line 2: type is 'up'"),
    ("gml", "graph [\nnode [ id 1 ]", "line 2: expected ']', found EOF"),
    ("gml", 'graph [\nnode [ id "1 ] ]', "line 2: .* a quotation mark"),
    ("gml", "graph [\nnode [ id ] ]", "line 2: 'id' has no value"),
    ("gml", "graph [\nnode [ ] ]", "line 2: the list has 0 values of id"),
    ("gml", "graph [\nnode 1 ]", r"line 1: a node .* is '1'; expected \["),
    ("gml", "graph [ ]\n]", "line 2: .*found ']'"),
    ("gml", "graph 1", "graph is not followed by"),
    ("gml", "graph [ ] graph [ ]", "more than one graph"),
    ("gml", "graph [ node [ id 1 ]\nnode [ id 1 ] ]", "line 2: .* '1' is already used on line 1"),
    ("gml", "graph [ " + "a [ " * 100 + "] " * 101, "nested over 100 deep"),
    ("gml", "a [ " * 10_000, "nested over 100 deep"),
    ("gml", 'graph [ a "ë"\nb "'.encode() + b'\xeb" ]', "line 2: byte 0xeb is not UTF-8"),
    ("gml", "graph [" + "".join(f"node [ id {n} a{n} 1 ]" for n in range(8200)) + "]", "over the limit"),
]


@pytest.mark.parametrize(("suffix", "content", "message"), WRONG, ids=range(len(WRONG)))
def test_errors_name_the_file_the_line_and_the_cause(read, suffix, content, message):
    with pytest.raises(DatasetError, match=rf"g\.{suffix}.*{message}") as caught:
        read(suffix, content)
    assert "\n" not in str(caught.value)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(DatasetError, match=r"absent\.gml cannot be read \(No such file"):
        read_file(tmp_path / "absent.gml")


@pytest.mark.parametrize("suffix", [*WRITERS, "mtx"])
def test_random_damage_loads_or_is_reported(read, tmp_path, suffix):
    if suffix in WRITERS:
        WRITERS[suffix](people(networkx.Graph), tmp_path / "clean")
    content = (tmp_path / "clean").read_bytes() if suffix in WRITERS else f"{MTX}3 3 2\n1 2 5\n3 1 1".encode()
    rng, refused = random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(content)
        damaged[rng.randrange(len(damaged))] = rng.choice(b'0-9e. \n"[]<>&%a\xff\0')
        try:
            read(suffix, damaged)
        except DatasetError:
            refused += 1
    assert refused > 100
