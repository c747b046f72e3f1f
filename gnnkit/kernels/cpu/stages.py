"""Run a pass that has matrix products, which `compiler.stages` has split into stages.

The edges are cut into at most 64 *shares*, which threads take as they become free. A thread takes `TILE`
edges of its share at a time through all the stages, while they are in the cache.

Each share has its own copy of the results for "all", such as a weight's gradient, and the copies are added in
order. The shares do not depend on the thread count, so neither does the rounding.
"""

import collections
import functools
import itertools
from array import array
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.compiler import Stage, Staged
from gnnkit.kernels.spec import REDUCTIONS, Sizes, bits_of

from .compiler import Loop, generated, kernel
from .generated import program_kernel
from .indices import ptr_to_index
from .launch import NAMES, address, launch, thread_count
from .memory import empty
from .scatter import scatter
from .tiling import STREAMED_BYTES, Variant, register_bytes

TILE = 48  # edges: a whole number of blocks of a product
_MOST_SHARES, _FEW_SHARES, _LEAST_TILES = 64, 16, 4
_MOST_TOTALS, _MOST_FETCHED = 1 << 23, 1024  # elements


@generated
def _stage(op: str, real: str, register: int, *constants: Any) -> Any:
    from .matrices import write_stage

    return write_stage(op, real, register, *constants)


@kernel
def _walk_tiles() -> Loop:
    """One thread's loop: take a share, and call each stage's kernel on each of its tiles."""
    from . import vector as v

    unpack = v.arguments(int, "int64", *[int] * 7)

    def loop(thread: int, _: int, args: Any) -> None:
        _, calls, stages, words, count, length, tile, tiles, size = unpack(args)
        share = v.take_ticket(args)
        while share * length < count:
            first, stop = share * length, min(share * length + length, count)
            while first < stop:
                last = min(first + tile, stop)
                for n in range(stages):
                    arguments = words + 8 * calls[2 * n + 1]
                    v.call(calls[2 * n], (first, last, arguments, tiles + thread * size, share))
                first = last
            share = v.take_ticket(args)

    return loop


def _lay_out(staged: Staged, itemsize: int) -> tuple[dict[int, int], int]:
    """Each tile's offset in a thread's memory, and the size of that. Expired tiles are used again."""
    offsets, size, free = dict[int, int](), 0, collections.defaultdict[int, list[int]](list)
    for stage, expired in zip(staged.stages, staged.expiries(), strict=True):
        for at in (at for at in stage.writes if staged.arrays[at].role == "tile"):
            width = staged.arrays[at].width
            offsets[at] = free[width].pop() if free[width] else size
            # One cache line of padding keeps the same columns of two tiles out of the same cache set.
            size += (TILE * width * itemsize + 64) * (offsets[at] == size)
        for at in expired:
            free[staged.arrays[at].width].append(offsets[at])
    return offsets, size


def _fetches(staged: Staged) -> dict[Stage, list[int]]:
    """The wide operands that each product fetches ahead, so that memory works while it computes."""
    products = [stage for stage in staged.stages if stage.op == "product"]
    operands = enumerate(staged.arrays[: staged.operands])
    wide = [
        at for at, array in operands if array.role in ("far", "edge") and 16 <= array.width <= _MOST_FETCHED
    ]
    return {stage: wide[n :: len(products)] for n, stage in enumerate(products)}


