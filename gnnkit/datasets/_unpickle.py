"""Read pickles of arrays, CSR matrices and dictionaries without running any code they name.

Not even NumPy's or SciPy's constructors see the file: it fills inert stand-ins, and the arrays
are then built from their checked contents.
"""

import io
import math
import pickle
import pickletools
import re
from typing import Any

import numpy

_MAX_ENTRIES = 2**28


class _StandIn:
    args: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Array(_StandIn):
    pass


class _Csr(_StandIn):
    pass


def _latin1(text: str, encoding: str) -> bytes:
    return text.encode("latin1")


_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy._core.multiarray", "_reconstruct"): _Array,
    ("numpy", "ndarray"): None,
    ("numpy", "dtype"): _StandIn,
    ("scipy.sparse.csr", "csr_matrix"): _Csr,
    ("scipy.sparse._csr", "csr_matrix"): _Csr,
    ("collections", "defaultdict"): lambda factory: {},
    ("__builtin__", "list"): None,
    ("builtins", "list"): None,
    # How Python 3 writes bytes, and empty bytes, in protocol 2.
    ("_codecs", "encode"): _latin1,
    ("__builtin__", "bytes"): lambda: b"",
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not plain data")
        allowed = _ALLOWED[module, name]
        # A pickle can set attributes on what it is given, so it never gets the original.
        if isinstance(allowed, type):
            return type(name, (allowed,), {})
        return allowed and (lambda *args: allowed(*args))


def _array(stored: Any) -> numpy.ndarray:
    if not isinstance(stored, _Array):
        raise pickle.UnpicklingError("it does not hold an array")
    _, shape, kind, is_fortran, content = stored.state
    code, byte_order = kind.args[0], kind.state[1]
    if not re.fullmatch(r"[biuf][1248]", code) or byte_order not in ("<", ">", "|"):
        raise pickle.UnpicklingError(f"it holds an array of type {code!r}, not of numbers")
    content = content.encode("latin1") if isinstance(content, str) else content
    flat = numpy.frombuffer(content, byte_order + code).astype(code)
    return flat.reshape(shape, order="F" if is_fortran else "C")


def _dense(stored: _Csr) -> numpy.ndarray:
    from scipy import sparse

    shape = stored.state["_shape"]
    if math.prod(shape) > _MAX_ENTRIES:
        raise pickle.UnpicklingError(f"its shape {list(shape)} is over {_MAX_ENTRIES} entries")
    parts = tuple(_array(stored.state[name]) for name in ("data", "indices", "indptr"))
    if len(parts[2]) != shape[0] + 1 or (numpy.diff(parts[2]) < 0).any():
        raise pickle.UnpicklingError("its row pointers are damaged")
    matrix = sparse.csr_matrix(parts, shape=shape)
    matrix.check_format(full_check=True)
    return matrix.toarray()


def read_pickle(content: bytes) -> numpy.ndarray | dict[Any, Any]:
    """The dense array or the dictionary in a pickle. Any exception means that it is damaged."""
    # The unpickler allocates whatever a length or a memo slot asks for, so look at them first.
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name.endswith("PUT") and int(argument or 0) > len(content):
            raise pickle.UnpicklingError("its memo is larger than the file")
    stored = _Unpickler(io.BytesIO(content), encoding="latin1").load()
    if isinstance(stored, dict):
        return stored
    return _dense(stored) if isinstance(stored, _Csr) else _array(stored)
