"""Softmax, log-softmax and logsumexp over groups. Tensors are ``[B, rows, F]`` or ``[rows, F]``."""

from typing import Any

import torch
from torch import Tensor

from gnnkit.base import is_final_backward, widened
from gnnkit.kernels import backend_for, reference
from gnnkit.structure import Groups, flattened

from .indices import index_of
from .job import Gradients, Numbers, Tensors
from .reductions import OnRows, gather, like, reduce
from .steps import active_plans, note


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
        elif self.inputs == 2:
            results = [backend.softmax_backward(groups.csr(), *tensors)]
        else:
            flat, values = flattened(groups, src)
            out = backend.softmax(flat.csr(), values, self.name, numbers[0])
            rows = getattr(groups, self.gives)
            results = [out if flat is groups else out.resize_(*src.shape[:-2], rows, src.shape[-1])]
        if active_plans():
            note("scatter_" + self.name, groups, backend, backend is not reference)
        return results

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
