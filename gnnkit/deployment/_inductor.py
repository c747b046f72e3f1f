"""Compile a recorded program with AOTInductor."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch._inductor import cpp_builder, exc
from torch._inductor.codegen import common
from torch._inductor.codegen.cpp_utils import cexpr
from torch._inductor.codegen.cpp_wrapper_cpu import CppWrapperCpu
from torch.export import ExportedProgram

from . import _entry
from ._sizes import any_size
from ._tuning import Tuning

_OPTIONS = {
    # An exception that leaves an OpenMP region ends the process, so the kernels must have none. On one thread
    # a sum also needs no atomics, and fuses with its gather. Matrix products still use every thread.
    "cpp.threads": 1,
    "cpp.dynamic_threads": False,
    "assert_indirect_indexing": True,
    "scalar_asserts": True,
    "post_grad_custom_pre_pass": Tuning(),
}
_TORCHS_CHECKS = "__check_inputs_outputs"
_compiling = threading.Lock()


def check_compiler() -> None:
    try:
        cpp_builder.get_cpp_compiler()
    except (exc.InvalidCxxCompiler, RuntimeError, OSError) as error:
        raise RuntimeError(
            "deploy needs a C++ compiler, and found none that works. Install g++ or clang++, or name one "
            "in the environment variable CXX. The machine that runs the package needs none"
        ) from error


def compile_package(program: ExportedProgram, names: list[str], path: Path) -> None:
    """`names` are those of the inputs, for errors and for the metadata."""
    inputs = [f"{name}: {kind}" for name, kind in zip(names, _entry.signatures(program, names), strict=True)]
    options = {**_OPTIONS, "aot_inductor.metadata": {"inputs": "; ".join(inputs)}}
    with _compiling, any_size(), _entering_by(lambda: _entry.source(program, names, cexpr)):
        torch._inductor.aoti_compile_and_package(program, package_path=str(path), inductor_configs=options)


@contextlib.contextmanager
def _entering_by(source: Callable[[], str]) -> Iterator[None]:
    """Inside, a package calls `_entry.FUNCTION` in the place of torch's optional checks.

    The source is asked for last, when Inductor has made all its own assumptions about sizes.
    """
    done: set[str] = set()

    class Wrapper(CppWrapperCpu):
        @staticmethod
        def create(*args: Any, **kwargs: Any) -> "Wrapper":
            return Wrapper()

        def generate_input_output_runtime_checks(self) -> None:
            super().generate_input_output_runtime_checks()
            self.prefix.splice(f"{source()}#define {_TORCHS_CHECKS}(ins, outs) {_entry.FUNCTION}(ins)\n")

        def write_wrapper_decl(self) -> None:
            super().write_wrapper_decl()
            if f"{_TORCHS_CHECKS}(input_handles" in self.prefix.getvalue().partition(_entry.FUNCTION)[2]:
                done.add(_entry.FUNCTION)

    common.init_backend_registration()
    backend = common.device_codegens["cpu"]
    usual, backend.cpp_wrapper_codegen = backend.cpp_wrapper_codegen, Wrapper
    try:
        yield
    finally:
        backend.cpp_wrapper_codegen = usual
    if not done:
        raise RuntimeError(
            f"with torch {torch.__version__}, gnnkit cannot make a package check its inputs; upgrade gnnkit, "
            "or use an older torch"
        )
