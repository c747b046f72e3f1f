"""Run a plan's passes on a back end.

This is on the path of every call, so whatever does not depend on the tensors is worked out once.
"""

import functools
from collections.abc import Hashable
from typing import Any

import torch
from torch import Tensor

from gnnkit.compiler import Plan, Staged, schedule
from gnnkit.structure import End

from .job import Numbers, Tensors
from .steps import active_plans, note


class Launcher:
    """Runs one plan. `name` is its op in `explain`, or "" to leave it out."""

    def __init__(self, plan: Plan, name: str, is_fused: bool = True) -> None:
        self.plan, self.name, self.is_fused, self.passes = plan, name, is_fused, schedule(plan)
        self.rank = sum(len(port.shape) + (port.role != "all") for port in plan.operands[:1])
        self.has_shares = any("share" in work.reads for work in self.passes)
        # Each tensor's place in a list that starts with the operands, and grows with every pass.
        keys: list[Hashable] = [*range(len(plan.operands)), *["share"] * self.has_shares]
        keys += [key for work in self.passes for key, _ in work.writes]
        self.places = {key: at for at, key in enumerate(keys)}
        self.results = [self.places["result", slot] for slot in range(len(plan.results))]
        ports = zip(self.results, plan.results, strict=True)
        self.unsummed = [(at, port) for at, port in ports if port.shared or port.role == "all"]
        # Most plans are one pass that reads the operands and writes the results, both in their order.
        places = [self.places[key] for key in self.passes[0].reads] + self.results
        self.is_in_order = len(self.passes) == 1 and places == [*range(len(keys))] and not self.unsummed
        self._kernels = functools.cache(lambda backend: [self._prepare(backend, *p) for p in self.passes])

    def _prepare(self, backend: Any, end: str, program: Any, reads: Any, writes: Any) -> tuple[Any, ...]:
        is_staged, shapes = type(program) is Staged, [port.shape for _, port in writes]
        bind = (backend.StagedLauncher if is_staged else backend.Launcher)(program, shapes).bind
        places = None if self.is_in_order else [self.places[key] for key in reads]
        # These inputs have one number for each head, and are read from one stacked table.
        packed = [] if is_staged else [slot for slot, given in enumerate(program.inputs) if given.parts > 1]
        return bind, end == "dst", program.reads_far, places, packed

    def __call__(self, backend: Any, groups: Any, tensors: Tensors, numbers: Numbers = ()) -> list[Tensor]:
        batch = tensors[0].shape[:1] if tensors and tensors[0].ndim > self.rank else ()
        known = [*map(backend.dense, tensors)]
        if self.has_shares:
            known.append(_shares(groups, getattr(torch, self.plan.real), batch))
        for bind, is_by_dst, reads_far, reads, packed in self._kernels(backend):
            end = groups if is_by_dst else groups.other
            sizes, ptr, far, perm = end.walk(reads_far)
            inputs = known if reads is None else [known[at] for at in reads]
            if packed:
                table = torch.stack([inputs[slot].view(-1, self.plan.heads) for slot in packed], 1)
                inputs = [table if slot in packed else tensor for slot, tensor in enumerate(inputs)]
            outputs = bind(sizes, batch)(ptr, far, perm, inputs, numbers)
            known += outputs
            if active_plans() and self.name:
                note(self.name, end, backend, True, self.is_fused)
        for at, port in self.unsummed:
            axes = [-3] * (port.role == "all") + [-2] * port.shared
            total = _total(known[at], axes).to(getattr(torch, port.dtype))
            known[at] = total.resize_(total.shape[: len(batch) + (port.role != "all")] + port.shape)
        return outputs if self.is_in_order else [known[at] for at in self.results]


def _total(terms: Tensor, axes: list[int]) -> Tensor:
    """``terms.sum(axes)``, with rounding that does not depend on the thread count.

    torch splits a long sum between threads if it has a single output, but not if it has two.
    """
    if terms.numel() > 1 << 14 and terms.shape[-1] == 1:
        return terms.expand(*terms.shape[:-1], 2).sum(axes)[..., :1].clone()
    return terms.sum(axes)


def _shares(end: End, dtype: torch.dtype, batch: tuple[int, ...]) -> Tensor:
    """1 over each destination's degree, for the backward pass of a mean."""
    shares = end.edges.cached(("shares", end.side, dtype), lambda: 1 / end.csr().ptr[0].diff().to(dtype))
    return shares.repeat(*batch, 1) if batch else shares
