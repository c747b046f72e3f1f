"""How `fit` prepared a model's data. The bare module keeps this record, and so gets the same again."""

from typing import Any

from torch import Tensor, nn

from gnnkit.models import Atomistic, unwrapped

from ._calling import Forward
from ._edge_weights import warn_of_unused_weights
from ._fitted import Fitted

_ALWAYS = ("normalize_features", "target_scale", "use_weights", "class_weights", "inputs", "uses_forward")
_FOR_FORCES = ("reference_energies", "energy_weight")
_FOR_TYPES = ("node_type", "edge_type", "time", "recent", "fanout")


def normalised(x: Tensor) -> Tensor:
    return nn.functional.normalize(x.to_dense(), p=1, dim=-1) if x.is_floating_point() else x


def remember(fitted: Fitted) -> None:
    names = _ALWAYS + (_FOR_FORCES if fitted.task == "forces" else ())
    names += _FOR_TYPES if fitted.time or fitted.node_type or fitted.edge_type else ()
    vars(unwrapped(fitted.model))["_preparation"] = {name: getattr(fitted, name) for name in names}


def preparation_of(model: nn.Module | Fitted) -> dict[str, Any]:
    """Fields of a `Fitted` by name. A module that `fit` did not train has none."""
    return vars(model) if isinstance(model, Fitted) else getattr(unwrapped(model), "_preparation", {})


def known_task(model: Any, data: Any) -> str | None:
    """The task of a `Fitted`. A bare module can imply only forces, by its training or else by its class."""
    if not isinstance(model, nn.Module):
        return model.task if isinstance(model, Fitted) else None
    if known := preparation_of(model):
        return "forces" if "reference_energies" in known else None
    return "forces" if isinstance(unwrapped(model), Atomistic) and "y" not in data.globals else None


def as_fitted(model: nn.Module, task: str, data: Any, forward: Forward | None) -> Fitted:
    if not (known := preparation_of(model)):
        warn_of_unused_weights(model, data, forward)
    names = _ALWAYS + _FOR_FORCES + _FOR_TYPES
    return Fitted(model, task, "", **{name: known[name] for name in names if name in known})
