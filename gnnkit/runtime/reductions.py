"""Reductions over groups, and their transpose, the gather. Tensors are ``[B, rows, F]``."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import is_exporting_onnx, is_final_backward, may_differentiate, widened
from gnnkit.kernels import REDUCTIONS, backend_for, reference
from gnnkit.structure import Groups, flattened, of_partial

from .indices import count, fits, index_of, note, takes_csr
from .primitive import Primitive


def per_member(totals: Tensor, counts: Tensor) -> Tensor:
    # A count above 65504 would be infinite in half precision.
    return (widened(totals) / counts.clamp(min=1)).to(totals.dtype)


def _run(groups: Groups, src: Tensor, name: str, arg_dtype: torch.dtype | None) -> Any:
    backend, reduction = backend_for(src), REDUCTIONS[name]
    on_csr = takes_csr(backend, groups, src.shape[2])
    must_sort = getattr(backend, "must_sort", None)
    if not on_csr and must_sort and must_sort(reduction, src.dtype, groups.longest(), groups.reproducible):
        note("scatter_" + reduction.name, groups, src, True)
        shape = (src.shape[0], groups.size, src.shape[2])
        if not src.numel():
            return src.new_full(shape, int(name == "mul")), None
        flat, values = flattened(groups, src)
        return backend.segment(flat.csr(), values, reduction, None)[0].resize_(shape), None
    note("scatter_" + reduction.name, groups, src, on_csr)
    if on_csr:
        return backend.segment(groups.csr(), src, reduction, arg_dtype)
    return backend.scatter(groups.index(), groups.size, src, reduction, arg_dtype, groups.longest())


class _Reduce(Primitive):
    """Any reduction, without arg. Only sum, mean and mul have derivatives here."""

    name, arguments = "reduce", "Tensor src, str name"

    def forward(self, groups: Groups, src: Tensor, name: str) -> Tensor:
        return _run(groups, src, name, None)[0]

    def native(self, groups: Groups, src: Tensor, name: str) -> Tensor:
        index = index_of(groups)
        if name != "mul" or is_exporting_onnx():
            return reference.scatter(index, groups.size, src, REDUCTIONS[name])[0]
        # torch's own scattered product has a forward-mode derivative of 0, and raises no error.
        first = reference.scatter(index, groups.size, torch.zeros_like(src), REDUCTIONS["max"], torch.int64)[
            1
        ]
        assert first is not None
        products = reference.gather(first, src * _raw_cofactors.native(groups, src))
        return products.masked_fill(first == groups.length, 1)

    def fake(self, groups: Groups, src: Tensor, name: str) -> Tensor:
        return src.new_empty(src.shape[0], groups.size, src.shape[2])

    def fits(self, groups: Groups, src: Tensor, name: str) -> bool:
        return fits(groups, src, groups.length)

    def save(self, needs: Any, out: Tensor, src: Tensor, name: str) -> Sequence[Tensor]:
        return (src,) if name == "mul" else ()

    def backward(self, groups: Groups, needs: Any, saved: Any, grad: Tensor, name: str) -> Any:
        spread = gather(groups, per_member(grad, count(groups)) if name == "mean" else grad)
        return (spread * _cofactors(groups, saved[0]) if name == "mul" else spread,)

    def jvp(self, groups: Groups, saved: Any, tangents: Any, name: str) -> Tensor:
        if name == "mul":
            return self(groups, tangents[0] * _cofactors(groups, saved[0]), "sum")
        return self(groups, tangents[0], name)


class _Select(Primitive):
    """Min or max, with the winning item: E for an empty group."""

    name, arguments, returns = "select", "Tensor src, str name", "(Tensor, Tensor)"

    def forward(self, groups: Groups, src: Tensor, name: str) -> Any:
        return _run(groups, src, name, torch.int64)

    def native(self, groups: Groups, src: Tensor, name: str) -> Any:
        return reference.scatter(index_of(groups), groups.size, src, REDUCTIONS[name], torch.int64)

    def fake(self, groups: Groups, src: Tensor, name: str) -> Any:
        out = src.new_empty(src.shape[0], groups.size, src.shape[2])
        return out, torch.empty_like(out, dtype=torch.int64)

    def fits(self, groups: Groups, src: Tensor, name: str) -> bool:
        return fits(groups, src, groups.length)

    def save(self, needs: Any, out: Any, src: Tensor, name: str) -> Sequence[Tensor]:
        return (out[1],)

    def backward(self, groups: Groups, needs: Any, saved: Any, grad: Tensor, name: str) -> Any:
        return (plain(of_partial(saved[0], groups.length, 1), grad, "sum"),)

    def jvp(self, groups: Groups, saved: Any, tangents: Any, name: str) -> Tensor:
        return gather(of_partial(saved[0], groups.length, 1), tangents[0])


class _Gather(Primitive):
    """Each item takes its group's row, or 0 if it is in no group."""

    name, arguments = "gather", "Tensor src"

    def forward(self, groups: Groups, src: Tensor) -> Tensor:
        return backend_for(src).gather(groups.index(), src)

    def native(self, groups: Groups, src: Tensor) -> Tensor:
        return reference.gather(index_of(groups), src)

    def fake(self, groups: Groups, src: Tensor) -> Tensor:
        return src.new_empty(src.shape[0], groups.length, src.shape[2])

    def fits(self, groups: Groups, src: Tensor) -> bool:
        return fits(groups, src, groups.size)

    def backward(self, groups: Groups, needs: Any, saved: Any, grad: Tensor) -> Any:
        return (plain(groups, grad, "sum"),)

    def jvp(self, groups: Groups, saved: Any, tangents: Any) -> Tensor:
        return self(groups, tangents[0])


