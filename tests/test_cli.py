import csv
import json
import re
import subprocess
import sys
import time

import pytest
import torch

import gnnkit as gk
from tests.support import run_python, succeeds

typer, cli = pytest.importorskip("typer"), pytest.importorskip("gnnkit.cli")


def test_json_is_all_that_stdout_holds():
    result = run_python(
        "-m", "gnnkit", "train", "karate", "--model", "sage", "--runs", 2, "--seed", 5, "--json"
    )
    report = json.loads(result.stdout)
    assert (report["metric"], report["runs"], report["model"]) == ("accuracy", 2, "sage")
    assert [run["seed"] for run in report["results"]] == [5, 6]
    assert report["test"] == sum(run["test"] for run in report["results"]) / 2
    assert "run 2/2" in result.stderr


def test_the_plain_report():
    assert succeeds("-m", "gnnkit", "train", "karate", "--epochs", 5).startswith(
        "gcn on karate: test accuracy"
    )


def test_help_describes_every_option_in_plain_sections(command):
    for name, parsed in typer.main.get_command(cli.app).commands.items():
        status, out, _ = command(f"{name} --help")
        assert status == 0 and "\nOutput:\n" in out and not re.search(r"<\w|<=|None", out), out
        for flag in (flag for flag in parsed.params if flag.param_type_name == "option"):
            assert flag.help and f"\n  {flag.opts[0]}" in out
        if name in ("store", "partition", "info"):
            assert "add|drop" in out and not re.search(r"molecules|[Rr]elated|recommend|looks", out)
    assert "..." not in command("--help")[1].partition("Commands:")[2]


ODD_IDS = ["007", "7", "NA", "Zoë", "=1+1", "-5", "a;@b"]


