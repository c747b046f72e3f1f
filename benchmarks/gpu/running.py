"""Run steps in processes of their own against a deadline, so that no crash or hang stops the later ones."""

import contextlib
import faulthandler
import importlib
import math
import os
import signal
import sys
import time
from pathlib import Path
from typing import NamedTuple

GRACE = 5  # seconds in which an interrupted step may say how far it came
PASSED, FAILED, CRASHED, LATE, SKIPPED = "passed", "FAILED", "CRASHED", "out of time", "skipped"


class Step(NamedTuple):
    name: str
    function: str  # "module:name". It gives an exit status, or None
    arguments: tuple = ()
    needs: tuple[str, ...] = ()  # modules without which it cannot run


class Outcome(NamedTuple):
    step: Step
    status: str
    seconds: float
    output: str


def _child(step, log):
    os.setsid()  # so that the compilers that it starts can be ended with it
    signal.signal(signal.SIGINT, signal.default_int_handler)  # which a background job would ignore
    with open(log, "ab") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.stdout = sys.stderr = open(1, "w", buffering=1, encoding="utf-8", closefd=False)  # noqa: SIM115
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)
    module, name = step.function.split(":")
    sys.exit(getattr(importlib.import_module(module), name)(*step.arguments))


class _Running:
    def __init__(self, context, step, log, seconds):
        self.step, self.log, self.start, self.is_late = step, log, time.monotonic(), False
        self.limit = self.start + seconds
        log.write_bytes(b"")
        self.process = context.Process(target=_child, args=(step, log))
        self.process.start()

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.process.pid, number)

    def end(self):
        self.process.kill()
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.join(1)

    def poll(self):
        """Its outcome, once it has one."""
        now = time.monotonic()
        if self.process.is_alive() and now < self.limit:
            if now > self.limit - GRACE and not self.is_late:
                self.is_late = True
                self.signal(signal.SIGUSR1)  # shows where it is, even if it hangs in C
                self.signal(signal.SIGINT)
            return None
        self.is_late |= self.process.is_alive()
        self.end()
        output, code = self.log.read_text("utf-8", "replace"), self.process.exitcode
        if self.is_late:
            has_failed = any(line.startswith(FAILED) for line in output.splitlines())
            status = FAILED if has_failed else LATE
        else:
            status = PASSED if code == 0 else CRASHED if code < 0 else FAILED
        return Outcome(self.step, status, now - self.start, output)


def run(context, steps, workers, deadline, folder: Path):
    """Start the steps in order and yield their outcomes. Each gets its share of the time that is left."""
    waiting, running = list(steps), []
    try:
        while waiting or running:
            while waiting and len(running) < workers:
                seconds = (deadline - time.monotonic()) / math.ceil(len(waiting) / workers)
                step = waiting.pop(0)
                if seconds <= GRACE:
                    yield Outcome(step, LATE, 0, "It was not started.")
                else:
                    log = folder / f"{step.name.replace(' ', '-')}.log"
                    running.append(_Running(context, step, log, seconds))
            time.sleep(0.05)
            for job in running[:]:
                if outcome := job.poll():
                    running.remove(job)
                    yield outcome
    finally:
        for job in running:
            job.end()
