"""The tests of the first-use check: each runs one kernel on a small graph, against plain torch on the CPU.

A trial launches the same compiled kernels that the caller is about to, including those for hubs. It returns a
description of what was wrong, or "". It has its own NumPy generator, so torch's random state is untouched.

The graph has about 400 edges, and the inputs lie between -2 and 40. A trial learns nothing about a message
that is NaN for all of them. It can also miss a race, an offset beyond 2**31, and how a generated kernel
treats NaN and infinity, which `make gpu` tests.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.compiler import Program
from gnnkit.kernels import reference
from gnnkit.kernels.spec import Csr, Reduction

from . import indices, scattering
from .bounds import Sample, bounds

# A hub of five blocks, which is more than one turn of an unrolled loop; the longest row that is not cut;
# every remainder of that loop; empty rows; and rows for more than one program.
DEGREES = (3, 0, 1, 261, 2, 64, 5, 0, 4, 7, *(1, 2) * 15, 0)
SMALL_HUB, NO_HUB = (2, 0, 67, 1), (2, 0, 7, 1)  # for programs so wide that each edge is costly
_SOURCES = 9
# The least and greatest size of an input, and whether it may be negative. A message with a logarithm or a
# root is NaN for the first, which shows nothing, and so goes on to the next.
_RANGES = (0.25, 2.0, True), (0.6, 0.95, False), (4.0, 40.0, False)


class _Draws:
    def __init__(self, degrees: Sequence[int] = DEGREES) -> None:
        self.random = numpy.random.default_rng(0)
        self.nodes, self.length = len(degrees), sum(degrees)
        self.ordered = torch.from_numpy(numpy.repeat(range(self.nodes), degrees)).long()
        self.order = torch.from_numpy(self.random.permutation(self.length)).long()
        self.shuffled = self.ordered[self.order]

    def integers(self, shape: Sequence[int], low: int, high: int) -> Tensor:
        return torch.from_numpy(self.random.integers(low, high, shape))

    def values(
        self, shape: Sequence[int], dtype: torch.dtype, low: float, high: float, signed: bool
    ) -> Tensor:
        if not dtype.is_floating_point:
            least = -3 if signed and dtype.is_signed else 0
            return self.integers(shape, least, 2 if dtype is torch.bool else 4).to(dtype)
        sizes = torch.from_numpy(self.random.uniform(low, high, shape)).float()
        return (sizes * (1 - 2 * self.integers(shape, 0, 1 + signed))).to(dtype)


def _outside(found: Tensor, low: Tensor, high: Tensor) -> str:
    values = found.cpu().double().reshape(low.shape)
    is_wrong = ~(((values >= low) & (values <= high)) | low.isnan() | high.isnan())
    if not is_wrong.any():
        return ""
    value, least, most = (tensor[is_wrong][0].item() for tensor in (values, low, high))
    example = f"{value:.8g} instead of {(least + most) / 2:.8g}"
    return f"{int(is_wrong.sum())} of {is_wrong.numel()} values are wrong, such as {example}"


def _unequal(found: Sequence[Any], expected: Sequence[Any]) -> str:
    pairs = [(a, b.double()) for a, b in zip(found, expected, strict=True) if b is not None]
    return next(filter(None, (_outside(a, b, b) for a, b in pairs)), "")


def _operands(program: Program, sample: Sample, batches: int, draws: _Draws, sizes: Any) -> list[Tensor]:
    winners, inputs = {int(step.data) for step in program.code if step.op == "won"}, []
    for slot, (role, name, width, shared, _, parts) in enumerate(program.inputs):
        (rows, count), row = sample.rows(role), (parts, 1 if shared else program.heads, width)
        value = draws.values((batches, count, *row), getattr(torch, name), *sizes)
        if slot in winners:  # an id is of interest only in a row that its edge reads
            ids = draws.integers((batches, len(rows), *row), 0, 2) * sample.edge.view(-1, 1, 1, 1)
            value = value.scatter_reduce(1, rows.view(-1, 1, 1, 1).expand_as(ids), ids.to(value), "amax")
        inputs.append(value)
    return inputs


def of_program(
    device: torch.device, run: Callable[..., list[Tensor]], program: Program, index: torch.dtype,
    batched: bool, permuted: bool, degrees: Sequence[int],
) -> str:  # fmt: skip
    """The trial of a generated kernel. `run` is its `Launcher._launch`."""
    draws, batches = _Draws(degrees), 1 + batched
    far = draws.integers([draws.length], 0, _SOURCES)
    edge = draws.order if permuted else draws.order.sort()[0]
    sample = Sample(draws.ordered, far, edge, draws.nodes, _SOURCES)
    ptr, far, perm = (
        t.to(device, index) for t in (reference.index_to_ptr(sample.near, sample.nodes), far, edge)
    )
    sizes, *layout = Csr(ptr, perm if permuted else None).walk(draws.length, far, _SOURCES)
    numbers = [0.3 + 0.1 * slot for slot in range(program.numbers)]
    for limits in _RANGES:
        inputs = _operands(program, sample, batches, draws, limits)
        found = run(sizes, (batches,) * batched, *layout, [t.to(device, copy=True) for t in inputs], numbers)
        allowed = bounds(program, sample, batches, inputs, numbers)
        for result, (low, high) in zip(found, allowed, strict=True):
            if problem := _outside(result, low, high):
                return problem
        # The winners do not count here: near ties leave some of them unknown in any range.
        judged = allowed[: len(allowed) - bool(program.label)]
        if all(result.isnan().double().mean() < 0.01 for result in judged):
            break
    return ""


def _table(draws: _Draws, rows: int, dtype: torch.dtype, is_wide: bool) -> Tensor:
    """Small whole numbers: they tie often, and their sums are exact in any order."""
    return draws.integers((1, rows, 16 if is_wide else 3), -4 * dtype.is_signed, 5).to(dtype)


def of_scatter(
    device: torch.device,
    index: torch.dtype,
    dtype: torch.dtype,
    is_wide: bool,
    reduction: Reduction,
    longest: int,
) -> str:
    draws = _Draws(DEGREES if longest > 1 else (1, 1, 0, 1) * 30)
    ids, size, src = draws.shuffled.view(1, -1, 1), draws.nodes, _table(draws, draws.length, dtype, is_wide)
    arg = torch.int64 if reduction.selects else None
    if dtype.is_floating_point:
        src = src / 4
        src[:, ::50, 0] = torch.nan if reduction.selects else 1
    found = scattering.scatter(ids.to(device, index), size, src.to(device), reduction, arg, longest)
    expected = reference.scatter(ids, size, src, reduction, arg)
    if reduction.name == "mean":  # a division rounds
        margin = 2 * torch.finfo(dtype).eps * expected[0].double().abs()
        return _outside(found[0], expected[0] - margin, expected[0] + margin)
    # The bounds take NaN for "anything", so it stands as a number here.
    return _unequal(*([out.nan_to_num(99), winners] for out, winners in (found, expected)))


def of_gather(device: torch.device, index: torch.dtype, dtype: torch.dtype, is_wide: bool) -> str:
    draws = _Draws()
    ids, src = draws.shuffled.view(1, -1, 1), _table(draws, draws.nodes, dtype, is_wide)
    ids[:, ::50] = draws.nodes  # in no group
    return _unequal([scattering.gather(ids.to(device, index), src.to(device))], [reference.gather(ids, src)])


def of_summarise(device: torch.device, index: torch.dtype) -> str:
    draws = _Draws([8 * degree for degree in DEGREES])  # for more than one program
    late_fall = torch.cat([draws.ordered[1:], draws.ordered[:1]])
    cases = [draws.ordered + 2, draws.shuffled - 3 * index.is_signed, late_fall, draws.ordered.repeat(2)]
    for ids in cases:
        found = indices.summarise(ids.to(device, index), draws.length)
        if found != (expected := reference.summarise(ids, draws.length)):
            return f"the range and the order are {found} instead of {expected}"
    return ""


def of_index_to_ptr(device: torch.device, index: torch.dtype, ptr: torch.dtype) -> str:
    draws = _Draws()
    found = indices.counted(draws.ordered.to(device, index), 1, ptr, draws.nodes + 1, 0, 1)
    return _unequal([found], [reference.index_to_ptr(draws.ordered, draws.nodes)])