class _Cofactors(Primitive):
    """For each item, the product of the others in its group: the derivative of a product."""

    name, arguments = "cofactors", "Tensor src"

    def forward(self, groups: Groups, src: Tensor) -> Tensor:
        if src.is_cpu:  # dividing is exact enough unless a product hit zero or overflowed
            values = widened(src)
            products = plain.forward(groups, values, "mul")
            if (products.isfinite() & (products.abs() >= torch.finfo(values.dtype).tiny)).all():
                return (gather.forward(groups, products) / values).to(src.dtype).contiguous()
        return self.native(groups, src).contiguous()

    def native(self, groups: Groups, src: Tensor) -> Tensor:
        index, order = index_of(groups).sort(dim=1, stable=True)
        order = order.expand(src.shape)
        values = widened(src).gather(1, order)
        others = _product_before(index, values) * _product_before(index.flip(1), values.flip(1)).flip(1)
        return others.gather(1, order.argsort(dim=1)).to(src.dtype)

    def fake(self, groups: Groups, src: Tensor) -> Tensor:
        return src.new_empty(src.shape)

    def fits(self, groups: Groups, src: Tensor) -> bool:
        return fits(groups, src, groups.length)


def _product_before(index: Tensor, values: Tensor) -> Tensor:
    """The product of the earlier values in each run of `index`, by doubling and never dividing."""

    def shifted(tensor: Tensor, step: int) -> Tensor:
        earlier = torch.where(index[:, step:] == index[:, :-step], tensor[:, :-step], 1)
        return torch.cat([torch.ones_like(tensor[:, :step]), earlier], 1)

    result, step = shifted(values, 1), 1
    while step < values.shape[1]:
        result, step = result * shifted(result, step), 2 * step
    return result


plain, select, gather, _raw_cofactors = _Reduce(), _Select(), _Gather(), _Cofactors()


def _cofactors(groups: Groups, src: Tensor) -> Tensor:
    if is_final_backward():
        return _raw_cofactors(groups, src)
    return _raw_cofactors.native(groups, src)


def reduce(groups: Groups, src: Tensor, name: str) -> Tensor:
    """Reduce ``[B, E, F]`` to ``[B, N, F]``. `name` is a key of `REDUCTIONS`."""
    if name.endswith(("min", "max")) and may_differentiate(src):
        return select(groups, src, name)[0]
    return plain(groups, src, name)
