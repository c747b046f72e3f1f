"""The tensors that a message is given and makes, and the ways into and out of them for autograd."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import bare, version_of
from gnnkit.compiler import StandIn
from gnnkit.runtime import reduce
from gnnkit.structure import End

from ._operands import over_rows

# Torch's own getters, which `Deferred` overrides.
grad_fn_of, _data = (getattr(Tensor, name).__get__ for name in ("grad_fn", "data"))


def _for_real(name: str) -> Any:
    """A method that reads memory or speaks to autograd, above the level at which operators are seen."""

    def method(self: "Deferred", *args: Any, **kwargs: Any) -> Any:
        return getattr(self.recorder.expose(self), name)(*args, **kwargs)

    return method


def _observing(action: Callable[..., Any]) -> Any:
    def method(self: "Deferred", *args: Any) -> Any:
        self.recorder.observe()
        return action(self, *args)

    return method


class Deferred(StandIn):
    """Its values are computed when something needs them. Its recorder is a `Call`."""

    recorder: Any
    state: Any = None  # what autograd should know of it, if its node is still the whole truth
    is_read = False  # by a value that may not have been computed yet

    data_ptr, untyped_storage, __dlpack__ = map(_for_real, ("data_ptr", "untyped_storage", "__dlpack__"))
    numpy, tolist, __repr__ = map(_for_real, ("numpy", "tolist", "__repr__"))
    __reduce_ex__, __deepcopy__ = map(_for_real, ("__reduce_ex__", "__deepcopy__"))
    register_hook, retain_grad = _observing(Tensor.register_hook), _observing(Tensor.retain_grad)
    grad_fn: Any = property(_observing(grad_fn_of))
    data: Any = property(_data, lambda self, new: self.recorder.replace(self, new))


def state_of(x: Tensor) -> tuple[bool, int, bool]:
    """Whether it has a gradient, its version, and whether that gradient is not from a torch operator."""
    node = grad_fn_of(x)
    is_foreign = node is None or isinstance(node, torch.autograd.function.BackwardCFunction)
    return x.requires_grad, version_of(x), x.requires_grad and is_foreign


class _Enter(torch.autograd.Function):
    """From an operand to its deferred rows. This backward pass runs only for what is not fused."""

    @staticmethod
    def forward(ctx: Any, operand: Tensor, end: End | None, make: Callable[[], Tensor]) -> Tensor:
        ctx.end = end
        return make()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        return grad if ctx.end is None else over_rows(reduce, ctx.end, grad, "sum"), None, None


class _Leave(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Deferred) -> Tensor:
        return x.recorder.value(x.node).detach()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


enter, leave = bare(_Enter), bare(_Leave)
