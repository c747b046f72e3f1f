"""The seed nodes or pairs of a loader on a graph with types or times, and their mini-batches."""

import math
from collections.abc import Mapping
from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import EdgeType
from gnnkit.kernels import Excluded, cpu_backend
from gnnkit.transforms import Negatives, check_link_times, checked_times, mirrors_of, numbered, sorted_set

from ._blocks import by_destination
from ._sample import LinkSample, Sample
from ._typed_drawing import Seeds, Walk
from ._typed_sample import HeteroLinkSample, HeteroSample, filled
from ._typed_source import TypedSource

Rng = numpy.random.Generator


class _Asked:
    def __init__(self, source: TypedSource, fanout: Any, recent: bool) -> None:
        self.source, self._fanouts, self._recent = source, source.fanouts(fanout), recent
        self._times: Tensor | None = None
        self._keys: Tensor | None = None

    def _keep_times(self, given: Any, count: int, own: Tensor | None, what: str) -> None:
        """`given` is `seed_times`. `own` is its default: the times of the nodes or edges themselves."""
        if (clock := self.source.clock) is None:
            return
        if given is None and own is None:
            raise InputError(
                f"the graph has times, but {what} have none; pass seed_times=, or time=False to let every "
                "seed see every row"
            )
        self._times = checked_times("seed_times", own if given is None else given, count).clone()
        self._keys = torch.from_numpy(clock.keys(self._times))

    def _check_exist(self, kind: str, ids: numpy.ndarray, what: str) -> None:
        """The model always gets a seed's own fields, so the node must exist at the seed's time."""
        known: Any = {} if self.source.clock is None else self.source.clock.of
        if (
            self._keys is not None
            and kind in known
            and (early := known[kind][ids] > self._keys.numpy()).any()
        ):
            raise InputError(
                f"{what} {early.argmax()} has a time before that of its {kind} {ids[early.argmax()]}, whose "
                "fields would then come from the future; leave it out, or correct the times"
            )

    def _draw(self, sample: Any, seeds: Seeds, items: Tensor, rng: Rng) -> Any:
        if self._times is not None and self._keys is not None:
            seeds = seeds._replace(times=self._times[items], keys=self._keys[items])
        return filled(sample, Walk(self.source, seeds, self._fanouts, self._recent).run(rng))


class AskedNodes(_Asked):
    def __init__(
        self, source: TypedSource, fanout: Any, recent: bool, kind: str, ids: Tensor, times: Any
    ) -> None:
        super().__init__(source, fanout, recent)
        self._kind, self._ids, own = kind, ids, source.data.nodes[kind].get(source.time or "")
        self._keep_times(times, len(ids), None if own is None else own.cpu()[ids], "the seeds")
        self._check_exist(kind, ids.numpy(), "seed")

    def sample(self, items: Tensor, rng: Rng) -> Any:
        count = len(items)
        with torch.inference_mode(False):  # an inference tensor could not be saved for a backward pass
            ptr = torch.from_numpy(numpy.array([0, count]) if self._keys is None else numpy.arange(count + 1))
            seeds = Seeds({self._kind: self._ids[items]}, {self._kind: ptr.long()}, len(ptr) - 1)
            return self._draw(Sample() if self.source.is_one_type else HeteroSample(), seeds, items, rng)


class AskedLinks(_Asked):
    """`pairs` are checked, or None for every edge of the type."""

    def __init__(
        self, source: TypedSource, fanout: Any, recent: bool, key: EdgeType, pairs: Tensor | None, times: Any
    ) -> None:
        super().__init__(source, fanout, recent)
        data, self._key, self._is_given = source.data, key, pairs is not None
        self.pairs = (data.graphs[key].edge_index.cpu() if pairs is None else pairs).numpy()
        if source.time is not None:
            check_link_times(data, key, source.time)
        own = None if self._is_given else data.edges[key].get(source.time or "")
        self._keep_times(times, self.pairs.shape[1], own, "the pairs")
        for kind, ids in zip(key[::2], self.pairs, strict=True):
            self._check_exist(kind, ids, "pair")
        self._mirrors = mirrors_of(data, key) if source.time is None else []
        self._share = 0.0
        self._negatives: Negatives | None = None

    def add_negatives(self, share: float, first: int) -> None:
        """Add `share` negatives per pair, with destinations numbered `first` or above."""
        self._share, self._negatives = share, Negatives(self.source.data, self._key, self.source.clock, first)
        if self._is_given:
            self._negatives.know(self.pairs, None if self._keys is None else self._keys.numpy())

    def sample(self, items: Tensor, labels: Tensor, share: slice, rng: Rng) -> Any:
        """The sample for a `share` of a mini-batch."""
        count = math.ceil(round(self._share * len(items), 6))
        owners, others = numpy.arange(count) * len(items) // max(count, 1), numpy.full(count, -1)
        if self._negatives is not None:
            chosen = items.numpy()[owners]
            times = None if self._keys is None else self._keys.numpy()[chosen]
            others = self._negatives.draw(self.pairs[0, chosen], times, rng.spawn(1)[0])
        is_kept = (others >= 0) & (owners >= share.start) & (owners < share.stop)
        owners, items, labels = owners[is_kept] - share.start, items[share], labels[share]
        given = self.pairs[:, items.numpy()]
        pairs = numpy.concatenate([given, [given[0, owners], others[is_kept]]], 1)
        groups = numpy.concatenate([numpy.arange(len(items)), owners]) * (self._keys is not None)
        with torch.inference_mode(False):
            sample: Any = LinkSample() if self.source.is_one_type else HeteroLinkSample()
            seeds, sample.pairs = self._ends(pairs, groups, 1 if self._keys is None else len(items))
            sample.labels = torch.cat([labels, labels.new_zeros(len(owners))])
            return self._draw(sample, seeds._replace(excluded=self._hidden(seeds.ids, given)), items, rng)

    def _ends(self, pairs: numpy.ndarray, groups: numpy.ndarray, count: int) -> tuple[Seeds, Tensor]:
        """Each group's distinct ends in ascending order, and the pairs as positions among those."""
        ids, ptr, rows = {}, {}, numpy.empty_like(pairs)
        for kind in dict.fromkeys(self._key[::2]):
            sides, size = [side for side in (0, 1) if self._key[2 * side] == kind], self.source.sizes[kind]
            numbers, places = numpy.unique((groups * size + pairs[sides]).ravel(), return_inverse=True)
            rows[sides] = places.reshape(len(sides), -1)
            ids[kind] = torch.from_numpy(numbers % max(size, 1))
            ptr[kind] = torch.from_numpy(numbers.searchsorted(numpy.arange(count + 1) * size))
        return Seeds(ids, ptr, count), torch.from_numpy(rows)

    def _hidden(self, ids: Mapping[str, Tensor], given: numpy.ndarray) -> dict[EdgeType, Excluded]:
        """The edges that are the given pairs. With times there are none: a link is not before itself."""
        wanted: dict[EdgeType, list[numpy.ndarray]] = {}
        for key, is_turned in self._mirrors:
            wanted.setdefault(key, []).append(
                numbered(given[:: -1 if is_turned else 1], self.source.sizes[key[0]])
            )
        found = {}
        for key, parts in wanted.items():
            numbers = sorted_set(numpy.concatenate(parts))
            pairs = by_destination(ids[key[2]].numpy(), numbers, self.source.sizes[key[0]])
            found[key] = cpu_backend().find_edges(self.source.layouts[key].rows, *pairs)
        return found
