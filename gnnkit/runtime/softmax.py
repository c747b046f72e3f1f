"""Softmax, log-softmax and logsumexp over groups. Tensors are ``[B, rows, F]``."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import is_final_backward, reshape_untracked, widened
from gnnkit.kernels import backend_for, reference
from gnnkit.structure import Groups, flattened

from .indices import fits, index_of, note
from .primitive import Primitive
from .reductions import gather, reduce


class _Softmax(Primitive):
    name, arguments = "softmax", "Tensor src, str mode, float eps"

    def forward(self, groups: Groups, src: Tensor, mode: str, eps: float) -> Tensor:
        backend = backend_for(src)
        on_csr = backend is not reference and src.numel() > 0
        note("scatter_" + mode, groups, src, backend is not reference)
        if not on_csr:
            return self.native(groups, src, mode, eps).contiguous()
        flat, values = flattened(groups, src)
        out = backend.softmax(flat.csr(), values, mode, eps)
        return out if flat is groups else reshape_untracked(out, (len(src), -1, src.shape[2]))

    def native(self, groups: Groups, src: Tensor, mode: str, eps: float) -> Tensor:
        return reference.scatter_softmax(index_of(groups), groups.size, src, mode, eps)

    def fake(self, groups: Groups, src: Tensor, mode: str, eps: float) -> Tensor:
        rows = groups.size if mode == "logsumexp" else groups.length
        return src.new_empty(src.shape[0], rows, src.shape[2])

    def fits(self, groups: Groups, src: Tensor, mode: str, eps: float) -> bool:
        return fits(groups, src, groups.length)

    def save(self, needs: Any, out: Tensor, src: Tensor, mode: str, eps: float) -> Sequence[Tensor]:
        return (out if mode == "softmax" else src,)

    def backward(self, groups: Groups, needs: Any, saved: Any, grad: Tensor, mode: str, eps: float) -> Any:
        if mode == "softmax":
            formula = _fused_backward if is_final_backward() else softmax_derivative
            return (formula(groups, saved[0], grad),)
        weights = self(groups, saved[0], "softmax", 0.0)
        if mode == "logsumexp":
            return (weights * gather(groups, grad),)
        return (_unmasked(groups, weights, grad) - weights * _group_total(groups, grad),)

    def jvp(self, groups: Groups, saved: Any, tangents: Any, mode: str, eps: float) -> Tensor:
        if mode == "softmax":  # the Jacobian is symmetric
            return softmax_derivative(groups, saved[0], tangents[0])
        weights = self(groups, saved[0], "softmax", 0.0)
        mean = reduce(groups, weights * tangents[0], "sum")
        return mean if mode == "logsumexp" else _unmasked(groups, weights, tangents[0]) - gather(groups, mean)


def _group_total(groups: Groups, values: Tensor) -> Tensor:
    return gather(groups, reduce(groups, values, "sum"))


def _unmasked(groups: Groups, weights: Tensor, values: Tensor) -> Tensor:
    """`values`, with 0 for items in no group or in a fully masked one."""
    return torch.where(_group_total(groups, weights.detach()) == 0, 0, values)


def _inside(groups: Groups, values: Tensor) -> Tensor:
    return values if groups.covers else torch.where(index_of(groups) < groups.size, values, 0)


def softmax_derivative(groups: Groups, out: Tensor, grad: Tensor) -> Tensor:
    weights, change = widened(out), widened(grad)
    return (weights * (_inside(groups, change) - _group_total(groups, weights * change))).to(out.dtype)


class _SoftmaxBackward(Primitive):
    """`softmax_derivative` in one pass."""

    name, arguments, tensors = "softmax_backward", "Tensor out, Tensor grad", 2

    def forward(self, groups: Groups, out: Tensor, grad: Tensor) -> Tensor:
        backend = backend_for(out)
        if backend is reference or not groups.sortable:
            return self.native(groups, out, grad).contiguous()
        note("scatter_softmax_backward", groups, out, True)
        return backend.softmax_backward(groups.csr(), out, grad)

    def native(self, groups: Groups, out: Tensor, grad: Tensor) -> Tensor:
        return softmax_derivative(groups, out, grad)

    def fake(self, groups: Groups, out: Tensor, grad: Tensor) -> Tensor:
        return out.new_empty(out.shape)

    def fits(self, groups: Groups, out: Tensor, grad: Tensor) -> bool:
        return fits(groups, out, groups.length) and out.shape == grad.shape


softmax, _fused_backward = _Softmax(), _SoftmaxBackward()
