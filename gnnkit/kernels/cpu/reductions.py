"""The reductions of the hand-written scatter, each as a Numba function that folds in one more vector."""

import functools
from typing import Any

from numba import njit

from gnnkit.kernels.spec import Reduction

from . import vector as v

inlined = njit(inline="always")


@functools.cache
def folder(reduction: Reduction) -> Any:
    """A function ``(total, winner, value, label) -> (total, winner)``. `label` names the value's item."""
    is_max, skips_nan = reduction.name == "max", reduction.skips_nan

    def add(total: Any, winner: Any, value: Any, label: Any) -> Any:
        return total + value, winner

    def multiply(total: Any, winner: Any, value: Any, label: Any) -> Any:
        return total * value, winner

    def select(total: Any, winner: Any, value: Any, label: Any) -> Any:
        # Negated, the comparison is also true when either side is NaN.
        beats = ~(value <= total) if is_max else ~(value >= total)
        tested = value if skips_nan else total
        wins = beats & (tested == tested)
        if skips_nan:
            return v.where(wins, value, total), v.where(wins, label, winner)
        # The next value then waits for one max instruction, and not for `wins`.
        best = v.where(value > total if is_max else value < total, value, total)
        return v.where(value == value, best, value), v.where(wins, label, winner)

    rules = {"sum": add, "mean": add, "mul": multiply, "min": select, "max": select}
    return inlined(rules[reduction.name])
