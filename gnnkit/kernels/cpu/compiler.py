"""Compile kernels with Numba on first use, and keep their machine code on disk.

Numba's own cache watches only the file that defines a kernel and trusts what it reads back. This
one is keyed on every file in this folder and on Numba's version and settings, verifies a checksum before it
runs anything, and loads code through llvmlite alone, so a warm cache never pays for importing Numba.
"""

import contextlib
import functools
import hashlib
import importlib.util
import os
import re
import signal
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from gnnkit.base import cache_folder, write_atomically

Loop = Callable[[int, int, Any], None]
# All of Numba's settings but those that cannot change a kernel, which often differ from job to job.
_SETTING = re.compile("NUMBA_(?!CACHE|CUDA|NUM_THREADS|THREADING)")


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Delay Ctrl-C. Numba stays broken if its import or its first compilation is interrupted."""
    handler, held = signal.getsignal(signal.SIGINT), []
    if not callable(handler) or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(signal.SIGINT, lambda *args: held.append(args))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])


with _uninterrupted():
    import llvmlite
    from llvmlite import binding

    from . import symbols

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
        with _lock, _uninterrupted():
            if symbol not in _loaded:
                _loaded[symbol] = _load(symbol, lambda: _link(*translate(lambda: define(*constants)), symbol))
            return _loaded[symbol]

    return address


_loaded: dict[str, int] = {}


@functools.cache
def host_features() -> str:
    try:
        return str(binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them on some ARM systems
        return ""


def host_name() -> str:
    return str(binding.get_host_cpu_name())


@functools.cache
def _environment() -> str:
    """A digest of all that the machine code depends on, apart from a kernel's constants."""
    host = [llvmlite.__version__, binding.get_process_triple(), host_name()]
    settings = sorted(item for item in os.environ.items() if _SETTING.match(item[0]))
    digest = hashlib.sha256(repr([*host, host_features(), settings]).encode())
    numba = getattr(importlib.util.find_spec("numba"), "origin", None) or "numba"
    for path in (Path(numba).with_name("_version.py"), Path(".numba_config.yaml")):
        with contextlib.suppress(OSError):
            digest.update(path.read_bytes())
    for source in sorted(Path(__file__).parent.glob("*.py*")):
        digest.update(source.read_bytes())
    return digest.hexdigest()


def _target_machine() -> Any:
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
    # SELinux and macOS's hardened runtime can forbid running new code, and the loader would not say so.
    try:
        binding.check_jit_execution()
    except OSError as error:
        raise RuntimeError(
            f"this process may not run the code that it generates ({error}); allow that, or set "
            "GNNKIT_BACKEND=reference to use torch's operators"
        ) from error
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _target_machine())


def _load(symbol: str, build: Callable[[], bytes]) -> int:
    """Load a kernel from the disk cache, or build and save it, and give its address."""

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
    symbols.resolve(symbol, code)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(symbol))


def _from_ir(define: Callable[[], Any]) -> tuple[Any, str]:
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
    from numba import cfunc, config, types

    signature = types.void(types.int64, types.int64, types.CPointer(types.int64))
    # These settings are for debugging other code. A kernel cannot run as Python, and until it is optimised
    # it calls into Numba. They are reloaded first, or compiling would do so and undo the change.
    config.reload_config()
    before = config.DISABLE_JIT, config.OPT
    config.DISABLE_JIT, config.OPT = False, type(config.OPT)(3)
    try:
        compiled = cfunc(signature, error_model="numpy", forceinline=True, _nrt=False)(define())
    finally:
        config.DISABLE_JIT, config.OPT = before
    return binding.parse_assembly(compiled.inspect_llvm()), compiled.native_name


def _link(module: Any, name: str, symbol: str) -> bytes:
    """Object code that exports the function `name` as `symbol` and needs nothing from Numba or Python."""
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
