"""Find the checked form of a caller's tensor, so that its layouts are built only once."""

import weakref
from collections.abc import Hashable
from typing import Any

from torch import Tensor

from gnnkit.base import is_opaque, is_traced, may_synchronise, refuse_jit_trace
from gnnkit.kernels import backend_for

from .edges import NO_LOOPS, Edges, End, deferred, looped, owners, snapshot
from .groups import (
    Groups,
    IndexGroups,
    PartialGroups,
    PtrGroups,
    assert_index,
    assert_ptr,
    check_index,
    check_ptr,
)

MOST_NODES = 1 << 30  # with as many edges, ids still fit in 32 bits
# Keyed on the storage, so that views and aliases of a tensor find its entry, which dies with it.
_seen: "weakref.WeakKeyDictionary[Any, dict[Hashable, Edges]]" = weakref.WeakKeyDictionary()


def edges_of(edge_index: Tensor, sizes: tuple[int, int]) -> Edges:
    """The `Edges` of a plain ``edge_index [2, E]``."""
    if is_traced() or is_opaque(edge_index):
        refuse_jit_trace()
        return deferred(edge_index, sizes)
    return _find(edge_index, sizes, may_synchronise(edge_index))


def _find(edge_index: Tensor, sizes: tuple[int, int], synchronise: bool) -> Edges:
    if not synchronise or not edge_index.shape[1]:
        return snapshot(edge_index, sizes, synchronise)
    storage = edge_index.untyped_storage()
    views = _seen.setdefault(storage, {})
    key = (edge_index.storage_offset(), edge_index.shape[1], edge_index.stride(), sizes)
    edges = views.get(key)
    # Only content is proof: a tensor's version misses writes through NumPy, .data and DLPack.
    if edges is not None and backend_for(edge_index).equal(edge_index, edges.pairs):
        return edges
    edges = snapshot(edge_index, sizes)
    # Slices of one long-lived tensor must not pile up: keep about twice its edges.
    room = storage.nbytes() // edge_index.element_size() - edges.length
    views.pop(key, None)
    for old_key, old in reversed(list(views.items())):
        room -= max(old.length, 64)
        if room < 0:
            views.pop(old_key, None)
    views[key] = edges
    return edges


_tight: "weakref.WeakValueDictionary[int, Edges]" = weakref.WeakValueDictionary()


def edges_like(edge_index: Tensor) -> Edges | None:
    """The `Edges` among as few nodes as ``edge_index [2, E]`` needs, or None if it has ids that are unusable.

    They are found by content for as long as someone holds them, so an edge_index may be rebuilt at each call.
    """
    backend = backend_for(edge_index)
    for ref in _tight.valuerefs():
        old = ref()
        if old is None or old.pairs.shape != edge_index.shape or old.pairs.device != edge_index.device:
            continue
        if backend.equal(edge_index, old.pairs):
            return old
    (low, high, _), (other_low, other_high, _), _ = backend.summarise_edges(edge_index)
    if min(low, other_low) < 0 or max(high, other_high) >= MOST_NODES:
        return None
    edges = snapshot(edge_index, (high + 1, other_high + 1))
    _tight[id(edges)] = edges
    return edges


def unchecked(key: Tensor, kind: str, sizes: list[int]) -> Groups:
    """The inverse of `Groups.describe`, without looking at any value."""
    if kind == "index":
        return IndexGroups(key, sizes[0], False)
    if kind == "ptr":
        return PtrGroups(key, sizes[0], False)
    if kind == "partial":
        return PartialGroups(key, sizes[0], sizes[1], False)
    side, looped_side = map(int, kind.split()[1:])
    return End(deferred(key, (sizes[0], sizes[1]), looped_side, sizes[2]), side)


def checked(key: Tensor, kind: str, sizes: list[int]) -> Groups:
    """The inverse of `Groups.describe`, inside a running operator. A GPU is not waited for."""
    if kind == "index":
        if key.is_cpu:
            return check_index(key, sizes[0], key.squeeze((0, 2)), "dim_size")
        return assert_index(key, sizes[0])
    if kind == "ptr":
        return check_ptr(key, sizes[0], key.squeeze(0)) if key.is_cpu else assert_ptr(key, sizes[0])
    if kind == "partial":
        return PartialGroups(key, sizes[0], sizes[1], True)
    side, looped_side = map(int, kind.split()[1:])
    edges = owners.get((key.data_ptr(), key.device))
    wanted = ((sizes[0], sizes[1]), key.shape, key.stride())
    if edges is None or (edges.sizes, edges.pairs.shape, edges.pairs.stride()) != wanted:
        needs_loop_count = looped_side != NO_LOOPS and sizes[2] != key.shape[1] + sizes[looped_side]
        edges = _find(key, wanted[0], key.is_cpu or needs_loop_count)
    return End(edges if looped_side == NO_LOOPS else looped(edges, looped_side, sizes[2]), side)
