"""What the plots share: the axes, and numbers and text in the form that matplotlib takes."""

from typing import TYPE_CHECKING, Any

import numpy
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, check_tensor, describe

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def axes(ax: Any, size: tuple[float, float]) -> "Axes":
    """`ax`, or the axes of a new figure."""
    try:
        import matplotlib.axes
    except ImportError as error:
        raise ImportError('plots need matplotlib; install it with pip install ".[plot]"') from error
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=size, layout="constrained")[1]
    if not isinstance(ax, matplotlib.axes.Axes):
        raise InputTypeError(f"ax is {describe(ax)}; expected one matplotlib Axes")
    return ax


def as_array(name: str, value: Any) -> numpy.ndarray:
    if isinstance(value, Tensor):
        check_tensor(name, value)
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() and value.element_size() < 4 else value).numpy()
    try:
        return numpy.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputTypeError(f"{name} is {describe(value)}, and its rows do not form an array") from error


def as_finite(name: str, value: Any) -> numpy.ndarray:
    array = as_array(name, value)
    if array.dtype.kind not in "biuf":
        raise InputTypeError(f"{name} is {describe(value)}; expected real numbers")
    if bad := int((~numpy.isfinite(array)).sum()):
        raise InputError(f"{name} has {bad} values that are NaN or infinite, which cannot be drawn")
    return array.astype(numpy.float64)


def plain(label: Any) -> str:
    """A user's text, which matplotlib must not read as a formula."""
    return str(label).replace("$", r"\$")
