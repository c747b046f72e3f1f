"""What training needs to know about any module: its device, its parameters and the inputs that it takes."""

import inspect
from typing import TypeGuard

import torch
from torch import nn

from gnnkit.layers import ChebConv, Diffusion
from gnnkit.models import Layered, Model, unwrapped

GRAPH = ("graph", "g", "adj", "adj_t")


def name_of(model: nn.Module) -> str:
    return type(unwrapped(model)).__name__


def model_device(model: nn.Module, default: torch.device | str = "cpu") -> torch.device:
    return next((tensor.device for tensor in (*model.parameters(), *model.buffers())), torch.device(default))


def model_dtype(model: nn.Module, default: torch.dtype | None = None) -> torch.dtype:
    floats = (p.dtype for p in model.parameters() if p.is_floating_point())
    return next(floats, default or torch.get_default_dtype())


def trainable(model: nn.Module) -> list[nn.Parameter]:
    """Without the lazy parameters that no input has reached."""
    return [p for p in model.parameters() if p.requires_grad and not nn.parameter.is_lazy(p)]


def inputs_of(model: nn.Module) -> list[inspect.Parameter]:
    found = inspect.signature(unwrapped(model).forward).parameters.values()
    return [p for p in found if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def names_of(model: nn.Module) -> dict[str, bool]:
    """The parameters of `forward`, and whether each is required."""
    return {p.name: p.default is p.empty for p in inputs_of(model)}


def reads_degrees(model: nn.Module) -> bool:
    return any(
        isinstance(part, ChebConv) or (isinstance(part, Diffusion) and part.normalize)
        for part in model.modules()
    )


def _is_unchanged(module: nn.Module) -> TypeGuard[Model]:
    """Whether it is one of gnnkit's models, and no subclass has replaced its `forward`."""
    return isinstance(module, Model) and type(module).forward.__module__.startswith("gnnkit.")


def is_layered(model: nn.Module) -> bool:
    return _is_unchanged(module := unwrapped(model)) and isinstance(module, Layered)


def ignores_weights(model: nn.Module) -> bool:
    """A user's own model may read them in a way that does not show."""
    if not _is_unchanged(module := unwrapped(model)):
        return False
    return "edge_weight" not in names_of(module) or "edge_weight" in module._unused_inputs()


def takes_blocks(model: nn.Module) -> bool:
    return is_layered(model) or "blocks" in names_of(model)


def takes_edges(model: nn.Module) -> bool:
    names = names_of(model)
    is_named = any(name in (*GRAPH, "blocks") or name.startswith("edge") for name in names)
    return not names or takes_data(model) or is_named or sum(names.values()) > 1


def takes_data(model: nn.Module) -> bool:
    """Whether `forward` takes the whole `Data`, as many PyG models do."""
    return next(iter(names_of(model)), None) in ("data", "batch")
