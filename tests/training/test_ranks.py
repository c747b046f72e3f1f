"""`fit` and the command line in two real processes on loopback. Starting is slow, so tests are long."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time

import pytest
import torch

import gnnkit as gk
from gnnkit import storage
from tests.support import ROOT

from . import rank_worker

pytestmark = [
    pytest.mark.skipif(not torch.distributed.is_available(), reason="this torch is not distributed"),
    pytest.mark.skipif(
        sys.platform != "linux", reason="elsewhere, gloo waits for a lost rank until its timeout"
    ),
    pytest.mark.filterwarnings("ignore:the edges have weights"),  # which only some models take
]
SECONDS = 600
QUIET = {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(ROOT)}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


@contextlib.contextmanager
def ranks(folder, *args):
    """Two processes, each in a folder of its own. No launcher ends one when the other dies."""
    shared, processes = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}, []
    try:
        for rank in "01":
            (folder / rank).mkdir()
            environment = {**os.environ, **QUIET, **shared, "RANK": rank}
            with (folder / f"{rank}.log").open("w") as log:
                command = [sys.executable, *map(str, args)]
                options = {"cwd": folder / rank, "env": environment, "stdout": log, "stderr": log}
                processes.append(subprocess.Popen(command, **options))
        yield processes
    finally:
        for process in processes:
            process.kill()
            process.wait()


def logs(folder):
    return "\n".join(path.read_text() for path in sorted(folder.glob("*.log")))


REFUSALS = {
    "data": "rank 1 has another data set than rank 0",
    "batch size": "another batch size than rank 0 (9 against 8)",
    "rate": "another optimiser",
    "model": "another model",
    "wrapped": "pass model.module",
    "whole graph": "would repeat the same work",
    "sampled part": "parts are run as one whole graph",
    "checkpoint": "is from a run with another optimiser",
}


def test_two_ranks_train_as_one_process(tmp_path):
    rank_worker.write_files(tmp_path)
    with ranks(tmp_path, "-m", rank_worker.__name__, tmp_path) as processes:
        alone = {name: rank_worker.run_case(name, tmp_path) for name in rank_worker.CASES}
        assert [process.wait(SECONDS) for process in processes] == [0, 0], logs(tmp_path)
    first, second = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))

    for name, expected in alone.items():
        own, other = first["cases"][name], second["cases"][name]
        if "parts" in name:
            own["predictions"] = torch.cat([own["predictions"], other.pop("predictions")])
        assert any(gradient.abs().max() > 1e-3 for gradient in expected["gradients"][-1].values()), name
        torch.testing.assert_close({name: own}, {name: expected}, atol=1e-9, rtol=1e-9)
        torch.testing.assert_close({name: other}, {name: {key: own[key] for key in other}}, atol=0, rtol=0)
    assert len(alone["lopsided parts"]["history"]) < 40 and "auc" in alone["graphs gcn"]["scores"]
    assert len({*first["masks"], *second["masks"]}) == 2 * 2 * 4  # ranks, epochs and steps

    for rank, found in enumerate((first, second)):
        for epochs, whole, again in found["resumed"].values():
            assert epochs == ([] if rank else [3, 4])
            torch.testing.assert_close(again, whole, atol=0, rtol=0)
        for name, text in REFUSALS.items():
            assert found["refusals"][name].startswith("Input") and text in found["refusals"][name]
    assert not list((tmp_path / "1").iterdir())
    assert rank_worker.resumed_alone(tmp_path)[:-1] == first["resumed"]["sampled"][1][0]
    assert second["failure"] == "ZeroDivisionError: a mistake in the model"
    assert first["failure"] == "DistError: rank 1 failed with ZeroDivisionError: a mistake in the model"


COMMANDS = """
import os, sys
from gnnkit import cli
os.chdir(os.environ["RANK"])
for line in sys.argv[1:]:
    try:
        cli.main(line.split())
    except SystemExit as stop:
        assert stop.code == 0, line
"""


def test_a_killed_rank_ends_the_job_and_torchrun_resumes_it(tmp_path, capsys, monkeypatch):
    cli = pytest.importorskip("gnnkit.cli")

    def alone(line):
        with pytest.raises(SystemExit, match="0"):
            cli.main(line.split())
        return capsys.readouterr().out

    monkeypatch.chdir(tmp_path)
    alone("store karate --out store")
    alone("partition store --parts 2 --method ranges --out parts")
    train = "train ../store --fanout 3,3 --batch-size 7 --json"
    with ranks(tmp_path, "-m", "gnnkit", *train.split(), "--epochs", 10**6, "--out", "cut") as (
        first,
        second,
    ):
        end = time.monotonic() + SECONDS
        while not (tmp_path / "0" / "cut.checkpoint").exists():
            assert first.poll() is None and time.monotonic() < end, logs(tmp_path)
            time.sleep(0.002)
        second.kill()
        assert first.wait(SECONDS) == 1 and not (tmp_path / "0" / "cut").exists()
    assert (tmp_path / "0.log").read_text().splitlines()[-1].startswith("error: lost contact with another")
    assert (tmp_path / "1.log").read_text() == ""

    train += f" --epochs {len(storage.read('0/cut.checkpoint')[1]['history']) + 3}"
    on_parts = "train ../parts --epochs 5 --dropout 0 --json --out parted"
    lines = [
        train + " --out cut --resume",
        train + " --out whole",
        on_parts,
        "predict ../0/parted ../parts --out p.csv --json",
    ]
    (tmp_path / "commands.py").write_text(COMMANDS)
    launcher = (
        f"-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1 --master-port {free_port()}"
    )
    pipes = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
        "env": {**os.environ, **QUIET},
    }
    with subprocess.Popen([sys.executable, *launcher.split(), "commands.py", *lines], **pipes) as job:
        try:
            out, err = job.communicate(timeout=SECONDS)
        finally:
            job.terminate()  # which torchrun passes on to the ranks
    assert job.returncode == 0 and "from the beginning" not in err, err
    resumed, whole, parted, predicted = map(json.loads, out.splitlines())
    assert resumed["results"] == whole["results"] and predicted["rows"] == 34
    weights = (gk.load(f"0/{name}").model.state_dict() for name in ("cut", "whole"))
    torch.testing.assert_close(*weights, atol=0, rtol=0)
    assert not list((tmp_path / "1").iterdir())

    expected = json.loads(alone("train karate --epochs 5 --dropout 0 --json"))["results"][0]["test_metrics"]
    assert parted["results"][0]["test_metrics"] == pytest.approx(expected, abs=1e-5)
    tables = (tmp_path / "0" / "p.csv").read_text(), alone("predict 0/parted karate")
    cells = [[row.split(",") for row in text.splitlines()[1:]] for text in tables]
    torch.testing.assert_close(*([[int(r[0]), float(r[2])] for r in own] for own in cells), atol=1e-5, rtol=0)
    splits = [[row[-1] for row in own] for own in cells]
    assert splits[0] == splits[1] and set(splits[0]) == {"train", "val", "test"}
