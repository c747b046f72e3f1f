"""Draw the degree distribution."""

from typing import TYPE_CHECKING

import numpy

from gnnkit.base import check_choice
from gnnkit.graph import Data, Graph
from gnnkit.transforms import as_data

from ._canvas import axes

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MOST_BARS = 50


def degrees(data: Data | Graph, *, direction: str = "in", ax: "Axes | None" = None) -> "Axes":
    """Draw how many nodes have each degree.

    It draws bars, or points on logarithmic axes if a degree is above 50.

    Args:
        data: A `gk.Data`, `gk.Batch` or `gk.Graph`.
        direction: `"in"` for in-degrees, or `"out"`.
    """
    check_choice("direction", direction, ("in", "out"))
    graph = as_data(data).graph
    found = (graph.in_degree() if direction == "in" else graph.out_degree()).cpu().numpy()
    values, counts = numpy.unique(found, return_counts=True)
    ax = axes(ax, (6.0, 4.0))
    if found.max(initial=0) <= _MOST_BARS:
        ax.bar(values, counts)
        ax.locator_params(integer=True, min_n_ticks=1)
    else:
        ax.scatter(values, counts, s=18)
        ax.set_xscale("symlog", linthresh=1, linscale=0.3, subs=range(2, 10))
        ax.set(yscale="log", xlim=(-0.4 if values[0] == 0 else 0.75 * values[0], 1.3 * values[-1]))
        ax.grid(alpha=0.25)
    ax.set(xlabel=f"{direction}-degree", ylabel="nodes")
    if len(found):
        summary = f"mean {found.mean():.1f}, median {numpy.median(found):g}, max {found.max()}"
        ax.set_title(summary, fontsize="medium")
    return ax
