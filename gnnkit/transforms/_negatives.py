"""Draw pairs of nodes that are not edges.

Every possible pair has a number. Drawing ranks among the numbers that no edge has taken is exact,
and costs the same on a nearly complete graph as on a sparse one.
"""

import itertools
import weakref
from collections.abc import Callable

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, check_count
from gnnkit.graph import Data, Graph

from ._kinds import Pattern, pattern_in
from ._rebuild import (
    as_data,
    ascending,
    check_one_graph,
    check_one_node_set,
    pairs_of,
    positions_among,
    sorted_set,
)

# For a graph, and each value of `undirected`: how many free numbers lie below each taken one.
_GAPS: weakref.WeakKeyDictionary[Graph, dict[bool, numpy.ndarray]] = weakref.WeakKeyDictionary()
_PATTERNS: weakref.WeakKeyDictionary[Graph, Pattern | None] = weakref.WeakKeyDictionary()
_BLOCKS: weakref.WeakKeyDictionary[Graph, dict[int, Graph]] = weakref.WeakKeyDictionary()
_MOST = 2**31


def negative_edges(
    graph: Graph | Data, count: int, *, undirected: bool = False, seed: int | None = None
) -> Tensor:
    """Sample distinct pairs of nodes that are neither edges nor self-loops.

    The pairs are uniform, except that they copy two patterns of the links. A model could otherwise tell links
    from negatives by the pattern alone.

    **Order.** If clearly more links list their lower node first, or last (54% or more, and beyond chance),
    the same share of the pairs does.

    **Two types of node.** Users and items may share one numbering. Pairs of two users, of two items and of
    one of each are then sampled in the shares that the links have, among the nodes that have a link. A share
    under 2% counts as none. The types are found by the best of three guesses:

    - At least 65% of the edges lead from a node that mostly sends to one that mostly receives.
    - At least 65% join a node below some index to one above it.
    - The nodes can be given two colours that the links tend to join, as in a grid.

    A guess counts if a random graph would hardly fit one as well, and neither type is a single node. That
    takes at least 12 links. With no more links than nodes, the first two guesses need 95%. The third needs at
    least 8 independent cycles, so the denser the graph, the more links may lie within a type. With 400
    users, 100 items and 3,000 purchases, 45% of the links may join two users; with two purchases a user,
    about 15%. To state the types yourself, build a bipartite `gk.Graph`.

    The first call on a graph sorts its edges on the CPU. Later calls cost only what they sample, and memory
    is needed only for the edges and the sample.

    ```python
    graph = gk.datasets.load("karate").graph
    assert gk.transforms.negative_edges(graph, 50, undirected=True).shape == (2, 50)
    ```

    Args:
        graph: The edges to avoid, in one graph and not a `gk.Batch`. On a bipartite graph, `(i, i)` is a pair
            like any other.
        count: The number of pairs. Asking for more than exist is an error.
        undirected: Treat `(u, v)` and `(v, u)` as one pair, which is sampled only if neither is an edge. It
            is returned with the lower node first.
        seed: Fixes the sample. By default it follows `torch.manual_seed`, and differs on each call.

    Returns:
        The pairs `[2, count]`, in random order, on the graph's device.
    """
    data = as_data(graph, "graph")
    check_one_graph("negative_edges", data)
    graph, count, undirected = data.graph, check_count("count", count), bool(undirected)
    if undirected:
        check_one_node_set("undirected=True", graph)
    free = count_free(graph, undirected)
    if count > free:
        raise InputError(f"count is {count}, but {only_free(graph, free)}; ask for fewer")
    if count > _MOST:
        raise InputError(f"count is {count}; one call samples at most {_MOST} pairs")
    seed = int(torch.randint(2**62, (), device="cpu")) if seed is None else check_count("seed", seed)
    pairs = draw_like_links(graph, count, undirected, numpy.random.default_rng(seed))
    return torch.from_numpy(pairs).to(graph.device)


def only_free(graph: Graph, free: int) -> str:
    which = "the two types of node that the links join" if blocks_of(graph) else "nodes"
    return f"only {free} pairs of {which} are not edges"


def pattern_of(graph: Graph) -> Pattern | None:
    if graph not in _PATTERNS:
        _PATTERNS[graph] = None if graph.is_bipartite else pattern_in(pairs_of(graph), graph.num_nodes)
    return _PATTERNS[graph]


def blocks_of(graph: Graph) -> dict[int, Graph]:
    """With two kinds of node, the links that have 0, 1 or 2 ends of the second, unless those are rare."""
    if (pattern := pattern_of(graph)) is None or not pattern.kinds:
        return {}
    if graph not in _BLOCKS:
        blocks = {}
        for block in numpy.flatnonzero(pattern.shares()).tolist():
            first, second = pattern.ends(block)
            links = torch.from_numpy(in_block(pattern, block, pairs_of(graph)))
            blocks[block] = Graph(links, (len(first), len(second)) if block == 1 else len(first))
        _BLOCKS[graph] = blocks
    return _BLOCKS[graph]


def in_block(pattern: Pattern, block: int, pairs: numpy.ndarray) -> numpy.ndarray:
    """Those of `pairs` that are in the block, as positions among its `Pattern.ends`."""
    return positions_among(*pattern.ends(block), numpy.where(pattern.sides(pairs[0]), pairs[::-1], pairs))


def count_free(graph: Graph, undirected: bool) -> int:
    """The number of pairs that could be edges and are not. Where that is beyond 64 bits, a lower bound."""
    if blocks := blocks_of(graph):
        return sum(count_any(links, block != 1) for block, links in blocks.items())
    return count_any(graph, undirected)


