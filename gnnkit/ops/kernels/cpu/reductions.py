"""The reductions, each as an identity and a rule that folds one more value in."""

import functools
import math
from typing import Any

from numba import njit

from gnnkit.ops.kernels.spec import Reduction

from . import vector as v
from .tiling import accumulator

inlined = njit(inline="always")


def identity(reduction: Reduction, dtype: str) -> float:
    if not reduction.selects:
        return 1 if reduction.name == "mul" else 0
    if "float" in dtype:
        if reduction.skips_nan:
            return math.nan  # any number replaces it, and a group of only NaN keeps it
        return -math.inf if reduction.name == "max" else math.inf
    limit = 2**63 if accumulator(dtype) == "int64" else 2**31
    return -limit if reduction.name == "max" else limit - 1


@functools.cache
def folder(reduction: Reduction) -> Any:
    """A function ``(total, winner, value, label) -> (total, winner)``."""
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
        return v.where(wins, value, total), v.where(wins, label, winner)

    rules = {"sum": add, "mean": add, "mul": multiply, "min": select, "max": select}
    return inlined(rules[reduction.name])
