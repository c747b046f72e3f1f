"""Draw the neighbourhoods of typed or timed seeds.

Seeds are in groups that share no node: one group for each seed or pair if they have times, and else one for
all. A node draws its edges once, at the hop that first reaches it, so each block's edges start the next's.
"""

import functools
from collections.abc import Mapping
from typing import NamedTuple

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import EdgeType
from gnnkit.kernels import Excluded, cpu_backend

from ._source import gathered
from ._typed_source import TypedSource


class Seeds(NamedTuple):
    """`ids` are contiguous int64 and in range. Group g has those from ``ptr[g]`` up to ``ptr[g + 1]``."""

    ids: Mapping[str, Tensor]
    ptr: Mapping[str, Tensor]
    groups: int
    times: Tensor | None = None  # of each group, as they were given
    keys: Tensor | None = None  # the same by the graph's clock
    excluded: Mapping[EdgeType, Excluded] = {}  # from the edges into the seeds


class Step(NamedTuple):
    """The edges of one type that one hop drew, numbered within the sample."""

    offsets: Tensor  # int64 [nodes that drew + 1]
    pairs: Tensor
    positions: Tensor
    bounds: Tensor  # of all the edges that each node could see
    num_loops: int


class Walk:
    """`ids` has each type's nodes hop by hop, and ``ptr[type][hop]`` says where each group's are."""

    def __init__(
        self, source: TypedSource, seeds: Seeds, fanouts: Mapping[EdgeType, list[int]], recent: bool
    ) -> None:
        self.source, self.seeds, self._fanouts, self._recent = source, seeds, fanouts, recent
        none, zeros = (torch.zeros(n, dtype=torch.int64, device="cpu") for n in (0, seeds.groups + 1))
        self.ids = {kind: seeds.ids.get(kind, none) for kind in source.sizes}
        self.ptr = {kind: [seeds.ptr.get(kind, zeros)] for kind in source.sizes}
        self.sizes = {kind: [len(ids)] for kind, ids in self.ids.items()}  # after each hop
        self.steps: dict[EdgeType, list[Step]] = {key: [] for key in source.layouts}
        self.hops = len(next(iter(fanouts.values())))
        self._nothing = Step(zeros[:1], none.to(source.dtype).view(2, 0), none, none.view(0, 2), 0)

    def run(self, rng: numpy.random.Generator) -> "Walk":
        for hop, keys in enumerate(rng.integers(2**63, size=(self.hops, len(self.steps))).tolist()):
            limits = functools.cache(functools.partial(self.by_node, self.seeds.keys, first=hop, last=hop))
            for (key, steps), stream in zip(self.steps.items(), keys, strict=True):
                is_timed = self.source.layouts[key].times is not None
                steps.append(self._draw(key, hop, stream, limits(key[2]) if is_timed else None))
            for kind in self.ids:
                self._number(kind, hop)
        return self

    def by_node(self, values: Tensor | None, kind: str, first: int = 0, last: int | None = None) -> Tensor:
        """Each group's value, for each of its nodes of a type that some hops reached."""
        assert values is not None
        ptr = self.ptr[kind][first : None if last is None else last + 1]
        counts = numpy.diff([own.numpy() for own in ptr]).ravel()
        if values.dtype is torch.bfloat16:  # which NumPy lacks
            return values.repeat(len(ptr)).repeat_interleave(torch.from_numpy(counts))
        return torch.from_numpy(numpy.tile(values.numpy(), len(ptr)).repeat(counts))

    def _start(self, kind: str, hop: int) -> int:
        return self.sizes[kind][hop - 1] if hop else 0

    def _draw(self, key: EdgeType, hop: int, stream: int, limits: Tensor | None) -> Step:
        """Its sources are still the graph's ids."""
        layout, cpu, start = self.source.layouts[key], cpu_backend(), self._start(key[2], hop)
        if not len(ids := self.ids[key[2]][start:]):
            return self._nothing
        fanout, excluded = self._fanouts[key][hop], None if hop else self.seeds.excluded.get(key)
        most = min(max(fanout, 0), 2**62) * self._recent
        bounds, window = cpu.bounds_before(layout.rows.ptr, layout.times, ids, limits, most)
        offsets, pairs, positions, _ = cpu.draw_edges(layout.rows, ids, fanout, stream, excluded, window)
        return Step(offsets, pairs.to(self.source.dtype), positions, bounds, 0)

    def _number(self, kind: str, hop: int) -> None:
        """Number the nodes of a type that a hop reached, and put the numbers in its edges."""
        drawn = {
            key: own[hop] for key, own in self.steps.items() if key[0] == kind and own[hop].pairs.numel()
        }
        ids, lengths = self.ids[kind], [step.pairs.shape[1] for step in drawn.values()]
        if len(ids) + sum(lengths) >= torch.iinfo(self.source.dtype).max:
            raise InputError(f"a sample reaches over 2 billion {kind!r} nodes; lower batch_size or fanout")
        if not drawn:
            self.ptr[kind].append(torch.full_like(self.ptr[kind][0], len(ids)))
        else:
            rows = [step.pairs[0] for step in drawn.values()]
            has_loops = any(self.source.layouts[key].loops is not None for key in drawn)
            far = torch.cat(rows) if has_loops or rows[1:] else rows[0]
            parts = [
                step.offsets.numpy()[self.ptr[key[2]][hop].numpy() - self._start(key[2], hop)] + before
                for (key, step), before in zip(drawn.items(), numpy.cumsum([0, *lengths]), strict=False)
            ]
            with self.source.scratch[kind].borrowed() as table:
                known, cut = torch.stack(self.ptr[kind]), torch.from_numpy(numpy.stack(parts))
                self.ids[kind], new = cpu_backend().number_apart(table, ids, known, far, cut)
            self.ptr[kind].append(new)
            for (key, step), numbers in zip(drawn.items(), far.split(lengths), strict=True):
                sources, near = step.pairs
                near.numpy()[:] += self._start(key[2], hop)
                if self.source.layouts[key].loops is not None:  # a seed listed twice has a loop on each row
                    is_loop = gathered(ids, near) == sources
                    numbers = torch.where(is_loop, near, numbers)
                    self.steps[key][hop] = step._replace(num_loops=int(is_loop.sum()))
                if far is not rows[0]:
                    sources.copy_(numbers)
        self.sizes[kind].append(len(self.ids[kind]))
