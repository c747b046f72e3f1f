"""The arguments of a model in `gnnkit.models`, and building it again from ones that cannot be trusted."""

import inspect
from typing import Any

import numpy
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from gnnkit import models
from gnnkit.base import InputError, describe

from .._base import unwrapped
from .._hetero import HeteroModel, to_hetero

_PLAIN = (type(None), bool, int, float, str)
_CALLS_PER_WEIGHT = 200  # a layer takes about ten for each of its weights
_MAX_HOPS = 10_000  # no weight vouches for K, and a forward pass loops over it


class Foreign(InputError):
    """A file cannot describe the model. The message says why, as in "its class is not ..."."""


class TooNew(InputError):
    """The file names a class or field that this release lacks."""


def _class(name: Any) -> type[nn.Module] | None:
    kind = getattr(models, name) if isinstance(name, str) and name in models.__all__ else None
    return kind if isinstance(kind, type) and issubclass(kind, nn.Module) else None


def configuration_of(model: nn.Module) -> dict[str, Any]:
    """Every argument by name. Defaults are included, so that a later release may change them."""
    if type(model) is HeteroModel:
        packed = {name: _packed(name, v) for name, v in model._conversion._asdict().items() if name != "kind"}
        return {"model": "to_hetero", "arguments": {"model": configuration_of(model._inner), **packed}}
    kind = type(model)
    if _class(kind.__name__) is not kind or "_arguments" not in vars(model):
        raise Foreign("its class is not one of gnnkit.models")
    args, kwargs = vars(model)["_arguments"]
    bound = inspect.signature(kind.__init__).bind(model, *args, **kwargs)
    bound.apply_defaults()
    named: dict[str, Any] = {}
    for name, value in list(bound.arguments.items())[1:]:
        is_options = bound.signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD
        named.update(value if is_options else {name: value})
    if _has_inner_norms(kind, named):
        named.setdefault("norm_per_graph", True)
    return {"model": kind.__name__, "arguments": {name: _packed(name, v) for name, v in named.items()}}


def _has_inner_norms(kind: type[nn.Module], arguments: dict[str, Any]) -> bool:
    return issubclass(kind, models.GIN) and arguments.get("norm") is not None


def _packed(name: str, value: Any) -> Any:
    if isinstance(value, (numpy.generic, numpy.ndarray, Tensor)):
        value = value.tolist()
    if type(value) in _PLAIN:
        return value
    if isinstance(value, (list, tuple, range)):
        items = [_packed(name, item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, dict) and all(type(key) is str for key in value):
        return {"dict": {key: _packed(name, item) for key, item in value.items()}}
    if isinstance(value, nn.Module):
        value = unwrapped(value)
        if _class(type(value).__name__) is type(value):
            return configuration_of(value)
    raise Foreign(f"its argument {name} is {describe(value)}, which a file cannot hold")


def build(configuration: dict[str, Any], num_weights: int) -> nn.Module:
    """The model on the meta device: it takes no memory for weights, and draws no random numbers."""
    with torch.device("meta"), _Budget(_CALLS_PER_WEIGHT * (num_weights + 1)):
        return _model(configuration, num_weights)


def _model(configuration: dict[str, Any], num_weights: int) -> nn.Module:
    kind = _class(configuration["model"])
    if kind is None and configuration["model"] != "to_hetero":
        raise TooNew(f"a model of class {configuration['model']!r:.80}")
    arguments = {name: _unpacked(value, num_weights) for name, value in configuration["arguments"].items()}
    if kind is None:
        return to_hetero(**arguments)
    # These count the turns of loops that may never call torch, which the budget cannot see.
    most_layers = _MAX_HOPS if kind is models.LightGCN else num_weights  # its layers have no weights
    for name, limit in (("num_layers", most_layers), ("K", _MAX_HOPS)):
        if isinstance(count := arguments.get(name), int) and count > limit:
            raise InputError(f"{name} is above {limit}, the most that this file may ask for")
    if _has_inner_norms(kind, arguments):  # a file that does not say was trained on whole batches
        arguments.setdefault("norm_per_graph", False)
    return kind(**arguments)


def _unpacked(value: Any, num_weights: int) -> Any:
    if type(value) in _PLAIN:
        return value
    if type(value) in (list, tuple):
        return type(value)(_unpacked(item, num_weights) for item in value)
    if type(value) is not dict:
        raise InputError(f"an argument of the model is {describe(value)}")
    if "dict" in value:
        return {key: _unpacked(item, num_weights) for key, item in value["dict"].items()}
    return _model(value, num_weights)


class _Budget(TorchFunctionMode):
    """Allows so many calls to torch, and holds to the meta device whatever an argument asks for."""

    def __init__(self, calls: int) -> None:
        super().__init__()
        self.calls = calls

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls -= 1
        if self.calls < 0:
            raise InputError("the configuration describes a far larger model than the weights do")
        kwargs = kwargs or {}
        if func is nn.init.normal_:  # on the meta device it would import the compiler, to fill nothing
            return args[0] if args else kwargs["tensor"]
        return func(*args, **({**kwargs, "device": "meta"} if "device" in kwargs else kwargs))
