"""Reductions over groups, and their transpose, the gather. Tensors are ``[B, rows, F]`` or ``[rows, F]``.

Floats on a CSR layout use a generated kernel, from a plan that only copies. Everything else uses the
hand-written scatter and gather kernels.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import (
    FLOATS,
    KERNEL_DTYPES,
    is_deploying,
    is_final_backward,
    is_standalone,
    may_differentiate,
    widened,
)
from gnnkit.compiler import copying
from gnnkit.kernels import REDUCTIONS, backend_for, reference
from gnnkit.structure import Groups, PtrGroups, UnreadGroups, flattened, of_partial

from .indices import count, index_of, index_shape
from .job import Gradients, Job, Numbers, Tensors
from .launcher import Launcher
from .steps import active_plans, note


class OnRows(Job):
    """A job on tensors of one shape, with a row for each item or each group."""

    # The attributes of `Groups` that count the rows of its inputs and results: "length" items, "size" groups.
    takes, gives = "length", "size"
    inputs = 1

    def __init__(self, kind: str, name: str) -> None:
        self.text, self.name = f"{kind} {name}", name

    def formula(self, groups: Groups, *args: Any) -> Tensors:
        """`native`, for tensors with a batch axis and then the numbers."""
        raise NotImplementedError

    def native(self, groups: Groups, tensors: Tensors, numbers: Numbers) -> Tensors:
        if tensors[0].dim() == 3:
            return self.formula(groups, *tensors, *numbers)
        # A Function may not return a view, if the result is to be edited in place.
        return [result[0].clone() for result in self.formula(groups, *(t[None] for t in tensors), *numbers)]

    def fake(self, groups: Groups, tensors: Tensors) -> Tensors:
        *batch, _, width = tensors[0].shape
        out = tensors[0].new_empty(*batch, getattr(groups, self.gives), width)
        return [out, *(torch.empty_like(out, dtype=torch.int64) for _ in self.constants)]

    def fits(self, groups: Groups, tensors: Tensors, numbers: Numbers) -> bool:
        kinds = {(t.shape, t.dtype) for t in tensors}
        if len(tensors) != self.inputs or len(kinds) != 1 or tensors[0].dim() not in (2, 3):
            return False
        batches, rows, columns = index_shape(groups, getattr(groups, self.takes))
        shape = (1, *tensors[0].shape)[-3:]
        return batches in (1, shape[0]) and rows == shape[1] and columns in (1, shape[2])


def like(per_row: Tensor, src: Tensor) -> Tensor:
    """A ``[B, rows, F]`` index or count, without its batch axis if `src` has none."""
    return per_row if src.dim() == 3 else per_row[0]


def _per_member(groups: Groups, totals: Tensor) -> Tensor:
    """`totals` divided by the size of each group."""
    # A count above 65504 would be infinite in half precision.
    return (widened(totals) / like(count(groups), totals).clamp(min=1)).to(totals.dtype)


def _of_winners(groups: Groups, arg: Tensor) -> Groups:
    """Groups that send each output of a min or max to the item that won it."""
    return of_partial(arg if arg.dim() == 3 else arg[None], groups.length, 1)


@functools.lru_cache(maxsize=1024)
def _launcher(source: str, name: str, dtype: torch.dtype, width: int, has_arg: bool) -> Launcher:
    op = "scatter_" + REDUCTIONS[name].name if source == "edge" else ""
    return Launcher(copying(source, name, KERNEL_DTYPES[dtype], width, has_arg), op, is_fused=False)


class _Reduce(OnRows):
    """Any reduction. A min or max has derivatives only as a "select", which also gives the winning items."""

    def __init__(self, kind: str, name: str) -> None:
        super().__init__(kind, name)
        self.reduction, self.arg_dtype = REDUCTIONS[name], torch.int64 if kind == "select" else None
        self.constants = (1,) * (kind == "select")

    def forward(self, groups: Groups, tensors: Tensors, numbers: Numbers) -> Tensors:
        (src,), backend, reduction = tensors, backend_for(tensors[0]), self.reduction
        width, has_arg = src.shape[-1], self.arg_dtype is not None
        if backend is not reference and src.dtype in FLOATS and width:
            has_csr = groups.is_sorted or groups.keeps_csr
            if (has_csr or not backend.prefers_scatter(groups.length, width)) and groups.sortable:
                return _launcher("edge", self.name, src.dtype, width, has_arg)(backend, groups, tensors)
            if backend.must_sort(reduction, groups.longest(), groups.reproducible):
                flat, values = flattened(groups, src)
                launch = _launcher("edge", self.name, src.dtype, values.shape[-1], False)
                return [launch(backend, flat, [values])[0].resize_(*src.shape[:-2], groups.size, width)]
        if backend is reference or (self.name == "mul" and backend.must_sort(reduction, 0, False)):
            backend, results = reference, self.native(groups, tensors, numbers)
        else:
            index, longest = groups.ids(), groups.longest()
            results = backend.scatter(index, groups.size, src, reduction, self.arg_dtype, longest)
        if active_plans():
            note("scatter_" + reduction.name, groups, backend, False)
        return results[: 1 + has_arg]

    def formula(self, groups: Groups, src: Tensor) -> Tensors:
        index = index_of(groups)
        if self.name in ("max", "min") and is_deploying():
            # A deployed model has no backward pass, so it skips the costly search for the winning items.
            best = src.new_zeros(src.shape[0], groups.size + 1, src.shape[2])
            ids = index.long().expand(src.shape)
            best = best.scatter_reduce(1, ids, src, "a" + self.name, include_self=False)
            winners = [
                reference.scatter(index, groups.size, src, self.reduction, torch.long)[1]
                for _ in self.constants
            ]
            return [best[:, : groups.size].clone(memory_format=torch.contiguous_format), *winners]
        if self.name != "mul" or is_standalone() or not may_differentiate(src):
            results = reference.scatter(index, groups.size, src, self.reduction, self.arg_dtype)
            return results[: 1 + len(self.constants)]
        # torch's own scattered product has a forward-mode derivative of 0, and raises no error.
        _, first = reference.scatter(index, groups.size, torch.zeros_like(src), REDUCTIONS["max"], torch.long)
        products = reference.gather(first, src * JOBS["cofactors", "mul"].formula(groups, src)[0])
        return [products.masked_fill(first == groups.length, 1)]

    def save(self, needs: Any, tensors: Tensors, results: Tensors) -> Tensors:
        return tensors if self.name == "mul" else results[1:]

    def backward(self, groups: Groups, needs: Any, saved: Tensors, grads: Any, numbers: Numbers) -> Gradients:
        if self.reduction.selects:
            return [reduce(_of_winners(groups, saved[0]), grads[0], "sum")]
        if self.name == "mul":
            return [gather(groups, grads[0]) * _cofactors(groups, saved[0])]
        return JOBS["gather", self.name](groups, grads[0])

    def jvp(self, groups: Groups, saved: Tensors, tangent: Tensor, numbers: Numbers) -> Tensor:
        if self.reduction.selects:
            return gather(_of_winners(groups, saved[0]), tangent)
        if self.name == "mul":
            return reduce(groups, tangent * _cofactors(groups, saved[0]), "sum")
        return self(groups, tangent)[0]


class _Gather(OnRows):
    """The transpose of a sum or a mean. An item in no group gets 0."""

    takes, gives = "size", "length"

    def forward(self, groups: Groups, tensors: Tensors, numbers: Numbers) -> Tensors:
        (src,), backend = tensors, backend_for(tensors[0])
        if backend is reference:
            return self.native(groups, tensors, numbers)
        if type(groups) is UnreadGroups and self.name == "sum":
            return [backend.gather(groups.ids(), src, groups.verify)]
        if type(groups) is PtrGroups and src.dtype in FLOATS and src.shape[-1]:
            return _launcher("dst", self.name, src.dtype, src.shape[-1], False)(backend, groups, tensors)
        return [backend.gather(groups.ids(), _per_member(groups, src) if self.name == "mean" else src)]

    def formula(self, groups: Groups, src: Tensor) -> Tensors:
        return [reference.gather(index_of(groups), _per_member(groups, src) if self.name == "mean" else src)]

    def backward(self, groups: Groups, needs: Any, saved: Tensors, grads: Any, numbers: Numbers) -> Gradients:
        return JOBS["reduce", self.name](groups, grads[0])

    def jvp(self, groups: Groups, saved: Tensors, tangent: Tensor, numbers: Numbers) -> Tensor:
        return self(groups, tangent)[0]


class _Cofactors(OnRows):
    """For each item, the product of the others in its group: the derivative of a product."""

    gives = "length"

    def forward(self, groups: Groups, tensors: Tensors, numbers: Numbers) -> Tensors:
        if tensors[0].is_cpu:  # dividing is exact enough unless a product hit zero or overflowed
            values = widened(tensors[0]).detach()
            products = reduce(groups, values, "mul")
            if (products.isfinite() & (products.abs() >= torch.finfo(values.dtype).tiny)).all():
                return [(gather(groups, products) / values).to(tensors[0].dtype).contiguous()]
        return super().forward(groups, tensors, numbers)

    def formula(self, groups: Groups, src: Tensor) -> Tensors:
        index, order = index_of(groups).sort(dim=1, stable=True)
        order = order.expand(src.shape)
        values = widened(src).gather(1, order)
        others = _product_before(index, values) * _product_before(index.flip(1), values.flip(1)).flip(1)
        return [others.gather(1, order.argsort(dim=1)).to(src.dtype)]


def _product_before(index: Tensor, values: Tensor) -> Tensor:
    """The product of the earlier values in each run of `index`, by doubling and never dividing."""

    def shifted(tensor: Tensor, step: int) -> Tensor:
        earlier = torch.where(index[:, step:] == index[:, :-step], tensor[:, :-step], 1)
        return torch.cat([torch.ones_like(tensor[:, :step]), earlier], 1)

    result, step = shifted(values, 1), 1
    while step < values.shape[1]:
        result, step = result * shifted(result, step), 2 * step
    return result


JOBS: dict[tuple[str, str], OnRows] = {
    **{("reduce", name): _Reduce("reduce", name) for name in REDUCTIONS},
    **{("select", name): _Reduce("select", name) for name, how in REDUCTIONS.items() if how.selects},
    **{("gather", name): _Gather("gather", name) for name in ("sum", "mean")},
    ("cofactors", "mul"): _Cofactors("cofactors", "mul"),
}


def _cofactors(groups: Groups, src: Tensor) -> Tensor:
    job = JOBS["cofactors", "mul"]
    return (job(groups, src) if is_final_backward() else job.native(groups, [src], ()))[0]


def reduce(groups: Groups, src: Tensor, name: str) -> Tensor:
    """From a row for each item to one for each group. `name` is a key of `REDUCTIONS`."""
    selects = REDUCTIONS[name].selects and may_differentiate(src) and not is_deploying()
    return JOBS["select" if selects else "reduce", name](groups, src)[0]


def select(groups: Groups, src: Tensor, name: str) -> Tensors:
    """A min or max, and the winning item: E for an empty group."""
    return JOBS["select", name](groups, src)


def gather(groups: Groups, src: Tensor) -> Tensor:
    """Each item takes its group's row, or 0 if it is in no group."""
    return JOBS["gather", "sum"](groups, src)[0]
