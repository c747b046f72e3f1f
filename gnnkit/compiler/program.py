"""`Program`: what a generated kernel computes. It holds names from fixed tables, and numbers.

A program runs for every edge of a task and every head. Each instruction gives `width` values for
that edge and head. Comparisons give 1 or 0, so all values have the one type `real`.

=======================================  =========================================================
``input``                                The operand in slot `data`
``won``                                  Whether the operand in slot `data` is this edge's id
``number``, ``constant``                 The run-time number in slot `data`; the value `data`
``spread``, ``sum``                      One value to `width` copies of it; `width` values to one
``add sub mul div lt le eq``             Two arguments
``neg abs floor sqrt exp expm1 log erf`` One argument
``where``                                The second argument if the first is not 0, else the third
=======================================  =========================================================

Width 0 marks a value that is the same everywhere, which fits any width.
"""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


class Input(NamedTuple):
    """An operand: one `part` of a contiguous ``[rows, parts, heads, width]``."""

    role: str  # its rows are the task's node ("near"), the edge's other end ("far"), "edge" or "all"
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


class Program(NamedTuple):
    """`reduced` values give a row of `real` for each task, and `stored` ones a row for each edge.

    With "max" or "min", one value is reduced, and a second result holds the winning edge, or -1.
    With "softmax", `reduced` is a score and a value. The results are the weighted mean, the
    greatest score, and the sum of ``exp(score - greatest)``. A task with no edges gives 0, and a
    greatest score of -inf.
    """

    real: str
    heads: int
    inputs: tuple[Input, ...]
    code: tuple[Instruction, ...]
    reduction: str  # "sum", "max", "min" or "softmax"
    reduced: tuple[int, ...]
    stored: tuple[tuple[int, str], ...]  # each with its dtype

    def row_widths(self) -> list[int]:
        """The width of each result that has a row for each task."""
        widths = [self.code[i].width for i in self.reduced]
        if self.reduction == "softmax":
            return [widths[1], 1, 1]
        return widths if self.reduction == "sum" else widths * 2

    def row_dtypes(self, index: str) -> list[str]:
        return (
            [self.real, index] if self.reduction in ("max", "min") else [self.real] * len(self.row_widths())
        )


class Tasks(NamedTuple):
    """Runs of positions in a CSR layout. A run of over the back end's TASK_EDGES counts as empty."""

    first: Tensor
    last: Tensor
    node: Tensor | None  # whose edges each run holds; None if task n is node n
    far: Tensor  # by position: the edge's other end...
    edge: Tensor | None  # ...and its id, or None if that is the position


class Buffers(NamedTuple):
    inputs: Sequence[Tensor]
    numbers: Sequence[float]
    rows: Sequence[Tensor]
    stored: Sequence[Tensor]
