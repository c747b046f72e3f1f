"""spmm and sddmm, each the other's derivative. Nodes are ``[N, H, C]`` and edges ``[E, H]``."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import is_traced, may_differentiate, reshape_untracked, widened
from gnnkit.kernels import REDUCTIONS, backend_for, reference
from gnnkit.structure import End, Groups, of_partial

from .dots import edge_dots
from .indices import count, index_of, note
from .primitive import Primitive
from .reductions import gather, per_member, reduce


class _Spmm(Primitive):
    """For each node of `end`, reduce ``x[neighbour] * weight[edge]`` (or ``+``) over its edges.

    Only sum and mean have derivatives here.
    """

    name, tensors, batch_axis = "spmm", 2, 1
    arguments = "Tensor x, Tensor? weight, str combine, str name"

    def forward(self, end: End, x: Tensor, weight: Tensor | None, combine: str, name: str, *arg: Any) -> Any:
        backend = backend_for(x)
        note("spmm_" + name, end, x, backend is not reference, fused=True)
        if backend is reference:
            return self.native(end, x, weight, combine, name, *arg)
        out = backend.spmm(end.csr(), end.neighbours(), x, weight, combine, REDUCTIONS[name], *arg or [None])
        return out if arg else out[0]

    def native(self, end: End, x: Tensor, weight: Tensor | None, combine: str, name: str, *arg: Any) -> Any:
        index, cols = index_of(end), index_of(end.other).flatten()
        out = reference.scatter_spmm(index, end.size, cols, x, weight, combine, name, *arg or [None])
        return out if arg else out[0]

    def fake(self, end: End, x: Tensor, weight: Tensor | None, combine: str, name: str, *arg: Any) -> Any:
        out = x.new_empty(end.size, *x.shape[1:])
        return (out, torch.empty_like(out, dtype=arg[0])) if arg else out

    def fits(self, end: End, x: Tensor, weight: Tensor | None, *rest: Any) -> bool:
        if x.dim() != 3 or len(x) != end.other.size:
            return False
        return weight is None or weight.shape == (end.length, x.shape[1])

    def save(self, needs: Any, out: Any, x: Tensor, weight: Any, combine: str, name: str) -> Any:
        if weight is None or combine == "add":
            return None, None
        return x if needs[1] else None, weight if needs[0] else None

    def backward(self, end: End, needs: Any, saved: Any, grad: Tensor, combine: str, name: str) -> Any:
        (x, weight), grad_x, grad_weight = saved, None, None
        if name == "mean" and weight is None and not needs[1] and scales_by_edge(end, grad):
            return spmm_plain(end.other, grad, shares(end, grad.dtype), "mul", "sum"), None
        if name == "mean":
            grad = per_member(grad, count(end).view(-1, 1, 1))
        if needs[0]:
            grad_x = spmm_plain(end.other, grad, weight, "mul", "sum")
        if needs[1] and combine == "mul":
            grad_weight = sddmm(end, x, grad)
        elif needs[1]:
            grad_weight = gather(end, grad.sum(2)[None])[0]
        return grad_x, grad_weight

    def jvp(self, end: End, saved: Any, tangents: Any, combine: str, name: str) -> Tensor:
        (x, weight), (x_tangent, weight_tangent) = saved, tangents
        if weight is None:  # linear in both at once
            return self(end, x_tangent, weight_tangent, combine, name)
        return self(end, x_tangent, weight, "mul", name) + self(end, x, weight_tangent, "mul", name)


def scales_by_edge(end: End, grad: Tensor) -> bool:
    """Whether a mean's gradient is better weighted by edge than divided in a pass of its own."""
    if is_traced() or not end.checked or grad.dtype not in (torch.float32, torch.float64):
        return False
    return (grad.dim() == 2 or grad.shape[1] == 1) and grad.numel() > 2 * end.length


def shares(end: End, dtype: torch.dtype) -> Tensor:
    """For each edge, 1 over the number of its node's edges: ``[E, 1]``."""
    return end.edges.cached(("shares", end.side, dtype), lambda: gather(end, 1 / count(end).to(dtype))[0])


class _SpmmSelect(_Spmm):
    """Min or max, with the winning neighbour or, given a weight, the winning edge.

    Only the unweighted form has derivatives here.
    """

    name, returns = "spmm_select", "(Tensor, Tensor)"
    arguments = _Spmm.arguments + ", ScalarType arg_dtype"

    def save(self, needs: Any, out: Any, *args: Any) -> Sequence[Tensor]:
        return (out[1],)

    def backward(self, end: End, needs: Any, saved: Any, grad: Tensor, *options: Any) -> Any:
        return _unpick(end, grad, saved[0]), None

    def jvp(self, end: End, saved: Any, tangents: Any, *options: Any) -> Tensor:
        return _pick(tangents[0], saved[0])


def _winners(arg: Tensor, size: int, most_wins: int) -> Groups:
    return of_partial(arg.flatten(1)[None], size, most_wins)


def _pick(x: Tensor, arg: Tensor) -> Tensor:
    """``x[arg[n, h, c], h, c]``, or 0 where arg is past the end."""
    return gather(_winners(arg, x.shape[0], arg.shape[0]), x.flatten(1)[None]).view(arg.shape)


