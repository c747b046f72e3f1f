"""Launch the kernel of a `Program`, which `templates` writes on first use."""

import functools
import itertools
import math
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.compiler import Program
from gnnkit.kernels.spec import Sizes, bits_of

from .compiler import generated
from .launch import NAMES, launch, launch_balanced
from .memory import maker, scratch
from .tiling import BLOCK, CACHED_BYTES, ROW_COST, STREAMED_BYTES, Variant, is_zen, register_bytes

MOST_COLUMNS = 2**24
_NEAR_BYTES = 256 << 10  # operands that stay in the second-level cache need no prefetching
_address, _call = Tensor.data_ptr, operator.methodcaller("__call__")


@generated
def program_kernel(program: Program, variant: Variant, register: int, longest: int) -> Any:
    from .templates import write_kernel

    return write_kernel(program, variant, register, longest)


class Launcher:
    """Runs one program. No count of nodes or edges chooses another kernel, except to prefetch or stream."""

    def __init__(self, program: Program, shapes: Sequence[tuple[int, ...]]) -> None:
        self.program, self.shapes, self.bind = program, shapes, functools.lru_cache(maxsize=64)(self._bind)
        self.widest = program.heads * max(step.width for step in program.code)
        # A kernel of several loops walks its edges in each, so they must stay in the second-level cache.
        if program.reduction == "logsumexp" or program.reads_results:
            is_heavy = self.widest > 16
        else:
            is_staged = program.reduction == "softmax" or any(step.op == "sum" for step in program.code)
            is_heavy = is_staged or len(program.code) > 8
        self.longest = BLOCK // 4 if is_heavy else BLOCK
        read = program.heads * sum(operand.width for operand in program.inputs)
        self.cost = read * (8 if program.reduction == "logsumexp" else 1) // 2 + len(program.code) // 4
        self.dtypes = [getattr(torch, name) for name in program.dtypes]
        self.partials = [8 * program.heads * partial.width for partial in program.partials("")]
        self.row_bytes: Counter[str] = Counter()
        for role, dtype, width, *_ in program.inputs:
            self.row_bytes[role] += getattr(torch, dtype).itemsize * width * program.heads
        self.loop = functools.cache(self._loop)

    def _loop(self, stage: str, variant: Variant) -> int:
        """The program's own kernel, or one that merges or finishes its hubs."""
        program = self.program
        if stage:
            program = program.merger(variant.layout) if stage == "merge" else program.halves()[1]
        return program_kernel(program, variant, register_bytes(), self.longest)

    def _fetch(self, size: int, is_in_order: bool) -> int:
        """A Xeon needs every line. A Zen keeps up with narrow rows in order, and fetches a line's partner."""
        if size <= _NEAR_BYTES or not is_zen():
            return 64 * (size > _NEAR_BYTES)
        if is_in_order:
            return 128 if self.widest > 16 else 0
        return 128 if size <= CACHED_BYTES and self.widest > 16 and register_bytes() < 64 else 64

    def _bind(self, sizes: Sizes, batch: tuple[int, ...]) -> Callable[..., list[Tensor]]:
        """A function that launches it. All that follows from sizes alone is done."""
        (index, nodes, edges, sources, permuted, apart, covers), program = sizes, self.program
        batches, reduced = math.prod(batch), len(program.row_dtypes)
        permuted = permuted and program.reads_edges
        shapes = [(*batch, nodes if i < reduced else edges, *shape) for i, shape in enumerate(self.shapes)]
        makers = [*map(maker, self.dtypes, shapes)]
        if not covers:
            makers[reduced:] = [lambda make=make: make().zero_() for make in makers[reduced:]]
        written = max(math.prod(s) * dtype.itemsize for s, dtype in zip(shapes, self.dtypes, strict=True))
        read = batches * (sources * self.row_bytes["far"] + edges * self.row_bytes["edge"])
        fetch = self._fetch(read + written * bool(permuted and program.stored), not (sources or permuted))
        variant = Variant(NAMES[index], batches > 1, permuted, written >= STREAMED_BYTES, fetch)
        loop, unmade = self.loop("", variant), reduced * program.reads_results  # only hubs need those results
        slots = 2 * (edges // self.longest + 1) if edges > self.longest else 0
        offsets = [*itertools.accumulate((batches * slots * size for size in self.partials), initial=0)]
        work, spare = batches * (edges + ROW_COST * nodes), offsets.pop()
        counts = 0, nodes, edges, sources, slots, apart * (nodes + 1), *offsets

        eager, absent = makers[unmade:], (0,) * unmade

        def run(ptr: Tensor, far: Any, perm: Any, inputs: Sequence[Tensor], numbers: Any) -> list[Tensor]:
            outputs, (_owner, start) = [*map(_call, eager)], scratch(spare)
            layout = start, _address(ptr), _address(far) if sources else 0, _address(perm) if permuted else 0
            arrays, bits = (*map(_address, outputs), *map(_address, inputs)), [*map(bits_of, numbers)]
            if not launch_balanced(loop, work, self.cost, *counts, *layout, *absent, *arrays, *bits)[0]:
                return outputs  # it met no hub
            totals = [*map(_call, makers[:unmade])]
            rows, partials = [*map(_address, totals or outputs[:reduced])], [start + at for at in offsets]
            merger = self.loop("merge", Variant(*variant[:2]))
            launch(merger, batches * nodes, 0, *counts[:6], *layout, *rows, *partials, *bits)
            if totals:
                finisher = self.loop("finish", variant._replace(hubs_only=True))
                launch_balanced(finisher, work, self.cost, *counts[:6], *layout, *arrays, *rows, *bits)
            return outputs

        return run