class StagedLauncher:
    def __init__(self, staged: Staged, shapes: Sequence[tuple[int, ...]]) -> None:
        self.staged, self.shapes, self.bind = staged, shapes, functools.lru_cache(maxsize=64)(self._bind)
        self.real, self.fetches = getattr(torch, staged.real), _fetches(staged)
        self.offsets, self.size = _lay_out(staged, self.real.itemsize)
        self.results = dict(enumerate(staged.arrays[staged.operands :][: staged.results], staged.operands))
        totals = {at: result.width for at, result in self.results.items() if result.role == "all"}
        *starts, self.total = itertools.accumulate((-(-n // 16) * 16 for n in totals.values()), initial=0)
        self.starts = dict(zip(totals, starts, strict=True))
        self.matrices = {_matrix(stage) for stage in staged.stages if stage.op in ("product", "lookup")}
        self.functions = functools.cache(lambda *kind: [self._function(s, *kind) for s in staged.stages])

    def _function(self, stage: Stage, index: str, permuted: bool, is_large: bool) -> int:
        (op, reads, writes, program), arrays = stage, self.staged.arrays
        if op == "loop":
            tiles = tuple(at in self.offsets for at in (*writes, *reads))
            permuted = permuted and program.reads_edges
            variant = Variant(index, False, permuted, is_large, 64 * is_large, tiles=tiles)
            return program_kernel(program, variant, register_bytes(), TILE)
        first, last, written = (arrays[at].width for at in (reads[0], reads[-1], writes[0]))
        fetched = [
            (getattr(torch, dtype).itemsize * width, index * (permuted or role == "far"))
            for role, dtype, width, *_ in (arrays[at] for at in self.fetches.get(stage, ()) if is_large)
        ]
        constants = {
            "product": (first, written, *fetched),
            "outer": (first, last),
            "lookup": (last // written, written),
            "bin": (written // last, last),
            "collect": (first, index),
        }
        return _stage(op, self.staged.real, register_bytes(), *constants[op])

    def _bind(self, sizes: Sizes, batch: tuple[int, ...]) -> Callable[..., list[Tensor]]:
        index, _, edges, _, permuted, *_ = sizes
        widest = max((a.width for a in self.staged.arrays if a.role in ("far", "edge")), default=0)
        functions = self.functions(NAMES[index], permuted, 4 * edges * widest >= STREAMED_BYTES)
        # A share's totals cost as much as a few of its tiles, and all shares' must fit in memory.
        shares = min(_MOST_SHARES, max(_FEW_SHARES, _MOST_TOTALS // max(self.total, 1)))
        length = TILE * max(_LEAST_TILES, -(-edges // (shares * TILE)))  # the edges in a share
        return functools.partial(self._run, functions, length, sizes)

    def _run(
        self, functions: Sequence[int], length: int, sizes: Sizes, ptr: Tensor, far: Any, perm: Any,
        inputs: Sequence[Tensor], numbers: Sequence[float],
    ) -> list[Tensor]:  # fmt: skip
        (_, nodes, edges, sources, _, _, covers), real, arrays = sizes, self.real, self.staged.arrays
        count = edges if covers else int(ptr.flatten()[-1])
        shares, nears = -(-count // length), _nears(ptr, edges)
        totals = empty(real, shares, self.total).zero_()
        places = {**dict(enumerate(map(Tensor.data_ptr, inputs))), **self.offsets}
        places |= {at: totals.data_ptr() + start * real.itemsize for at, start in self.starts.items()}
        outputs, carried = {}, {}
        for (at, (role, dtype, *_)), shape in zip(self.results.items(), self.shapes, strict=True):
            if role == "edge":
                outputs[at] = empty(getattr(torch, dtype), edges, *shape)
                outputs[at] = outputs[at] if covers else outputs[at].zero_()
            elif role == "near":
                outputs[at], carried[at] = (empty(real, rows, *shape).zero_() for rows in (nodes, shares))
        places |= {at: output.data_ptr() for at, output in outputs.items()}
        matrices = {
            (at, turned): (inputs[at].T if turned else inputs[at]).to(real).contiguous()
            for at, turned in self.matrices
        }

        # Each stage's argument block, in the order in which `emit.Kernel` or `matrices` reads it.
        ids = {"far": address(far), "edge": address(perm)}
        layout = 0, nodes, edges, sources, 0, 0, 0, nears.data_ptr(), ids["far"], ids["edge"]
        calls, words, bits = array("q"), array("q"), [*map(bits_of, numbers)]
        for function, stage in zip(functions, self.staged.stages, strict=True):
            calls.extend((function, len(words)))
            read, (out, *others) = [places[at] for at in stage.reads], [places[at] for at in stage.writes]
            if stage.op == "loop":
                words.extend((*layout, out, *others, *read, *bits))
            elif stage.op == "collect":
                words.extend((*read, out, carried[stage.writes[0]].data_ptr(), nears.data_ptr(), length))
            elif stage.op in ("outer", "bin"):
                words.extend((*read, out, self.total))
            else:
                words.extend((read[0], matrices[_matrix(stage)].data_ptr(), out, count))
                for at in self.fetches.get(stage, ()):
                    words.extend((places[at], ids[arrays[at].role]))
        threads = min(shares, thread_count())
        tiles = empty(torch.uint8, threads * self.size).zero_()
        table = calls.buffer_info()[0], len(functions), words.buffer_info()[0]
        launch(_walk_tiles(), threads, 1 << 30, 0, *table, count, length, TILE, tiles.data_ptr(), self.size)

        # Add the shares' partial sums in order: those of each share's first node, then those for "all".
        for at, rows in carried.items():
            outputs[at].index_add_(0, nears[:count:length], rows)
            outputs[at] = outputs[at].to(getattr(torch, self.results[at].dtype))
        if self.starts:
            total = scatter(nears.new_zeros(shares), 1, totals, REDUCTIONS["sum"], None, shares)[0]
            for at, start in self.starts.items():
                outputs[at] = total[None, :, start : start + self.results[at].width]
        return [outputs[at] for at in self.results]


def _matrix(stage: Stage) -> tuple[int, bool]:
    """Its array, and whether that is transposed."""
    return stage.reads[1], stage.op == "product" and bool(stage.data)


def _nears(ptr: Tensor, edges: int) -> Tensor:
    """The node at each position. It is kept on `ptr`, which is fixed."""
    if "nears" not in ptr.__dict__:
        ptr.__dict__["nears"] = ptr_to_index(ptr.view(1, -1), edges).view(-1).to(ptr.dtype)
    return ptr.__dict__["nears"]
