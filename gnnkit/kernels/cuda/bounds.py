"""Evaluate a `Program` in interval arithmetic, to get the range of results that rounding allows.

A user's message may cancel, divide by a small number or compare two close ones, so no single tolerance suits
every program. Each value is instead a lower and an upper bound in float64, stacked on a first axis. NaN
bounds allow anything. Every operation of a `Program` needs a rule in `_Evaluator`.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from gnnkit.compiler import SELECTIONS, Instruction, Program

# The relative error allowed to one operation: 32 units in the last place of float32. A GPU's exp takes a few.
_SLACK = {"float32": 2.0**-18, "float64": 2.0**-42}
_ARITHMETIC: dict[str, Callable[..., Tensor]]
_ARITHMETIC = {"add": torch.add, "sub": torch.sub, "mul": torch.mul, "div": torch.div}
_RISING = {"sqrt": torch.sqrt, "exp": torch.exp, "expm1": torch.expm1, "log": torch.log, "erf": torch.erf}
_RISING |= {"log1p_unit": torch.log1p}


class Sample(NamedTuple):
    """A test graph: the near node, far node and edge id at each position, and the counts of both nodes."""

    near: Tensor
    far: Tensor
    edge: Tensor
    nodes: int
    sources: int

    def rows(self, role: str) -> tuple[Tensor, int]:
        """The row that each position reads of an operand, and how many rows that has."""
        counts = {"near": self.nodes, "far": self.sources, "edge": len(self.edge)}
        return (getattr(self, role), counts[role]) if role in counts else (self.edge * 0, 1)


def _exactly(value: Tensor) -> Tensor:
    return value.double().expand(2, *value.shape)


def _around(middle: Tensor, radius: Tensor) -> Tensor:
    return torch.stack([middle - radius, middle + radius])


def _compared(op: str, a: Tensor, b: Tensor) -> Tensor:
    if op == "eq":
        is_true = (a[0] == b[1]) & (a[1] == b[0]) if a is not b else ~a[0].isnan()
        is_false = (a[1] < b[0]) | (b[1] < a[0])
    else:
        is_true, is_false = (a[1] < b[0], a[0] >= b[1]) if op == "lt" else (a[1] <= b[0], a[0] > b[1])
    return torch.stack([is_true, ~is_false]).double()


def _chosen(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    either = torch.stack([torch.minimum(a[0], b[0]), torch.maximum(a[1], b[1])])
    is_true, is_false = (condition[0] > 0) | (condition[1] < 0), (condition == 0).all(0)
    return torch.where(is_true, a, torch.where(is_false, b, either))


class _Evaluator:
    """Values are ``[2, B, E, heads, width]``, or broadcast to that."""

    def __init__(self, program: Program, sample: Sample, inputs: Sequence[Tensor], numbers: Sequence[float]):
        self.program, self.sample, self.inputs, self.numbers = program, sample, inputs, numbers
        self.real, self.slack = getattr(torch, program.real), _SLACK[program.real]
        self.degrees = sample.near.bincount(minlength=sample.nodes).view(1, -1, 1, 1)

    def constant(self, number: float) -> Tensor:
        return _exactly(
            torch.tensor(number, dtype=torch.float64, device="cpu").to(self.real).view(1, 1, 1, 1)
        )

    def rounded(self, value: Tensor, margin: float = 0) -> Tensor:
        """Widened by one operation's error. What might overflow is unknown."""
        limits, outwards = torch.finfo(self.real), value.new_tensor([-1, 1]).view(2, 1, 1, 1, 1)
        value = value * (1 + outwards * value.sign() * self.slack) + outwards * (margin + limits.tiny)
        is_known = (value.abs() < limits.max).all(0) | (value[0] == value[1])
        return value.masked_fill(~is_known, math.nan)

    def arithmetic(self, op: str, a: Tensor, b: Tensor) -> Tensor:
        corners = _ARITHMETIC[op](a[:, None], b[None]).flatten(0, 1)
        value = torch.stack([corners.amin(0), corners.amax(0)])
        if op == "div":
            value = value.masked_fill((b[0] <= 0) & (b[1] >= 0), math.nan)
        # Logic is arithmetic on 0 and 1, which has to stay exact.
        is_whole = (value[0] == value[1]) & (value[0].frac() == 0) & (value[0].abs() < 1024)
        return torch.where(is_whole, value, self.rounded(value))

    def apply(self, op: str, a: Tensor, *rest: Tensor) -> Tensor:
        if op in _ARITHMETIC:
            return self.arithmetic(op, a, *rest)
        if op in ("lt", "le", "eq"):
            return _compared(op, a, *rest)
        if op in _RISING:  # a GPU's exp first multiplies by a constant, and so rounds its argument
            margin = self.slack * (op in ("log", "erf"))
            return self.rounded(_RISING[op](self.rounded(a) if op.startswith("exp") else a), margin)
        if op in ("sin", "cos"):
            a = self.rounded(a)
            return self.rounded(_around(getattr(torch, op)(a.mean(0)), a[1] - a[0]), self.slack)
        if op in ("bfloat16", "float16"):
            return a.float().to(getattr(torch, op)).double()
        others: dict[str, Callable[[], Tensor]] = {
            "where": lambda: _chosen(a, *rest),
            "neg": lambda: -a.flip(0),
            "abs": lambda: torch.stack([torch.maximum(a[0], -a[1]).clamp(min=0), a.abs().amax(0)]),
            "floor": a.floor,
            "decay": lambda: self.apply("exp", self.apply("neg", self.apply("abs", a))),
            "weight": lambda: self.apply("exp", self.apply("sub", a, *rest)),
            "sum": lambda: self.total(a, lambda terms: terms.sum(-1, keepdim=True)),
        }
        return others[op]()

    def total(self, terms: Tensor, add: Callable[[Tensor], Tensor]) -> Tensor:
        value, error = add(terms), 2 * self.slack * add(terms.abs()).amax(0)
        is_known = error < torch.finfo(self.real).max * self.slack
        return torch.stack([value[0] - error, value[1] + error]).masked_fill(~is_known, math.nan)

    def step(self, step: Instruction, args: list[Tensor]) -> Tensor:
        op, _, width, data = step
        if op in ("input", "won"):
            operand = self.program.inputs[int(data)]
            value = self.inputs[int(data)][:, self.sample.rows(operand.role)[0], operand.part]
            return _exactly(value if op == "input" else value == self.sample.edge.view(-1, 1, 1))
        if op in ("number", "constant"):
            return self.constant(self.numbers[int(data)] if op == "number" else data)
        if op == "share":
            return self.apply("div", self.constant(1), _exactly(self.degrees[:, self.sample.near]))
        if op == "spread":
            return args[0].expand(-1, -1, -1, -1, width)
        return self.apply(op, *args)

    def values(self, wanted: Sequence[int], batches: int) -> list[Tensor]:
        code, made = self.program.code, dict[int, Tensor]()
        last_use = {arg: at for at, step in enumerate(code) for arg in step.args}
        for at, step in enumerate(code):
            made[at] = self.step(step, [made[arg] for arg in step.args])
            for arg in {arg for arg in step.args if last_use[arg] == at and arg not in wanted}:
                del made[arg]
        shape = 2, batches, len(self.sample.edge), self.program.heads
        return [made[at].expand(*shape, code[at].width) for at in wanted]

    def fold(self, how: str, start: float, value: Tensor) -> Tensor:
        """Reduce the third axis from the end, from positions to nodes."""
        out = value.new_full((*value.shape[:-3], self.sample.nodes, *value.shape[-2:]), start)
        return out.scatter_reduce(-3, self.sample.near.view(-1, 1, 1).expand(value.shape), value, how)

    def summed(self, value: Tensor) -> Tensor:
        return self.total(value, functools.partial(self.fold, "sum", 0))

    def product(self, value: Tensor) -> Tensor:
        middle, most = self.fold("prod", 1, value.mean(0)), self.fold("prod", 1, value.abs().amax(0))
        return self.rounded(_around(middle, most * (1 + self.slack * self.degrees) - middle.abs()))

    def selected(self, value: Tensor) -> list[Tensor]:
        sample, length, is_max = self.sample, len(self.sample.edge), self.program.reduction.endswith("max")
        value = value if is_max else -value.flip(0)
        best = self.fold("amax", -math.inf, value).masked_fill(self.degrees == 0, 0)
        may_win = value[1] >= best[0][:, sample.near]
        positions = torch.arange(length, device="cpu").view(-1, 1, 1)
        first = self.fold("amin", length, torch.where(may_win, positions, length))
        labels, nobody = sample.rows("far" if self.program.label == "far" else "edge")
        winner = torch.cat([labels, labels.new_full((1,), nobody)])[first]
        # The first of an exact tie wins, but rounding decides a near one.
        rivals, inexact = (self.fold("sum", 0, m.long()) for m in (may_win, may_win & (value[0] != value[1])))
        is_open = ((rivals > 1) & (inexact > 0)) | best.isnan().any(0)
        return [best if is_max else -best.flip(0), _exactly(winner).masked_fill(is_open, math.nan)]

    def normalised(self, score: Tensor, *values: Tensor) -> list[Tensor]:
        peak, has_edges = self.fold("amax", -math.inf, score), _exactly(self.degrees)
        # A running sum is scaled again whenever its peak rises, so each weight is rounded more than once.
        weights = self.rounded(self.apply("weight", score, peak[:, :, self.sample.near]))
        norm, zero = self.summed(weights), self.constant(0)
        if self.program.reduction == "logsumexp" and len(self.program.row_dtypes) == 1:
            logarithm = self.apply("log", self.apply("add", norm, self.constant(self.numbers[0])))
            return [_chosen(has_edges, self.apply("add", peak, logarithm), zero)]
        means = [self.apply("div", self.summed(self.apply("mul", weights, value)), norm) for value in values]
        return [peak, norm, *[_chosen(has_edges, mean, zero) for mean in means] * 2]

    def reduced(self, values: list[Tensor]) -> list[Tensor]:
        how = self.program.reduction
        if how in SELECTIONS:
            return self.selected(*values)
        if how in ("softmax", "logsumexp"):
            return self.normalised(*values)
        totals = [self.product(value) if how == "mul" else self.summed(value) for value in values]
        members = _exactly(self.degrees.clamp(min=1))
        return [self.apply("div", total, members) for total in totals] if how == "mean" else totals


def bounds(
    program: Program, sample: Sample, batches: int, inputs: Sequence[Tensor], numbers: Sequence[float]
) -> list[Tensor]:
    """Each result's ``[2, B, rows, heads, width]``, for inputs ``[B, rows, parts, heads, width]``."""
    evaluator, count = _Evaluator(program, sample, inputs, numbers), len(program.reduced)
    values = evaluator.values([*program.reduced, *(at for at, _ in program.stored)], batches)
    results = evaluator.reduced(values[:count])[: len(program.row_dtypes)]
    results += [value[:, :, sample.edge.argsort()] for value in values[count:]]
    dtypes = [getattr(torch, name) for name in program.dtypes]
    return [
        result.to(evaluator.real).to(dtype).double() if dtype.is_floating_point else result.trunc()
        for result, dtype in zip(results, dtypes, strict=True)
    ]
