"""Run a pass that has matrix products, as generated kernels between torch's own products.

Here a tile holds a *chunk* of the edges, large enough to fill the GPU. Each chunk has its own CSR pointers,
in which the nodes outside it have no edges. Products run in the dtype of their matrices, so half types use
the tensor cores.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnkit.compiler import Staged, copying, schedule
from gnnkit.kernels.spec import Csr, Sizes

from .checked import sort
from .generated import Launcher
from .launch import dense

CHUNK = 1 << 24  # elements of the widest tile


@functools.cache
def _summer(dtype: str, width: int) -> Launcher:
    return Launcher(schedule(copying("edge", "sum", dtype, width, False))[0].program, [(width,)])


def _sums(csr: Csr, rows: Tensor, dtype: str) -> Tensor:
    sizes, *layout = csr.walk(len(rows))
    return _summer(dtype, rows.shape[1]).bind(sizes, ())(*layout, [dense(rows)], ())[0]


class StagedLauncher:
    def __init__(self, staged: Staged, shapes: Sequence[tuple[int, ...]]) -> None:
        self.staged, self.shapes, self.expiries = staged, shapes, staged.expiries()
        self.loops = {
            stage: Launcher(stage.data, [(staged.arrays[at].width,) for at in stage.writes])
            for stage in staged.stages
            if stage.op == "loop"
        }
        self.widest = max(array.width for array in staged.arrays if array.role == "tile")

    def bind(self, sizes: Sizes, batch: tuple[int, ...]) -> Callable[..., list[Tensor]]:
        return functools.partial(self._run, sizes)

    def _run(
        self, sizes: Sizes, ptr: Tensor, far: Tensor, perm: Any, inputs: Any, numbers: Any
    ) -> list[Tensor]:
        (_, nodes, edges, sources, _, _, covers), staged = sizes, self.staged
        real, length = getattr(torch, staged.real), max(16, CHUNK // self.widest // 16 * 16)
        outputs = {}
        for at in range(staged.operands, staged.operands + staged.results):
            role, dtype, width, *_ = staged.arrays[at]
            if role == "edge":
                outputs[at] = ptr.new_empty(edges, width, dtype=getattr(torch, dtype))
            else:
                outputs[at] = ptr.new_zeros(nodes if role == "near" else 1, width, dtype=real)
        for start in range(0, edges, length):
            stop = min(start + length, edges)
            csr = Csr(ptr if length >= edges else ptr.clamp(start, stop) - start, None, covers)
            ids = slice(start, stop) if perm is None else perm[start:stop]
            known = {
                at: dense(x[ids]) if staged.arrays[at].role == "edge" else x for at, x in enumerate(inputs)
            }
            with torch.autocast(ptr.device.type, enabled=False):
                self._chunk(csr, far[start:stop], sources, ids, known, outputs, numbers)
        dtypes = [getattr(torch, staged.arrays[at].dtype) for at in outputs]
        return [
            out.to(dtype).resize_(len(out), *shape)
            for out, dtype, shape in zip(outputs.values(), dtypes, self.shapes, strict=True)
        ]

    def _chunk(
        self, csr: Csr, far: Tensor, sources: int, ids: Any, known: Any, outputs: Any, numbers: Any
    ) -> None:
        real, (sizes, *layout) = self.staged.real, csr.walk(len(far), far, sources)
        narrow = {known[stage.reads[1]].dtype for stage in self.staged.stages if stage.op == "product"}
        for stage, expired in zip(self.staged.stages, self.expiries, strict=True):
            op, (a, *rest), (out, *_) = stage.op, [known[at] for at in stage.reads] or [far], stage.writes
            if op == "loop":
                results = self.loops[stage].bind(sizes, ())(
                    *layout, [known[at] for at in stage.reads], numbers
                )
                for at, result in zip(stage.writes, results, strict=True):
                    if at in outputs:
                        outputs[at][ids] = result
                    else:
                        known[at] = result
            elif op == "product":
                known[out] = (a.to(rest[0].dtype) @ (rest[0].T if stage.data else rest[0])).to(a.dtype)
            elif op == "lookup":
                known[out] = rest[0][a.flatten().long() % len(rest[0])].to(a.dtype)
            elif op == "outer":
                # In float16, a sum over so many edges could overflow.
                dtype = torch.bfloat16 if narrow == {torch.bfloat16} else a.dtype
                outputs[out] += (a.to(dtype).T @ rest[0].to(dtype)).view(1, -1)
            elif op == "bin":
                count = outputs[out].numel() // rest[0].shape[1]
                by_id = Csr(*sort(a.flatten().long() % count, count))
                outputs[out] += _sums(by_id, rest[0], real).view(1, -1)
            else:  # collect
                outputs[out] += _sums(csr, a, real)
            for at in expired:
                del known[at]
