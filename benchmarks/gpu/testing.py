"""Run pytest so that a step which is cut short has still told all that it could."""

import collections
import os

import pytest

from .machine import DEVICE, IS_REHEARSAL


class _Plugin:
    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(self, items):
        """The first case of every test, then the second of every test, and so on."""
        counts, turns = collections.Counter(), {}
        for item in items:
            test = item.nodeid.partition("[")[0]
            turns[item], counts[test] = counts[test], counts[test] + 1
        items.sort(key=turns.get)
        print(f"{len(items)} tests")
        if IS_REHEARSAL:
            for item in items:
                item.add_marker(pytest.mark.skip(reason="`make test-triton` runs it"))
            del items[1:]

    def pytest_runtest_logreport(self, report):
        """Pytest's own account comes at the end, which a crash or a hang never reaches."""
        if report.failed:
            crash = getattr(report.longrepr, "reprcrash", None)
            message = " ".join((crash.message if crash else report.longreprtext).split())
            print(f"\nFAILED {report.nodeid}: {message[:300]}", flush=True)

    pytest_collectreport = pytest_runtest_logreport


def run(paths, is_table):
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # whatever else this machine has installed
    # After a device assertion every test fails, so a few failures end the step.
    options = ["-q", "--tb=short", "--show-capture=no", "--maxfail=8", "--continue-on-collection-errors"]
    options += [
        "-p",
        "no:cacheprovider",
        "--disable-warnings",
        "-m",
        "not parity and not triton_build and not cpp",
    ]
    options += ["--backend", "triton", "--device", DEVICE] * is_table
    return int(pytest.main([*paths, *options], [_Plugin()]))
