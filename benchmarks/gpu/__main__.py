"""Test gnnkit on this machine's GPU, then time it, and write a report. It installs nothing."""

import argparse
import importlib.util
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

from . import running, steps
from .running import CRASHED, FAILED, PASSED, SKIPPED, Outcome

# The modules that a step may want, and what is lost without each.
WANTED = {
    "torch": "nothing can run",
    "numpy": "nothing can run",
    "triton": "there are no kernels to test",
    "pytest": "only the kernel families are tested",
    "numba": "whole jobs are not compared with the CPU's",
    "torch_geometric": "nothing is timed against PyG",
    "platformdirs": "gnnkit's cache is kept beside the report",
    **dict.fromkeys(
        "hypothesis networkx pandas pooch rich safetensors scipy sklearn typer".split(),
        "any test that imports it is skipped or fails",
    ),
}
TEST_SHARE = 0.55  # of the time
SHOWN_LINES = 60  # of a test step's output; its log has the rest


class Report:
    """Every line is on disk and on the screen at once, in case the machine is taken away."""

    def __init__(self, path):
        self.path, self.outcomes = path, []
        path.write_text("")

    def write(self, text):
        with self.path.open("a", encoding="utf-8") as file:
            print(text, file=file)
        print(text, flush=True)

    def add(self, outcome):
        self.outcomes.append(outcome)
        step, status, seconds, output = outcome
        lines = output.strip().splitlines()
        if step in steps.DRY_RUNS:  # its times are those of a shared card
            lines = [line for line in lines if not line.startswith(("|", "#"))]
        if step not in steps.TIMINGS and len(lines) > SHOWN_LINES:
            failures = [line for line in lines[:-SHOWN_LINES] if line.startswith(FAILED)]
            lines = [*failures, "...", *lines[-SHOWN_LINES:]]
        text = "\n".join(lines).strip()
        self.write(f"\n## {step.name}: {status}, {seconds:.0f} s\n")
        self.write(text if step in steps.TIMINGS or not text else f"```\n{text}\n```")

    def finish(self):
        """The exit status: 1 if a step failed, or else 2 if one was skipped or ran out of time."""
        self.write("\n## Summary\n\n| Step | Result | Seconds |\n|---|---|--:|")
        for step, status, seconds, _ in self.outcomes:
            self.write(f"| {step.name} | {status} | {seconds:.0f} |")
        print(f"\nThe report is {self.path}, and each step's whole output is beside it.")
        statuses = {outcome.status for outcome in self.outcomes}
        return 1 if statuses & {FAILED, CRASHED} else 0 if statuses == {PASSED} else 2


def processes(is_rehearsal):
    """CUDA does not survive a fork. A rehearsal has none, and saves most of its time by importing once."""
    if not is_rehearsal:
        return multiprocessing.get_context("spawn")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch._dynamo", "torch_geometric", "gnnkit.kernels.cuda", "pytest"])
    return context


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("build/gpu"), help="the folder for the report")
    parser.add_argument("--seconds", type=float, default=470, help="the time for everything")
    parser.add_argument("--only", choices=["tests", "timings"])
    parser.add_argument(
        "--rehearse", action="store_true", help="at toy sizes in Triton's interpreter, with no GPU"
    )
    options, start = parser.parse_args(arguments), time.monotonic()
    options.out.mkdir(parents=True, exist_ok=True)
    report, end = Report(options.out / "report.md"), start + options.seconds
    missing = [name for name in WANTED if not importlib.util.find_spec(name)]
    report.write(f"# gnnkit on a GPU\n\nThe Python is {sys.executable}.\n")
    for name in missing:
        report.write(f"- {name} is not installed, so {WANTED[name]}.")
    if "platformdirs" in missing:
        os.environ.setdefault("GNNKIT_CACHE", str(options.out.resolve() / "cache"))
    os.environ.update(TRITON_INTERPRET=str(int(options.rehearse)), OMP_NUM_THREADS="1")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "2")  # the steps already fill the cores
    context = processes(options.rehearse)

    def run(chosen, workers, deadline):
        for step in chosen:
            if lacking := [name for name in step.needs if name in missing]:
                report.add(Outcome(step, SKIPPED, 0, f"It needs {' and '.join(lacking)}."))
        possible = [step for step in chosen if set(step.needs).isdisjoint(missing)]
        for outcome in running.run(context, possible, workers, deadline, options.out):
            report.add(outcome)

    run([steps.MACHINE], 1, start + options.seconds / 4)
    if report.outcomes[0].status == PASSED:
        workers = 1 if options.rehearse else min(16, max(2, os.cpu_count() or 1))
        if options.only == "tests":
            run(steps.TESTS, workers, end)
        elif options.only is None:  # a dry run is the same call as its timing, which a rehearsal makes once
            run(
                steps.TESTS + steps.DRY_RUNS * (not options.rehearse),
                workers,
                start + TEST_SHARE * options.seconds,
            )
        if options.only != "tests":
            run(steps.TIMINGS, 1, end)
    return report.finish()


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the running steps are ended too
    sys.exit(main())
