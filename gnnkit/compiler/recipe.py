"""`Recipe`: the plans of a message, and the calls of torch's own operators before and after them.

`runtime.recipes` runs one on real tensors, and `traced` writes one into an FX graph.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .expression import Expr, node, ordered
from .plan import Plan, Port, assemble

aten = torch.ops.aten


class Call:
    """One call in a recipe. Its `values` are other calls, tuples of calls, and constants. `func` is one of:

    - An ATen operator, or ``getitem``.
    - A `Plan`, which takes its operands and gives a list of results.
    - "source" ``(step)``: the tensor of an input step of the tape.
    - "number" ``(slot)``: a number of the tape.
    - "full" ``(number, dtype)``: a tensor with no axes.
    - "used" ``(end, rows, exposed)``: `rows`, with the row of each node that has no edges replaced by that of
      a node that has some. A NaN in an unused row then cannot reach a weight's gradient. `end` is "src",
      "dst" or "both".
    - "reached" ``(rows)``: `rows`, with 0 for the destinations that have no edges.
    """

    def __init__(self, func: Any, *values: Any) -> None:
        self.func, self.values = func, values
        items = [item for value in values for item in (value if type(value) is tuple else [value])]
        self.args = [item for item in items if type(item) is Call]


class Recipe(NamedTuple):
    calls: tuple[Call, ...]  # arguments first
    results: tuple[Call, ...]

    def run(self, apply: Callable[..., Any]) -> list[Any]:
        """The results. ``apply(func, *arguments)`` makes each call."""
        known: dict[Call, Any] = {}

        def given(value: Any) -> Any:
            if type(value) is tuple:
                return [known[item] if type(item) is Call else item for item in value]
            return known[value] if type(value) is Call else value

        for call in self.calls:
            known[call] = apply(call.func, *map(given, call.values))
        return [known[result] for result in self.results]

    def only_plan(self) -> tuple[Plan, list[int]] | None:
        """If the recipe is just one plan: that plan, and the tape step behind each of its operands."""
        plans = [call for call in self.calls if type(call.func) is Plan]
        if len(plans) != 1 or any(result.args != plans for result in self.results):
            return None
        plan, operands = plans[0].func, plans[0].args
        in_order = all(result.values[1] == slot for slot, result in enumerate(self.results))
        if all(call.func == "source" for call in operands) and (in_order or plan.reduction == "softmax"):
            return plan, [call.values[0] for call in operands]
        return None


class Script:
    """Builds a recipe: calling it adds a `Call`, unless there is an equal one."""

    def __init__(self, real: str) -> None:
        self.real, self._calls = real, dict[Any, Call]()

    def __call__(self, func: Any, *values: Any) -> Call:
        return self._calls.setdefault((func, *values), Call(func, *values))

    def leaf(self, call: Call, port: Port, width: int) -> Expr:
        """The expression that loads the result of `call`."""
        return node("input", (), width, (call, port))

    def cast(self, call: Call, dtype: str) -> Call:
        return self(aten.to.dtype, call, getattr(torch, dtype))

    def plan(
        self, heads: int, how: str, values: Sequence[Expr], ports: Sequence[Port], label: str = ""
    ) -> list[Call]:
        """The results of a plan."""
        plan, operands = assemble(self.real, heads, how, values, ports, label)
        return [self(operator.getitem, self(plan, *operands), slot) for slot in range(len(ports))]

    def finish(self, results: Sequence[Call]) -> Recipe:
        """The recipe. A result that shares memory with an earlier one is cloned, since callers edit them."""
        own: list[Call] = []
        for at, result in enumerate(results):
            is_repeat = _owner(result) in map(_owner, results[:at])
            own.append(Call(aten.clone.default, result) if is_repeat else result)
        return Recipe(tuple(ordered(own)), tuple(own))


def _owner(call: Call) -> Call:
    is_view = call.func in (aten.unflatten.int, aten.squeeze.dim, aten.to.dtype)
    return _owner(call.args[0]) if is_view else call
