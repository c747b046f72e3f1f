"""The code for Windows and macOS, run against stand-ins for the calls in which those systems differ."""

import ctypes
import errno
import gc
import importlib
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import gnnkit as gk
from gnnkit import FileError, InputError
from gnnkit.base import limits, replace
from gnnkit.loaders import GraphStore
from gnnkit.storage import read, write
from gnnkit.storage.store import io
from tests import arm


def pretend(monkeypatch, module, system):
    monkeypatch.setattr(module, "sys", SimpleNamespace(platform=system))


def graph_of(nodes):
    return gk.Data(gk.Graph([[0], [1]], nodes), {"x": torch.arange(nodes)})


@pytest.fixture
def windows_files(monkeypatch):
    """A file that this process has open can be neither renamed nor replaced."""
    if sys.platform == "win32":
        return
    if sys.platform != "linux":
        pytest.skip("reads /proc")
    rename = Path.replace

    def refuse_if_open(source, target):
        if {str(source), str(target)} & {os.path.realpath(own) for own in Path("/proc/self/fd").iterdir()}:
            raise PermissionError(errno.EACCES, "Access is denied")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", refuse_if_open)
    for module in (replace, io):
        pretend(monkeypatch, module, "win32")


@pytest.mark.usefixtures("windows_files")
def test_a_writer_waits_for_a_reader_and_is_not_swept_meanwhile(tmp_path, monkeypatch):
    def close_and_sweep(_):
        reader.close()
        replace._sweep(tmp_path)

    (path := tmp_path / "file").write_bytes(b"old")
    monkeypatch.setattr(replace, "time", SimpleNamespace(time=time.time, sleep=close_and_sweep))
    with path.open("rb") as reader, replace.replacing(path) as file:
        monkeypatch.setattr(replace, "_STALE_SECONDS", 600)
        file.write(b"new")
        file.flush()
        os.utime(file.name, (1, 1))  # as after a long wait for the disk
    assert path.read_bytes() == b"new" and os.listdir(tmp_path) == ["file"]


@pytest.mark.usefixtures("windows_files")
def test_an_open_store_is_not_replaced_and_a_forgotten_one_is(tmp_path, monkeypatch):
    monkeypatch.setattr(replace, "_PAUSES", replace._PAUSES[:5])
    cycle = [GraphStore.create(path := tmp_path / "store", graph_of(2))]
    cycle.append(cycle)
    with pytest.raises(FileError, match=r"cannot write .*store: it is open .* close it"):
        GraphStore.create(path, graph_of(3))
    assert cycle[0].x.tolist() == [0, 1] and os.listdir(tmp_path) == ["store"]
    gc.disable()
    try:
        del cycle
        assert GraphStore.create(path, graph_of(3)).x.tolist() == [0, 1, 2]
    finally:
        gc.enable()


def test_threads_read_their_own_bytes_without_pread(tmp_path, monkeypatch):
    def seek_slowly(*args):
        os.lseek(*args)
        time.sleep(0.001)

    (tmp_path / "file").write_bytes(bytes(range(40)))
    pretend(monkeypatch, io, "win32")
    monkeypatch.setattr(io, "os", SimpleNamespace(lseek=seek_slowly, read=os.read, SEEK_SET=os.SEEK_SET))
    with (tmp_path / "file").open("rb") as file, ThreadPoolExecutor(4) as pool:
        found = b"".join(pool.map(lambda offset: io.read_at(file.fileno(), offset, 1), range(40)))
    assert found == bytes(range(40))


def test_a_store_too_large_for_the_page_file_says_so(tmp_path, monkeypatch):
    def refuse(*_):
        error = OSError(errno.EINVAL, "The paging file is too small for this operation to complete")
        error.winerror = 1455
        raise error

    monkeypatch.setattr("gnnkit.storage.store.reader.map_privately", refuse)
    with pytest.raises(FileError, match="enlarge the page file"):
        GraphStore.create(tmp_path / "store", graph_of(2))


def test_sizes_are_checked_against_the_memory_that_windows_reports(monkeypatch):
    def report(status):
        assert status[0] == ctypes.sizeof(status) == 64
        status[1] = 8 << 30
        return 1

    pretend(monkeypatch, limits, "win32")
    libraries = SimpleNamespace(kernel32=SimpleNamespace(GlobalMemoryStatusEx=report))
    monkeypatch.setattr(ctypes, "windll", libraries, raising=False)
    limits.check_room("index", torch.tensor([0]), 1 << 30, 8)
    with pytest.raises(InputError, match="more than the memory"):
        limits.check_room("index", torch.tensor([0]), 1 << 30, 9)


@pytest.mark.parametrize("is_supported", [True, False])
def test_macos_is_asked_to_empty_the_drives_cache(tmp_path, monkeypatch, is_supported):
    fcntl, asked = pytest.importorskip("fcntl"), []

    def control(descriptor, command):
        asked.append((command, (tmp_path / "file").exists()))
        if not is_supported:
            raise OSError(errno.ENOTSUP, "Operation not supported")

    pretend(monkeypatch, replace, "darwin")
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", control)
    write(tmp_path / "file", "test", 1)
    assert asked == [(51, False), (51, True)] and read(tmp_path / "file")[1] == 1


def test_the_tests_that_are_chosen_for_arm_exist():
    for file, names in arm.CHOSEN.items():
        module = importlib.import_module("tests." + file.removesuffix(".py").replace("/", "."))
        assert [name for name in names if not hasattr(module, name.partition("[")[0])] == []


def test_without_qemu_the_arm_tests_say_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SystemExit, match="apt-get install qemu-user-static"):
        arm.main([])
