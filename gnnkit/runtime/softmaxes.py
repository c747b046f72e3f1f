"""Softmax, log-softmax and logsumexp over groups. Tensors are ``[B, rows, F]`` or ``[rows, F]``."""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import KERNEL_DTYPES, is_final_backward, widened
from gnnkit.compiler import normalising
from gnnkit.kernels import backend_for, reference
from gnnkit.structure import Groups, flattened

from .indices import index_of
from .job import Gradients, Numbers, Tensors
from .reductions import OnRows, gather, like, reduce
from .steps import active_plans, note


@functools.lru_cache(maxsize=1024)
def _launcher(backend: Any, mode: str, dtype: torch.dtype, width: int) -> Any:
    program = normalising(mode, KERNEL_DTYPES[dtype], width)
    return backend.Launcher(program, [(width,)] * len(program.dtypes))


class _Softmax(OnRows):
    """Its one number is added to the sum inside a logarithm."""

    def __init__(self, name: str) -> None:
        super().__init__("softmax", name)
        self.gives, self.inputs = "size" if name == "logsumexp" else "length", 1 + name.endswith("backward")

    def fits(self, groups: Groups, tensors: Tensors, numbers: Numbers) -> bool:
        return super().fits(groups, tensors, numbers) and tensors[0].is_floating_point() and len(numbers) == 1

    def forward(self, groups: Groups, tensors: Tensors, numbers: Numbers) -> Tensors:
        src, backend = tensors[0], backend_for(tensors[0])
        if backend is reference or not src.numel() or (self.inputs == 2 and not groups.sortable):
            results = super().forward(groups, tensors, numbers)
        elif groups.sortable:
            results = [self._launch(backend, groups, tensors, numbers)]
        else:
            flat, values = flattened(groups, src)
            out = self._launch(backend, flat, [values], numbers)
            results = [out.resize_(*src.shape[:-2], getattr(groups, self.gives), src.shape[-1])]
        if active_plans():
            note("scatter_" + self.name, groups, backend, backend is not reference)
        return results

    def _launch(self, backend: Any, groups: Groups, tensors: Tensors, numbers: Numbers) -> Tensor:
        src, (sizes, *layout) = tensors[0], groups.walk(False)
        run = _launcher(backend, self.name, src.dtype, src.shape[-1]).bind(sizes, src.shape[:-2])
        out = run(*layout, [*map(backend.dense, tensors)], numbers)[-1]
        if self.name == "log_softmax" and not groups.covers:
            out.masked_fill_(like(groups.index(), out) == groups.size, -math.inf)
        return out

    def formula(self, groups: Groups, src: Tensor, *rest: Any) -> Tensors:
        if self.inputs == 2:
            return [_derivative(groups, src, rest[0])]
        return [reference.scatter_softmax(index_of(groups), groups.size, src, self.name, rest[0])]

    def save(self, needs: Any, tensors: Tensors, results: Tensors) -> Tensors:
        return results if self.name == "softmax" else tensors

    def backward(self, groups: Groups, needs: Any, saved: Tensors, grads: Any, numbers: Numbers) -> Gradients:
        (kept,), (grad,) = saved, grads
        if self.name == "softmax" and is_final_backward():
            return JOBS["softmax_backward"](groups, kept, grad, numbers=numbers)
        if self.name == "softmax":
            return [_derivative(groups, kept, grad)]
        weights = softmax(groups, kept)
        if self.name == "logsumexp":
            return [weights * gather(groups, grad)]
        return [_unmasked(groups, weights, grad) - weights * _group_total(groups, grad)]

    def jvp(self, groups: Groups, saved: Tensors, tangent: Tensor, numbers: Numbers) -> Tensor:
        if self.name == "softmax":  # the Jacobian is symmetric
            return _derivative(groups, saved[0], tangent)
        weights = softmax(groups, saved[0])
        mean = reduce(groups, weights * tangent, "sum")
        if self.name == "logsumexp":
            return mean
        return _unmasked(groups, weights, tangent) - gather(groups, mean)


def _group_total(groups: Groups, values: Tensor) -> Tensor:
    return gather(groups, reduce(groups, values, "sum"))


def _unmasked(groups: Groups, weights: Tensor, values: Tensor) -> Tensor:
    """`values`, with 0 for items in no group or in a fully masked one."""
    return torch.where(_group_total(groups, weights.detach()) == 0, 0, values)


def _derivative(groups: Groups, out: Tensor, grad: Tensor) -> Tensor:
    weights, change = widened(out), widened(grad)
    inside = change if groups.covers else torch.where(like(index_of(groups), out) < groups.size, change, 0)
    return (weights * (inside - _group_total(groups, weights * change))).to(out.dtype)


JOBS = {name: _Softmax(name) for name in ("softmax", "log_softmax", "logsumexp", "softmax_backward")}


def softmax(groups: Groups, src: Tensor, mode: str = "softmax", eps: float = 0.0) -> Tensor:
    return JOBS[mode](groups, src, numbers=(eps,))[0]
