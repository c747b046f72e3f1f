"""Build the device of device.cpp, give it to torch, and read its counters."""

import contextlib
import ctypes
import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import torch

NAME = "second"
DEVICE = f"{NAME}:0"
COMPILER = shutil.which(os.environ.get("CXX", "c++")) if sys.platform != "win32" else None
_SOURCE, _TORCH = Path(__file__).with_suffix(".cpp"), Path(torch.__file__).parent
_VIEWS = (
    "as_strided view _reshape_alias unfold view_as_real view_as_complex set_ is_set_to _to_sparse".split()
)
_SPARSE = """_sparse_coo_tensor_with_dims _sparse_coo_tensor_with_dims_and_tensors empty.memory_format
    empty_like copy_ copy_sparse_to_sparse_ clone _indices _values indices values _nnz sparse_dim dense_dim
    is_coalesced _coalesced_""".split()


def built():
    """The shared library, which is built once for each source and torch."""
    digest = hashlib.sha256(_SOURCE.read_bytes() + f"{torch.__version__} {_TORCH}".encode()).hexdigest()
    path = _SOURCE.parent / "__pycache__" / f"device-{digest[:16]}.so"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        flags = ["-std=c++20", "-shared", "-fPIC", f"-I{_TORCH}/include", f"-L{_TORCH}/lib"]
        subprocess.run([COMPILER, *flags, _SOURCE, "-o", draft, "-ltorch_cpu", "-lc10"], check=True)
        draft.replace(path)
    return path


def _cuda_autocast_rules():
    """Each operator and its policy, from the lists with which the installed torch registers CUDA's."""
    header = (_TORCH / "include/ATen/autocast_mode.h").read_text(encoding="utf-8").replace("\\\n", "")
    for policy in ("LOWER_PRECISION_FP", "FP32", "FP32_SET_OPT_DTYPE", "PROMOTE"):
        (listed,) = re.findall(rf"#define AT_FORALL_{policy}\(_\)(.*)", header)
        for name in re.findall(r"\s_\((.*?)\)", listed):
            yield name.replace(", ", "."), policy


class _Module:
    """``torch.second``. Operators draw from the CPU's generator, so that the two devices can be compared."""

    generator = torch.Generator()

    def is_available(self):
        return True

    is_initialized = is_available

    def _is_in_bad_fork(self):
        return False

    def device_count(self):
        return 1

    def current_device(self):
        return 0

    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def manual_seed_all(self, seed):
        self.generator.manual_seed(seed)

    def get_rng_state(self, device=None):
        return self.generator.get_state()

    def set_rng_state(self, state, device=None):
        self.generator.set_state(state)


def _through_host(name, tensor, *args):
    """Unlike the CPU's other kernels for sparse tensors, these read the memory."""
    with uncounted(), torch._C._AutoDispatchBelowAutograd():
        return getattr(torch.ops.aten, name)(tensor.cpu(), *args).to(DEVICE)


def _gru_cell(input_gates, hidden_gates, state, input_bias, hidden_bias):
    """Torch expects every accelerator to have this operator, which the CPU lacks."""
    ours, theirs = (input_gates + input_bias).chunk(3, 1), (hidden_gates + hidden_bias).chunk(3, 1)
    reset, keep = ((a + b).sigmoid() for a, b in zip(ours[:2], theirs[:2], strict=True))
    return (ours[2] + reset * theirs[2]).tanh().lerp(state, keep), state.new_empty(0)


@functools.cache
def install():
    """This cannot be undone, and has to come before the process's first backward pass."""
    library = ctypes.CDLL(str(built()))
    torch.utils.rename_privateuse1_backend(NAME)
    torch._register_device_module(NAME, _Module())
    library.start()
    names = torch._C._dispatch_get_registrations_for_dispatch_key("CPU")
    names = [name.removeprefix("aten::") for name in names if name.startswith("aten::")]
    rules = [(name, "view" if name.partition(".")[0] in _VIEWS else "compute") for name in names]
    for name, rule in (*rules, *((name, "sparse") for name in _SPARSE), *_cuda_autocast_rules()):
        library.add_operator(name.encode(), rule.encode())
    for name in ("_coalesce", "_to_dense"):
        torch.library.impl(f"aten::{name}", "SparsePrivateUse1", functools.partial(_through_host, name))
    torch.library.impl("aten::_thnn_fused_gru_cell", "AutogradPrivateUse1", _gru_cell)
    # As between the CPU and CUDA, Module.to then keeps each parameter's object, and a lazy one lazy.
    for key in ("PrivateUse1", "AutogradPrivateUse1"):
        torch.library.impl("aten::_has_compatible_shallow_copy_type", key, lambda a, b: a.layout is b.layout)
    return library


def behave_like_mps(is_on):
    """Refuse float64, and the minimum or maximum of scattered integers."""
    ctypes.c_bool.in_dll(install(), "is_like_mps").value = is_on


def _counters():
    return {name: ctypes.c_long.in_dll(install(), name) for name in ("waits", "uploads")}


@contextlib.contextmanager
def traffic():
    """After the block, the dict has how often the host waited for the device, and copied to it."""
    counts = {name: counter.value for name, counter in _counters().items()}
    yield counts
    counts.update({name: counter.value - counts[name] for name, counter in _counters().items()})


@contextlib.contextmanager
def uncounted():
    with traffic() as counts:
        yield
    for name, counter in _counters().items():
        counter.value -= counts[name]
