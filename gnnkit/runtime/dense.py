"""Faster copies and linear layers for large CPU tensors.

The results go into reused memory (`kernels.cpu.memory`), which avoids page faults. On some processors the
product also uses gnnkit's own kernel (`kernels.cpu.products`).
"""

from typing import Any

import torch
from torch import Tensor

from gnnkit.base import (
    bare,
    constant_when_compiled,
    has_tangents,
    is_awaited,
    is_opaque,
    is_traced,
    transforms_active,
)
from gnnkit.kernels import backend_for, cpu_backend, forced


def _is_plain_cpu(x: Tensor) -> bool:
    """Whether `x` is an ordinary eager tensor that the CPU back end handles."""
    if is_traced() or not x.is_cpu or has_tangents() or is_opaque(x):
        return False
    return x.layout is torch.strided and backend_for(x) is cpu_backend()


class _Copy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return cpu_backend().empty(x.dtype, *x.shape).copy_(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return grad


def _multiply(x: Tensor, weight: Tensor, start: Tensor | None, repeats: bool) -> Tensor:
    cpu, (rows, terms), width = cpu_backend(), x.shape, len(weight)
    if start is None and x.stride(0) == 1 and cpu.takes_long_sum(terms, rows, width, repeats):
        return cpu.transposed_product(x.T, weight.T)
    if cpu.takes_product(rows, terms, width):
        return cpu.product(x, weight.T, start)
    return _by_torch(x, weight, start, repeats)


def _by_torch(x: Tensor, weight: Tensor, start: Tensor | None, repeats: bool) -> Tensor:
    return torch.nn.functional.linear(x, weight, start)


def _setup_context(ctx: Any, inputs: Any, output: Tensor | None) -> None:
    """torch.library calls this with the output, and the eager `_Linear` with None."""
    (x, weight, start, ctx.repeats), needs = inputs, ctx.needs_input_grad
    ctx.is_bias, ctx.is_compiled = start is not None and start.ndim == 1, output is not None
    ctx.save_for_backward(x if needs[1] else None, weight if needs[0] else None)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        _setup_context(ctx, inputs, None)
        return _multiply(*inputs)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Any:
        (x, weight), needs = ctx.saved_tensors, ctx.needs_input_grad
        multiply: Any = _operator if ctx.is_compiled else _by_torch
        if _is_plain_cpu(grad) and not ctx.is_compiled:
            grad, multiply = grad.contiguous(), _linear if torch.is_grad_enabled() else _multiply
            # autograd.grad may ask for only some gradients, as when forces are taken from an energy.
            needs = [*(is_awaited(node) for node, _ in ctx.next_functions), False]
        return (
            multiply(grad, weight.T, None, ctx.repeats) if needs[0] else None,
            multiply(grad.T, x.T, None, ctx.repeats) if needs[1] else None,
            (grad.sum(0) if ctx.is_bias else grad) if needs[2] else None,
            None,
        )


# Compiled programs call it as an operator. Saved ones do not, since they may run on another processor.
_operator = torch.library.custom_op("gnnkit::linear", _multiply, mutates_args=())
_operator.register_fake(lambda x, weight, start, repeats: x.new_empty(x.shape[0], weight.shape[0]))
_operator.register_autograd(_Linear.backward, setup_context=_setup_context)
_is_faster = constant_when_compiled(lambda: forced() in (None, "numba") and cpu_backend().beats_torch())
# The Dynamo of torch 2.10 takes this for True whenever it traces it.
_is_exporting = constant_when_compiled(lambda: torch.compiler.is_exporting())
_copy, _linear = bare(_Copy), bare(_Linear)


def copy(x: Tensor) -> Tensor:
    """A contiguous copy."""
    if not is_traced() and x.numel() > 1 << 19 and _is_plain_cpu(x):
        return _copy(x)
    return x.clone(memory_format=torch.contiguous_format)


def product(x: Tensor, weight: Tensor, start: Tensor | None, repeats: bool = False) -> Tensor | None:
    """``start + x @ weight.T``, or None if the caller should use torch. `start` is a bias or ``[N, out]``.

    With `repeats`, the weight's gradient does not depend on the thread count, as MKL's may.
    """
    if x.dim() != 2 or not x.is_cpu or weight.shape[1:] != x.shape[1:]:
        return None
    is_compiled = torch.compiler.is_dynamo_compiling() and not _is_exporting()
    if not is_compiled:
        if is_traced():
            return None
        cpu, sizes = cpu_backend(), (*x.shape, weight.shape[0])
        if not (cpu.takes_product(*sizes) or (repeats and cpu.takes_long_sum(*sizes, True))):
            return None
    given = [x, weight] if start is None else [x, weight, start]
    fits = start is None or start.shape == weight.shape[:1] or start.shape == (x.shape[0], weight.shape[0])
    if not fits or torch.is_autocast_enabled("cpu") or not all(t.dtype is torch.float32 for t in given):
        return None
    if not is_compiled:
        return _linear(x, weight, start, repeats) if all(map(_is_plain_cpu, given)) else None
    is_plain = all(type(t) in (Tensor, torch.nn.Parameter) for t in given) and not transforms_active()
    return _operator(x, weight, start, repeats) if is_plain and not has_tangents() and _is_faster() else None
