"""Find the external functions that a kernel's machine code calls, before it is loaded.

LLVM adds calls of its own as it generates code: to the C library, to Windows' stack probe, and to helpers for
instructions that the processor lacks. If its loader cannot find one, the process dies with no message. So the
object file's symbol table is read here first, and a missing function becomes an exception.
"""

import ctypes
import struct
import sys
from collections.abc import Iterator

from llvmlite import binding

# Left to itself, LLVM takes these from whichever loaded library has the name, and several have a sine.
WINDOWS_LIBRARIES = {
    "__chkstk": "ntdll",
    **dict.fromkeys(["memcpy", "memmove", "memset", "sin", "cos", "floor", "floorf"], "ucrtbase"),
}
_FROM_THE_LOADER = {"", "_GLOBAL_OFFSET_TABLE_", ".TOC."}
_ELF, _MACH_O = b"\x7fELF\x02\x01", b"\xcf\xfa\xed\xfe"  # both of 64 bits and little-endian
_SYMBOL_TABLE = 2  # the type of its section in ELF, and of its command in Mach-O


def resolve(kernel: str, code: bytes) -> None:
    """Make sure that the loader will find all that `code` calls. An engine must exist."""
    for name in sorted(called_by(code)):
        if sys.platform == "win32" and name in WINDOWS_LIBRARIES:
            function = ctypes.CDLL(WINDOWS_LIBRARIES[name])[name]
            binding.add_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
        if not binding.address_of_symbol(name):
            raise RuntimeError(
                f"on this processor ({binding.get_host_cpu_name()}), the kernel {kernel} calls {name}, which "
                "no loaded library has; set GNNKIT_BACKEND=reference to use torch's operators"
            )


def called_by(code: bytes) -> set[str]:
    """The undefined symbols of an object file, as C names them. On Windows too, llvmlite writes ELF."""
    if code.startswith(_MACH_O):
        return {name.removeprefix("_") for name in _undefined_in_mach_o(code)}
    return set(_undefined_in_elf(code)) - _FROM_THE_LOADER if code.startswith(_ELF) else set()


def _undefined_in_elf(code: bytes) -> Iterator[str]:
    first, step, count = struct.unpack_from("<40xQ10xHH", code)
    sections = [struct.unpack_from("<4xI16xQQI", code, first + step * number) for number in range(count)]
    for kind, start, size, names in sections:
        if kind == _SYMBOL_TABLE:
            for name, section in struct.iter_unpack("<I2xH16x", code[start : start + size]):
                if not section:
                    yield _text_at(code, sections[names][1] + name)


def _undefined_in_mach_o(code: bytes) -> Iterator[str]:
    (commands,), position = struct.unpack_from("<16xI", code), 32
    for _ in range(commands):
        kind, size = struct.unpack_from("<II", code, position)
        if kind == _SYMBOL_TABLE:
            start, count, names = struct.unpack_from("<8xIII", code, position)
            for name, section in struct.iter_unpack("<IxB10x", code[start : start + 16 * count]):
                if not section:
                    yield _text_at(code, names + name)
        position += size


def _text_at(code: bytes, start: int) -> str:
    return code[start : code.index(0, start)].decode()
