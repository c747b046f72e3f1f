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
    ("args", "message"),
    [
        (["kora"], "no data set 'kora'"),
        (["karate", "--runs", 0], "--runs"),
        (["karate", "--device", "tpu"], "no device"),
    ],
)
def test_errors_have_no_traceback(args, message):
    result = run_python("-m", "gnnkit", "train", *args, "--json", NO_COLOR=1, TERM="dumb")
    assert (result.returncode != 0, result.stdout) == (True, "")
    assert message in result.stderr
    assert "Traceback" not in result.stderr


def test_doctor_checks_every_family():
    lines = succeeds("-m", "gnnkit", "doctor").splitlines()
    assert {"torch", "numba", "triton", "threads"} <= {line.split()[0] for line in lines if line}
    assert sum(line.split()[:2] == ["cpu", "numba"] and line.endswith("ok") for line in lines) == 11


def test_doctor_fails_on_a_wrong_kernel():
    program = (
        "from gnnkit import cli; from gnnkit.ops.kernels import cpu; real = cpu.spmm; "
        + "cpu.spmm = lambda *a: (-real(*a)[0], real(*a)[1]); cli.main()"
    )
    result = run_python("-c", program, "doctor", "--json")
    failed = {check["family"] for check in json.loads(result.stdout)["checks"] if check["problem"]}
    assert (result.returncode, "spmm sum" in failed, "gather" in failed) == (1, True, False)


@pytest.mark.usefixtures("public_data")
def test_gcn_reaches_the_published_accuracy_on_cora():
    assert json.loads(succeeds("-m", "gnnkit", "train", "cora", "--runs", 10, "--json"))["test"] >= 0.81
