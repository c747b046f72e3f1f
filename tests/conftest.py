import gc
import os
from pathlib import Path

import pytest
import torch

from tests.interpreter import speed_up_interpreter

# Numba and Dynamo make millions of short-lived objects, and each full collection walks all of torch.
gc.set_threshold(200_000, 20, 100)


def pytest_addoption(parser):
    parser.addoption("--backend", action="append", help="run only the back-end tables, on this back end")
    parser.addoption("--device", default="cpu", help="the device of the back-end tables")


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        chosen = metafunc.config.getoption("backend") or ["numba", "reference"]
        metafunc.parametrize("backend", chosen, indirect=True)


def pytest_collection_modifyitems(config, items):
    for item in items:
        if "pyg" in item.fixturenames:  # `make test` may run before PyG is installed
            item.add_marker("parity")
    if config.getoption("backend"):
        config.hook.pytest_deselected(items=[item for item in items if "backend" not in item.fixturenames])
        items[:] = [item for item in items if "backend" in item.fixturenames]


@pytest.fixture(autouse=True)
def _same_start(monkeypatch):
    monkeypatch.delenv("GNNKIT_BACKEND", raising=False)
    torch.manual_seed(0)


@pytest.fixture
def backend(request, monkeypatch, _same_start):
    """Force one back end, and make new tensors on the chosen device."""
    monkeypatch.setenv("GNNKIT_BACKEND", request.param)
    device = request.config.getoption("device")
    if request.param == "triton" and device == "cpu":
        speed_up_interpreter(monkeypatch)
    if device == "cpu":
        yield request.param
    else:
        with torch.device(device):
            yield request.param


@pytest.fixture
def numba_only(monkeypatch, _same_start):
    monkeypatch.setenv("GNNKIT_BACKEND", "numba")


@pytest.fixture
def public_data():
    root = os.environ.get("GNNKIT_DATA")
    if not root or not (Path(root) / "planetoid").is_dir():
        pytest.skip("GNNKIT_DATA does not name a folder with planetoid/ in it")
    return Path(root)


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run a command line in this process and in an empty folder: its status, stdout and stderr."""
    pytest.importorskip("typer")
    from gnnkit import cli

    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as stop:
            cli.main(line.split())
        return stop.value.code, *capsys.readouterr()

    return run