class _Unpick(Primitive):
    """The transpose of `_pick`: each entry of ``grad`` goes to the neighbour that ``arg`` names."""

    name, arguments, tensors = "unpick", "Tensor grad, Tensor arg", 2
    batch_axis, one_dtype = 1, False

    def forward(self, end: End, grad: Tensor, arg: Tensor) -> Tensor:
        backend, sources = backend_for(grad), end.other
        if not hasattr(backend, "spmm_matching"):
            most_wins = sources.greatest_degree() if grad.is_cpu else None
            return reshape_untracked(self.native(end, grad, arg, most_wins), (sources.size, *grad.shape[1:]))
        note("spmm_select_backward", sources, grad, True, fused=True)
        return backend.spmm_matching(sources.csr(), sources.distinct_neighbours(), grad, arg)

    def native(self, end: End, grad: Tensor, arg: Tensor, most_wins: int | None = None) -> Tensor:
        winners = _winners(arg, end.other.size, end.size if most_wins is None else most_wins)
        return reduce(winners, grad.flatten(1)[None], "sum").view(winners.size, *grad.shape[1:])

    def fake(self, end: End, grad: Tensor, arg: Tensor) -> Tensor:
        return grad.new_empty(end.other.size, *grad.shape[1:])

    def fits(self, end: End, grad: Tensor, arg: Tensor) -> bool:
        return grad.dim() == 3 and len(grad) == end.size and arg.shape == grad.shape

    def save(self, needs: Any, out: Tensor, grad: Tensor, arg: Tensor) -> Sequence[Tensor]:
        return (arg,)

    def backward(self, end: End, needs: Any, saved: Any, grad: Tensor) -> Any:
        return _pick(grad, saved[0]), None

    def jvp(self, end: End, saved: Any, tangents: Any) -> Tensor:
        return self(end, tangents[0], saved[0])


class _Sddmm(Primitive):
    """For each edge and head, the dot product of ``far`` at its other end and ``near`` at `end`."""

    name, arguments, tensors, batch_axis = "sddmm", "Tensor far, Tensor near", 2, 1

    def forward(self, end: End, far: Tensor, near: Tensor) -> Tensor:
        backend = backend_for(far)
        has_kernel = backend is not reference and far.is_floating_point()
        note("sddmm", end, far, has_kernel, fused=has_kernel)
        return edge_dots(backend, end, far, near) if has_kernel else self.native(end, far, near)

    def native(self, end: End, far: Tensor, near: Tensor) -> Tensor:
        ends = index_of(end.other).flatten(), index_of(end).flatten()
        return reference.sddmm(*ends, far, near)

    def fake(self, end: End, far: Tensor, near: Tensor) -> Tensor:
        return far.new_empty(end.length, far.shape[1])

    def fits(self, end: End, far: Tensor, near: Tensor) -> bool:
        rows_agree = far.dim() == 3 and len(far) == end.other.size
        return rows_agree and near.shape == (end.size, *far.shape[1:])

    def save(self, needs: Any, out: Tensor, far: Tensor, near: Tensor) -> Any:
        return far if needs[1] else None, near if needs[0] else None

    def backward(self, end: End, needs: Any, saved: Any, grad: Tensor) -> Any:
        far, near = saved
        return (
            spmm_plain(end.other, near, grad, "mul", "sum") if needs[0] else None,
            spmm_plain(end, far, grad, "mul", "sum") if needs[1] else None,
        )

    def jvp(self, end: End, saved: Any, tangents: Any) -> Tensor:
        return self(end, tangents[0], saved[1]) + self(end, saved[0], tangents[1])


spmm_plain, spmm_select, _unpick, sddmm = _Spmm(), _SpmmSelect(), _Unpick(), _Sddmm()


def spmm(end: End, x: Tensor, weight: Tensor | None, name: str, combine: str = "mul") -> Tensor:
    """Reduce ``x [far nodes, H, C]``, times or plus ``weight [E, H]``, to ``[nodes, H, C]``."""
    if name in ("sum", "mean") or not may_differentiate(x, weight):
        return spmm_plain(end, x, weight, combine, name)
    if weight is None:
        arg_dtype = end.edges.pairs.dtype if end.checked else torch.int64
        return spmm_select(end, x, None, combine, name, arg_dtype)[0]
    # Find the winning edges, then compute their messages again, which is per-node work.
    edge = spmm_select(end, x.detach(), weight.detach(), combine, name, torch.int64)[1]
    heads, far = x.shape[1], index_of(end.other).flatten()
    values = _pick(x, torch.cat([far, far.new_full((1,), x.shape[0])])[edge])
    slot = edge * heads + torch.arange(heads, device=x.device).view(heads, 1)
    slots = of_partial(slot.clamp(max=weight.numel()).reshape(1, -1, 1), weight.numel(), x.shape[2])
    weights = gather(slots, weight.reshape(1, -1, 1)).view(edge.shape)
    values = widened(values)
    return (values * weights if combine == "mul" else values + weights).to(x.dtype)
