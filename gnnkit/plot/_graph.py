"""Draw a graph."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, check_count, describe
from gnnkit.graph import Data, Graph
from gnnkit.transforms import as_data, distinct, pairs_of

from ._canvas import as_finite, axes, plain
from ._colours import Colours
from ._layout import layout

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TO_LAY_OUT = 5_000
_MOST_TO_DRAW = 300_000
_MOST_LABELS = 50
_MOST_ARROWS = 400


def graph(
    data: Data | Graph,
    color: Any = None,
    *,
    classes: Sequence[Any] | None = None,
    weight: Any = None,
    attention: tuple[Any, Any] | None = None,
    labels: bool | str | Sequence[Any] | None = None,
    pos: Any = None,
    seed: int = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw a graph's nodes and edges.

    A self-loop is a ring around its node. Repeated edges are drawn once, with their weights added. Up to 400
    edges get arrows, unless each has a reverse of equal weight; beyond that, the heavier direction is drawn
    on top. A bipartite graph is drawn as two columns, and values for its nodes list the sources first.

    ```python
    ax = gk.plot.graph(gk.datasets.load("karate"))
    ax.figure.savefig("karate.png")
    ```

    Args:
        data: A `gk.Data`, `gk.Batch` or `gk.Graph`, with up to 300,000 nodes and as many edges.
        color: Also the name of a node field, or `False` for none. The default is `y`, if that has one value
            for each node, with the names in `data.classes`.
        weight: The name of an edge field, or `[E]` numbers. Heavy edges are dark and thick.
        attention: The `(edge_index, alpha)` that an attention layer returns, drawn in place of the graph's
            own edges. Heads are averaged; for one head, pass `(edge_index, alpha[:, h])`.
        labels: `True` for the node ids, `False` for none, the name of a node field, or a text for each node.
            By default, graphs of up to 50 nodes show their ids.
        pos: `[N, 2]` positions, or the name of a node field. The default is a force-directed layout with the
            components side by side, for up to 5,000 nodes.
    """
    data = as_data(data)
    count = data.graph.num_src + data.graph.num_dst * data.graph.is_bipartite
    pairs, weights, meaning = _edges(data, weight, attention)
    _check_size(count, pairs.shape[1], pos is None and not data.graph.is_bipartite)
    colours, texts = _colours(data, color, classes, count), _texts(data, labels, count)
    seed = check_count("seed", seed)
    if pos is not None:
        pos = as_finite("pos", _node_values(data, "pos", pos))
        if pos.shape != (count, 2):
            raise InputError(f"pos has shape {list(pos.shape)}; expected [{count}, 2]")
    ax = axes(ax, (7.0, 5.5) if count <= 500 else (9.0, 8.0))
    points = pos if pos is not None else _positions(data.graph, count, seed)

    inches = min(ax.bbox.size) / ax.figure.dpi
    area = float(numpy.clip(inches**2 * 450 / max(count, 1), 2, 300 if texts else 120))
    _draw_edges(ax, points, pairs, weights, meaning, area, data.graph.is_bipartite)
    faces = colours.draw(ax, points, area)
    fits = all(len(text) <= 2 + (area > 250) for text in texts) and area > 80
    for text, point, face in zip(texts, points, faces, strict=False):
        ink = "white" if fits and face[:3] @ (0.3, 0.59, 0.11) < 0.55 else "black"
        ax.annotate(
            text, point, (0, 0 if fits else area**0.5 / 2 + 1), textcoords="offset points", color=ink,
            fontsize=min(8, area**0.5 / 1.9) if fits else 7, ha="center", va="center" if fits else "bottom",
        )  # fmt: skip
    ax.margins(0.05 + min(area**0.5 / 2 / (72 * inches), 0.2))  # or the outermost discs would be cut
    ax.set_aspect("equal", adjustable="datalim")
    ax.set_axis_off()
    return ax


def _check_size(nodes: int, edges: int, needs_layout: bool) -> None:
    fix = "draw a subgraph, such as transforms.k_hop_subgraph(data, node, 2)"
    if max(nodes, edges) > _MOST_TO_DRAW:
        raise InputError(
            f"the graph has {nodes} nodes and {edges} edges, over the limit of {_MOST_TO_DRAW}; {fix}"
        )
    if needs_layout and nodes > _MOST_TO_LAY_OUT:
        raise InputError(
            f"the graph has {nodes} nodes, over the layout's limit of {_MOST_TO_LAY_OUT}; pass pos, or {fix}"
        )


def _positions(graph: Graph, count: int, seed: int) -> numpy.ndarray:
    if not graph.is_bipartite:
        return layout(pairs_of(graph), count, seed)
    sizes = graph.num_src, graph.num_dst
    heights = numpy.concatenate([-(numpy.arange(size) + 0.5) / max(size, 1) for size in sizes])
    return numpy.stack([numpy.repeat([0, 0.7], sizes), heights], 1)


def _field(data: Data, level: str, argument: str, name: str) -> Any:
    fields = getattr(data, level)
    if name not in fields:
        raise InputError(f"{argument} is {name!r}, but the fields of the {level} are {list(fields)}")
    return fields[name]


def _node_values(data: Data, argument: str, given: Any) -> Any:
    if not isinstance(given, str):
        return given
    value = _field(data, "nodes", argument, given)
    if not data.graph.is_bipartite:
        return value
    sides = zip(value, (data.graph.num_src, data.graph.num_dst), strict=True)
    return [item for side, size in sides for item in ([None] * size if side is None else _items(side))]


def _items(values: Any) -> list[Any]:
    return values.tolist() if hasattr(values, "tolist") else list(values)


