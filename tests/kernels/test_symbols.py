"""What the kernels need of other systems, as far as their machine code shows it on this one."""

import ctypes
import errno
import inspect
from types import SimpleNamespace

import pytest
import torch
from llvmlite import binding

import gnnkit as gk
from gnnkit import ops
from gnnkit.kernels.cpu import compiler, generated, indices, symbols, templates
from gnnkit.runtime import planned, reductions

pytestmark = pytest.mark.usefixtures("numba_only")
# The triple as llvmlite completes it, a processor, and what that system's libraries give the kernels.
SYSTEMS = {
    "windows": ("x86_64-pc-windows-msvc-elf", "haswell", {"__chkstk", "memset", "sin", "cos"}),
    "macos": ("arm64-apple-darwin23.0.0", "apple-m1", {"bzero", "sin", "cos"}),
    "linux": ("aarch64-unknown-linux-gnu", "generic", {"memset", "sin", "cos"}),
}


def machine_code(source, triple, processor):
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        target = binding.Target.from_triple(triple)
    except RuntimeError:
        pytest.skip(f"this llvmlite cannot write code for {triple}")
    reloc = "static" if triple.startswith("x86") else "default"
    machine = target.create_target_machine(cpu=processor, opt=3, reloc=reloc, jit=True)
    module = binding.parse_assembly(source)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    return machine.emit_object(module)


@pytest.fixture(scope="module")
def sources():
    """The IR of a sort, and of kernels with half types, large frames and elementary functions."""
    programs, program_kernel = [], generated.program_kernel

    def forget_launchers():
        planned.cache_clear()
        reductions._launcher.cache_clear()

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GNNKIT_BACKEND", "numba")
        patch.setattr(generated, "program_kernel", lambda *own: programs.append(own) or program_kernel(*own))
        forget_launchers()
        graph = gk.Graph([[0, 1], [0, 0]], 2)
        for dtype in (torch.float16, torch.bfloat16, torch.float64):
            x = torch.ones(2, 8, dtype=dtype)
            gk.propagate(graph, lambda s, d, e: (s.sin() + s.cos()).floor().sqrt().log().erf(), src=x)
        ops.segment_softmax_csr(x, torch.tensor([0, 2]))
        forget_launchers()
    modules = [compiler._from_ir(lambda own=own: templates.write_kernel(*own)) for own in programs]
    sort = inspect.getclosurevars(indices._counting_sort.__wrapped__).nonlocals["define"]
    modules.append(compiler._from_python(lambda: sort("int64", "int32")))
    for module, name in modules:
        compiler._link(module, name, "kernel")
    return [str(module) for module, _ in modules]


@pytest.mark.parametrize("system", SYSTEMS)
def test_kernels_call_only_what_each_system_has(sources, system):
    triple, processor, provided = SYSTEMS[system]
    called = set().union(*(symbols.called_by(machine_code(own, triple, processor)) for own in sources))
    assert {"sin", "cos"} <= called <= provided
    if system == "windows":
        assert "__chkstk" in called and called <= set(symbols.WINDOWS_LIBRARIES)


def calling(name):
    source = f"declare void @{name}()\ndefine void @kernel() {{ call void @{name}()\nret void }}"
    return bytes(compiler._target_machine().emit_object(binding.parse_assembly(source)))


def test_a_call_that_leads_nowhere_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setenv("GNNKIT_CACHE", str(tmp_path))
    with pytest.raises(RuntimeError, match=r"calls gnnkit_absent, .* GNNKIT_BACKEND=reference"):
        compiler._load("kernel", lambda: calling("gnnkit_absent"))


def test_windows_is_told_which_library_has_each_function(monkeypatch):
    compiler._engine()
    code, function, added = calling("__chkstk"), ctypes.c_void_p(4096), {}
    with monkeypatch.context() as patch:
        patch.setattr(symbols, "sys", SimpleNamespace(platform="win32"))
        patch.setattr(ctypes, "CDLL", {"ntdll": {"__chkstk": function}}.get)
        patch.setattr(binding, "add_symbol", added.__setitem__)
        patch.setattr(binding, "address_of_symbol", added.get)
        symbols.resolve("kernel", code)
    assert added == {"__chkstk": 4096}


def test_a_system_that_forbids_new_code_is_an_error(monkeypatch):
    def refuse():
        raise OSError(errno.EACCES, "cannot allocate executable memory")

    monkeypatch.setattr(binding, "check_jit_execution", refuse)
    with pytest.raises(RuntimeError, match=r"executable memory.* GNNKIT_BACKEND=reference"):
        compiler._engine.__wrapped__()


def test_far_sines_come_from_the_c_library():
    x = torch.logspace(-2, 30, 64, dtype=torch.float64).view(-1, 8)
    loops = gk.Graph(torch.arange(len(x)).expand(2, -1), len(x))
    with gk.explain() as plan:
        found = gk.propagate(loops, lambda s, d, e: s.sin() + 2 * s.cos(), src=x)
    assert plan.steps[0].fused
    torch.testing.assert_close(found, x.sin() + 2 * x.cos(), rtol=0, atol=1e-14)
