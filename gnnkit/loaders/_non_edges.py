"""Negative pairs for a graph with one node type and no times.

Candidates are looked up in the sampler's own rows, so a store's edges never have to be in memory.
"""

import functools
from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.kernels import cpu_backend
from gnnkit.transforms import Pattern, find_pattern, is_in, numbered, order_in, sorted_set

from ._blocks import by_destination
from ._source import Source

_MOST_TRIES = 1 << 22  # without finding one non-edge


def both_ways(pairs: Tensor, num_nodes: int) -> numpy.ndarray:
    """The pairs and their reverses, `numbered`, in ascending order."""
    return sorted_set(numbered(torch.cat([pairs, pairs.flip(0)], 1).numpy(), num_nodes))


class NonEdges:
    """Samples pairs that are not edges, self-loops, given pairs or their reverses.

    `pairs` are the given ones, or None if every edge is.
    """

    def __init__(self, source: Source, pairs: Tensor | None) -> None:
        self._source, self._pairs = source, pairs
        self._given = None if pairs is None else both_ways(pairs, source.num_nodes)

    def only_across(self, num_src: int) -> None:
        """Sample only pairs from one of the first `num_src` nodes to one of the others."""
        sources, destinations = numpy.split(numpy.arange(self._source.num_nodes), [num_src])
        links = numpy.zeros((2, 2, 2), dtype=numpy.int64)
        links[0, 1, 0] = 1
        self._pattern = Pattern((sources, destinations), links)

    def sample(self, count: int, rng: numpy.random.Generator) -> Tensor:
        size, found, tries = self._source.num_nodes, numpy.empty(0, numpy.int64), 0
        while len(found) < count:
            if tries >= _MOST_TRIES and not len(found):
                raise InputError(
                    "found no negatives, because almost every possible pair is an edge; pass negatives=0"
                )
            drawn = self._candidates(max(count + count // 8 + 8, min(tries, _MOST_TRIES)), rng)
            is_taken = self._are_edges(drawn) | (drawn % (size + 1) == 0)
            if self._given is None:
                is_taken |= self._are_edges(drawn % size * size + drawn // size)
            else:
                is_taken |= is_in(drawn, self._given)
            found, tries = numpy.append(found, drawn[~is_taken]), tries + len(drawn)
        return torch.from_numpy(numpy.stack(numpy.divmod(found[:count], size)[::-1]))

    @functools.cached_property
    def _pattern(self) -> Pattern | None:
        """What the given pairs have in common, such as leading from users to items."""
        source, kept = self._source, self._source._kept
        if "pattern" not in kept:
            kept["pattern"] = find_pattern(self._edges_in_order, source.num_edges, source.num_nodes)
        pattern = kept["pattern"]
        if self._pairs is None:
            return pattern
        return pattern.of(self._pairs.numpy()) if pattern and pattern.kinds else order_in(self._pairs.numpy())

    def _edges_in_order(self, positions: numpy.ndarray) -> numpy.ndarray:
        """`Source.edges_at` for ascending positions, which need no search each."""
        ptr, sources = (array.numpy() for array in self._source.rows()[:2])
        low, high = ptr.searchsorted(positions[[0, -1]], "right") - 1
        counts = numpy.diff(positions.searchsorted(ptr[low : high + 2]))
        owners = numpy.arange(low, high + 1).repeat(counts)
        return numpy.stack([sources[positions], owners]).clip(0, self._source.num_nodes - 1)

    def _candidates(self, count: int, rng: numpy.random.Generator) -> numpy.ndarray:
        """Random `numbered` pairs that follow the pattern."""
        size, pattern = self._source.num_nodes, self._pattern
        if pattern is None:
            return rng.integers(size * size, size=count)
        if pattern.kinds:
            blocks = enumerate(rng.multinomial(count, pattern.shares()))
            parts = [[rng.choice(nodes, n) for nodes in pattern.ends(block)] for block, n in blocks if n]
            pairs: Any = parts[0] if len(parts) == 1 else rng.permutation(numpy.concatenate(parts, 1), axis=1)
        else:
            pairs = numpy.divmod(rng.integers(size * size, size=count), size)
        return numbered(pattern.turned(numpy.asarray(pairs), rng), size)

    def _are_edges(self, numbers: numpy.ndarray) -> numpy.ndarray:
        size, (numbers, which) = self._source.num_nodes, numpy.unique(numbers, return_inverse=True)
        wanted = by_destination(numpy.unique(numbers // size), numbers, size)
        return cpu_backend().count_edges(self._source.rows(), *wanted).numpy()[which] > 0