def _colours(data: Data, color: Any, classes: Sequence[Any] | None, count: int) -> Colours:
    if color is None and getattr(data.nodes.get("y"), "shape", None) in ((count,), (count, 1)):
        color = "y"
    elif color is None and data.graph.is_bipartite:
        color = ["source"] * data.graph.num_src + ["destination"] * data.graph.num_dst
    elif color is False:
        color = None
    name = color if isinstance(color, str) else None
    if name == "y" and classes is None:
        classes = getattr(data, "classes", None)
    return Colours(_node_values(data, "color", color), count, classes, None if name == "y" else name)


def _texts(data: Data, labels: Any, count: int) -> list[str]:
    if labels is False or (labels is None and count > _MOST_LABELS):
        return []
    if labels is None or labels is True:
        sides = data.node_ids if data.graph.is_bipartite else [data.node_ids]
        labels = [label for side in sides for label in _items(side)]
    labels = _node_values(data, "labels", labels)
    if not hasattr(labels, "__len__") or len(labels) != count:
        raise InputError(
            f"labels is {describe(labels)}; expected True, False or a text for each of {count} nodes"
        )
    if isinstance(labels, Tensor) and labels.is_floating_point() and labels.ndim == 1:
        labels = [f"{value:g}" for value in labels.tolist()]  # a float32 0.1 would show 17 digits
    return ["" if label is None else plain(label) for label in _items(labels)]


def _edges(data: Data, weight: Any, attention: Any) -> tuple[numpy.ndarray, numpy.ndarray | None, str]:
    """The edges to draw, their weights if they have any, and what those mean."""
    graph, name, meaning = data.graph, "weight", weight if isinstance(weight, str) else "weight"
    if attention is not None:
        if weight is not None:
            raise InputError("weight and attention both set the width of edges; pass one of them")
        if not isinstance(attention, (tuple, list)) or len(attention) != 2 or isinstance(attention[1], tuple):
            raise InputTypeError(
                f"attention is {describe(attention)}; expected (edge_index, alpha), the second result of "
                "layer(x, graph, return_attention_weights=True)"
            )
        graph, weight, name, meaning = Graph(attention[0], graph._size()), attention[1], "alpha", "attention"
    elif isinstance(weight, str):
        weight = _field(data, "edges", "weight", weight)
    pairs = pairs_of(graph)
    pairs[1] += graph.num_src * graph.is_bipartite
    if weight is None:
        return pairs, None, meaning
    values, most = as_finite(name, weight), 2 if attention is not None else 1
    values = values[:, 0] if values.shape[1:] == (1,) else values
    if not 1 <= values.ndim <= most or len(values) != graph.num_edges:
        raise InputError(f"{name} has shape {list(values.shape)}, but there are {graph.num_edges} edges")
    return pairs, values.mean(1) if values.ndim == 2 else values, meaning


def _draw_edges(
    ax: "Axes",
    points: numpy.ndarray,
    pairs: numpy.ndarray,
    weights: Any,
    meaning: str,
    area: float,
    is_bipartite: bool,
) -> None:
    from matplotlib import cm, collections, colormaps, colors, patches

    if not pairs.size:
        return
    first, groups = distinct(pairs)
    pairs = pairs[:, first]
    values = numpy.ones(len(first)) if weights is None else numpy.bincount(groups, weights)
    reverse = numpy.lexsort(pairs[::-1])
    is_mutual = (pairs[::-1, reverse] == pairs).all() and numpy.allclose(values[reverse], values, atol=0)
    order = abs(values).argsort(kind="stable")  # the heaviest are drawn last, on top
    order = order[(pairs[0] <= pairs[1])[order]] if is_mutual else order
    (src, dst), values, thin = pairs[:, order], values[order], float(numpy.clip(area / 100, 0.35, 1))
    if weights is None:
        inks, widths = numpy.tile((0.4, 0.4, 0.4, 0.3 + 0.25 * thin), (len(src), 1)), values * thin
    else:
        top, is_signed = abs(values).max() or 1, values.min() < 0
        greys = colors.ListedColormap(colormaps["Greys"](numpy.linspace(0.22, 1, 256)))
        scale = cm.ScalarMappable(colors.Normalize(-top * is_signed, top), "coolwarm" if is_signed else greys)
        inks, widths = scale.to_rgba(values), (0.5 + 2.5 * abs(values) / top) * thin
        ax.figure.colorbar(
            scale, ax=ax, label=plain(meaning), location="bottom", shrink=0.5, aspect=30, pad=0.02
        )

    loop, radius = src == dst, area**0.5 / 2
    if loop.any():
        x, y = points[src[loop]].T
        ring = (2 * radius + 3 * thin) ** 2
        ax.scatter(x, y, s=ring, c="none", edgecolors=inks[loop], linewidths=widths[loop], zorder=2)
    ends, inks, widths = numpy.stack([points[src], points[dst]], 1)[~loop], inks[~loop], widths[~loop]
    if is_mutual or len(ends) > _MOST_ARROWS:
        ax.add_collection(collections.LineCollection(list(ends), colors=inks, linewidths=widths, zorder=1))
        return
    # A bend parts an edge from its reverse, and from the nodes that lie on its line. Between two columns
    # there are neither, and a bent arrow would arrive so steeply as to point at the next node.
    style = "arc3" if is_bipartite else "arc3,rad=0.12"
    for (start, end), ink, width in zip(ends, inks, widths, strict=True):
        arrow = patches.FancyArrowPatch(
            start, end, arrowstyle="-|>", connectionstyle=style, mutation_scale=7 + width,
            shrinkA=radius, shrinkB=radius + 1, color=ink, linewidth=width, zorder=1,
        )  # fmt: skip
        ax.add_patch(arrow)
