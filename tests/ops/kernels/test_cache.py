"""The disk cache of compiled kernels."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import ROOT, succeeds

PROGRAM = """
import sys, torch
from gnnkit import ops
assert ops.gather_coo(torch.tensor([1.0, 2]), torch.tensor([1, 0])).tolist() == [2, 1]
print("compiled" if "numba" in sys.modules else "loaded")
"""


def start(cache, prelude=""):
    return succeeds("-c", prelude + PROGRAM, GNNKIT_CACHE=cache).strip()


def test_processes_that_fill_a_cold_cache_together_leave_it_warm(tmp_path):
    with ThreadPoolExecutor(3) as pool:
        assert "compiled" in list(pool.map(start, [tmp_path] * 3))
    assert start(tmp_path) == "loaded"
    assert {path.suffix for path in tmp_path.rglob("*") if path.is_file()} == {".bin"}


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


def test_editing_an_inlined_helper_recompiles(tmp_path):
    shutil.copytree(ROOT / "gnnkit", tmp_path / "gnnkit")
    prelude = f"import sys; sys.path.insert(0, {str(tmp_path)!r})"
    start(tmp_path / "cache", prelude)
    with (tmp_path / "gnnkit/ops/kernels/cpu/registers.py").open("a") as helper:
        helper.write("\n")
    assert start(tmp_path / "cache", prelude) == "compiled"


@pytest.mark.parametrize("setting", ["NUMBA_DISABLE_JIT", "NUMBA_BOUNDSCHECK", "NUMBA_DEBUGINFO"])
def test_numba_settings_meant_for_other_code_do_no_harm(tmp_path, setting):
    program = PROGRAM + "assert ops.segment_max_csr(torch.tensor([1.0, 2]), torch.tensor([0, 2]))[1] == 1"
    assert succeeds("-c", program, GNNKIT_CACHE=tmp_path, **{setting: 1}).strip() == "compiled"