def write_tables(name, ids):
    """Two rings of nodes. A noisy column hints at a node's ring, which every fifth node does not state."""
    noise = torch.randn(len(ids), generator=torch.Generator().manual_seed(0)).tolist()
    nodes = [
        (id, n % 2 + noise[n], ["+a", "b"][n % 2] * bool(n % 5), 100 * (n % 2) + noise[n])
        for n, id in enumerate(ids)
    ]
    edges = [(id, ids[(n + step) % len(ids)]) for n, id in enumerate(ids) for step in (2, 4, 6, 8, 10)]
    for kind, rows in (
        ("nodes", [("id", "hint", "ring", "size"), *nodes]),
        ("edges", [("source", "target"), *edges]),
    ):
        with open(f"{name}_{kind}.csv", "w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    return f"--edges {name}_edges.csv --nodes {name}_nodes.csv"


def read(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_from_tables_to_predictions_for_new_nodes(command, tmp_path):
    ids = [*ODD_IDS, *(f"n{n}" for n in range(193))]
    old, new = write_tables("old", ids), write_tables("new", [*ids, "p", "q"])
    status, out, err = command(
        f"train {old} --target ring --ignore size --epochs 40 --out m.safetensors --json"
    )
    report = json.loads(out)
    assert status == 0 and report["test"] > max(0.85, report["baseline"]["test"])
    assert "--directed" in err and not (tmp_path / "m.safetensors.checkpoint").exists()
    assert json.loads(command(f"predict m.safetensors {new} --out p.csv --json")[1])["rows"] == 202
    rows = read("p.csv")
    assert list(rows[0]) == ["id", "prediction", "probability_+a", "probability_b", "split"]
    assert [row["id"] for row in rows[:7]] == ["007", "7", "NA", "Zoë", "'=1+1", "-5", "a;'@b"]
    assert sum(row["prediction"] == ["'+a", "b"][n % 2] for n, row in enumerate(rows)) > 180
    assert float(rows[-1]["probability_+a"]) + float(rows[-1]["probability_b"]) == pytest.approx(1)


def test_regression_on_tables(command):
    tables = write_tables("a", [f"n{n}" for n in range(100)])
    out = command(f"train {tables} --target size --epochs 40 --out m.safetensors")[1]
    assert "test rmse" in out and "baseline without the graph (mlp)" in out
    lines = command(f"predict m.safetensors {tables}")[1].splitlines()
    assert lines[0] == "id,prediction,split" and float(lines[2].split(",")[1]) > 70 > 30 > float(
        lines[1].split(",")[1]
    )


def test_graph_and_link_tasks(command):
    assert json.loads(command("train karate --model gae --epochs 3 --json")[1])["metric"] == "auc"
    assert command("train motifs --epochs 2 --layers 2 --out m.safetensors")[0] == 0
    assert command("predict m.safetensors motifs --out p.csv")[0] == 0
    assert len(read("p.csv")) == json.loads(command("info motifs --json")[1])["graphs"]


def test_a_link_model_with_no_ids_points_to_a_recommender(command):
    assert command("train karate --model gae --epochs 1 --out m")[0] == 0
    assert "or train a recommender with" in command("predict m karate --out p.csv")[2]


def test_a_store_of_tables_trains_and_predicts_as_they_do(command, monkeypatch):
    monkeypatch.setattr("gnnkit.jobs._predictions._CHUNK_CELLS", 30)
    tables = write_tables("a", [*ODD_IDS, *(f"n{n}" for n in range(93))])
    assert json.loads(command(f"store {tables} --target ring --out s --json")[1])["nodes"] == 100
    options = "--fanout 4,-1 --batch-size 16 --epochs 5 --json --out m"
    direct, stored = (
        json.loads(command(f"train {data} {options}")[1]) for data in (f"{tables} --target ring", "s")
    )
    assert stored["results"] == direct["results"] and stored["test"] > 0.85 and "baseline" in direct
    assert gk.load("m").fanout == [4, -1]
    assert command("predict m s --out p.csv")[0] == command(f"predict m {tables} --out q.csv")[0] == 0
    assert read("p.csv") == read("q.csv") and len(read("p.csv")) == 100
    facts, expected = (
        json.loads(command(f"info {data} --json")[1]) for data in ("s", f"{tables} --target ring")
    )
    assert facts.items() <= expected.items() and {"in_degree", "split", "class_sizes"} <= facts.keys()
    assert "was trained on tables" in command("predict m karate")[2]


def test_saved_graphs_stores_and_partitions_are_known_by_their_content(command):
    karate = gk.datasets.load("karate")
    gk.save(karate, "saved")
    gk.save(karate.graph, "bare")
    gk.loaders.GraphStore.create("unsplit", karate)
    assert (
        command("store karate --out s")[0] == command("partition s --parts 2 --method ranges --out p")[0] == 0
    )
    assert command("train saved --epochs 2")[1].startswith("sage on saved")
    assert command("train s --fanout 3,3 --epochs 2 --out m")[1].startswith("gcn on s")
    facts = json.loads(command("info p --json")[1])
    assert facts["part_0"]["edges"] + facts["part_1"]["edges"] == facts["edges"] == 156
    for line, message in [
        ("train --edges saved --target y", "give it without --edges"),
        ("predict m --edges s", "give it without --edges"),
        ("train s", "--fanout 15,10"),
        ("train s --fanout 3,3 --out s", "also uses"),
        ("train s --fanout 3,3 --model gae", "graph in memory"),
        ("train unsplit --fanout 3,3", "no node field train_mask"),
        ("train bare", "no features"),
        ("train m", "holds a Fitted"),
        ("train p", "2 parts, but 1 process"),
        ("predict m block-model", "trained on karate"),
    ]:
        status, out, err = command(line)
        assert (status, out, len(err.splitlines())) == (1, "", 1) and message in err, err


def test_info_and_datasets(command):
    facts = json.loads(command("info karate --json")[1])
    assert [facts[key] for key in ("nodes", "edges", "linked_pairs", "undirected", "components")] == [
        34,
        156,
        78,
        True,
        1,
    ]
    write_tables("a", list("abcdefghijklmnopqrstuvwx"))
    assert re.search(r"^components +2$", command("info a_edges.csv")[1], re.MULTILINE)
    assert "cora" in [row["name"] for row in json.loads(command("datasets --json")[1])["datasets"]]
    assert "karate" in command("datasets")[1] and "predict" in command("")[1]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train kora", "no data set 'kora'"),
        ("train karate --runs 0", "--runs"),
        ("train karate --model resnet", "'--model': 'resnet' is not"),
        ("train TABLES --task links", "one of classification, regression, link"),
        ("train TABLES", "or pass --task link to recommend"),
        ("train TABLES --target ring --ignore x Salary", "'Salary' was read as a data set's name"),
        ("train --tables . --labels a_nodes.csv Salary", "repeat the option"),
        ("train --tables . --labels a_nodes.csv --ignore x", 'under "ignore" in --schema'),
        ("train a_nodes.csv --target ring", "pass --edges or --molecules"),
        ("train karate --device tpu", "no device"),
        ("train karate --target y", "--target is for your own tables"),
        ("train karate --resume", "--resume needs"),
        ("train karate --out no/m", "folder that exists"),
        ("train motifs --model sgc", "whole graphs"),
        ("train karate --model sgc --hidden 8", "neither --hidden"),
        ("train", "--edges"),
        ("train TABLES", "--target"),
        ("train TABLES --target colour", "colour"),
        ("train TABLES --target ring --out a_nodes.csv", "also uses"),
        ("train --edges gone.csv --target y", "gone.csv"),
        ("predict a_nodes.csv TABLES --out p.csv", "a_nodes.csv"),
        ("info gone.csv", "gone.csv"),
        ("train karate --fanout 15;10", "such as 15,10"),
        ("train karate --fanout 5,-2", "--fanout"),
        ("train karate --fanout 5,5 --layers 3", "a number for each layer"),
        ("train karate --batch-size 8", "add --fanout"),
        ("train motifs --fanout 5,5", "are not sampled"),
        ("train a_edges.csv", "for a table, pass --edges"),
        ("train gone.store", "no file or folder gone.store"),
        ("train .", "folder with no partition.safetensors"),
        ("store motifs --out s", "set of graphs"),
        ("store TABLES --out a_edges.csv", "also uses"),
        ("partition karate --parts 35 --out p", "the 34 nodes"),
        ("partition karate --parts 2 --out a_edges.csv", "not a folder"),
    ],
)
def test_an_error_is_one_line_and_a_status(command, line, message):
    tables = write_tables("a", [f"n{n}" for n in range(30)])
    status, out, err = command(line.replace("TABLES", tables) + " --json")
    assert status in (1, 2) and out == "" and message in err and len(err.splitlines()) == 1


