"""`NeighborLoader`: mini-batches of nodes with their sampled neighbourhoods."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gnnkit.base import InputError
from gnnkit.graph import as_tensor

from ._passes import Rng, SamplingLoader
from ._sample import Sample
from ._source import Sampleable

_USUAL = (15, 10, 5)


class NeighborLoader(SamplingLoader[Sample]):
    """Each pass gives a `Sample` for each mini-batch of the seeds.

    Every destination of a block draws its incoming edges without replacement, afresh for each hop.

    Args:
        data: A `Graph` on one node set, its `Data`, or a `GraphStore`.
        seeds: The nodes to compute, as ids or as a boolean mask. By default, all.
        fanout: How many edges each node draws, from the seeds' hop outward; -1 takes all.
        batch_size: The number of seeds in a mini-batch, over all shards.
        shuffle: Take the seeds in a new random order on each pass.
        drop_last: Leave out a last mini-batch that is short.
        weights: A number for each edge, or the name of such a field. Each draw picks one of the
            remaining edges in proportion to it, and never one of weight 0. They are copied.
        seed: Fixes every pass, whatever the number of threads, workers and shards. By default each
            pass follows `torch.manual_seed`.
        num_workers: Threads that prepare the next samples, with their ``x`` and ``y``.
        shard: ``(rank, number of ranks)``: take only this rank's share of each mini-batch, which may be
            empty. Every rank gets the same number of samples, and no seed is repeated.
    """

    def __init__(
        self,
        data: Sampleable,
        seeds: Tensor | Sequence[int] | None = None,
        fanout: Sequence[int] = _USUAL,
        batch_size: int = 1024,
        *,
        shuffle: bool = False,
        drop_last: bool = False,
        weights: Tensor | str | None = None,
        seed: int | None = None,
        num_workers: int = 0,
        shard: tuple[int, int] = (0, 1),
    ) -> None:
        if fanout is _USUAL and isinstance(seeds, (list, tuple)) and seeds:
            raise InputError(
                "the second argument is the seeds, where PyG has the fan-out. With a list there, say which "
                "is which: NeighborLoader(data, seeds=..., fanout=...)"
            )
        super().__init__(data, fanout, batch_size, shuffle, drop_last, weights, seed, num_workers, shard)
        self._seeds = None if seeds is None else self._checked(as_tensor("seeds", seeds))
        self._num_items = self._source.num_nodes if self._seeds is None else len(self._seeds)

    def _checked(self, seeds: Tensor) -> Tensor:
        size = self._source.num_nodes
        if seeds.dim() != 1 or (seeds.dtype is torch.bool and len(seeds) != size):
            raise InputError(
                f"seeds has shape {list(seeds.shape)}; expected a list of ids or a mask of {size} nodes"
            )
        if seeds.dtype is torch.uint8:
            raise InputError(
                "seeds has dtype uint8, which may be a mask or ids; pass seeds.bool() or seeds.long()"
            )
        return self._node_ids("seeds", seeds.nonzero().flatten() if seeds.dtype is torch.bool else seeds)

    def _sample(self, items: Tensor, rng: Rng) -> Sample:
        items = items[self._share(len(items))]
        return self._draw(Sample(), items if self._seeds is None else self._seeds[items], rng)
