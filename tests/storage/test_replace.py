import errno
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from gnnkit import FileError
from gnnkit.base import write_atomically
from gnnkit.storage import read, write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork, links and pipes")

# One import of torch serves every round: each forks a writer, and kills it when told to.
WRITERS = """
import itertools, os, signal, sys, numpy
from gnnkit.storage import write
write(sys.argv[1], "test", [0, numpy.zeros(500_000)])
while sys.stdin.readline():
    parent = os.getpid()
    if not (child := os.fork()):
        for step in itertools.takewhile(lambda _: os.getppid() == parent, itertools.count()):
            write(sys.argv[1], "test", [step, numpy.full(500_000, step)])
        os._exit(1)
    sys.stdin.readline()
    os.kill(child, signal.SIGKILL)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""


def test_a_kill_leaves_a_whole_file_and_leftovers_do_not_pile_up(tmp_path):
    path, interrupted, rounds = tmp_path / "run.safetensors", 0, 0
    command = [sys.executable, "-c", WRITERS, str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        deadline = time.monotonic() + 120
        while interrupted < 4 or rounds < 12:
            old = set(tmp_path.glob(".*"))
            print(file=process.stdin, flush=True)
            while not (path.exists() and set(tmp_path.glob(".*")) - old):
                assert time.monotonic() < deadline and process.poll() is None
                time.sleep(0.0002)
            time.sleep(rounds % 6 * 0.002)
            print(file=process.stdin, flush=True)
            assert process.stdout.readline() == "-9\n"
            step, values = read(path)[1]
            assert values.shape == (500_000,) and (values == step).all()
            leftovers = len(os.listdir(tmp_path)) - 1
            assert leftovers <= 1
            interrupted, rounds = interrupted + leftovers, rounds + 1
    write(tmp_path / "other", "test", 1)
    assert sorted(os.listdir(tmp_path)) == ["other", path.name]


def test_a_sweep_spares_a_live_writer_and_other_files(tmp_path, monkeypatch):
    (tmp_path / ".gnnkit-notes.tmp").touch()
    fsync, seen = os.fsync, []

    def interrupt(descriptor):
        monkeypatch.setattr(os, "fsync", fsync)
        write(tmp_path / "second", "test", 2)
        seen.extend(os.listdir(tmp_path))

    monkeypatch.setattr(os, "fsync", interrupt)
    write(tmp_path / "first", "test", 1)
    assert len(seen) == 3 and "first" not in seen
    assert sorted(os.listdir(tmp_path)) == [".gnnkit-notes.tmp", "first", "second"]


def test_writers_and_readers_at_once(tmp_path):
    def work(number):
        write(tmp_path / "file", "test", torch.full([1000], number))
        return len(read(tmp_path / "file")[1].unique())

    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(work, range(60))) == {1}
    assert os.listdir(tmp_path) == ["file"]


def test_a_full_disk_keeps_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    write(tmp_path / "file", "test", 1)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(FileError, match=r"cannot write .*file: No space"):
        write(tmp_path / "file", "test", 2)
    assert read(tmp_path / "file")[1] == 1 and os.listdir(tmp_path) == ["file"]


def test_folders_are_made_and_links_and_permissions_stay(tmp_path):
    target, link = tmp_path / "new" / ("n" * 255), tmp_path / "latest"
    write(target, "test", 1)
    target.chmod(0o600)
    link.symlink_to(target)
    write(str(link), "test", 2)
    assert link.is_symlink() and read(target)[1] == 2 and target.stat().st_mode & 0o777 == 0o600


def test_folders_and_pipes_are_left_alone(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, message in [(tmp_path, "folder"), (tmp_path / "pipe", "device or pipe")]:
        with pytest.raises(FileError, match=f"is a {message}"):
            write(path, "test", 1)
        with pytest.raises(FileError, match=f"is a {message}"):
            read(path)


def test_a_cache_entry_does_not_wait_for_the_disk(tmp_path, monkeypatch):
    monkeypatch.delattr(os, "fsync")
    write_atomically(tmp_path / "entry", b"code")
    assert os.listdir(tmp_path) == ["entry"] and (tmp_path / "entry").read_bytes() == b"code"


def test_without_locks_only_old_leftovers_are_swept(tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr("fcntl.flock", refuse)
    for digit, age in (("0", 7200), ("1", 60)):
        (leftover := tmp_path / f".gnnkit-{digit * 32}.tmp").touch()
        os.utime(leftover, (time.time() - age,) * 2)
    write(tmp_path / "file", "test", 1)
    assert sorted(os.listdir(tmp_path)) == [leftover.name, "file"]


def test_a_writer_whose_file_is_swept_before_it_is_locked_starts_another(tmp_path, monkeypatch):
    flock = pytest.importorskip("fcntl").flock

    def swept_first(file, how):
        monkeypatch.undo()
        write(tmp_path / "second", "test", 2)
        flock(file, how)

    monkeypatch.setattr("fcntl.flock", swept_first)
    write(tmp_path / "first", "test", 1)
    assert sorted(os.listdir(tmp_path)) == ["first", "second"] and read(tmp_path / "first")[1] == 1
