"""How many items each part of a split gets, and which."""

import numbers
from typing import Any

import numpy

from gnnkit.base import InputError, InputTypeError, describe


def part_sizes(total: int, what: str, val: Any, test: Any) -> tuple[int, int]:
    """The validation and test counts. A part that is asked for is never empty, nor is training."""
    shares = {"val": val, "test": test}
    sizes = {name: _size(name, share, total) for name, share in shares.items()}
    fractions = [name for name, share in shares.items() if not isinstance(share, numbers.Integral)]
    if len(fractions) == 2 and val + test >= 1:
        raise InputError(f"val={val} and test={test} leave nothing to train on; keep their sum below 1")
    if fractions and sum(sizes.values()) == total:  # rounding up took the last one
        largest = max(fractions, key=sizes.__getitem__)
        sizes[largest] -= sizes[largest] > 1
    if sum(sizes.values()) >= total:
        raise InputError(
            f"there are {total} {what}, and holding out {sizes['val']} for val and {sizes['test']} for test "
            "leaves none to train on; ask for fewer, or for 0"
        )
    return sizes["val"], sizes["test"]


def _size(name: str, share: Any, total: int) -> int:
    if isinstance(share, bool) or not isinstance(share, (numbers.Integral, float, numpy.floating)):
        raise InputTypeError(f"{name} is {describe(share)}; expected a fraction such as 0.1, or a count")
    if isinstance(share, numbers.Integral):
        if int(share) >= 0:
            return int(share)
    elif 0 <= share < 1:
        return max(round(float(share) * total), int(share > 0))
    raise InputError(f"{name} is {share}; expected a fraction from 0 to below 1, or a count as an int")


def by_class(classes: numpy.ndarray, rng: numpy.random.Generator) -> numpy.ndarray:
    """All positions, class by class, and in random order within a class."""
    shuffled = rng.permutation(len(classes))
    return shuffled[classes[shuffled].argsort(kind="stable")]


def choose(classes: numpy.ndarray, count: int, rng: numpy.random.Generator) -> numpy.ndarray:
    """A mask of `count` items, with each class in proportion. It leaves one of each class if it can."""
    order = by_class(classes, rng)
    sizes = numpy.unique(classes, return_counts=True)[1]
    limits = sizes - 1 if count <= len(classes) - len(sizes) else sizes
    rank = numpy.arange(len(order)) - (sizes.cumsum() - sizes).repeat(sizes)
    mask = numpy.zeros(len(order), dtype=bool)
    mask[order] = rank < _apportion(count, sizes, limits, rng).repeat(sizes)
    return mask


def _apportion(
    count: int, sizes: numpy.ndarray, limits: numpy.ndarray, rng: numpy.random.Generator
) -> numpy.ndarray:
    """Share out exactly `count` by largest remainder, with no class above its limit."""
    given, free = limits.copy(), rng.permutation(len(sizes))  # the random order breaks ties
    while len(free):
        whole, remainder = numpy.divmod(count * sizes[free], sizes[free].sum())
        is_full = whole >= limits[free]
        if not is_full.any():
            whole[(-remainder).argsort(kind="stable")[: count - whole.sum()]] += 1
            given[free] = whole
            break
        count -= limits[free[is_full]].sum()
        free = free[~is_full]
    return given
