"""The symbolic sizes of a recorded program, and what it assumes of them."""

import contextlib
import os
import re
from typing import Any, NamedTuple

import sympy
import torch
from torch.export import ExportedProgram
from torch.fx.experimental import _config

_TORCH = os.path.dirname(torch.__file__) + os.sep


class Condition(NamedTuple):
    holds: Any  # a sympy relation between sizes
    place: str  # the line of code that asked


def any_size() -> contextlib.AbstractContextManager[Any]:
    """Outside this context, torch takes every size that varies to be at least 2, and checks nothing."""
    return _config.patch(backed_size_oblivious=True)  # type: ignore[attr-defined]


def input_values(program: ExportedProgram) -> list[Any]:
    """A fake tensor for each input."""
    nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    return [nodes[name].meta["val"] for name in program.graph_signature.user_inputs]


def input_shapes(program: ExportedProgram) -> list[list[Any]]:
    """For each input, a sympy expression for each axis."""
    return [
        [size.node.expr if isinstance(size, torch.SymInt) else sympy.Integer(size) for size in value.shape]
        for value in input_values(program)
    ]


def size_names(program: ExportedProgram, names: list[str]) -> dict[Any, tuple[int, int, str]]:
    """For each symbol, the first input and axis that have that size, and how C++ spells it."""
    found: dict[Any, tuple[int, int, str]] = {}
    for slot, shape in enumerate(input_shapes(program)):
        for axis, size in enumerate(shape):
            if size.is_Symbol:
                found.setdefault(size, (slot, axis, f"{names[slot]}.size({axis})"))
    return found


def spelled(expression: Any, names: dict[Any, tuple[int, int, str]]) -> str:
    signs = {sympy.Eq: "==", sympy.Ne: "!="}
    if sign := signs.get(type(expression)):
        return f"{spelled(expression.lhs, names)} {sign} {spelled(expression.rhs, names)}"
    known = {symbol.name: text for symbol, (_, _, text) in names.items()}
    return re.sub(r"\w+", lambda word: known.get(word[0], word[0]), str(expression))


def conditions(program: ExportedProgram) -> list[Condition]:
    """Each branch on a size that was taken so far, in recording or in compiling. AOTInductor checks none."""
    sizes = input_values(program)[0].fake_mode.shape_env
    symbols = {symbol for shape in input_shapes(program) for size in shape for symbol in size.free_symbols}
    found: dict[Any, Condition] = {}
    for guard in sizes.guards:
        holds, frame = sizes.replace(guard.expr), guard.sloc.framework_loc
        if holds.free_symbols and holds.free_symbols <= symbols and not _is_about_strides(holds, frame):
            place = f"{frame.filename}:{frame.lineno}" if hasattr(frame, "lineno") else str(frame)
            found.setdefault(holds, Condition(holds, place))
    return list(found.values())


def _is_about_strides(holds: Any, frame: Any) -> bool:
    """Torch gives an axis of size 1 another stride, which no element's address depends on."""
    if not str(getattr(frame, "filename", frame)).startswith(_TORCH):
        return False
    is_unit = isinstance(holds, sympy.Ne) and 1 in holds.args
    return is_unit or getattr(frame, "name", "") in ("_compute_stride", "meta_copy_")
