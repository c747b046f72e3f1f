"""What the command line trains on, reports and writes when it is told nothing more."""

import json
from pathlib import Path

import numpy as np
import pytest

import gnnkit as gk

pd = pytest.importorskip("pandas")
pytest.importorskip("pyarrow")

TABLES = "--edges edges.csv --nodes nodes.csv"


def write(y, hint=0.0, edges=None, **columns):
    """Nodes with one feature, which is noise plus `hint` times the label, and by default random edges."""
    draw, ids = np.random.default_rng(1), np.arange(len(y))
    edges = edges or {"source": ids, "target": draw.permutation(ids)}
    nodes = {"id": ids, "x": draw.normal(size=len(y)) + hint * y, "y": y, **columns}
    for name, table in (("edges", edges), ("nodes", nodes)):
        pd.DataFrame(table).to_csv(f"{name}.csv", index=False)


@pytest.fixture
def report(command):
    def run(line):
        status, out, err = command(f"{line} --json")
        assert status == 0, err
        return json.loads(out)

    return run


def test_rare_classes_are_trained_for_and_shown(command, report):
    write((np.arange(3000) % 33 == 0) * 1, hint=1.5)
    found = report(f"train {TABLES} --target y --epochs 40")
    assert (found["metric"], found["constant"]["test"]) == ("balanced_accuracy", 0.5)
    rare, usual = found["classes"]["1"], found["classes"]["0"]
    assert found["test"] == pytest.approx((rare["found"] / rare["rows"] + usual["found"] / usual["rows"]) / 2)
    assert rare["found"] > rare["rows"] / 2 and found["test"] > 0.65
    lines = command(f"train {TABLES} --target y --epochs 2 --metric accuracy")[1].splitlines()
    assert lines[1] == "baseline of the best constant answer: test accuracy 97.0%"


def test_a_test_split_without_the_rare_class_gives_no_score(command):
    write((np.arange(500) < 2) * 1)
    lines = command(f"train {TABLES} --target y --epochs 2")[1].splitlines()
    assert "test balanced accuracy undefined" in lines[0] and "has no row of '1'" in lines[-1]


@pytest.mark.parametrize("data", ["karate", "motifs", "karate --model gae", f"{TABLES} --target x"])
def test_no_score_stands_alone(command, data):
    write(np.arange(50) % 2)
    assert "\nbaseline of the best constant answer: test " in command(f"train {data} --epochs 2")[1]


