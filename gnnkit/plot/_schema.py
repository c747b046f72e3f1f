"""Draw the types of a heterogeneous graph, and how they are joined."""

import math
from typing import TYPE_CHECKING, Any

import numpy

from gnnkit.base import InputError, InputTypeError, describe
from gnnkit.graph import EdgeType, HeteroData, converted, reverse_of

from ._canvas import axes, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Lengths are in inches of a new figure.
_LINE, _CHARACTER, _BOW = 0.15, 0.068, 0.5
_INK = "#4a5568"
Link = tuple[str, str, str, bool]  # its ends, its label, and whether it goes both ways


def schema(data: HeteroData, *, ax: "Axes | None" = None) -> "Axes":
    """Draw a heterogeneous graph's node types as boxes and its edge types as arrows, with their counts.

    An edge type and its `rev_` reverse are one arrow with two heads. A type's relations with itself share one
    loop. A new figure grows with the number of types.

    Args:
        data: A `gk.HeteroData` or `gk.HeteroBatch`, or PyG's equivalent.
    """
    if not isinstance(data := converted(data), HeteroData):
        raise InputTypeError(
            f"data is {describe(data)}; expected a HeteroData. For one graph, use plot.graph"
        )
    if not data.node_types:
        raise InputError("data has no node types, so there is nothing to draw")
    links = _links(data)
    places = _places(data.node_types, links)
    loops = {kind: [link for link in links if link[0] == link[1] == kind] for kind in places}
    points = numpy.array(list(places.values()))
    side = max(0.6, *(len(text) * _CHARACTER / 2 + 0.2 for text in (*places, *_lines(loops))))
    above = max(0.9 + _LINE * len(own) if own else 0.7 for own in loops.values())
    margin = numpy.array([side, above])
    low, high = points.min(0) - margin, points.max(0) + margin
    ax = axes(ax, tuple(high - low + 0.1))
    ax.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    ax.set_axis_off()

    style = {"boxstyle": "round,pad=0.45", "facecolor": "#dbe9f6", "edgecolor": "#2b6cb0"}
    boxes = {
        kind: ax.text(
            places[kind][0],
            places[kind][1],
            f"{plain(kind)}\n{count:,}",
            ha="center",
            va="center",
            bbox=style,
            zorder=4,
        )
        for kind, count in data.num_nodes_dict.items()
    }
    figure: Any = ax.figure
    figure.figure.draw_without_rendering()  # which sizes the boxes that the arrows stop at
    bowed = _bowed(links)
    arcs = [_arc(places[link[0]], places[link[1]], bow) for link, bow in bowed]
    taken = [(places[kind], numpy.array([len(kind) * 0.05 + 0.25, 0.35])) for kind in places]
    for (link, bow), arc in zip(bowed, arcs, strict=True):
        bend = 2 * bow / math.dist(arc[0], arc[-1])
        ends = {"patchA": boxes[link[0]].get_bbox_patch(), "patchB": boxes[link[1]].get_bbox_patch()}
        _head(ax, arc[0], arc[-1], link[3], connectionstyle=f"arc3,rad={bend}", **ends)
        _label_arc(ax, link[2], arc, [other for other in arcs if other is not arc], taken)
    for kind, own in loops.items():
        if own:
            _loop(ax, places[kind], own, 1 if places[kind][1] >= points[:, 1].mean() - 1e-6 else -1)
    return ax


def _lines(loops: dict[str, list[Link]]) -> list[str]:
    return [link[2] for own in loops.values() for link in own]


def _links(data: HeteroData) -> list[Link]:
    counts = {key: graph.num_edges for key, graph in data.graphs.items()}
    merged: set[EdgeType] = set()
    links = []
    for key in sorted(counts, key=lambda key: len(key[1])):  # so that a type comes before its reverse
        if key not in merged:
            is_mutual = counts.get(reverse_of(key)) == counts[key]
            merged.update([reverse_of(key)] * is_mutual)
            links.append((key[0], key[2], f"{key[1]} ({counts[key]:,})", is_mutual))
    return links


