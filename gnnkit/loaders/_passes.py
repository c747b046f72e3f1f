"""What the sampling loaders share: their options, and an epoch of seeded mini-batches."""

import collections
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, InputIndexError, InputTypeError, check_count, check_integers, describe
from gnnkit.graph import as_tensor
from gnnkit.kernels import Excluded, cpu_backend
from gnnkit.structure import first_offender

from ._drawing import S, draw, is_one_number_each
from ._source import Source, fanout_counts
from ._typed_sample import HeteroSample
from ._typed_source import TypedSource

Rng = numpy.random.Generator


class SamplingLoader(Generic[S]):
    _num_items: int
    # Whether a last mini-batch of one item joins the one before it: batch norm cannot train on one row.
    _joins_lone_item = False

    def __init__(
        self,
        source: Source | TypedSource,
        fanout: Any,
        batch_size: int,
        shuffle: bool,
        drop_last: bool,
        weights: Tensor | str | None,
        seed: int | None,
        num_workers: int,
        shard: tuple[int, int],
        recent: bool,
    ) -> None:
        self._source: Any = source
        self._weights: Tensor | None = None
        if recent and (isinstance(source, Source) or source.time is None):
            raise InputError("recent is True, but there are no times; name their field with time=")
        if isinstance(source, Source):
            self._fanout = fanout_counts(fanout)
            self._weights = None if weights is None else _by_position(source, weights)
        elif weights is not None:
            raise InputError("weights is not supported on a heterogeneous graph or with times; leave it out")
        self._batch_size = check_count("batch_size", batch_size)
        self._workers = check_count("num_workers", num_workers)
        if not self._batch_size:
            raise InputError("batch_size is 0; it must be at least 1")
        self._shuffle, self._drop_last, self._epoch = shuffle, drop_last, 0
        self._seed = None if seed is None else check_count("seed", seed)
        self._shard = _checked_shard(shard, seed)

    def set_epoch(self, epoch: int) -> None:
        """Set the number of the next `epoch`, from 0. With `seed`, that number decides the samples."""
        self._epoch = check_count("epoch", epoch)

    def __len__(self) -> int:
        whole, rest = divmod(self._num_items, self._batch_size)
        return whole + (rest > int(self._joins_lone_item and whole > 0) and not self._drop_last)

    def __iter__(self) -> Iterator[S]:
        key = (
            [int(torch.randint(2**62, (), device="cpu")), 0]
            if self._seed is None
            else [self._seed, self._epoch]
        )
        self._epoch += 1
        order = _rng(key, 0).permutation(self._num_items) if self._shuffle else None

        def make(step: int) -> S:
            first = step * self._batch_size
            is_last = step + 1 == len(self) and not self._drop_last
            last = self._num_items if is_last else first + self._batch_size
            items = numpy.arange(first, last) if order is None else order[first:last]
            sample = self._sample(torch.from_numpy(items), _rng(key, step + 1))
            return sample if self._source.device.type == "cpu" else sample.to(self._source.device)

        if not self._workers:
            return map(make, range(len(self)))
        return _ahead(lambda step: self._with_x_and_y(make(step)), len(self), self._workers)

    def _sample(self, items: Tensor, rng: Rng) -> S:
        """This shard's sample of a whole mini-batch of items."""
        raise NotImplementedError

    def _share(self, count: int) -> slice:
        rank, world = self._shard
        return slice(count * rank // world, count * (rank + 1) // world)

    def _draw(self, sample: S, seeds: Tensor, rng: Rng, excluded: Excluded | None = None) -> S:
        keys = rng.integers(2**63, size=len(self._fanout)).tolist()
        return draw(sample, self._source, seeds, self._fanout, keys, self._weights, excluded)

    def _with_x_and_y(self, sample: Any) -> Any:
        """Gather these two fields now, on the worker's thread."""
        for name, rows in (("x", sample.inputs), ("y", sample.seeds)):
            if isinstance(sample, HeteroSample):
                levels = [(own, self._source.data.nodes[kind]) for kind, own in rows.items()]
            else:
                levels = [(rows, self._source.nodes)]
            for own, whole in levels:
                # Rows of a learned table would be stale by the time that they are used.
                if name in own and not getattr(whole.get(name), "requires_grad", False):
                    own[name]
        return sample


def node_ids(name: str, value: Any, size: int) -> Tensor:
    """A checked int64 copy."""
    ids = check_integers(name, as_tensor(name, value))
    ids = ids.to("cpu", torch.int64, memory_format=torch.contiguous_format, copy=True)
    if (bad := (ids < 0) | (ids >= size)).any():
        raise InputIndexError(
            f"{first_offender(name, ids, bad)}, which is out of range: there are {size} nodes"
        )
    return ids


def _rng(key: list[int], stream: int) -> Rng:
    return numpy.random.default_rng(numpy.random.SeedSequence(key[0], spawn_key=(key[1], stream)))


def _ahead(make: Callable[[int], S], steps: int, workers: int) -> Iterator[S]:
    """The samples in order, while threads make the next ones. The kernels release the GIL."""
    pool = ThreadPoolExecutor(workers, "gnnkit-sampler", cpu_backend().work_alone)
    waiting: collections.deque[Future[S]] = collections.deque()
    try:
        for step in range(steps):
            waiting.append(pool.submit(make, step))
            if len(waiting) > workers:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _checked_shard(shard: Any, seed: int | None) -> tuple[int, int]:
    if not isinstance(shard, (tuple, list)) or len(shard) != 2:
        raise InputTypeError(f"shard is {shard!r}; expected (rank, number of ranks)")
    rank, world = (check_count("shard", number) for number in shard)
    if rank >= world:
        raise InputError(f"shard is {shard}; the rank must be below the number of ranks")
    if world > 1 and seed is None:
        raise InputError("shard needs a seed, the same on every rank, so that they agree on the mini-batches")
    return rank, world


def _by_position(source: Source, weights: Tensor | str) -> Tensor:
    """The weights in the order of the sampler's rows, as float32 with the greatest at 1."""
    if isinstance(weights, str):
        if weights not in source.edges:
            raise InputError(f"weights is {weights!r}, but the edge fields are {list(source.edges)}")
        weights = source.edges[weights]
    if not (isinstance(weights, Tensor) and is_one_number_each(weights) and len(weights) == source.num_edges):
        raise InputError(
            f"weights is {describe(weights)}; expected a number for each of {source.num_edges} edges"
        )
    greatest = 0.0
    for positions in source.chunks():
        values = source.values_at(weights, positions)
        if (bad := ~((values >= 0) & values.isfinite())).any():
            edge, value = int(source.edge_ids(positions[bad])[0]), float(values[bad][0])
            raise InputError(f"weights[{edge}] is {value}; a sampling weight must be finite and at least 0")
        greatest = max(greatest, float(values.max()))
    out = torch.empty(source.num_edges, dtype=torch.float32, device="cpu")
    for positions in source.chunks():
        values = source.values_at(weights, positions)
        scaled = (values / greatest).clamp(min=torch.finfo(out.dtype).tiny)
        out[positions] = torch.where(values > 0, scaled, 0).float()
    return out
