"""Draw the edges on which a prediction rests."""

from typing import TYPE_CHECKING, Any

import torch

from gnnkit.base import InputTypeError, check_count, describe
from gnnkit.graph import Data, Graph, take
from gnnkit.training import Importance

from ._canvas import plain
from ._graph import graph

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_EDGES, _FEATURES = "edge importance", "feature importance"


def importance(
    found: Importance,
    color: Any = None,
    *,
    top: int | None = None,
    labels: Any = None,
    pos: Any = None,
    seed: int = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw which edges and nodes a prediction depends on.

    Edges are weighted by their importance. An explained node gets a ring, and only edges whose importance is
    not 0 are drawn. `labels` and `pos` are as for `plot.graph`, with values for all nodes of the graph.

    Args:
        found: The result of `training.importance`.
        color: As for `plot.graph`. The default is the sum of each node's feature importance.
        top: Draw only this many edges of greatest absolute importance, and any that tie with the last.
    """
    if not isinstance(found, Importance):
        raise InputTypeError(f"found is {describe(found)}; expected the result of training.importance")
    data, sizes = found.data.to("cpu"), found.edges.abs()
    whole = Data(data.graph, data.nodes, node_ids=data.node_ids)
    if color is None and found.features is not None:
        whole.nodes[color := _FEATURES] = found.features.reshape(len(found.features), -1).sum(1)

    def by_name(name: str, value: Any) -> Any:
        """A value for each node becomes a field, so that it is cut with the others."""
        if value is None or isinstance(value, (str, bool)):
            return value
        whole.nodes[name] = list(value) if isinstance(value, (tuple, range)) else value
        return name

    color, labels, pos = by_name("color", color), by_name("labels", labels), by_name("pos", pos)
    kept = sizes > 0 if found.node is not None else torch.ones_like(sizes, dtype=torch.bool)
    if top is not None and check_count("top", top) < len(sizes):
        kept &= sizes >= (sizes.topk(int(top)).values[-1] if top else torch.inf)
    pairs = data.graph.edge_index[:, kept]
    near = torch.full((data.graph.num_nodes,), found.node is None and top is None)
    near[pairs] = True
    if found.node is not None:
        near[found.node] = True
    nodes, numbers = near.nonzero().flatten(), near.cumsum(0) - 1
    fields = {
        name: take(value, nodes) for name, value in whole.nodes.items() if name in (color, labels, pos, "y")
    }
    part = Data(
        Graph(numbers[pairs], len(nodes)), fields, {_EDGES: found.edges[kept]},
        {"classes": getattr(data, "classes", None)}, [data.node_ids[at] for at in nodes.tolist()],
    )  # fmt: skip
    ax = graph(part, color, weight=_EDGES, labels=labels, pos=pos, seed=seed, ax=ax)
    subject = "The graph"
    if found.node is not None:
        dots: Any = ax.collections[-1]
        x, y = dots.get_offsets()[int(numbers[found.node])]
        ring = (dots.get_sizes()[0] ** 0.5 + 9) ** 2
        ax.scatter([x], [y], s=ring, c="none", edgecolors="crimson", linewidths=2, zorder=4)
        subject = f"Node {data.node_ids[found.node]}"
    ax.set_title(plain(f"{subject}: {found.label}"))
    return ax
