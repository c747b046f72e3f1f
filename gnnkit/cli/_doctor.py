"""`gnnkit doctor`."""

import typer

from gnnkit import _checks

from . import _output
from ._options import AsJson


def doctor(as_json: AsJson = False) -> None:
    """Check the installation and its kernels.

    It shows versions, threads and devices, and compares the values and gradients of each kernel family with
    plain torch on every device. A GPU's cached first-use checks are dropped, so they run again. The exit
    status is 1 if a check fails or a kernel does not build.
    """
    report = _checks.report()
    if as_json:
        _output.print_json(report)
    else:
        versions = {name: version or "not installed" for name, version in report["versions"].items()}
        facts = {**versions, **{key: report[key] for key in ("threads", "backend", "cache")}}
        for name, value in {**facts, **report["devices"]}.items():
            print(f"{name:10}{value}")
        print()
        for check in report["checks"]:
            verdict = f"FAILED: {check['problem']}" if check["problem"] else "ok"
            print(f"{check['device']:10}{check['backend'] or '-':11}{check['family']:14}{verdict}")
    raise typer.Exit(0 if report["ok"] else 1)
