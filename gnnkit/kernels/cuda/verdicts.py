"""The first-use check: no kernel runs on a GPU until its trial has passed there.

A *verdict* is the outcome of a trial, for one compiled kernel on one device. After the first, a launch costs
one dictionary lookup. Verdicts, including failures, are also saved under ``verdicts/`` in the cache folder.
They are keyed on the GPU model, the versions of Triton and torch, and gnnkit's kernel source. A damaged file
or a read-only folder only causes another trial.

A trial runs on its own thread and the default stream, and the caller waits for it. It cannot run during CUDA
graph capture or while torch traces. That call then uses plain torch, and a traced program gets its check when
it runs.
"""

import contextlib
import functools
import hashlib
import os
import shutil
import threading
from collections.abc import Callable, Hashable, Iterator
from pathlib import Path

import torch
import triton
from torch import Tensor

from gnnkit.base import cache_folder, is_traced, isolated, may_synchronise, write_atomically
from gnnkit.kernels import choice
from gnnkit.kernels.spec import UncheckedError, WrongResultError

_problems: dict[tuple[Hashable, ...], str] = {}  # by device and kernel; "" if there was none
_forgotten: set[Path] = set()  # folders that are not read again, in case deleting one failed
_lock = threading.Lock()


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@functools.cache
def _source() -> str:
    """A digest of all that writes, launches and judges the kernels."""
    kernels = Path(__file__).parent.parent
    files = [*kernels.glob("*.py"), *kernels.glob("cuda/*.py"), *kernels.parent.glob("compiler/program.py")]
    return digest(*(file.read_bytes() for file in sorted(files)))


def _card(device: torch.device) -> tuple[object, ...]:
    if device.type != "cuda":
        return ("interpreter",)
    return torch.cuda.get_device_name(device), torch.cuda.get_device_capability(device)


def _folder(device: torch.device) -> Path:
    tools = triton.__version__, str(torch.__version__), os.environ.get("TRITON_PTXAS_PATH")
    return cache_folder() / "verdicts" / digest(_card(device), tools, _source())


def _record(path: Path, problem: str) -> bytes:
    return f"{digest(path.parent.name, path.name, problem)} {problem}".encode()


def _read(path: Path) -> str | None:
    """None for a file that is missing, damaged, or another kernel's."""
    try:
        content = path.read_bytes()
    except OSError:
        return None
    problem = content.decode(errors="replace").partition(" ")[2]
    return problem if content == _record(path, problem) else None


@contextlib.contextmanager
def _waiting_allowed(device: torch.device) -> Iterator[None]:
    """Turn torch's sync debug mode off. It is global, so the trial's thread would trigger it."""
    mode = torch.cuda.get_sync_debug_mode() if device.type == "cuda" else 0
    if mode:
        torch.cuda.set_sync_debug_mode(0)
    try:
        yield
    finally:
        if mode:
            torch.cuda.set_sync_debug_mode(mode)


def _judge(tensor: Tensor, kernel: tuple[Hashable, ...], trial: Callable[..., str]) -> str:
    device, name = tensor.device, str(kernel[0])
    path = _folder(device) / digest(*kernel)
    if path.parent not in _forgotten and (problem := _read(path)) is not None:
        return problem
    if is_traced() or not may_synchronise(tensor):
        raise UncheckedError(device, name, is_captured=not may_synchronise(tensor))
    # A new thread has none of the caller's modes, and is on the default stream.
    with _waiting_allowed(device):
        problem = isolated(lambda: trial(device, *kernel[1:]))
    with contextlib.suppress(OSError):
        write_atomically(path, _record(path, problem))
    return problem


def require(tensor: Tensor, trial: Callable[..., str], *kernel: Hashable) -> None:
    """Raise a `KernelError` unless a kernel is known to be correct on the tensor's device.

    `kernel` is a name for messages, followed by everything that selects the compiled kernel. `trial` is
    called with the device and those selectors.
    """
    problem = _problems.get(key := (tensor.get_device(), kernel))
    if problem is None:
        if not choice.is_gpu(tensor):  # the interpreter is for tests, which judge the kernels themselves
            return
        with _lock:
            if (problem := _problems.get(key)) is None:
                problem = _problems[key] = _judge(tensor, kernel, trial)
    if problem:
        raise WrongResultError(tensor.device, str(kernel[0]), problem)


def forget_verdicts(device: torch.device) -> None:
    """Have each kernel tried again when it is next used, by this process or a later one."""
    with _lock:
        _problems.clear()
        _forgotten.add(folder := _folder(device))
        shutil.rmtree(folder, ignore_errors=True)
