"""Launch the kernel of a `Program`, whose source `templates` writes on first use.

One launch reduces the short rows and the blocks of hubs, and a second merges those blocks. A program that
reads its own results, as a softmax does, is split in two, and a *finisher* runs the second half.
"""

import functools
import hashlib
import linecache
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import KERNEL_DTYPES
from gnnkit.compiler import Program
from gnnkit.kernels.spec import Sizes, bits_of

from . import numbers, rows, trials, verdicts
from .indices import owners_of
from .launch import WARPS, kernel, launch
from .templates import source, tile_of

# A head whose columns are summed stays in the registers of one program.
MOST_COLUMNS = 2048
_WIDE = 1024  # columns over all heads, beyond which a trial takes as few edges as it can


@functools.cache
def _kernel(text: str) -> Any:
    # Triton reads a kernel's source back through linecache, and keys its disk cache on it.
    name = f"<gnnkit program {hashlib.sha256(text.encode()).hexdigest()[:24]}>"
    linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
    scope = {**vars(numbers), "__name__": __name__, "claim": rows.claim, "claim_hub": rows.claim_hub}
    exec(compile(text, name, "exec"), scope)
    return kernel("ptr", "owners", "fars", "ids")(scope["merge" if "def merge" in text else "program"])


class Launcher:
    """Runs one program. No count of nodes or edges chooses another kernel."""

    def __init__(self, program: Program, shapes: Sequence[tuple[int, ...]]) -> None:
        self.finisher = None
        if program.reads_results:
            program, rest = program.halves()
            self.finisher = Launcher(rest, shapes[len(program.row_dtypes) :])
        self.program, self.kernel = program, functools.cache(lambda *how: _kernel(source(program, *how)))
        self.outputs = [(getattr(torch, n), shape) for n, shape in zip(program.dtypes, shapes, strict=False)]
        self.merger = functools.cache(lambda index: Launcher(program.merger(KERNEL_DTYPES[index]), ()))
        widest, columns = max(step.width for step in program.code), tile_of(program)
        self.lanes = program.heads * -(-widest // columns)
        self.digest, self.is_wide = verdicts.digest(program), program.heads * widest > _WIDE
        self.family = f"{program.reduction if program.reduced else 'edgewise'} (generated)"
        sizes = [getattr(torch, operand.dtype).itemsize for operand in program.inputs if operand.width > 1]
        own = 16 // max(2, *sizes, 8 * (program.real == "float64"))  # the columns of a thread
        warps = max(WARPS, min(16, columns // (32 * own)))
        self.options: dict[str, Any] = {
            "per_thread": max(min(1, own / columns), 1 / (32 * warps)),
            "num_warps": warps,
            "enable_fp_fusion": False,  # so that the backward pass finds the values of the forward one
        }

    def bind(self, sizes: Sizes, batch: tuple[int, ...]) -> Callable[..., list[Tensor]]:
        return functools.partial(self._run, sizes, batch)

    def _run(
        self, sizes: Sizes, batch: tuple[int, ...], ptr: Tensor, far: Tensor | None, perm: Tensor | None,
        inputs: Sequence[Tensor], numbers: Sequence[float],
    ) -> list[Tensor]:  # fmt: skip
        batched, permuted = math.prod(batch) > 1, sizes[4] and self.program.reads_edges
        has_hubs = not self.is_wide or sizes[2] > rows.BLOCK.value
        verdicts.require(ptr, self._trial, self.family, self.digest, sizes[0], batched, permuted, has_hubs)
        outputs = self._launch(sizes, batch, ptr, far, perm, inputs, numbers)
        if self.finisher:
            return self.finisher._run(sizes, batch, ptr, far, perm, [*inputs, *outputs], numbers)
        return outputs

    def _trial(
        self,
        device: torch.device,
        digest: str,
        index: torch.dtype,
        batched: bool,
        permuted: bool,
        has_hubs: bool,
    ) -> str:
        degrees = trials.DEGREES if not self.is_wide else trials.SMALL_HUB if has_hubs else trials.NO_HUB
        return trials.of_program(device, self._launch, self.program, index, batched, permuted, degrees)

    def _launch(
        self, sizes: Sizes, batch: tuple[int, ...], ptr: Tensor, far: Tensor | None, perm: Tensor | None,
        inputs: Sequence[Tensor], numbers: Sequence[float],
    ) -> list[Tensor]:  # fmt: skip
        (index, nodes, edges, sources, permuted, apart, covers), program = sizes, self.program
        batches, reduced = math.prod(batch), len(program.row_dtypes)
        windows = edges // rows.BLOCK.value + 1 if edges > rows.BLOCK.value else 0
        outputs = [ptr.new_empty(*batch, nodes, *row, dtype=dtype) for dtype, row in self.outputs[:reduced]]
        new = ptr.new_empty if covers else ptr.new_zeros
        outputs += [new(*batch, edges, *row, dtype=dtype) for dtype, row in self.outputs[reduced:]]
        merger, slots = self.merger(index) if reduced else None, batches * 2 * windows * program.heads
        parts = merger.program.inputs if merger else ()
        partials = [ptr.new_empty(slots * part.width, dtype=getattr(torch, part.dtype)) for part in parts]
        owners = owners_of(ptr, windows) if windows else ptr
        layout = ptr, owners, ptr if far is None else far, ptr if perm is None else perm
        counts, bits = (batches, nodes, edges, sources, 2 * windows, int(apart)), [*map(bits_of, numbers)]
        arrays = [t.view(torch.uint8) if t.dtype is torch.bool else t for t in inputs]
        args = *layout, *outputs, *arrays, *partials, *bits[: program.numbers], *counts
        function = self.kernel(batches > 1, permuted and program.reads_edges)
        launch(function, batches * (2 * windows + nodes) * self.lanes, *args, **self.options)
        if merger:
            args = *layout, *outputs[:reduced], *partials, *bits[: merger.program.numbers], *counts
            function = merger.kernel(batches > 1, False)
            launch(function, batches * windows * merger.lanes, *args, **merger.options)
        return outputs
