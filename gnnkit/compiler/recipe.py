"""`Recipe`: the plans of a message, and the calls of torch's own operators before and after them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from .expression import Expr, node, ordered
from .plan import Plan, Port, assemble

aten = torch.ops.aten


class Call:
    """A value. Its arguments are calls, tuples of calls, and constants. Its function is one of these:

    - an ATen operator, or ``getitem``
    - a `Plan`, of its operands
    - "source", of a step of the tape; "number", of a slot; "full", of a number and a dtype
    - "used", of "src", "dst" or "both", a tensor for those nodes, and whether the caller may edit it. This
      replaces the rows of nodes with no edges by another's, so that what they hold cannot reach a gradient.
    - "reached", of a tensor for the "dst" nodes, with 0 for those that have no edges
    """

    def __init__(self, func: Any, *values: Any) -> None:
        self.func, self.values = func, values
        items = [item for value in values for item in (value if type(value) is tuple else [value])]
        self.args = [item for item in items if type(item) is Call]


class Recipe(NamedTuple):
    calls: tuple[Call, ...]  # arguments first
    results: tuple[Call, ...]

    def run(self, apply: Callable[..., Any]) -> list[Any]:
        """The results, where `apply` takes a function and its arguments."""
        known: dict[Call, Any] = {}

        def given(value: Any) -> Any:
            if type(value) is tuple:
                return [known[item] if type(item) is Call else item for item in value]
            return known[value] if type(value) is Call else value

        for call in self.calls:
            known[call] = apply(call.func, *map(given, call.values))
        return [known[result] for result in self.results]

    def only_plan(self) -> tuple[Plan, list[int]] | None:
        """If one plan does it all: that, and the step that each of its operands comes from."""
        plans = [call for call in self.calls if type(call.func) is Plan]
        if len(plans) == 1 and all(call.func == "source" for call in plans[0].args):
            is_final = all(result.args == plans for result in self.results)
            in_order = (
                [r.values[1] for r in self.results] == [*range(len(self.results))] if is_final else False
            )
            if in_order or (is_final and plans[0].func.reduction == "softmax"):
                return plans[0].func, [call.values[0] for call in plans[0].args]
        return None


class Script:
    """Writes a recipe. Equal calls are made once. The leaves of its expressions have calls for keys."""

    def __init__(self, real: str) -> None:
        self.real, self._calls = real, dict[Any, Call]()

    def __call__(self, func: Any, *values: Any) -> Call:
        return self._calls.setdefault((func, *values), Call(func, *values))

    def leaf(self, call: Call, port: Port, width: int) -> Expr:
        return node("input", (), width, (call, port))

    def cast(self, call: Call, dtype: str) -> Call:
        return self(aten.to.dtype, call, getattr(torch, dtype))

    def plan(
        self, heads: int, how: str, values: Sequence[Expr], ports: Sequence[Port], label: str = ""
    ) -> Any:
        """The results of a plan."""

        plan, operands = assemble(self.real, heads, how, values, ports, label)
        return [self(operator.getitem, self(plan, *operands), slot) for slot in range(len(ports))]

    def finish(self, results: Sequence[Call]) -> Recipe:
        """The caller may edit any result, so no two share their memory."""
        own: list[Call] = []
        for at, result in enumerate(results):
            is_repeat = _owner(result) in map(_owner, results[:at])
            own.append(Call(aten.clone.default, result) if is_repeat else result)
        return Recipe(tuple(ordered(own)), tuple(own))


def _owner(call: Call) -> Call:
    is_view = call.func in (aten.unflatten.int, aten.squeeze.dim, aten.to.dtype)
    return _owner(call.args[0]) if is_view else call