@pytest.mark.parametrize(("model", "fits"), [("gcn", 2), ("sgc", 10)])
def test_each_fit_has_a_checkpoint(command, tmp_path, model, fits):
    assert command(f"train karate --model {model} --runs 2 --epochs 1 --checkpoint state")[0] == 0
    assert {file.name for file in tmp_path.glob("state*")} == {
        "state",
        *(f"state.{n}" for n in range(1, fits)),
    }


def test_a_killed_run_resumes_to_the_same_model(command, tmp_path):
    line = "train karate --epochs 400 --json --out "
    process = subprocess.Popen(
        [sys.executable, "-m", "gnnkit", *line.split(), "cut"], stderr=subprocess.DEVNULL
    )
    while not (tmp_path / "cut.checkpoint").exists():
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    assert process.wait() != 0 and not (tmp_path / "cut").exists()
    (_, resumed, err), (_, whole, _) = command(line + "cut --resume"), command(line + "whole")
    assert json.loads(resumed)["results"] == json.loads(whole)["results"] and "from the beginning" not in err
    torch.testing.assert_close(
        *(gk.load(name).model.state_dict() for name in ("cut", "whole")), atol=0, rtol=0
    )


@pytest.mark.parametrize(
    ("edges", "nodes", "target", "rows"),
    [
        ("cora/cora.cites", "cora/cora.content", -1, 2708),
        ("twitch_engb/ENGB_edges.csv", "twitch_engb/ENGB_target.csv", "mature", 7126),
    ],
)
def test_public_tables_train_and_predict(public_data, command, edges, nodes, target, rows):
    tables = f"--edges {public_data}/edgelists/{edges} --nodes {public_data}/edgelists/{nodes}"
    report = json.loads(command(f"train {tables} --target {target} --epochs 30 --out m --json")[1])
    assert report["test"] > (report["baseline"]["test"] + 0.05 if rows == 2708 else 0.55)
    assert command(f"predict m {tables} --out p.csv")[0] == 0 and len(read("p.csv")) == rows


def test_doctor_checks_every_family():
    lines = succeeds("-m", "gnnkit", "doctor").splitlines()
    assert {"torch", "numba", "triton", "threads"} <= {line.split()[0] for line in lines if line}
    assert sum(line.split()[:2] == ["cpu", "numba"] and line.endswith("ok") for line in lines) == 12


def test_doctor_fails_on_a_wrong_kernel():
    program = (
        "from gnnkit import cli; from gnnkit.kernels import cpu; real = cpu.gather; "
        + "cpu.gather = lambda i, x, *a: real(i, -x if x.is_floating_point() else x, *a); cli.main()"
    )
    result = run_python("-c", program, "doctor", "--json")
    failed = {check["family"] for check in json.loads(result.stdout)["checks"] if check["problem"]}
    assert (result.returncode, "gather" in failed, "spmm sum" in failed) == (1, True, False)


@pytest.mark.usefixtures("public_data")
def test_gcn_reaches_the_published_accuracy_on_cora():
    assert json.loads(succeeds("-m", "gnnkit", "train", "cora", "--runs", 10, "--json"))["test"] >= 0.81
