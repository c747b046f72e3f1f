"""Parse and validate the plan that a compiled or exported program holds as text.

Kernels trust their plan: its names become source code, and its widths become memory offsets. A saved file may
be damaged, so every name must be in a fixed table, and every width must be the one that its arguments imply.
"""

import functools
import json
import math
from typing import Any

from gnnkit.base import FLOAT_NAMES, KERNEL_DTYPES, InputError

from .expression import MATRIX_OPS
from .plan import Plan, Port, intern
from .program import SELECTIONS, Instruction

_ARITIES = {
    **dict.fromkeys("input won share number constant".split(), 0),
    **dict.fromkeys("spread sum neg abs floor sqrt exp expm1 log erf sin cos bfloat16 float16".split(), 1),
    **dict.fromkeys("detach log1p power rsqrt sigmoid sign softplus tanh".split(), 1),
    **dict.fromkeys("add sub mul div lt le eq leaky pow product lookup outer bin".split(), 2),
    "where": 3,
}
_MOST_CODE, _MOST_ROW, _MOST_POWER = 1 << 16, 1 << 31, 64


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} is wrong")


def _is_below(value: Any, stop: int, start: int = 0) -> bool:
    return type(value) is int and start <= value < stop


def _port(heads: int, role: str, dtype: str, shape: list[int], shared: bool, exposed: bool) -> Port:
    _require(role in ("src", "dst", "edge", "all") and dtype in KERNEL_DTYPES.values(), "a role or a dtype")
    _require(all(_is_below(size, _MOST_ROW, 1) for size in shape) and math.prod(shape) < _MOST_ROW, "a shape")
    _require(shared or math.prod(shape) % heads == 0, "the number of heads")
    return Port(role, dtype, tuple(shape), bool(shared), bool(exposed))


def _fits_matrix(plan: Plan, op: str, first: int, second: int, width: int, data: Any) -> bool:
    a, b = plan.code[first], plan.code[second]
    _require(plan.heads == 1 and plan.reduction == "sum" and a.width and b.width, "a matrix operation")
    _require(_is_below(data, 2 if op == "product" else 1, 0 if op == "product" else -_MOST_ROW), "a number")
    if op in ("outer", "bin"):
        return width == a.width * b.width if op == "outer" else a.width == 1 and width % b.width == 0 < width
    _require(b.op == "input" and (matrix := plan.operands[int(b.data)]).role == "all", "a matrix")
    if op == "lookup":
        return a.width == 1 and matrix.shape[1:] == (width,)
    return matrix.shape == ((width, a.width) if data else (a.width, width))


def _check_totals(plan: Plan) -> None:
    """Outer products and bins are added only to each other, and only for "all"."""
    totals: set[int] = set()
    for index, (op, args, *_) in enumerate(plan.code):
        is_total = op == "add" and totals.issuperset(args)
        _require(is_total or totals.isdisjoint(args), "the use of a matrix's gradient")
        totals |= {index} if is_total or op in ("outer", "bin") else set()
    ports = [port for port, value in zip(plan.results, plan.values, strict=False) if value in totals]
    _require(all(port.role == "all" for port in ports), "a result's role")
    _require(not plan.is_staged or all(step.op != "won" for step in plan.code), "an operation")


def _check_code(plan: Plan) -> None:
    _require(len(plan.code) < _MOST_CODE, "its length")
    for index, (op, args, width, data) in enumerate(plan.code):
        _require(_ARITIES.get(op) == len(args), "an operation")
        _require(all(_is_below(arg, index) for arg in args) and _is_below(width, _MOST_ROW), "an argument")
        widths = {plan.code[arg].width for arg in args}
        if op in ("input", "won"):
            _require(_is_below(data, len(plan.operands)), "an operand's slot")
            dtype = plan.operands[int(data)].dtype
            _require(op == "input" or dtype in ("int32", "int64"), "the winners' dtype")
            fits = width == plan.width(plan.operands[int(data)])
        elif op in MATRIX_OPS:
            fits, data = _fits_matrix(plan, op, args[0], args[1], width, data), 0
        elif op == "spread":
            fits = widths <= {0, 1} and width > 0
        elif op == "sum":
            fits = min(widths) > 1 and width == 1
        else:
            fits = widths - {0} == {width} - {0} if args else width == int(op == "share")
        _require(fits, "a width")
        bounds = (_MOST_POWER, -_MOST_POWER) if op == "power" else (_MOST_CODE,)
        _require(op != "power" or data, "an exponent")
        _require(type(data) is float if op == "constant" else _is_below(data, *bounds), "a number")


def _check_results(plan: Plan) -> None:
    _require(plan.values and all(_is_below(value, len(plan.code)) for value in plan.values), "a value")
    widths, dtypes = [plan.code[value].width for value in plan.values], [port.dtype for port in plan.results]
    is_for_nodes = all(port.role == "dst" and not port.shared for port in plan.results)
    _require(plan.reduction == "sum" or is_for_nodes, "a result's role")
    labels = ("", "edge", "src") if [port.role for port in plan.operands] == ["src"] else ("", "edge")
    _require(plan.label in (labels if plan.reduction in SELECTIONS else ("",)), "the winners' label")
    if plan.reduction == "softmax":
        _require(len(widths) == 2 and widths[0] == 1, "a softmax")
        _require({*dtypes[:2], *dtypes[3:]} == {plan.real}, "a softmax's dtype")
        widths = [1, 1, *[widths[1]] * (1 + (len(dtypes) > 3))]
    elif plan.reduction in SELECTIONS:
        _require(len(widths) == 1 and (not plan.label or dtypes.pop() in ("int32", "int64")), "a selection")
        widths *= 1 + bool(plan.label)
    else:
        _require(plan.reduction in ("sum", "mean"), "the reduction")
    _require(widths == [*map(plan.width, plan.results)] and {*dtypes} <= {*FLOAT_NAMES}, "a result")


@functools.lru_cache(maxsize=2048)
def parse(text: str) -> Plan:
    """The inverse of `Plan.text`."""
    try:
        real, heads, operands, code, reduction, values, results, label = json.loads(text)
        _require(
            real in FLOAT_NAMES[2:] and _is_below(heads, _MOST_ROW, 1), "the precision or the number of heads"
        )
        operands, results = (tuple(_port(heads, *port) for port in ports) for ports in (operands, results))
        code = tuple(Instruction(op, tuple(args), width, data) for op, args, width, data in code)
        fields = real, heads, operands, code, reduction, tuple(values), results, label
        _check_code(plan := Plan(*fields))
        _check_results(plan)
        _check_totals(plan)
    except (ValueError, TypeError, IndexError, RecursionError) as error:
        problem = f"a gnnkit kernel in this saved program is not valid ({error}); export the model again"
        raise InputError(problem) from None
    return intern(*fields)
