"""Additive (GAT) attention: for each node, ``sum(softmax(leaky_relu(far + near)) * x)``.

``x`` is ``[far nodes, H, C]``. The terms ``far`` and ``near`` are ``[nodes, H]``, in float32 if
``x`` is a half type. Where no fused kernel applies, it is written with the other primitives.
"""

from typing import Any

import torch
from torch import Tensor

from gnnkit.ops.kernels import backend_for
from gnnkit.ops.kernels.spec import REDUCTIONS

from . import modes
from .edges import End
from .primitive import Primitive
from .reductions import gather, reduce, widened
from .softmax import softmax, softmax_derivative
from .sparse import sddmm, spmm
from .structure import note


def _weights(end: End, far: Tensor, near: Tensor, slope: float) -> tuple[Tensor, Tensor]:
    """The score before its activation, and the attention weights, both ``[1, E, H]``."""
    total = gather(end.other, far[None]) + gather(end, near[None])
    return total, softmax(end, torch.nn.functional.leaky_relu(total, slope), "softmax", 0.0)


def _unfused(end: End, x: Tensor, far: Tensor, near: Tensor, slope: float) -> Tensor:
    return spmm(end, x, _weights(end, far, near, slope)[1][0].to(x.dtype), "sum")


def _derivatives(end: End, x: Tensor, far: Tensor, near: Tensor, grad: Tensor, slope: float) -> Any:
    total, weights = _weights(end, far, near, slope)
    change = softmax_derivative(end, weights, sddmm(end, x, grad).to(weights.dtype)[None])
    change = torch.where(total > 0, change, change * slope)
    grad_x = spmm(end.other, grad, weights[0].to(x.dtype), "sum")
    return grad_x, reduce(end.other, change, "sum")[0], reduce(end, change, "sum")[0]


def _has_kernel(x: Tensor) -> bool:
    backend = backend_for(x)
    return hasattr(backend, "can_attend") and backend.can_attend(x)


def _agree(end: End, x: Tensor, far: Tensor, near: Tensor) -> bool:
    if x.dim() != 3 or not far.dtype == near.dtype == torch.promote_types(x.dtype, torch.float32):
        return False
    return len(x) == end.other.size and far.shape == x.shape[:2] and near.shape == (end.size, x.shape[1])


class _Attend(Primitive):
    """The output, and what the fused backward pass needs of each softmax."""

    name, tensors, returns = "attend", 3, "(Tensor, Tensor)"
    arguments = "Tensor x, Tensor far, Tensor near, float slope"
    batch_axis, one_dtype = None, False

    def forward(self, end: End, x: Tensor, far: Tensor, near: Tensor, slope: float) -> Any:
        if not _has_kernel(x):
            return self.native(end, x, far, near, slope)
        note("attend", end, x, True, fused=True)
        return backend_for(x).attend(end.csr().ptr, end.neighbours(), x, far, near, slope)

    def native(self, end: End, x: Tensor, far: Tensor, near: Tensor, slope: float) -> Any:
        return _unfused(end, x, far, near, slope), near.new_zeros(end.size, 2, x.shape[1])

    def fake(self, end: End, x: Tensor, far: Tensor, near: Tensor, slope: float) -> Any:
        return x.new_empty(end.size, *x.shape[1:]), near.new_empty(end.size, 2, x.shape[1])

    def fits(self, end: End, x: Tensor, far: Tensor, near: Tensor, slope: float) -> bool:
        return _agree(end, x, far, near)

    def save(self, needs: Any, out: Any, x: Tensor, far: Tensor, near: Tensor, slope: float) -> Any:
        return x, far, near, *out

    def backward(self, end: End, needs: Any, saved: Any, grad: Tensor, slope: float) -> Any:
        if modes.is_final_backward():
            return _attend_backward(end, *saved, grad, slope)
        return _attend_backward.native(end, *saved, grad, slope)


class _AttendBackward(Primitive):
    name, tensors, returns = "attend_backward", 6, "(Tensor, Tensor, Tensor)"
    arguments = "Tensor x, Tensor far, Tensor near, Tensor out, Tensor stats, Tensor grad, float slope"
    batch_axis, one_dtype = None, False

    def forward(self, end: End, *args: Any) -> Any:
        x, far, near, out, stats, grad, slope = args
        if not _has_kernel(x):
            return tuple(t.contiguous() for t in self.native(end, *args))
        backend, sources = backend_for(x), end.other
        note("attend_backward", sources, x, True, fused=True)
        ptr, targets = sources.csr().ptr, sources.neighbours()
        own = torch.arange(end.size, dtype=ptr.dtype, device=x.device)
        mean = backend.sddmm(own, own, widened(out), widened(grad), True)
        *grads, change = backend.attend_backward(ptr, targets, x, far, near, stats, mean, grad, slope)
        total = backend.scatter(
            targets.view(1, -1, 1), end.size, change[None], REDUCTIONS["sum"], None, end.length
        )
        return *grads, total[0][0].clone()

    def native(self, end: End, *args: Any) -> Any:
        x, far, near, _, _, grad, slope = args
        return _derivatives(end, x, far, near, grad, slope)

    def fake(self, end: End, *args: Any) -> Any:
        return tuple(t.new_empty(t.shape) for t in args[:3])

    def fits(self, end: End, *args: Any) -> bool:
        x, far, near, out, stats, grad, _ = args
        rest = [(t.shape, t.dtype) for t in (out, stats, grad)]
        row = (end.size, *x.shape[1:]), x.dtype
        return _agree(end, x, far, near) and rest == [row, ((end.size, 2, x.shape[1]), far.dtype), row]


_attend, _attend_backward = _Attend(), _AttendBackward()


def additive_attention(end: End, x: Tensor, far: Tensor, near: Tensor, slope: float) -> Tensor:
    """The backward pass keeps the result, so the caller must not edit it in place."""
    is_special = modes.has_tangents() or modes.transforms_active() or modes.is_exporting_onnx()
    if is_special or not x.is_cpu or not (modes.is_traced() or _has_kernel(x)):
        return _unfused(end, x, far, near, slope)
    return _attend(end, x, far, near, float(slope))[0]
