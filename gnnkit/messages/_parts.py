"""Message passing on one part of a graph, whose other parts are in other processes."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import never_compiled
from gnnkit.graph import Graph, Parent, wrap

from ._fused import builtin_name


class Ranks(Parent):
    """The parent of a part. Every rank must call the same methods, in the same order."""

    exchanges = True

    def collect(self, rows: Tensor) -> Tensor:
        """The transpose of `exchange`: ``[num_src, ...]`` as ``[num_dst, ...]``, summed over the ranks."""
        raise NotImplementedError

    def gathered(self, value: Tensor) -> Tensor:
        """Every rank's `value`, as ``[ranks, ...]``."""
        raise NotImplementedError

    @never_compiled
    def mean(self, values: Tensor, axis: int = 0) -> Tensor:
        """The mean over an axis that is spread over the ranks, which is kept with a size of 1."""
        count = int(self.gathered(torch.tensor(values.shape[axis], device=values.device)).sum())
        return self.gathered(values.sum(axis, keepdim=True)).sum(0) / max(count, 1)

    @never_compiled
    def max(self, values: Tensor) -> Tensor:
        """The greatest of all ranks' `values`. As in `torch.max`, ties share the gradient."""
        greatest = self.gathered(values.detach().max()).max()
        return greatest + self.mean((values - values.detach())[values == greatest]).squeeze(0)


def ranks_of(graph: Graph) -> Ranks | None:
    """The parent of `graph`, if it is a part."""
    parent = graph._parent
    return parent if isinstance(parent, Ranks) else None


@never_compiled
def on_part(function: Callable[..., Tensor], graph: Graph, *args: Any, src: Any, **options: Any) -> Tensor:
    """Call `propagate`, `edgewise` or `attend`, with the other ranks' rows added to the sources."""
    parent: Any = graph._parent
    done: dict[int, Tensor] = {}

    def extended(operand: Any) -> Any:
        if isinstance(operand, (tuple, list)):
            return tuple(map(extended, operand))
        if isinstance(operand, Tensor) and id(operand) not in done:
            done[id(operand)] = parent.exchange(operand)
        return done.get(id(operand), operand)

    out = function(wrap(graph._end, True), *map(extended, args), src=extended(src), **options)
    is_builtin = len(args) == 1 and builtin_name(args[0])
    if is_builtin or not (torch.is_grad_enabled() and out.is_floating_point()):
        return out
    operands = [*done.values(), *_flat(options["dst"]), *_flat(options["edge"])]
    operands = [t for t in operands if t is not None and t.requires_grad]
    return out + _Knot.apply(*operands) if operands else out


def _flat(operand: Any) -> Any:
    return operand if isinstance(operand, (tuple, list)) else [operand]


class _Knot(torch.autograd.Function):
    """A zero that depends on its arguments, in derivatives of every order.

    A message is fused or not by the size of the part, and only the fused one drops a derivative that
    is always 0, as ReLU's second. Without this, some ranks would reach an exchange that others do not.
    """

    @staticmethod
    def forward(ctx: Any, *tensors: Tensor) -> Tensor:
        zero = torch.zeros((), device=tensors[0].device)
        ctx.save_for_backward(zero)
        ctx.kinds = [(tensor.dtype, tensor.shape) for tensor in tensors]
        return zero

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        if not torch.is_grad_enabled():
            return (None,) * len(ctx.kinds)
        zero = _Knot.apply(grad, *ctx.saved_tensors)
        return tuple(zero.to(dtype).expand(shape) for dtype, shape in ctx.kinds)
