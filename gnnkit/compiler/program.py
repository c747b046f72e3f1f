"""`Program`: what one generated kernel computes, in one pass over the edges grouped by one end.

A program runs for every edge and every head. Each instruction gives `width` values for that edge and
head. Comparisons give 1 or 0, so all values have the one type `real`.

=======================================  =========================================================
``input``                                The operand in slot `data`
``won``                                  Whether the operand in slot `data` is this edge's id
``result``                               The node's finished result in slot `data`
``share``                                1 over the number of the node's edges
``number``, ``constant``                 The run-time number in slot `data`; the value `data`
``spread``, ``sum``                      One value to `width` copies of it; `width` values to one
``add sub mul div lt le eq``             Two arguments
``neg abs floor sqrt exp expm1 log erf`` One argument
``weight``                               ``exp(a - b)`` for ``a <= b``, and 1 if they are equal
``decay``                                ``exp(-abs(x))``
``log1p_unit``                           ``log(1 + x)`` for ``0 <= x <= 1``
``sin cos``                              One argument
``bfloat16 float16``                     One argument, rounded to that type
``where``                                The second argument if the first is not 0, else the third
=======================================  =========================================================

Width 0 marks a value that is the same everywhere, which fits any width.
"""

import dataclasses
from functools import cached_property
from typing import NamedTuple

SELECTIONS = ("max", "min", "nanmax", "nanmin")


class Input(NamedTuple):
    """An operand: one `part` of a contiguous ``[rows, parts, heads, width]``."""

    role: str  # its rows are the pass's own nodes ("near"), the edges' other ends ("far"), "edge" or "all"
    dtype: str
    width: int
    shared: bool = False  # it has one head, which stands for all
    part: int = 0
    parts: int = 1


class Instruction(NamedTuple):
    op: str
    args: tuple[int, ...]  # earlier instructions
    width: int
    data: float = 0


@dataclasses.dataclass(frozen=True, eq=False)  # hashing the code would cost more than a small launch
class Program:
    """The `reduced` values give results with a row for each node, and the `stored` ones a row for each edge.

    A selection reduces one value. If it has a `label`, a second result names the winner: its "edge", its
    "far" end, or what the last "input" holds for it. With no winner, that is the number of edges or far ends.

    A softmax reduces a score and perhaps a value. Its results are the greatest score, the sum of
    ``exp(score - greatest)``, and the weighted mean, once for each further dtype. A node with no edges has a
    greatest score of -inf, a product of 1, and 0 for all else.

    A logsumexp reduces scores of any width. Its results are the greatest and the sum of the weights; or if it
    has only one, the greatest plus the logarithm of that sum and the first number.
    """

    real: str
    heads: int
    inputs: tuple[Input, ...]
    code: tuple[Instruction, ...]
    reduction: str  # "sum", "mean", "mul", "softmax", "logsumexp" or one of SELECTIONS
    reduced: tuple[int, ...]
    row_dtypes: tuple[str, ...]  # of the results for each node
    stored: tuple[tuple[int, str], ...] = ()  # each with its dtype
    label: str = ""
    merges: bool = False  # it walks the blocks of hubs, and a softmax then weighs each by its second input

    @cached_property
    def row_widths(self) -> list[int]:
        widths = [self.code[i].width for i in self.reduced]
        if self.reduction == "softmax":
            return [widths[0], widths[0], *widths[1:] * (len(self.row_dtypes) - 2)]
        return widths * (2 if self.label or self.reduction == "logsumexp" else 1)

    @cached_property
    def dtypes(self) -> tuple[str, ...]:
        return *self.row_dtypes, *(dtype for _, dtype in self.stored)

    @cached_property
    def numbers(self) -> int:
        slots = [int(step.data) for step in self.code if step.op == "number"]
        return max(slots, default=0 if self.reduction == "logsumexp" else -1) + 1

    @cached_property
    def reads_results(self) -> bool:
        """Whether its stored values wait for its reduction, which then serves only them."""
        return any(step.op == "result" for step in self.code)

    @cached_property
    def reads_far(self) -> bool:
        return self.label == "far" or any(operand.role == "far" for operand in self.inputs)

    @cached_property
    def reads_edges(self) -> bool:
        """Whether it matters which edge is at a position."""
        is_named = self.label == "edge" or any(step.op == "won" for step in self.code)
        return is_named or bool(self.stored) or any(operand.role == "edge" for operand in self.inputs)

    def partials(self, index: str) -> list[Input]:
        """The results for one block of a hub, given the dtype of the layout."""
        widths = self.row_widths[:3] if self.reduction == "softmax" else self.row_widths
        dtypes = (self.real, index) if self.label else [self.real] * len(widths)
        return [Input("edge", dtype, width) for dtype, width in zip(dtypes, widths, strict=True)]

    def merger(self, index: str) -> "Program":
        """The program that takes the results for a hub's blocks as edge data, and reduces them in order.

        It adds in float64, so the error of a float32 sum stays that of one block.
        """
        inputs = tuple(self.partials(index))
        code = tuple(Instruction("input", (), operand.width, slot) for slot, operand in enumerate(inputs))
        reduced = tuple(k * (2 if self.reduction == "softmax" else 1) for k in range(len(self.reduced)))
        real = self.real if self.reduction in SELECTIONS else "float64"
        how, label = self.reduction, self.label and "input"
        return Program(real, self.heads, inputs, code, how, reduced, self.row_dtypes, (), label, merges=True)

    def halves(self) -> tuple["Program", "Program"]:
        """For one that reads its results: one program that finds them, and one that is given them."""
        inputs = *self.inputs, *(Input("near", self.real, width) for width in self.row_widths)
        code = [
            step._replace(op="input", data=len(self.inputs) + step.data) if step.op == "result" else step
            for step in self.code
        ]
        first = dataclasses.replace(self, code=self.code[: max(self.reduced) + 1], stored=())
        return first, Program(self.real, self.heads, inputs, tuple(code), "sum", (), (), self.stored)
