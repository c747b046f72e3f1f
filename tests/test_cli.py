import json

import pytest

from tests.support import run_python, succeeds

pytest.importorskip("typer")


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


@pytest.mark.parametrize(
    ("args", "message"), [(["kora"], "no data set 'kora'"), (["karate", "--runs", 0], "--runs")]
)
def test_errors_have_no_traceback(args, message):
    result = run_python("-m", "gnnkit", "train", *args, "--json", NO_COLOR=1, TERM="dumb")
    assert (result.returncode != 0, result.stdout) == (True, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


@pytest.mark.usefixtures("public_data")
def test_gcn_reaches_the_published_accuracy_on_cora():
    assert json.loads(succeeds("-m", "gnnkit", "train", "cora", "--runs", 10, "--json"))["test"] >= 0.81