def _places(kinds: list[str], links: list[Link]) -> dict[str, numpy.ndarray]:
    """The types on an ellipse, where no arrow passes through a box, in an order with few crossings."""
    count, position = len(kinds), {kind: i for i, kind in enumerate(kinds)}
    joined = {tuple(sorted((position[a], position[b]))) for a, b, *_ in links if a != b}
    ends = numpy.array(sorted(joined), dtype=int).reshape(-1, 2)

    def cost(order: list[int]) -> float:
        a, b = numpy.sort(numpy.argsort(order)[ends], 1).T
        crossings = (a[:, None] < a) & (a < b[:, None]) & (b[:, None] < b)
        return crossings.sum() + numpy.minimum(b - a, count - b + a).sum() / count

    order = list(range(count))
    for moved in order * (4 if count <= 30 else 1):
        rest = [i for i in order if i != moved]
        order = min([order, *([*rest[:i], moved, *rest[i:]] for i in range(count))], key=cost)
    radius = max(1.5, 0.36 * count)
    angles = math.pi - 2 * math.pi * numpy.arange(count) / count
    points = radius * numpy.stack([1.35 * numpy.cos(angles), numpy.sin(angles)], 1)
    return {kinds[i]: point for i, point in zip(order, points, strict=True)}


def _label(ax: "Axes", point: Any, text: str, va: str = "center") -> None:
    behind = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none"}
    ax.text(point[0], point[1], plain(text), ha="center", va=va, fontsize=8, bbox=behind, zorder=3)


def _head(ax: "Axes", start: Any, end: Any, is_mutual: bool, **options: Any) -> None:
    from matplotlib.patches import FancyArrowPatch

    style = "<|-|>" if is_mutual else "-|>"
    ax.add_patch(FancyArrowPatch(start, end, arrowstyle=style, mutation_scale=13, color=_INK, **options))


def _bowed(links: list[Link]) -> list[tuple[Link, float]]:
    """The links between two types, each with how far it strays to its right to clear the parallel ones."""
    pairs: dict[tuple[str, ...], list[Link]] = {}
    for link in links:
        if link[0] != link[1]:
            pairs.setdefault(tuple(sorted(link[:2])), []).append(link)
    return [
        (link, (place - (len(group) - 1) / 2) * _BOW * (1 if link[0] == first else -1))
        for (first, _), group in pairs.items()
        for place, link in enumerate(group)
    ]


def _arc(start: numpy.ndarray, end: numpy.ndarray, bow: float) -> numpy.ndarray:
    """101 points along an arrow."""
    step, t = end - start, numpy.linspace(0, 1, 101)[:, None]
    return start + t * step + 4 * t * (1 - t) * bow * numpy.array([step[1], -step[0]]) / numpy.hypot(*step)


def _label_arc(ax: "Axes", text: str, arc: numpy.ndarray, others: list[Any], taken: list[Any]) -> None:
    """Label an arrow near its middle, clear of the boxes and labels in `taken` and then of other arrows."""
    name, _, count = text.rpartition(" ")
    half = numpy.array([max(len(name), len(count)) * _CHARACTER / 2, _LINE])

    def cost(at: numpy.ndarray) -> float:
        covered = sum((half + size - abs(at - centre)).clip(0).prod() for centre, size in taken)
        return 1000 * covered + sum((abs(other - at) < half + 0.08).all(1).any() for other in others)

    point = min(arc[[50, 42, 58, 34, 66, 26, 74]], key=cost)
    taken.append((point, half))
    _label(ax, point, f"{name}\n{count[1:-1]}")


def _loop(ax: "Axes", point: numpy.ndarray, links: list[Link], up: int) -> None:
    """One loop for all of a type's relations with itself, on the side that faces outward."""
    x, y = point
    start, end = (x - 0.17, y + 0.23 * up), (x + 0.17, y + 0.23 * up)
    _head(ax, start, end, all(link[3] for link in links), connectionstyle=f"arc3,rad={-2.2 * up}")
    _label(ax, (x, y + 0.66 * up), "\n".join(link[2] for link in links), "bottom" if up > 0 else "top")
