"""Jobs that read only the index, such as group sizes. As jobs, they also work while torch traces."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import is_standalone, is_traced
from gnnkit.kernels import backend_for, reference
from gnnkit.structure import End, Groups

from .job import Job, Numbers, Tensors


def index_shape(groups: Groups, rows: int) -> tuple[int, int, int]:
    """The shape ``[1 or B, rows, 1 or F]`` of an index or count for these groups."""
    key, kind, _ = groups.describe()
    if kind.startswith("edges"):
        return 1, rows, 1
    return key.shape[0], rows, 1 if kind == "ptr" else key.shape[2]


class _Read(Job):
    """A new int64 tensor, with a row for each item or for each group."""

    constants = (0,)

    def __init__(self, text: str, rows: str, read: Callable[[Any], Tensor]) -> None:
        self.text, self.rows, self.read = text, rows, read

    def native(self, groups: Groups, tensors: Tensors, numbers: Numbers) -> Tensors:
        return [self.read(groups)]

    def fake(self, groups: Groups, tensors: Tensors) -> Tensors:
        shape = index_shape(groups, operator.attrgetter(self.rows)(groups))
        return [groups.describe()[0].new_empty(shape, dtype=torch.int64)]

    def fits(self, groups: Groups, tensors: Tensors, numbers: Numbers) -> bool:
        return not tensors and (self.text in ("item_index", "count") or isinstance(groups, End))


def _new(index: Tensor) -> Tensor:
    return index.to(torch.int64, memory_format=torch.contiguous_format, copy=True)


def _count(groups: Groups) -> Tensor:
    if not groups.checked:  # in standard operators, for a standalone program
        return reference.count(groups.index(), groups.size)
    if groups.is_sorted or groups.keeps_csr:
        return torch.atleast_2d(groups.csr().ptr).unsqueeze(2).diff(dim=1).long()
    index, backend = groups.index(), backend_for(groups.index())
    if backend is not reference and hasattr(backend, "count") and index.numel() == groups.length:
        return backend.count(index, groups.size).long().view(1, -1, 1)
    return reference.count(index, groups.size)


def _has_edges(which: str, end: End) -> Tensor:
    ends = {"src": [end.other], "dst": [end], "both": [end, end.other]}[which]
    return functools.reduce(torch.add, map(_count, ends)) > 0


def _stand_ins(which: str, end: End) -> Tensor:
    is_used = _has_edges(which, end)
    ids = torch.arange(is_used.shape[1], device=is_used.device).view(1, -1, 1)
    return torch.where(is_used, ids, torch.nn.functional.pad((ids * is_used).flatten(), (0, 1)).max())


JOBS: dict[str, Job] = {
    "item_index": _Read("item_index", "length", lambda groups: _new(groups.index())),
    "origin": _Read("origin", "length", lambda end: _new(end.origin()[None, :, None])),
    "count": _Read("count", "size", _count),
    **{
        which: _Read(f"stand_ins {which}", rows, functools.partial(_stand_ins, which))
        for which, rows in {"src": "other.size", "dst": "size", "both": "size"}.items()
    },
}


def item_index(groups: Groups) -> Tensor:
    """The checked index, ``[1 or B, E, 1 or F]``."""
    return JOBS["item_index"](groups)[0]


def count(groups: Groups) -> Tensor:
    """The number of items in each group, ``[1 or B, N, 1 or F]``."""
    return JOBS["count"](groups)[0]


def origin(end: End) -> Tensor:
    """`End.origin`, ``[E]``."""
    return JOBS["origin"](end)[0].flatten()


def stand_ins(end: End, which: str) -> Tensor | None:
    """The ids behind a recipe's "used" call: each node's own, or a connected node's if it has no edges.

    `which` is "src", "dst" or "both". None means that every node is known to have edges.
    """
    if is_traced() or not end.checked:
        return JOBS[which](end)[0].flatten()

    def build() -> list[Tensor | None]:
        is_whole = end.edges.pairs.is_cpu and _has_edges(which, end).all()
        return [None if is_whole else _stand_ins(which, end).flatten()]

    return end.edges.cached(("stand-ins", end.side, which), build)[0]


def index_of(groups: Groups) -> Tensor:
    """The index, for use in torch operators. It is checked, except in a program that runs without gnnkit."""
    if is_standalone() or (groups.checked and not is_traced()):
        return groups.index()
    return item_index(groups)
