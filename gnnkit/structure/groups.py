"""`Groups`: which of N groups each of E items belongs to."""

import functools
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import (
    LARGE,
    InputError,
    InputIndexError,
    assert_on_device,
    check_room,
    is_batched,
    is_opaque,
    is_standalone,
    is_traced,
    may_synchronise,
    outside,
    refusing,
)
from gnnkit.kernels import Csr, Walk, backend_for, reference

Description = tuple[Tensor, str, list[int]]


class Groups:
    """An assignment of `length` items to `size` groups, as an index and as a CSR layout.

    While torch traces a call, values cannot be read. A `Groups` is then not `checked`: primitives
    hand its `describe()` to a registered operator, which rebuilds and checks it when it runs.
    """

    size: int
    length: int
    checked: bool
    is_sorted: bool
    covers = True  # every item is in a group
    keeps_csr = False  # the layout outlives the call, so sorting is always worth it
    sortable = True
    reproducible = False  # part of a CSR route, so its sums must not depend on timing

    def describe(self) -> Description:
        raise NotImplementedError

    def index(self) -> Tensor:
        """``[1 or B, E, 1 or F]``, with the value `size` for an item in no group."""
        raise NotImplementedError

    def csr(self) -> Csr:
        raise NotImplementedError

    def longest(self) -> int:
        """About how many items one group may hold."""
        return self.length

    def route(self) -> tuple[str, str]:
        """The CSR route's name, and the reason for it."""
        if self.is_sorted:
            return "csr", "index is sorted"
        return "permuted-csr", "index is not sorted: one stable sort"

    def ids(self) -> Tensor:
        """`index`, or the same as ``[E]``, which saves making a view."""
        return self.index()

    def walk(self, reads_far: bool) -> Walk:
        return self.csr().walk(self.length)

    def kept(self) -> "Groups":
        """These groups, for a backward pass."""
        return self

    def check_unchanged(self) -> None:
        """Raise if the caller has edited the tensor behind these groups."""


