"""Negatives for held-out links, which nothing but the graph's pattern tells from those."""

import itertools

import numpy
import torch

from gnnkit.graph import Graph

from ._negatives import count_any, draw_any, draw_in_blocks, draw_like_links, in_block, pattern_of
from ._rebuild import is_in, pairs_of, positions_among, sorted_set


def negatives_for(
    held_out: numpy.ndarray, training: numpy.ndarray, graph: Graph, order: int, rng: numpy.random.Generator
) -> numpy.ndarray:
    """As many non-edges of `graph` as there are `held_out` links, with their ends in the same `order`."""
    count = held_out.shape[1]
    if graph.is_bipartite:
        return _matched(held_out, training, graph, count, rng)
    if (pattern := pattern_of(graph)) is not None and pattern.kinds:
        links, seen = (in_block(pattern, 1, pairs) for pairs in (held_out, training))

        def across(block: Graph, count: int) -> numpy.ndarray:
            return _matched(links[:, :count], seen, block, count, rng)

        pairs = draw_in_blocks(graph, pattern, pattern.sides(held_out).sum(0), rng, across)
        pairs = numpy.sort(pairs, 0) if order else pattern.turned(pairs, rng)
    else:
        pairs = draw_like_links(graph, count, bool(order), rng)
    return pairs[::-1] if order < 0 else pairs


def _matched(
    held_out: numpy.ndarray, training: numpy.ndarray, graph: Graph, count: int, rng: numpy.random.Generator
) -> numpy.ndarray:
    """Each end of a negative has a training link if that end of its held-out link has.

    A table of purchases lists only those who bought. So a user without a training link must have a held-out
    one, and a model could score well on that alone.
    """
    seen = [sorted_set(ends) for ends in training]
    is_new = numpy.stack([~is_in(held_out[end], seen[end]) for end in (0, 1)])
    if not is_new.any():
        return draw_any(graph, count, False, rng)
    edges, out = pairs_of(graph), numpy.full((2, count), -1)
    groups = [(seen[end], sorted_set(held_out[end, is_new[end]])) for end in (0, 1)]
    for source, destination in itertools.product((0, 1), repeat=2):
        columns = numpy.flatnonzero((is_new[0] == source) & (is_new[1] == destination))
        if len(columns):
            drawn = _draw_among(groups[0][source], groups[1][destination], edges, len(columns), rng)
            out[:, columns[: drawn.shape[1]]] = drawn
    if (is_open := out[0] < 0).any():  # their groups had too few non-edges
        taken = Graph(torch.from_numpy(numpy.concatenate([edges, out[:, ~is_open]], 1)), graph._size())
        out[:, is_open] = draw_any(taken, int(is_open.sum()), False, rng)
    return out


def _draw_among(
    first: numpy.ndarray, second: numpy.ndarray, edges: numpy.ndarray, most: int, rng: numpy.random.Generator
) -> numpy.ndarray:
    graph = Graph(torch.from_numpy(positions_among(first, second, edges)), (len(first), len(second)))
    source, destination = draw_any(graph, min(most, count_any(graph, False)), False, rng)
    return numpy.stack([first[source], second[destination]])
