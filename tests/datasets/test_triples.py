import gzip

import pytest

from gnnkit.base.errors import InputError
from gnnkit.datasets import DatasetError, read_triples

CLEAN = "Zoë\tknows\t007\n007\tNA\tNA\n7\tknows\t#1\n#1\tknows\tZoë\n"
EXPECTED = sorted(tuple(line.split("\t")) for line in CLEAN.splitlines())
COMMAS = CLEAN.replace("\t", ",")


def triples(data, mask=slice(None)):
    rows = zip(*data.graph.edge_index[:, mask].tolist(), data.edge_type[mask].tolist(), strict=True)
    return sorted((data.node_ids[u], data.relations[kind], data.node_ids[v]) for u, v, kind in rows)


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        (tmp_path / "kg.txt").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_triples(tmp_path / "kg.txt", **options)

    return read


FORMS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode(), mtime=0),
    "utf-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 unmarked": CLEAN.encode("utf-16-le"),
    "windows-1252": CLEAN.encode("cp1252"),
    "bom and bare cr": CLEAN.replace("\n", "\r").rstrip().encode("utf-8-sig"),
    "spaces": CLEAN.replace("\t", "   "),
    "comments": "# made by\n#\n" + CLEAN.replace("\n", "\n\n"),
    "title": "My graph, again;;\n;;\nHEAD;Relation;tail_id\n" + CLEAN.replace("\t", ";"),
    "quoted": "".join('"' + line.replace(",", '", "') + '"\n' for line in COMMAS.splitlines()),
    "padded": "sep=,\n" + "".join(f",{line},,\n" for line in COMMAS.splitlines()),
    "reordered": "object|subject|predicate\n" + "".join(f"{t}|{h}|{r}\n" for h, r, t in EXPECTED),
    "header twice": "drug,relation,disease\n" + COMMAS + "drug,relation,disease\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_files_as_people_save_them_give_the_same_graph(read, form):
    data = read(FORMS[form])
    assert (triples(data), data.graph.is_sorted, list(data.edges)) == (EXPECTED, True, ["edge_type"])
    assert (data.node_ids, data.relations) == (["#1", "007", "7", "NA", "Zoë"], ["NA", "knows"])


def test_labels_may_hold_marks(read):
    assert triples(read('New York, NY\tis\t"big"@en\n')) == [("New York, NY", "is", '"big"@en')]
    assert triples(read('"New York, NY",is in,"the ""US"""\n')) == [("New York, NY", "is in", 'the "US"')]


def test_labels_that_look_alike_stay_apart_and_are_reported(read):
    data = read("Zoë\tis\tZoe\u0308\nZOË\tis\tBob\n")
    assert len(data.node_ids) == 4 and data.assumptions[-1].startswith("2 of the labels differ")


def test_options_overrule_what_is_detected(read):
    assert triples(read("a b c\nd e f\n", header=True, order="htr")) == [("d", "f", "e")]
    assert triples(read("h:r:t\n", header=False, separator=":")) == [("h", "r", "t")]
    for options in ({"order": "hh"}, {"separator": "tab"}, {"header": 0}, {"val": 1}):
        with pytest.raises(InputError, match=next(iter(options))):
            read(CLEAN, **options)


def test_split_files_share_ids_and_become_masks(tmp_path):
    lines = CLEAN.splitlines(keepends=True)
    for name, rows in (("train.txt", lines[:3]), ("valid.txt", lines[3:]), ("test.txt", lines[:1])):
        (tmp_path / name).write_text("".join(rows), "utf-8")
    data = read_triples(tmp_path)
    assert triples(data, data.train_mask) == EXPECTED[1:]
    assert (triples(data, data.val_mask), triples(data, data.test_mask)) == (EXPECTED[:1], EXPECTED[-1:])
    assert data.assumptions[-1].startswith("1 of the triples repeat an earlier one")
    data = read_triples(tmp_path / "train.txt", test=tmp_path / "valid.txt")
    assert (triples(data, data.test_mask), data.val_mask.any()) == (EXPECTED[:1], False)
    (tmp_path / "train.csv").touch()
    with pytest.raises(DatasetError, match="2 files named train"):
        read_triples(tmp_path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "holds no triples"),
        (CLEAN + "a\tb\n", r"line 5: found 'a\\tb'; expected head, relation, tail, separated by tabs"),
        ("a\tb\n" + CLEAN, "line 1"),
        (CLEAN + "a\t\tb\n", "line 5"),
        (COMMAS + "a,b,c,d\n", "line 5"),
        (COMMAS + '"a,b,c\n', "line 5"),
        ("a,b,c,d\na,b,c,d\nx y,is in,c,d\n", "line 1: .* separated by commas"),
        ("a,b;c,d;e\n", "',' or ';'; pass separator"),
        (b"PK\3\4\0\0", "not text"),
    ],
)
def test_no_line_is_dropped_in_silence(read, content, message):
    with pytest.raises(DatasetError, match=rf"kg\.txt.*{message}"):
        read(content)
