"""Read the arguments `act` and `act_kwargs`."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from gnnkit.base import InputError, InputTypeError

Activation = str | Callable[[Tensor], Tensor] | None
Options = dict[str, Any] | None

_BY_NAME: dict[str, type[nn.Module]] = {
    "relu": nn.ReLU,
    "leaky_relu": nn.LeakyReLU,
    "prelu": nn.PReLU,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "swish": nn.SiLU,
    "mish": nn.Mish,
    "softplus": nn.Softplus,
    "sigmoid": nn.Sigmoid,
    "tanh": nn.Tanh,
}


def spelling(name: str) -> str:
    """The form in which "leaky_relu" and "LeakyReLU" are one name."""
    return name.lower().replace("_", "")


def activation(act: Activation, options: Options, argument: str = "act") -> Callable[[Tensor], Tensor]:
    if isinstance(act, str):
        for name, kind in _BY_NAME.items():
            if spelling(name) == spelling(act):
                return kind(**options or {})
        raise InputError(
            f"{argument} is {act!r}; expected one of {', '.join(_BY_NAME)}, or a function or module"
        )
    if options:
        raise InputError(f"act_kwargs is {options}, but act is not a name; leave act_kwargs out")
    if isinstance(act, type) or not (act is None or callable(act)):
        raise InputTypeError(f"{argument} is {act!r}; expected a name, a function, a module instance or None")
    return nn.Identity() if act is None else act


class _Function(nn.Module):
    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return self.function(x)


def activation_module(act: Activation, options: Options) -> nn.Module:
    """An activation that can go in a `torch.nn.Sequential`."""
    found = activation(act, options)
    return found if isinstance(found, nn.Module) else _Function(found)
