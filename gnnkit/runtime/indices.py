"""Primitives that read the structure alone, and the choice of route that the others share."""

from types import ModuleType

import torch
from torch import Tensor

from gnnkit.base import is_exporting_onnx, is_traced
from gnnkit.kernels import backend_for, reference
from gnnkit.structure import End, Groups

from . import steps
from .primitive import Primitive


def _index_shape(groups: Groups, rows: int) -> tuple[int, int, int]:
    key, kind, _ = groups.describe()
    if kind.startswith("edges"):
        return 1, rows, 1
    return key.shape[0], rows, 1 if kind == "ptr" else key.shape[2]


def fits(groups: Groups, src: Tensor, rows: int) -> bool:
    """Whether `src` is ``[B, rows, F]`` for these groups."""
    batches, _, columns = _index_shape(groups, rows)
    if src.dim() != 3 or src.shape[1] != rows:
        return False
    return batches in (1, src.shape[0]) and columns in (1, src.shape[2])


class _ItemIndex(Primitive):
    """The checked index as a new int64 tensor."""

    name, tensors = "item_index", 0

    def native(self, groups: Groups) -> Tensor:
        return groups.index().to(torch.int64, memory_format=torch.contiguous_format, copy=True)

    def fake(self, groups: Groups) -> Tensor:
        return groups.describe()[0].new_empty(_index_shape(groups, groups.length), dtype=torch.int64)


class _Count(Primitive):
    """The number of items in each group, ``[1 or B, N, 1 or F]``."""

    name, tensors = "count", 0

    def forward(self, groups: Groups) -> Tensor:
        if groups.is_sorted or groups.keeps_csr:
            return groups.csr().ptr.unsqueeze(2).diff(dim=1).long()
        index, backend = groups.index(), backend_for(groups.index())
        if backend is not reference and hasattr(backend, "count") and index.numel() == groups.length:
            return backend.count(index, groups.size).long().view(1, -1, 1)
        return self.native(groups)

    def native(self, groups: Groups) -> Tensor:
        return reference.count(groups.index(), groups.size)

    def fake(self, groups: Groups) -> Tensor:
        return groups.describe()[0].new_empty(_index_shape(groups, groups.size), dtype=torch.int64)


class _Origin(Primitive):
    """`End.origin` as a new int64 tensor."""

    name, tensors = "origin", 0

    def native(self, end: End) -> Tensor:
        return end.origin().to(torch.int64, copy=True)

    def fake(self, end: End) -> Tensor:
        return end.edges.root.new_empty(end.length, dtype=torch.int64)


item_index, count, origin = _ItemIndex(), _Count(), _Origin()


def index_of(groups: Groups) -> Tensor:
    """The index for a native formula: checked, unless only standard operators are allowed."""
    if is_exporting_onnx() or (groups.checked and not is_traced()):
        return groups.index()
    return item_index(groups)


def takes_csr(backend: ModuleType, groups: Groups, width: int) -> bool:
    if backend is reference or not groups.sortable:
        return False
    return groups.is_sorted or groups.keeps_csr or not backend.prefers_scatter(groups.length, width)


def note(op: str, groups: Groups, like: Tensor, on_csr: bool, fused: bool = False) -> None:
    """Tell `explain` about a kernel, if anyone is listening."""
    if not steps.active_plans():
        return
    backend = backend_for(like)
    if on_csr:
        route, reason = groups.route()
    elif backend is reference:
        route, reason = "scatter", "plain torch operators"
    else:
        route, reason = "scatter", "not sorted, and cheaper to walk in order than to sort"
    steps.record(steps.Step(op, route, backend.NAME, fused and backend is not reference, reason))
