"""Draw embeddings in the plane."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy

from gnnkit.base import InputError, check_choice, check_count

from ._canvas import as_finite, axes
from ._colours import Colours

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MOST_FOR_TSNE = 20_000


def embeddings(
    z: Any,
    color: Any = None,
    *,
    classes: Sequence[Any] | None = None,
    method: str = "pca",
    seed: int = 0,
    ax: "Axes | None" = None,
) -> "Axes":
    """Draw embeddings as points, projected to two dimensions.

    Args:
        z: The embeddings, `[N, F]`. Two columns are drawn as they are.
        method: `"pca"`, or `"tsne"` for up to 20,000 rows.
    """
    check_choice("method", method, ("pca", "tsne"))
    points, seed = as_finite("z", z), check_count("seed", seed) % 2**32
    if points.ndim != 2 or min(points.shape) < 2:
        raise InputError(f"z has shape {list(points.shape)}; expected [N, F], with both at least 2")
    count, is_flat = len(points), points.shape[1] == 2
    if not is_flat and (points == points[0]).all():
        raise InputError(f"all {count} rows of z are equal, so there is no direction to project on")
    if not is_flat and method == "tsne" and count > _MOST_FOR_TSNE:
        raise InputError(
            f"z has {count} rows, and t-SNE takes at most {_MOST_FOR_TSNE}; pass fewer, or method='pca'"
        )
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
