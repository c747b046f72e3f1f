"""Read pickles of arrays, CSR matrices and dictionaries without running any code they name.

Not even NumPy's or SciPy's constructors see the file: it fills inert stand-ins, and the arrays
are then built from their checked contents.
"""

import contextlib
import io
import pickle
import pickletools
import re
from typing import Any

import numpy

from ._assemble import csr

_ALLOWED = re.compile(
    r"numpy\.(_?core\.multiarray\._reconstruct|ndarray|dtype)|scipy\.sparse\._?csr\.csr_matrix"
    r"|collections\.defaultdict|(__builtin__|builtins)\.(list|bytes)|_codecs\.encode"
)


class _StandIn(dict[Any, Any]):
    """Any object. It records the arguments, the items and the state that the pickle gives it."""

    state: Any = None

    def __init__(self, *args: Any) -> None:
        self.args = args

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if not _ALLOWED.fullmatch(f"{module}.{name}"):
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not plain data")
        return _StandIn


def _array(stored: _StandIn) -> numpy.ndarray:
    _, shape, kind, is_fortran, content = stored.state
    if not re.fullmatch(r"[<>|][biuf][1248]", code := kind.state[1] + kind.args[0]):
        raise pickle.UnpicklingError(f"it holds an array of type {code!r}, not of numbers")
    if isinstance(content, _StandIn):  # how Python 3 writes bytes in protocol 2
        content = content.args[0] if content.args else ""
    flat = numpy.frombuffer(content.encode("latin1") if isinstance(content, str) else content, code)
    return flat.astype(code[1:]).reshape(shape, order="F" if is_fortran else "C")


def _load(content: bytes) -> Any:
    # The unpickler allocates whatever a length or a memo slot asks for, so look at them first.
    for opcode, argument, _ in pickletools.genops(content):
        if opcode.name.endswith("PUT") and int(argument or 0) > len(content):
            raise pickle.UnpicklingError("its memo is larger than the file")
    return _Unpickler(io.BytesIO(content), encoding="latin1").load()


def read_names(content: bytes) -> list[str] | None:
    """The items of a pickled array, if they are plain text or integers."""
    with contextlib.suppress(Exception):
        _, shape, _, _, items = _load(content).state
        if shape == (len(items),) and all(isinstance(item, str | int) for item in items):
            return [str(item) for item in items]
    return None


def read_pickle(content: bytes) -> Any:
    """The dense array or the dictionary in a pickle. Any exception means that it is damaged."""
    stored = _load(content)
    if isinstance(state := getattr(stored, "state", None), dict):
        values, columns, starts = (_array(state[name]) for name in ("data", "indices", "indptr"))
        return csr(values, columns, starts, state["_shape"], is_dense=True)
    return stored if state is None else _array(stored)
