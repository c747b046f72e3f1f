"""Learning curves, embeddings and the degree distribution."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy

from gnnkit._errors import InputError, InputTypeError, check_choice, check_count, describe
from gnnkit.graph import Data, Graph
from gnnkit.transforms._rebuild import as_data

from ._canvas import Colours, as_finite, axes, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The sign that makes a score one to minimise.
_SIGNS = {
    **dict.fromkeys(("val_loss", "val_mae", "val_mse", "val_rmse"), 1),
    **dict.fromkeys(("val_accuracy", "val_auc", "val_ap", "val_macro_f1", "val_r2"), -1),
}
_MOST_FOR_TSNE = 20_000
_MOST_BARS = 50


def history(fitted: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the losses by epoch, and validation scores on a second axis. Return the axes of the losses.

    Args:
        fitted: What `training.fit` returns, whose best epoch is marked. Or a list with a dictionary
            for each epoch, of "epoch", "train_loss", "val_loss" and "val_" followed by a metric. The
            mark is then at the best score or, for an unknown metric, at the lowest "val_loss".
        ax: Where to draw; by default a new figure.
    """
    rows = getattr(fitted, "history", fitted)
    if not isinstance(rows, Sequence) or not all(isinstance(row, Mapping) for row in rows):
        raise InputTypeError(
            f"fitted is {describe(fitted)}; expected a Fitted, or a dictionary for each epoch"
        )
    keys = dict.fromkeys(key for row in rows for key in row if str(key).startswith(("train_", "val_")))
    if not keys:
        raise InputError("the history has no 'train_loss', nor any other 'train_' or 'val_' value, to draw")
    try:
        epochs = numpy.array([float(row.get("epoch", number)) for number, row in enumerate(rows, 1)])
        curves = {key: numpy.array([_number(row.get(key)) for row in rows]) for key in keys}
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputTypeError(f"the history must hold single numbers: {error}") from error

    ax = axes(ax, (6.5, 4.0))
    scores = [key for key in keys if not key.endswith("_loss")]
    second: Any = ax.twinx() if 0 < len(scores) < len(keys) else ax
    lines: list[Any] = []
    for number, (key, values) in enumerate(curves.items()):
        has = numpy.array([row.get(key) is not None for row in rows])
        lines += (second if key in scores else ax).plot(
            epochs[has], values[has], color=f"C{number}", label=plain(key.replace("_", " ", 1)),
            marker="o" if has.sum() < 15 else "", markersize=4,
        )  # fmt: skip
    if best := _best(fitted, epochs, curves, scores):
        lines.append(ax.axvline(best[0], color="0.4", linestyle="--", linewidth=1, label=best[1]))
    ax.set(xlabel="epoch", ylabel="loss")
    if scores:
        second.set_ylabel(plain(", ".join(dict.fromkeys(key.split("_", 1)[1] for key in scores))))
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.grid(alpha=0.25)
    ax.legend(
        handles=lines, loc="upper center", bbox_to_anchor=(0.5, -0.16), frameon=False, fontsize="small",
        ncols=4 if ax.bbox.width / ax.figure.dpi > 4.8 else 2, columnspacing=1.2,
    )  # fmt: skip
    return ax


def _number(value: Any) -> float:
    return numpy.nan if value is None else float(value.item() if hasattr(value, "item") else value)


def _best(
    fitted: Any, epochs: numpy.ndarray, curves: dict[str, numpy.ndarray], scores: list[str]
) -> tuple[float, str] | None:
    if epoch := getattr(fitted, "best_epoch", 0):
        return epoch, f"best epoch ({epoch})"
    for key in (*scores, "val_loss"):
        if key in _SIGNS and key in curves and not numpy.isnan(curves[key]).all():
            epoch = epochs[numpy.lexsort([curves.get("val_loss", epochs), _SIGNS[key] * curves[key]])[0]]
            return epoch, f"best {key.replace('_', ' ')} ({epoch:g})"
    return None


def embeddings(
    z: Any,
    color: Any = None,
    *,
    classes: Sequence[Any] | None = None,
    method: str = "pca",
    seed: int = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw the rows of `z` as points in the plane, and return the axes.

    Args:
        z: ``[N, F]``. With two columns, they are drawn as they are.
        color: A class or a number for each row.
        classes: The name of each class number.
        method: "pca", or "tsne" for up to 20,000 rows.
        seed: Fixes the projection.
        ax: Where to draw; by default a new figure.
    """
    check_choice("method", method, ("pca", "tsne"))
    points, seed = as_finite("z", z), check_count("seed", seed) % 2**32
    if points.ndim != 2 or min(points.shape) < 2:
        raise InputError(f"z has shape {list(points.shape)}; expected [N, F], with both at least 2")
    count, is_flat = len(points), points.shape[1] == 2
    if not is_flat and (points == points[0]).all():
        raise InputError(f"all {count} rows of z are equal, so there is no direction to project on")
    if not is_flat and method == "tsne" and count > _MOST_FOR_TSNE:
        raise InputError(f"z has {count} rows, and t-SNE takes {_MOST_FOR_TSNE}; pass fewer, or method='pca'")
    colours = Colours(color, count, classes)
    ax = axes(ax, (6.5, 5.0))
    if is_flat:
        ax.set(xlabel="z[:, 0]", ylabel="z[:, 1]")
    elif method == "pca":
        from sklearn.decomposition import PCA

        pca = PCA(2, random_state=seed)
        points = pca.fit_transform(points)
        x, y = (
            f"PC {i} ({share:.0%} of variance)" for i, share in enumerate(pca.explained_variance_ratio_, 1)
        )
        ax.set(xlabel=x, ylabel=y)
    else:
        from sklearn.manifold import TSNE

        # t-SNE works in float32 and divides by the spread, so very small or large values would give NaN.
        points = points - points.mean(0)
        tsne = TSNE(2, perplexity=min(30, max(1, (count - 1) / 3)), random_state=seed)
        points = tsne.fit_transform(points / abs(points).max())
        ax.set(xlabel="t-SNE 1", ylabel="t-SNE 2", xticks=[], yticks=[])
    colours.draw(ax, points, float(numpy.clip(25_000 / count, 2, 60)))
    return ax


def degrees(data: Data | Graph, *, direction: str = "in", ax: "Axes | None" = None) -> "Axes":
    """Draw how many nodes have each degree, and return the axes.

    Degrees up to 50 are bars. Beyond that, both axes are logarithmic, with room for degree 0.

    Args:
        data: A `Data`, `Batch` or `Graph`.
        direction: Count the edges "in" to each node, or "out" of it.
        ax: Where to draw; by default a new figure.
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
