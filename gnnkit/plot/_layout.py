"""Where to put the nodes.

Each component is laid out alone and they are then packed: in one force layout for all, the small
ones drift far out and shrink the main one.
"""

from typing import Any

import numpy

_STEPS = 120
_BLOCK = 256


def layout(pairs: numpy.ndarray, count: int, seed: int) -> numpy.ndarray:
    """`[count, 2]` positions. Direction, repeats and self-loops play no part."""
    from scipy import sparse

    pairs = pairs[:, pairs[0] != pairs[1]]
    links = sparse.csr_matrix((numpy.ones(pairs.shape[1]), tuple(pairs)), shape=(count, count))
    links, rng = (links + links.T).sign(), numpy.random.default_rng(seed)
    total, owners = sparse.csgraph.connected_components(links, directed=False)
    members = sorted((numpy.flatnonzero(owners == part) for part in range(total)), key=len, reverse=True)
    points = numpy.zeros((count, 2))
    for nodes in members:
        if len(nodes) > 1:
            points[nodes] = _component(links[nodes][:, nodes], rng)
    _pack(points, members)
    return points


def _component(links: Any, rng: numpy.random.Generator) -> numpy.ndarray:
    """Nodes repel and edges attract, from a start that already has the graph's overall shape."""
    count, (src, dst) = links.shape[0], links.nonzero()
    points = _by_distance(links, rng) * count**0.5 + rng.normal(0, 0.3, (count, 2))
    mass = numpy.bincount(src).astype(numpy.float32) ** 0.6  # hubs push harder, or they would touch
    for limit in numpy.geomspace(0.3 * count**0.5, 0.01, _STEPS if count > 3 else 20):
        x, y = points.T.astype(numpy.float32)
        force = numpy.empty_like(points)
        for start in range(0, count, _BLOCK):
            rows = slice(start, start + _BLOCK)
            dx, dy = x[rows, None] - x, y[rows, None] - y
            push = mass / (dx * dx + dy * dy + 1e-4)
            force[rows] = numpy.stack([numpy.einsum("ij,ij->i", d, push) for d in (dx, dy)], 1)
        force *= mass[:, None]
        span = points[dst] - points[src]
        numpy.add.at(force, src, span * numpy.linalg.norm(span, axis=1, keepdims=True))
        force -= (points - points.mean(0)) * mass[:, None]  # keeps long tails from setting the scale
        points += force * limit / numpy.maximum(numpy.linalg.norm(force, axis=1, keepdims=True), limit)
    points -= points.mean(0)
    points = points @ numpy.linalg.svd(points, full_matrices=False)[2].T
    return points * count**0.5 / numpy.ptp(points, axis=0).max()


def _by_distance(links: Any, rng: numpy.random.Generator) -> numpy.ndarray:
    """The two main axes of the distances to a few random nodes."""
    from scipy.sparse import csgraph

    squares = csgraph.dijkstra(links, unweighted=True, indices=rng.permutation(links.shape[0])[:50]).T ** 2
    squares -= squares.mean(0)
    squares -= squares.mean(1, keepdims=True)
    return numpy.linalg.svd(squares, full_matrices=False)[0][:, :2] * links.shape[0] ** 0.5 / 2


def _pack(points: numpy.ndarray, members: list[numpy.ndarray]) -> None:
    """Move the components into rows, the largest first."""
    boxes = [numpy.ptp(points[nodes], axis=0) + 0.8 for nodes in members]
    width = max([1.1 * sum(box.prod() for box in boxes) ** 0.5, *(box[0] for box in boxes)])
    left = top = height = 0.0
    for nodes, box in zip(members, boxes, strict=True):
        if left + box[0] > width:
            left, top, height = 0.0, top - height, 0.0
        points[nodes] += (left, top - box[1]) - points[nodes].min(0)
        left, height = left + box[0], max(height, box[1])