class IndexGroups(Groups):
    """Groups given by a caller's index ``[E]`` or ``[1 or B, E, 1 or F]``, which is not copied."""

    _csr: Csr | None = None

    def __init__(self, index: Tensor, size: int, checked: bool, is_sorted: bool = False) -> None:
        shape = index.shape
        self._index, self.length = index, shape[len(shape) // 2]
        self.size, self.checked, self.is_sorted = size, checked, is_sorted
        if checked:
            self.sortable = is_sorted or len(shape) == 1 or shape[0] == shape[2] == 1
            self._version = None if index.is_inference() else index._version

    def describe(self) -> Description:
        return self.index(), "index", [self.size]

    def ids(self) -> Tensor:
        return self._index

    def index(self) -> Tensor:
        return self._index if self._index.dim() > 1 else self._index[None, :, None]

    def csr(self) -> Csr:
        if self._csr is None:
            backend = backend_for(self._index) if self._index.numel() == self.length else reference
            if self.is_sorted:
                self._csr = Csr(backend.index_to_ptr(self._index, self.size), None)
            else:
                ptr, perm = backend.sort(self._index, self.size)
                self._csr = Csr(ptr, perm, self.covers)
        return self._csr

    def kept(self) -> Groups:
        if self._version is None:  # an edit of an inference tensor leaves no trace
            self._index = self._index.clone()
            self._version = self._index._version
        return self

    def check_unchanged(self) -> None:
        if self._version is not None and self._index._version != self._version:
            raise RuntimeError(
                "index was modified by an inplace operation between the forward and backward pass"
            )


class UnreadGroups(IndexGroups):
    """A flat index for a gather, which is read only if it must be: the CPU's kernel checks it as it goes."""

    def __init__(self, index: Tensor, size: int, limit: str) -> None:
        self._index, self.length, self.size = index, index.numel(), size
        self.checked, self._limit = True, limit
        self._version = None if index.is_inference() else index._version

    @functools.cached_property
    def is_sorted(self) -> bool:  # type: ignore[override]
        return check_index(self._index, self.size, self._index, self._limit).is_sorted

    def verify(self) -> bool:
        return self.is_sorted

    def index(self) -> Tensor:
        self.verify()
        return super().index()


class PartialGroups(IndexGroups):
    """An index that gnnkit made, in which the value `size` means "in no group"."""

    covers, reproducible = False, True

    def __init__(self, index: Tensor, size: int, longest: int, checked: bool) -> None:
        super().__init__(index, size, checked)
        self._longest = longest

    def describe(self) -> Description:
        return self._index, "partial", [self.size, self._longest]

    def longest(self) -> int:
        return self._longest


class PtrGroups(Groups):
    """Groups given by pointers ``[N + 1]`` or ``[1 or B, N + 1]``."""

    is_sorted = True

    def __init__(self, ptr: Tensor, length: int, checked: bool, covers: bool = False) -> None:
        self._ptr, self.size, self.length = ptr, ptr.shape[-1] - 1, length
        self.checked, self.covers = checked, covers

    def describe(self) -> Description:
        return self._ptr if self._ptr.dim() > 1 else self._ptr[None], "ptr", [self.length]

    def index(self) -> Tensor:
        backend = backend_for(self._ptr) if self.checked else reference
        return backend.ptr_to_index(self.describe()[0], self.length)

    def csr(self) -> Csr:
        return Csr(self._ptr, None, self.covers)

    def walk(self, reads_far: bool) -> Walk:
        ptr, is_apart = self._ptr, self._ptr.numel() > self.size + 1
        return (ptr.dtype, self.size, self.length, 0, False, is_apart, self.covers), ptr, None, None

    def route(self) -> tuple[str, str]:
        return "csr", "pointers are given"


def flattened(groups: Groups, src: Tensor) -> tuple[Groups, Tensor]:
    """One flat index for checked groups that differ by batch or column, so that it can be sorted."""
    if groups.sortable:
        return groups, src
    index, (batches, _, width) = groups.index(), (1, *src.shape)[-3:]
    columns = index.shape[2]
    starts = torch.arange(batches, device=src.device).view(-1, 1, 1) * groups.size
    flat = (index + starts) * columns + torch.arange(columns, device=src.device)
    size = batches * groups.size * columns
    flat = torch.where((index >= 0) & (index < groups.size), flat, size)
    merged = IndexGroups(flat.reshape(1, flat.numel(), 1), size, True)
    merged.covers = groups.covers
    return merged, src.reshape(1, merged.length, width // max(columns, 1))


def of_partial(index: Tensor, size: int, longest: int) -> Groups:
    return PartialGroups(index, size, longest, not (is_traced() or is_opaque(index)))


def first_offender(name: str, tensor: Tensor, bad: Tensor) -> str:
    """``name[position] is value`` for the first true entry of `bad`."""
    position = bad.nonzero()[0].tolist()
    return f"{name}{position or ''} is {tensor[tuple(position)].item()}"


def _read_size(name: str, tensor: Tensor, offset: int, argument: str) -> Any:
    """``tensor.max() + offset`` where no kernel may look: it becomes a data-dependent size."""
    if tensor.is_meta or not may_synchronise(tensor):
        raise InputError(f"{name} cannot be read on the meta device or in a CUDA graph, so pass {argument}")
    if not torch.compiler.is_compiling() and is_batched(tensor):
        raise InputError(f"vmap needs one result size for every {name}, so pass {argument}")
    floor = tensor.new_full((1,), -offset)
    size = torch.cat([tensor.flatten(), floor]).max().item() + offset
    torch._check(size >= 0)
    return size


def of_index(
    index: Tensor,
    size: int | None,
    given: Tensor,
    limit: str = "dim_size",
    name: str = "index",
    like: Tensor | None = None,
) -> Groups:
    """Groups from a canonical `index`. Errors point into `given`, the caller's form of it.

    `like` holds the items, if each group will get a row as wide as theirs.
    """
    if is_traced() or is_opaque(index):
        size = _read_size("index", index, 1, limit) if size is None else size
        if is_standalone():
            index = refusing(index, outside(index, size), f"{name} is out of range")
        return IndexGroups(index, size, False)
    if may_synchronise(index):
        return check_index(index, size, given, limit, name, like)
    return assert_index(index, _read_size("index", index, 1, limit) if size is None else size)


def check_index(
    index: Tensor,
    size: int | None,
    given: Tensor,
    limit: str,
    name: str = "index",
    like: Tensor | None = None,
) -> Groups:
    shape = index.shape
    length, is_flat = shape[len(shape) // 2], len(shape) == 1
    if 0 in shape:
        return IndexGroups(index, size or 0, True, is_flat or shape[0] == shape[2] == 1)
    low, high, is_sorted = backend_for(index).summarise(index, length)
    if low < 0:
        raise InputIndexError(f"{first_offender(name, given, given < 0)}; it must not be negative")
    if size is None:
        size = high + 1
    if high >= size or high >= 2**62:
        offender = first_offender(name, given, given >= min(size, high))
        raise InputIndexError(f"{offender}, which is out of range: {limit} is {min(size, 2**62)}")
    if size > LARGE:
        check_room(name, given, size, 1 if like is None else like.numel() // length * like.itemsize)
    return IndexGroups(index, size, True, is_sorted and (is_flat or shape[2] == 1))


def assert_index(index: Tensor, size: int) -> Groups:
    """Check on the device. Kernels skip a bad index, so they stay safe until that fires."""
    assert_on_device(((index >= 0) & (index < size)).all(), "index is out of range")
    return IndexGroups(index, size, True)


def of_ptr(ptr: Tensor, length: int | None, given: Tensor, limit: str = "out") -> Groups:
    """Groups from canonical pointers, over `length` items or up to the last pointer."""
    if is_traced() or is_opaque(ptr):
        length = _read_size("indptr", ptr, 0, limit) if length is None else length
        if is_standalone():
            is_bad = outside(ptr, length + 1) | (ptr < torch.cat([ptr[:, :1], ptr[:, :-1]], 1))
            ptr = refusing(ptr, is_bad, "indptr is out of range or decreasing")
        return PtrGroups(ptr, length, False)
    if may_synchronise(ptr):
        return check_ptr(ptr, length, given)
    return assert_ptr(ptr, _read_size("indptr", ptr, 0, limit) if length is None else length)


def check_ptr(ptr: Tensor, length: int | None, given: Tensor) -> Groups:
    # Kernels follow pointers blindly, so they get a copy that the caller cannot edit.
    ptr = ptr.clone() if ptr.is_contiguous() else ptr.contiguous()
    count, run = ptr.numel(), ptr.shape[-1]
    if not count:
        return PtrGroups(ptr, length or 0, True)
    low, high, is_sorted = backend_for(ptr).summarise(ptr, run)
    if low < 0:
        raise InputIndexError(f"{first_offender('indptr', given, given < 0)}; it must not be negative")
    if not is_sorted:
        falls = given.diff(prepend=given[..., :1]) < 0
        raise InputIndexError(f"{first_offender('indptr', given, falls)}, below the pointer before it")
    if length is None:
        length = high
    if high > length or high > 2**62:
        offender = first_offender("indptr", given, given > min(length, high - 1))
        raise InputIndexError(f"{offender}, which is past the end of the {min(length, 2**62)} items")
    if length >= 2**31 - 1:
        check_room("indptr", given, high, 1)
        ptr = ptr.long()
    return PtrGroups(ptr, length, True, count == run and low == 0 and high == length)


def assert_ptr(ptr: Tensor, length: int) -> Groups:
    safe = ptr.clamp(0, length).contiguous()
    valid = (safe == ptr).all() & (ptr.diff() >= 0).all()
    assert_on_device(valid, "indptr is out of range or decreasing")
    return PtrGroups(safe * valid, length, True)
