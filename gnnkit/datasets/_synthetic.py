"""Graphs that need no files. The random ones have labels that can be learnt, and take linear memory."""

import math
import numbers

import numpy

from gnnkit.base import InputError, check_count
from gnnkit.graph import Batch, Data

from ._assemble import MAX_DENSE_ENTRIES, degree_features, numbered, tensor, undirected

_MAX_EDGES = 2**28
_MOTIFS = {
    "ring": [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0)],
    "house": [(0, 1), (1, 2), (2, 3), (3, 4), (4, 0), (1, 4)],
    "wheel": [(0, 1), (1, 2), (2, 3), (3, 0), (4, 0), (4, 1), (4, 2), (4, 3)],
}
_MOTIF_NODES = 5
_TOP_DEGREE = 7


def _count(name: str, value: int, least: int, most: int) -> int:
    if not least <= (value := check_count(name, value)) <= most:
        raise InputError(f"{name} is {value}; expected {least:,} to {most:,}")
    return value


def _real(name: str, value: float, least: float, most: float) -> float:
    if not isinstance(value, numbers.Real) or not least <= float(value) <= most:
        raise InputError(f"{name} is {value!r}; expected a number from {least:g} to {most:g}")
    return float(value)


def karate() -> Data:
    """The label is the side that each member took. By custom, models are not given the weights."""
    import networkx

    club = Data.from_networkx(networkx.karate_club_graph())
    classes, y = numpy.unique(club.nodes["club"], return_inverse=True)
    nodes = {"x": tensor(numpy.eye(len(y)), "float32"), "y": tensor(y, "int64")}
    return Data(club.graph, nodes, club.edges, {"classes": classes.tolist(), "use_weights": False})


def communities(
    *,
    nodes: int = 1000,
    classes: int = 4,
    degree: float = 10,
    exponent: float = 2.5,
    homophily: float = 0.8,
    features: int = 16,
    noise: float = 1.0,
    seed: int = 0,
) -> Data:
    """Equal classes, within which the expected degree of the k-th node falls as ``k ** -decay``."""
    decay = 1 / (_real("exponent", exponent, 2, math.inf) - 1)
    nodes = _count("nodes", nodes, 2, _MAX_EDGES)
    classes = _count("classes", classes, 2, min(nodes, 2**16))
    features = _count("features", features, 1, MAX_DENSE_ENTRIES // nodes)
    links = round(nodes * _real("degree", degree, 0, min(2**16, _MAX_EDGES / nodes)) / 2)
    homophily, noise = _real("homophily", homophily, 0, 1), _real("noise", noise, 0, 1e6)
    rng = numpy.random.default_rng(seed)

    # Until the final shuffle, class c has the positions from starts[c] to starts[c + 1].
    starts = numpy.arange(classes + 1) * nodes // classes
    labels = numpy.arange(classes).repeat(numpy.diff(starts))
    mass = numpy.append(0, numpy.cumsum((numpy.arange(nodes) - starts[labels] + 1.0) ** -decay))
    first = labels[rng.integers(nodes, size=links)]
    shift = numpy.where(rng.random(links) < homophily, 0, rng.integers(1, classes, links))
    ends = numpy.stack([first, (first + shift) % classes], 1)
    drawn = rng.uniform(mass[starts[ends]], mass[starts[ends + 1]])
    pairs = numpy.minimum(mass.searchsorted(drawn, "right"), starts[ends + 1]) - 1
    place, y = rng.permutation(nodes), numpy.empty_like(labels)
    y[place] = labels

    centres = rng.standard_normal((classes, features), "float32")
    centres /= numpy.linalg.norm(centres, axis=1, keepdims=True)
    x = centres[y] + noise * rng.standard_normal((nodes, features), "float32")
    fields = {"x": tensor(x, "float32"), "y": tensor(y, "int64")}
    return Data(undirected(place[pairs], nodes)[0], fields, None, {"classes": numbered(classes)})


def motifs(*, graphs: int = 300, nodes: int = 20, seed: int = 0) -> Batch:
    """Random trees of about `nodes` nodes, each grown from the motif that is its class."""
    nodes = _count("nodes", nodes, 2 * _MOTIF_NODES, 2**24)
    graphs = _count("graphs", graphs, 1, 2**25 // nodes)
    rng = numpy.random.default_rng(seed)
    y = rng.permutation(numpy.arange(graphs) % len(_MOTIFS))
    sizes = rng.integers(nodes - nodes // 4, nodes + nodes // 4 + 1, graphs)
    starts, total = sizes.cumsum() - sizes, int(sizes.sum())
    pairs = [
        (starts[y == label, None, None] + numpy.array(motif)).reshape(-1, 2)
        for label, motif in enumerate(_MOTIFS.values())
    ]
    # The tree hangs from the motif's last node, and each later node picks an earlier one.
    root = starts.repeat(sizes) + _MOTIF_NODES - 1
    grown = (numpy.arange(total) > root).nonzero()[0]
    pairs.append(numpy.stack([rng.integers(root[grown], grown), grown], 1))
    graph = undirected(numpy.concatenate(pairs), total)[0]
    x = degree_features(graph, _TOP_DEGREE, "ask for fewer graphs")
    data = Data(graph, {"x": x}, None, {"y": tensor(y, "int64")})
    return Batch.from_union(data, tensor(sizes, "int64"), {"classes": list(_MOTIFS)})
