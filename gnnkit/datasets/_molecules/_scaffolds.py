"""Holding out whole scaffolds, so that a score says how a model does on new kinds of molecule."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

_SHARE = 0.1  # of the rows, for each held-out part


def held_out(groups: Sequence[str], classes: np.ndarray, parts: Sequence[int], seed: int) -> np.ndarray:
    """0 for training or one of `parts` for each row, the same for all of a group.

    Each part gets about a tenth of each class, and at least one row of it if a group can be spared.
    """
    codes = np.unique(np.array(groups, object), return_inverse=True)[1]
    members = [Counter[int]() for _ in range(codes.max() + 1)]
    for code, label in zip(codes.tolist(), classes.tolist(), strict=True):
        members[code][label] += 1
    total, places = Counter(classes.tolist()), np.zeros(len(members), np.int64)
    left, order = total.copy(), np.random.default_rng(seed).permutation(len(members)).tolist()
    by_size, taken = (
        sorted(order, key=lambda group: members[group].total()),
        {p: Counter[int]() for p in parts},
    )

    def is_spare(group: int) -> bool:
        return not places[group] and all(left[label] > n for label, n in members[group].items())

    def move(group: int, part: int) -> None:
        places[group] = part
        left.subtract(members[group])
        taken[part].update(members[group])

    def fits(group: int, part: int) -> bool:
        own = members[group]
        is_small = own.total() <= max(1, _SHARE * len(codes) / 2)  # or one scaffold would be the whole part
        return is_small and all(
            taken[part][k] + n <= max(1, round(_SHARE * total[k])) for k, n in own.items()
        )

    for part in parts:
        for group in order:
            if is_spare(group) and fits(group, part):
                move(group, part)
        for label in sorted(total, key=total.__getitem__):
            spare = (
                g
                for g in by_size
                if label in members[g] and is_spare(g) and 3 * members[g].total() <= len(codes)
            )
            if not taken[part][label] and (found := next(spare, None)) is not None:
                move(found, part)
    return places[codes]


def is_too_small(drawn: np.ndarray, parts: Sequence[int]) -> bool:
    """Whether the groups were too few or too large to give each part a third of its share."""
    return any(np.count_nonzero(drawn == part) < _SHARE * len(drawn) / 3 for part in parts)
