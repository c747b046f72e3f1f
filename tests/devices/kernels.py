"""A back end for the second device, so that gnnkit takes the routes there that it takes with Triton."""

import functools

import torch

from gnnkit.kernels import cpu_backend, reference

from .device import DEVICE, uncounted


def _moved(value, device):
    if type(value) in (list, tuple):
        return type(value)(_moved(part, device) for part in value)
    if not torch.is_tensor(value):
        return value
    assert value.device != torch.device(device), "a kernel was given a tensor of another device"
    return value.detach().to(device)


def _lent(kernel):
    def run(*args):
        with uncounted(), torch._C.DisableTorchFunction():
            return _moved(kernel(*_moved(args, "cpu")), DEVICE)

    return run


class _Launcher:
    def __init__(self, kind, *args):
        self.launcher = getattr(cpu_backend(), kind)(*args)

    def bind(self, *args):
        return _lent(self.launcher.bind(*args))


class Kernels:
    """It has what the Triton back end has. The CPU's kernels do the work, on uncounted copies."""

    NAME = "lent"
    Launcher = functools.partial(_Launcher, "Launcher")
    StagedLauncher = functools.partial(_Launcher, "StagedLauncher")

    def __init__(self):
        cpu = cpu_backend()
        for name in ("DTYPES", "MOST_COLUMNS", "must_sort", "prefers_scatter"):
            setattr(self, name, getattr(cpu, name))
        for name in ("equal", "index_to_ptr", "ptr_to_index", "sort", "summarise", "summarise_edges"):
            setattr(self, name, getattr(reference, name))
        self.gather, self.scatter = _lent(cpu.gather), _lent(cpu.scatter)

    def dense(self, tensor):
        return torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device).copy_(tensor)
