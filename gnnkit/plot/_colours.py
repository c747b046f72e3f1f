"""Points coloured by class or by amount, with their key."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy

from gnnkit.base import InputError

from ._canvas import as_array, plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_MOST_CLASSES = 20
_UNKNOWN = "#d0d0d0"


class Colours:
    """One value a point, read as classes for a legend or as amounts for a colour bar."""

    def __init__(self, color: Any, count: int, classes: Sequence[Any] | None, title: str | None = None):
        self.title = None if title is None else plain(title)
        self.names: list[str] | None = None
        self.values: numpy.ndarray | None = None
        if color is None:
            return
        values = as_array("color", color)
        if values.shape not in ((count,), (count, 1)) or values.dtype.kind == "c":
            raise InputError(
                f"color has shape {list(values.shape)} and dtype {values.dtype}; expected one class or real "
                f"number for each of {count} points. For scores by class, pass their argmax(1)"
            )
        values = values.reshape(count)
        if values.dtype.kind == "O" and all(v is None or isinstance(v, (int, float)) for v in values):
            values = numpy.array([numpy.nan if v is None else v for v in values], dtype=float)
        kind = values.dtype.kind
        is_known = numpy.array([v is not None and v == v for v in values.tolist()], dtype=bool)
        if kind == "f":
            is_known = numpy.isfinite(values)
        elif kind == "i" and values.min(initial=0) == -1:
            is_known = values >= 0
        known = values[is_known] if kind in "biuf" else values[is_known].astype(str)
        found, codes = numpy.unique(known, return_inverse=True)
        if kind in "biu" and len(found) and 0 <= found[0] <= found[-1] < _MOST_CLASSES:
            # A class keeps its colour whichever others appear, so that two plots can be compared.
            found, codes = numpy.arange(int(found[-1]) + 1).astype(values.dtype), known
        if classes is not None and kind in "biu":
            if len(found) and not 0 <= found[0] <= found[-1] < len(classes):
                raise InputError(
                    f"color runs from {known.min()} to {known.max()}, but classes has {len(classes)} names"
                )
            found = numpy.array([str(classes[i]) for i in found.tolist()])
        self.values = numpy.full(count, numpy.nan)
        if kind == "f" or (kind in "iu" and (len(found) > _MOST_CLASSES or known.min(initial=0) < 0)):
            self.values[is_known] = known
        elif len(found) > _MOST_CLASSES:
            raise InputError(
                f"color has {len(found)} different labels; a legend can show {_MOST_CLASSES}, so merge some"
            )
        else:
            self.values[is_known], self.names = codes, [plain(name) for name in found]

    def draw(self, ax: "Axes", points: numpy.ndarray, area: float) -> numpy.ndarray:
        """Draw the points and their key, and return the colour of each."""
        from matplotlib import cm, colormaps, colors, lines

        faces = numpy.tile(colors.to_rgba("C0" if self.values is None else _UNKNOWN), (len(points), 1))
        if self.values is not None:
            known, entries = ~numpy.isnan(self.values), []
            if self.names is not None:
                # The strong shades first, and grey last because it means "no value".
                order = [0, 2, 4, 6, 8, 10, 12, 16, 18, 1, 3, 5, 7, 9, 11, 13, 17, 19, 14]
                palette = numpy.vstack([colormaps["tab20"](order), colors.to_rgba("black")])
                codes = self.values[known].astype(int)
                faces[known] = palette[codes]
                entries = [(self.names[code], palette[code]) for code in numpy.unique(codes)]
            elif known.any():
                scale = cm.ScalarMappable(cmap="viridis")
                scale.set_array(self.values[known])
                scale.autoscale()
                ax.figure.colorbar(scale, ax=ax, label=self.title or "", shrink=0.7)
                faces[known] = scale.to_rgba(self.values[known])
            if not known.all():
                entries.append(("no value", colors.to_rgba(_UNKNOWN)))
            if entries:
                marks = [
                    lines.Line2D([], [], color=c, marker="o", markersize=7, linestyle="") for _, c in entries
                ]
                place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "title": self.title}
                where = place if self.names is not None else {}
                ax.legend(marks, [name for name, _ in entries], frameon=False, fontsize="small", **where)
        x, y = points.T
        ax.scatter(x, y, s=area, c=faces, edgecolors="white", linewidths=min(area / 60, 1), zorder=3)
        return faces
