"""Draw learning curves."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy

from gnnkit.base import InputError, InputTypeError, describe

from ._canvas import axes, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The sign that makes a score one to minimise.
_SIGNS = {
    **dict.fromkeys(("val_loss", "val_mae", "val_mse", "val_rmse"), 1),
    **dict.fromkeys(("val_force_mae", "val_force_rmse", "val_energy_mae", "val_energy_rmse"), 1),
    **dict.fromkeys(
        ("val_accuracy", "val_balanced_accuracy", "val_auc", "val_ap", "val_macro_f1", "val_r2"), -1
    ),
}


def history(fitted: Any, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the losses by epoch, with the validation score on a second axis.

    A vertical line marks the best epoch, and a dotted one the score of the best constant prediction.

    Args:
        fitted: What `training.fit` returns, or a list with a dict for each epoch, with the keys `epoch`,
            `train_loss`, `val_loss` and `val_<metric>`. A list's best epoch is that of the best score or,
            for an unknown metric, of the lowest `val_loss`.

    Returns:
        The axes of the losses.
    """
    rows = getattr(fitted, "history", fitted)
    if not isinstance(rows, Sequence) or not all(isinstance(row, Mapping) for row in rows):
        raise InputTypeError(
            f"fitted is {describe(fitted)}; expected the result of training.fit, gk.train(...).fitted, or a "
            "dictionary for each epoch"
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
    if (constant := getattr(fitted, "constant_score", None)) is not None:
        style = {"color": lines[-1].get_color(), "linestyle": ":", "linewidth": 1}
        lines.append(second.axhline(constant, label="constant answer", **style))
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