def count_any(graph: Graph, undirected: bool) -> int:
    total = _count_pairs(graph, undirected)
    return total - (len(_gaps(graph, undirected)) if total < 2**63 else graph.num_edges)


def draw_like_links(graph: Graph, count: int, undirected: bool, rng: numpy.random.Generator) -> numpy.ndarray:
    if (pattern := pattern_of(graph)) is None or (not pattern.kinds and count > count_any(graph, True)):
        return draw_any(graph, count, undirected, rng)
    if pattern.kinds:
        pairs = draw_in_blocks(graph, pattern, rng.choice(3, count, p=pattern.shares()), rng)
    else:
        pairs = draw_any(graph, count, True, rng)
    return numpy.sort(pairs, 0) if undirected else pattern.turned(pairs, rng)


def draw_in_blocks(
    graph: Graph,
    pattern: Pattern,
    wanted: numpy.ndarray,
    rng: numpy.random.Generator,
    across: Callable[[Graph, int], numpy.ndarray] | None = None,
) -> numpy.ndarray:
    """A non-edge from each `wanted` block, or from another if that one has too few.

    `across` draws those that join the two kinds, which are otherwise uniform.
    """
    blocks, given = blocks_of(graph), numpy.full(len(wanted), -1)
    room: dict[int, int] = {
        block: count_any(blocks[block], block != 1) for block in (1, 0, 2) if block in blocks
    }
    for is_spare, block in itertools.product((False, True), room):
        columns = numpy.flatnonzero(given < 0 if is_spare else wanted == block)[: room[block]]
        given[columns] = block
        room[block] -= len(columns)
    pairs = numpy.empty((2, len(wanted)), dtype=numpy.int64)
    for block, links in blocks.items():
        count = int((given == block).sum())
        drawn = across(links, count) if across and block == 1 else draw_any(links, count, block != 1, rng)
        pairs[:, given == block] = [
            nodes[ends] for nodes, ends in zip(pattern.ends(block), drawn, strict=True)
        ]
    return pairs


def draw_any(graph: Graph, count: int, undirected: bool, rng: numpy.random.Generator) -> numpy.ndarray:
    """Uniform non-edges, whatever pattern the links have."""
    if count == 0:
        return numpy.empty((2, 0), dtype=numpy.int64)
    if _count_pairs(graph, undirected) >= 2**63:
        return _draw_by_rejection(graph, count, undirected, rng)
    ranks = _sorted_sample(count_any(graph, undirected), count, rng)
    numbers = rng.permutation(ranks + _gaps(graph, undirected).searchsorted(ranks, side="right"))
    step, src = numpy.divmod(numbers, graph.num_src)
    dst = step if graph.is_bipartite else (src + step + 1) % graph.num_src
    pairs = numpy.stack([src, dst])
    return ascending(pairs) if undirected else pairs


def _count_pairs(graph: Graph, undirected: bool) -> int:
    if graph.is_bipartite:
        return graph.num_src * graph.num_dst
    return graph.num_nodes * (graph.num_nodes - 1) // (2 if undirected else 1)


def _numbers(graph: Graph, undirected: bool) -> numpy.ndarray:
    """The number of each edge. On one node set, nodes stand in a ring and a pair is a start and a step."""
    pairs, size = pairs_of(graph), graph.num_src
    if graph.is_bipartite:
        return pairs[1] * size + pairs[0]
    src, dst = pairs.compress(pairs[0] != pairs[1], axis=1)
    step = (dst - src) % max(size, 1)
    if undirected:  # go the shorter way round, and from the lower node if both are as long
        turn = (2 * step > size) | ((2 * step == size) & (src > dst))
        src, step = numpy.where(turn, dst, src), numpy.where(turn, size - step, step)
    return (step - 1) * size + src


def _gaps(graph: Graph, undirected: bool) -> numpy.ndarray:
    known = _GAPS.setdefault(graph, {})
    if undirected not in known:
        taken = sorted_set(_numbers(graph, undirected))
        known[undirected] = taken - numpy.arange(len(taken))
    return known[undirected]


def _sorted_sample(total: int, count: int, rng: numpy.random.Generator) -> numpy.ndarray:
    """`count` distinct numbers below `total`, in memory proportional to `count`."""
    if 4 * count > total:
        return numpy.sort(rng.permutation(total)[:count])
    found = numpy.empty(0, dtype=numpy.int64)
    while (missing := count - len(found)) > 0:
        drawn = rng.integers(total, size=missing + missing // 4 + 8)
        found = sorted_set(numpy.concatenate([found, drawn]))
    return numpy.delete(found, rng.choice(len(found), len(found) - count, replace=False))


def _draw_by_rejection(
    graph: Graph, count: int, undirected: bool, rng: numpy.random.Generator
) -> numpy.ndarray:
    """For graphs whose pairs are too many to number, where almost every draw is free."""
    edges = pairs_of(graph)
    taken = set(zip(*(numpy.sort(edges, 0) if undirected else edges).tolist(), strict=True))
    found: list[tuple[int, int]] = []
    while len(found) < count:
        drawn = rng.integers([[graph.num_src], [graph.num_dst]], size=(2, count - len(found)))
        for pair in zip(*(numpy.sort(drawn, 0) if undirected else drawn).tolist(), strict=True):
            if pair not in taken and (graph.is_bipartite or pair[0] != pair[1]):
                taken.add(pair)
                found.append(pair)
    return numpy.array(found, dtype=numpy.int64).T.copy()
