"""`make gpu` gets one try on a borrowed machine, so all that can be is rehearsed here."""

import importlib.util
import multiprocessing
import os
import sys
import time

import pytest
import torch

from benchmarks.gpu import __main__ as command
from benchmarks.gpu import running, steps
from benchmarks.gpu.running import Outcome, Step
from tests.support import run_python

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Triton is for Linux")


def program(name, text):
    return Step(name, "builtins:exec", (f"import os, signal, subprocess, time; {text}",))


def test_no_step_can_stop_the_later_ones(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "GRACE", 0.5)
    deaf = "signal.signal(signal.SIGINT, signal.SIG_IGN)"
    chosen = [
        program("hang", f"{deaf}; print(subprocess.Popen(['sleep', '60']).pid); time.sleep(60)"),
        program("slow failure", "print('FAILED one'); time.sleep(60)"),
        program("crash", "print('so far'); os.kill(os.getpid(), signal.SIGSEGV)"),
        program("error", "1 / 0"),
        program("fine", "print('done')"),
    ]
    deadline = time.monotonic() + 15
    outcomes = running.run(multiprocessing.get_context("spawn"), chosen, 2, deadline, tmp_path)
    found = {outcome.step.name: outcome for outcome in outcomes}
    assert time.monotonic() < deadline
    assert [found[step.name].status for step in chosen] == [
        "out of time",
        "FAILED",
        "CRASHED",
        "FAILED",
        "passed",
    ]
    assert "so far" in found["crash"].output and "ZeroDivisionError" in found["error"].output
    assert "most recent call first" in found["hang"].output
    state = f"/proc/{found['hang'].output.split()[0]}/cmdline"
    assert not os.path.exists(state) or not open(state).read()  # noqa: SIM115


def test_no_step_starts_after_the_deadline(tmp_path):
    (outcome,) = running.run(None, [program("late", "pass")], 1, time.monotonic(), tmp_path)
    assert outcome.status == "out of time"


@pytest.mark.parametrize(
    ("missing", "status", "count"),
    [((), 0, 20), (("pytest", "torch_geometric", "platformdirs"), 2, 5)],
)
def test_it_does_what_it_can_and_says_what_is_missing(tmp_path, monkeypatch, missing, status, count):
    ran = []

    def run(context, chosen, *_):
        for step in chosen:
            assert all(f"## {name}: passed" in (tmp_path / "report.md").read_text() for name in ran)
            ran.append(step.name)
            yield Outcome(step, running.PASSED, 0, "")

    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(running, "run", run)
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name not in missing)
    assert (command.main(["--out", str(tmp_path)]), len(ran)) == (status, count)
    assert ran[1] == "kernel families" and "reductions" in ran
    assert all(f"- {name} is not installed" in (tmp_path / "report.md").read_text() for name in missing)
    assert ("GNNKIT_CACHE" in os.environ) == bool(missing)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_without_a_gpu_it_says_so_and_stops(tmp_path):
    result = run_python("-m", "benchmarks.gpu", "--out", tmp_path)
    assert (
        result.returncode == 1 and "torch sees no GPU" in result.stdout and "reductions" not in result.stdout
    )


@pytest.mark.parity
def test_the_rehearsal_runs_every_step_and_contender(tmp_path):
    for name in ("triton", "torch_geometric"):
        if not importlib.util.find_spec(name):
            pytest.skip(f"needs {name}")
    result = run_python(
        "-m", "benchmarks.gpu", "--rehearse", "--out", tmp_path, "--seconds", 3000, timeout=3100
    )
    report = (tmp_path / "report.md").read_text()
    assert result.returncode == 0, report + result.stderr
    assert all(f"| {step.name} | passed |" in report for step in [*steps.TESTS, *steps.TIMINGS])
    peers = [line.split(" | ")[2] for line in report.splitlines() if line.count(" | ") == 4]
    counts = {"cuSPARSE": 3, "`index_add_`": 9, "`scatter_reduce_`": 6, "PyG": 6, "PyG, compiled": 6}
    counts |= {"torch": 1, "torch, compiled": 1}
    assert {peer: peers.count(peer) for peer in counts} == counts
    assert sum(peer.startswith("copy at") for peer in peers) == 18
