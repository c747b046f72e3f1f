"""The errors that bad input raises, and the checks that every layer of the package shares."""

import operator
from typing import Any

import torch
from torch import Tensor


class InputError(ValueError, RuntimeError):
    """An argument has a wrong value, shape or type. The message names it.

    This is both a `ValueError` and a `RuntimeError`, so code that catches torch's errors catches it too.
    One for a wrong type is also a `TypeError`, and one for an index out of range is also an `IndexError`.
    """


class InputTypeError(InputError, TypeError):
    """An argument has the wrong type or dtype."""


class InputIndexError(InputError, IndexError):
    """An index, pointer or axis is out of range."""


class FileError(OSError):
    """A saved file is missing, damaged, not gnnkit's or from a newer version, or it cannot be written.

    This is an `OSError`. The message names the file and the cause.
    """


def check_tensor(name: str, value: Any) -> None:
    if not isinstance(value, Tensor):
        raise InputTypeError(f"{name} must be a torch.Tensor, but it is {describe(value)}")
    if value.layout is not torch.strided:
        raise InputTypeError(f"{name} has layout {value.layout}; pass {name}.to_dense()")


def check_integers(name: str, value: Any) -> Tensor:
    """Return `value` as an int32 or int64 tensor."""
    check_tensor(name, value)
    if value.dtype is torch.int64 or value.dtype is torch.int32:
        return value
    if value.dtype in (torch.int16, torch.int8, torch.uint8, torch.uint16, torch.uint32):
        return value.long()
    raise InputTypeError(f"{name} has dtype {value.dtype}; expected integers. Pass {name}.long()")


def check_device(name: str, value: Tensor, other_name: str, device: torch.device) -> None:
    if value.device != device:
        raise InputError(f"{name} is on {value.device} but {other_name} is on {device}; move one with .to()")


def check_count(name: str, value: Any) -> int:
    """Return a Python int, a NumPy int or a one-element tensor as a size."""
    if isinstance(value, Tensor) and value.numel() == 1 and not value.is_floating_point():
        value = value.item()
    elif not isinstance(value, (int, torch.SymInt)):
        if isinstance(value, Tensor) or not hasattr(value, "__index__"):
            raise InputTypeError(f"{name} must be an integer, but it is {describe(value)}")
        value = operator.index(value)
    if torch.compiler.is_compiling() or isinstance(value, torch.SymInt):
        torch._check(value >= 0)
    elif not 0 <= value < 2**62:
        raise InputError(f"{name} is {value}; it must be at least 0 and below 2**62")
    return value


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} is {value!r}; expected one of {', '.join(choices)}")


def check_probability(name: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise InputError(f"{name} is {value}; expected a probability between 0 and 1")


def describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"a {value.dtype} tensor of shape {list(value.shape)}"
    pygs = [k.__name__ for k in type(value).__mro__ if k.__module__.startswith("torch_geometric.data.")]
    if pygs:  # its names are gnnkit's too
        ours = "HeteroData" if "HeteroData" in pygs else "Data"
        return f"PyG's {type(value).__name__} (convert it with gnnkit.{ours}.from_pyg)"
    return "None" if value is None else f"of type {type(value).__name__}"
