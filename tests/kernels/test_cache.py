"""The disk cache of compiled kernels."""

import os
import shutil
import subprocess
import sys

import pytest

from gnnkit.kernels.cpu import compiler
from tests.support import ROOT, succeeds

PROGRAM = """
import sys, torch
from gnnkit import ops
assert ops.gather_coo(torch.tensor([1.0, 2]), torch.tensor([1, 0])).tolist() == [2, 1]
print("compiled" if "numba" in sys.modules else "loaded")
"""
# Kernels of both kinds, written for Numba and generated from a message, and a gradient.
MESSAGE = """
import sys, torch, gnnkit as gk

def check():
    x = torch.tensor([1.0, 2], requires_grad=True)
    out = gk.propagate(torch.tensor([[0, 1], [0, 0]]), lambda s, d, e: s * s * d, src=x, dst=x)
    assert (out.tolist(), torch.autograd.grad(out.sum(), x)[0].tolist()) == ([5, 0], [7, 4])
    return [name for name in ("numba", "gnnkit.kernels.cpu.templates") if name in sys.modules]
"""
COUNT_COMPILERS = MESSAGE + "print(len(check()))"


def start(cache, prelude=""):
    return succeeds("-c", prelude + PROGRAM, GNNKIT_CACHE=cache).strip()


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.usefixtures("numba_only")
def test_eight_processes_reach_a_cold_cache_at_the_same_moment(tmp_path):
    # Forks share the cost of the imports, which would otherwise also spread the processes out in time.
    program = """
import multiprocessing, numba, numba.core.registry
numba.core.registry.cpu_target.target_context.refresh()
context = multiprocessing.get_context("fork")
barrier = context.Barrier(8)
children = [context.Process(target=lambda: (barrier.wait(), check())) for _ in range(8)]
[child.start() for child in children]
print(*[child.join() or child.exitcode for child in children])
"""
    assert succeeds("-c", MESSAGE + program, GNNKIT_CACHE=tmp_path).split() == ["0"] * 8
    assert succeeds("-c", COUNT_COMPILERS, GNNKIT_CACHE=tmp_path).strip() == "0"
    assert {path.suffix for path in tmp_path.rglob("*") if path.is_file()} == {".bin"}


@pytest.mark.usefixtures("numba_only")
def test_damaged_message_kernels_are_replaced(tmp_path):
    assert succeeds("-c", COUNT_COMPILERS, GNNKIT_CACHE=tmp_path).strip() == "2"
    emptied, flipped, swapped = sorted(tmp_path.rglob("program_*.bin"))
    content = bytearray(flipped.read_bytes())
    swapped.write_bytes(content)  # whole, but another kernel's
    content[len(content) // 4] ^= 0xFF
    flipped.write_bytes(content)
    emptied.write_bytes(b"")
    assert [succeeds("-c", COUNT_COMPILERS, GNNKIT_CACHE=tmp_path).strip() for _ in range(2)] == ["1", "0"]


def test_damaged_files_are_replaced(tmp_path):
    start(tmp_path)
    flipped, truncated = sorted(tmp_path.rglob("*.bin"))
    content = bytearray(flipped.read_bytes())
    content[len(content) // 4] ^= 0xFF
    flipped.write_bytes(content)
    truncated.write_bytes(truncated.read_bytes()[:100])
    assert [start(tmp_path), start(tmp_path)] == ["compiled", "loaded"]


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "file").touch()
    assert start(tmp_path / "file" / "cache") == "compiled"


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX permissions")
@pytest.mark.usefixtures("numba_only")
def test_a_read_only_install_with_a_home_that_cannot_be_written(tmp_path):
    # Root may write anywhere, unless it gives up that capability.
    bound = [] if os.geteuid() else ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
    if bound and not (shutil.which("setpriv") and subprocess.run([*bound, "true"]).returncode == 0):
        pytest.skip("root needs setpriv to be bound by permissions")
    shutil.copytree(ROOT / "gnnkit", tmp_path / "gnnkit", ignore=shutil.ignore_patterns("__pycache__"))
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    program = COUNT_COMPILERS + "\nprint(gk.__file__)"
    paths = {tmp_path, *tmp_path.rglob("*")}
    for path in paths:
        path.chmod(0o555)
    try:
        result = subprocess.run(
            [*bound, sys.executable, "-c", program],
            env={**environment, "HOME": str(tmp_path)},
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=600,
        )
    finally:
        for path in paths:
            path.chmod(0o755)
    assert (result.stderr, result.stdout.splitlines()) == ("", ["2", str(tmp_path / "gnnkit/__init__.py")])
    assert {tmp_path, *tmp_path.rglob("*")} == paths  # or else the permissions did not hold


def test_editing_an_inlined_helper_recompiles(tmp_path):
    shutil.copytree(ROOT / "gnnkit", tmp_path / "gnnkit")
    prelude = f"import sys; sys.path.insert(0, {str(tmp_path)!r})"
    start(tmp_path / "cache", prelude)
    with (tmp_path / "gnnkit/kernels/cpu/registers.py").open("a") as helper:
        helper.write("\n")
    assert start(tmp_path / "cache", prelude) == "compiled"


@pytest.mark.parametrize(
    "setting", ["NUMBA_DISABLE_JIT", "NUMBA_BOUNDSCHECK", "NUMBA_DEBUGINFO", "NUMBA_OPT"]
)
def test_numba_settings_meant_for_other_code_do_no_harm(tmp_path, setting):
    program = PROGRAM + "assert ops.segment_max_csr(torch.tensor([1.0, 2]), torch.tensor([0, 2]))[1] == 1"
    program += "\nimport gnnkit; assert gnnkit.Graph(torch.tensor([[0, 1], [0, 1]]), 2).is_sorted"
    value = int(setting != "NUMBA_OPT")
    assert succeeds("-c", program, GNNKIT_CACHE=tmp_path, **{setting: value}).strip() == "compiled"


def test_the_key_has_numbas_version_and_the_settings_that_change_code(tmp_path, monkeypatch):
    key = compiler._environment.__wrapped__
    monkeypatch.chdir(tmp_path)
    keys = [key()]
    monkeypatch.setenv("NUMBA_CACHE_DIR", "elsewhere")
    assert key() == keys[0]
    monkeypatch.setenv("NUMBA_LOOP_VECTORIZE", "0")
    keys.append(key())
    (tmp_path / ".numba_config.yaml").write_text("slp_vectorize: 1")
    keys.append(key())
    monkeypatch.delitem(sys.modules, "numba", raising=False)
    (tmp_path / "numba").mkdir()
    (tmp_path / "numba/__init__.py").write_text("raise ImportError")
    monkeypatch.syspath_prepend(tmp_path)
    for version in ("1.0", "1.1"):
        (tmp_path / "numba/_version.py").write_text(version)
        keys.append(key())
    assert len(set(keys)) == 5


@pytest.mark.parametrize("module", ["numba.core.typing", "numba.np.arraymath"], ids=["import", "compile"])
def test_the_call_after_ctrl_c_works(tmp_path, module):
    prelude = f"""
import signal, sys, torch, gnnkit
signal.signal(signal.SIGINT, signal.default_int_handler)

class Interrupter:
    def find_spec(self, name, *args):
        if name == {module!r}:
            sys.meta_path.remove(self)
            signal.raise_signal(signal.SIGINT)

sys.meta_path.insert(0, Interrupter())
try:
    gnnkit.Graph(torch.tensor([[0], [1]]), 2)
except KeyboardInterrupt:
    print("interrupted")
assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
"""
    assert start(tmp_path, prelude).split() == ["interrupted", "compiled"]