@pytest.mark.parametrize("column", ["weight", "relation"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_the_default_model_reads_weights_and_relations(report, column, is_stored):
    """Each node has a neighbour of either kind, and its label is the kind of the one on the marked edge."""
    ids, draw = np.arange(400), np.random.default_rng(0)
    y, neighbours = draw.integers(2, size=400), 2 * draw.integers(200, size=400)
    marks = [10, 1] if column == "weight" else ["pays", "knows"]
    edges = {"source": np.r_[neighbours + y, neighbours + 1 - y], "target": np.r_[ids, ids]}
    write(y, edges={**edges, column: np.repeat(marks, 400)}, kind=ids % 2)
    data = f"{TABLES} --target y --directed"
    if is_stored:
        data = report(f"store {data} --out s") and "s --fanout 2,2 --batch-size 64"
    assert report(f"train {data} --epochs 30")["test"] > 0.9
    blind = report(f"train {data} --epochs 30 --model sage")
    assert blind["test"] < 0.7 and "sage does not use" in blind["assumptions"][-1]


def test_negative_weights(command, report):
    ids = np.arange(50)
    write(ids % 2, edges={"source": ids, "target": ids // 2, "weight": ids - 20.5})
    assert report(f"train {TABLES} --target y --epochs 2")["model"] == "rgcn"
    assert "a negative degree" in command(f"train {TABLES} --target y --model gcn")[2]


def test_repeated_files_are_joined_and_other_repeats_are_errors(command, report):
    Path("jan.csv").write_text("source,target\na,b\n")
    Path("feb.csv").write_text("source,target\nb,c\n")
    assert report("info --edges jan.csv --edges feb.csv --directed")["edges"] == 2
    write(np.arange(50) % 2)
    for flags in ("--target x --target y", "--target y --epochs 1 --epochs 2", "--directed --undirected"):
        status, _, err = command(f"train {TABLES} {flags}")
        assert status == 2 and "is given 2 times" in err


def test_only_a_file_of_the_kind_being_written_is_replaced(command):
    write(np.arange(50) % 2)
    train, predict = f"train {TABLES} --target y --epochs 1", f"predict m {TABLES}"
    Path("notes.csv").write_text("id,prediction,my note\n1,a,call back\n")
    gk.save(gk.datasets.load("karate"), "graph")
    for line in [
        f"{train} --out m",
        f"{train} --out other",
        f"{predict} --out p",
        f"store {TABLES} --out s",
    ] * 2:
        assert command(line)[0] == 0
    files = {name: Path(name).read_bytes() for name in ("notes.csv", "graph", "other", "p", "s")}
    for line, own in [
        (f"{train} --out", "other"),
        (f"{train} --checkpoint", None),
        (f"{predict} --out", "p"),
        (f"store {TABLES} --out", "s"),
    ]:
        for name in files.keys() - {own}:
            assert command(f"{line} {name}")[0] == 1 and Path(name).read_bytes() == files[name], (line, name)


def test_predictions_say_which_rows_were_trained_on(report):
    parts = np.array(["train", "train", "val", "test", ""] * 10)
    write(np.arange(50) % 2, split=parts)
    report(f"train {TABLES} --target y --epochs 1 --out m")
    later = pd.read_csv("nodes.csv").drop(columns=["y", "split"])
    pd.concat([pd.DataFrame({"id": [99], "x": [0.5]}), later[::-1]]).to_csv("nodes.csv", index=False)
    found = report(f"predict m {TABLES} --out p.csv")
    assert found["splits"] == {"train": 20, "val": 10, "test": 10, "none": 11}
    assert pd.read_csv("p.csv").split.tolist() == ["none", *(part or "none" for part in parts[::-1])]


def test_escaped_ids_are_counted_and_parquet_has_them_exactly(report):
    ids = ["@ann", "=bob", "007", *(f"n{n}" for n in range(47))]
    write(np.arange(50) % 2, edges={"source": ids, "target": ids[1:] + ids[:1]}, id=ids)
    report(f"train {TABLES} --target y --epochs 1 --out m")
    found = report(f"predict m {TABLES} --out p.csv")
    assert found["escaped"] == 2 and "a .parquet file holds them exactly" in found["assumptions"][-1]
    assert report(f"predict m {TABLES} --out p.parquet")["escaped"] == 0
    text, exact = pd.read_csv("p.csv"), pd.read_parquet("p.parquet")
    assert text.id[:3].tolist() == ["'@ann", "'=bob", "007"] and exact.id.tolist() == ids
    assert exact.probability_1.tolist() == pytest.approx(text.probability_1.tolist())


@pytest.mark.parametrize("side", ["user_id", "item_id"])
def test_one_side_of_a_bipartite_table_is_trained_and_predicted(command, report, side):
    """A node's label says whether it has one neighbour, of its own, or three that are shared."""
    ids, other = np.arange(1, 101), "item_id" if side == "user_id" else "user_id"
    rows = [(n, m) for n in ids for m in ([n + 10] if n % 2 else [1, 2, 3])]
    pd.DataFrame(rows, columns=[side, other])[["user_id", "item_id"]].to_csv("edges.csv", index=False)
    pd.DataFrame({side: ids, "x": np.sin(ids**2), "y": ids % 2}).to_csv("nodes.csv", index=False)
    assert report(f"info {TABLES}")["nodes"] == [100, 53][:: 1 if side == "user_id" else -1]
    found = report(f"train {TABLES} --target y --epochs 30 --out m")
    assert found["test"] == 1 > found["baseline"]["test"]
    report(f"predict m {TABLES} --out p.csv")
    assert pd.read_csv("p.csv")[["id", "prediction"]].values.tolist() == [[n, n % 2] for n in ids]
    assert "--no-bipartite" in command(f"store {TABLES} --target y --out s")[2]
