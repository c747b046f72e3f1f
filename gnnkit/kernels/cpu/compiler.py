"""Compile kernels with Numba on first use, and keep their machine code on disk.

Numba's own cache watches only the file that defines a kernel and trusts what it reads back. This
one is keyed on every file in this folder, verifies a checksum before it runs anything, and loads
code through llvmlite alone, so a process with a warm cache never pays for importing Numba.
"""

import contextlib
import functools
import hashlib
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from gnnkit.base import cache_folder, write_atomically

Loop = Callable[[int, int, Any], None]

_lock = threading.Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a half-finished compilation
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def kernel(define: Callable[..., Loop]) -> Callable[..., int]:
    """Turn a function that defines a loop into one that returns the compiled loop's address.

    The arguments of `define` are the compile-time constants. Their `repr` keys the disk cache.
    """
    return _cached(define, _from_python)


def generated(define: Callable[..., Any]) -> Callable[..., int]:
    """`kernel` for a function that gives the loop in LLVM IR, as an llvmlite function."""
    return _cached(define, _from_ir)


def _cached(define: Callable[..., Any], translate: Callable[[Any], tuple[Any, str]]) -> Callable[..., int]:
    @functools.cache
    def address(*constants: Any) -> int:
        identity = f"{_environment()} {define.__module__}.{define.__name__}{constants!r}"
        symbol = f"{define.__name__.strip('_')}_{hashlib.sha256(identity.encode()).hexdigest()[:24]}"
        with _lock:
            if symbol not in _loaded:
                _loaded[symbol] = _load(symbol, lambda: _link(*translate(lambda: define(*constants)), symbol))
            return _loaded[symbol]

    return address


_loaded: dict[str, int] = {}


@functools.cache
def host_features() -> str:
    from llvmlite import binding

    try:
        return str(binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them on some ARM systems
        return ""


def host_name() -> str:
    from llvmlite import binding

    return str(binding.get_host_cpu_name())


@functools.cache
def _environment() -> str:
    """A digest of all that the machine code depends on, apart from a kernel's constants."""
    import llvmlite
    from llvmlite import binding

    host = [llvmlite.__version__, binding.get_process_triple(), host_name()]
    digest = hashlib.sha256(" ".join([*host, host_features()]).encode())
    for source in sorted(Path(__file__).parent.glob("*.py*")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def _target_machine() -> Any:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    # The relocation models that LLVM's run-time linker supports on each architecture.
    reloc = {"x86": "static", "ppc": "pic"}.get(target.name[:3], "default")
    return target.create_target_machine(
        cpu=host_name(), features=host_features(), opt=3, reloc=reloc, jit=True
    )


@functools.cache
def _engine() -> Any:
    from llvmlite import binding

    return binding.create_mcjit_compiler(binding.parse_assembly(""), _target_machine())


def _load(symbol: str, build: Callable[[], bytes]) -> int:
    from llvmlite import binding

    def checksum(code: bytes) -> bytes:
        return hashlib.sha256(symbol.encode() + code).digest()

    path = cache_folder() / "kernels" / _environment()[:16] / f"{symbol}.bin"
    try:
        stored = path.read_bytes()
    except OSError:
        stored = b""
    code = stored[32:]
    if stored[:32] != checksum(code):
        code = build()
        with contextlib.suppress(OSError):  # without a writable cache, each process compiles
            write_atomically(path, checksum(code) + code)
    engine = _engine()
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(symbol))


def _from_ir(define: Callable[[], Any]) -> tuple[Any, str]:
    from llvmlite import binding

    function = define()
    machine, module = _target_machine(), binding.parse_assembly(str(function.module))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    options = binding.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = options.loop_unrolling = False
    builder = binding.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return module, function.name


def _from_python(define: Callable[[], Loop]) -> tuple[Any, str]:
    from llvmlite import binding
    from numba import cfunc, config, types

    signature = types.void(types.int64, types.int64, types.CPointer(types.int64))
    # NUMBA_DISABLE_JIT is for debugging other code: these kernels cannot run as Python.
    was_disabled, config.DISABLE_JIT = config.DISABLE_JIT, False
    try:
        compiled = cfunc(signature, error_model="numpy", forceinline=True, _nrt=False)(define())
    finally:
        config.DISABLE_JIT = was_disabled
    return binding.parse_assembly(compiled.inspect_llvm()), compiled.native_name


def _link(module: Any, name: str, symbol: str) -> bytes:
    """Object code that exports the function `name` as `symbol` and needs nothing from Numba or Python."""
    from llvmlite import binding

    for value in [*module.functions, *module.global_variables]:
        if value.name == name:
            value.name = symbol
        elif not value.is_declaration:
            value.linkage = "internal"
    machine = _target_machine()
    passes = binding.create_new_module_pass_manager()
    passes.add_global_dead_code_eliminate_pass()
    passes.add_strip_dead_prototype_pass()
    options = binding.create_pipeline_tuning_options()
    passes.run(module, binding.create_pass_builder(machine, options))
    # A missing symbol would abort the process at load time, so refuse it here.
    needed = [f.name for f in module.functions if f.is_declaration]
    if foreign := [callee for callee in needed if not callee.startswith("llvm.")]:
        raise RuntimeError(f"kernel {symbol} is not self-contained: it calls {foreign}")
    return bytes(machine.emit_object(module))
