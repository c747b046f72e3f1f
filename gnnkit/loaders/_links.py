"""`LinkNeighborLoader`: mini-batches of pairs of nodes, with negatives and sampled neighbourhoods."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, check_tensor, describe
from gnnkit.graph import EdgeType, check_edge_index, pairs_field
from gnnkit.kernels import cpu_backend
from gnnkit.transforms import (
    Pattern,
    checked_pairs,
    edge_type_of,
    find_pattern,
    joined_pairs,
    order_in,
    sorted_set,
)

from ._choice import source_of
from ._passes import Rng, SamplingLoader, node_ids
from ._sample import LinkSample
from ._source import Sampleable
from ._typed_seeds import AskedLinks
from ._typed_source import EDGE, TypedSource

_MOST_NODES = math.isqrt(2**63 - 1)  # a pair is numbered by one int64
_MOST_TRIES = 1 << 22  # without finding one non-edge


class LinkNeighborLoader(SamplingLoader[Any]):
    """Mini-batches of node pairs for link prediction, with negatives and sampled neighbourhoods.

    Iterating gives one `loaders.LinkSample` per mini-batch, or a `loaders.HeteroLinkSample` on a
    heterogeneous graph. The other arguments are described at the top of `gk.loaders`.

    The model cannot see the links that it is asked about. Edges between the two nodes of a given pair, in
    either direction, are left out of that mini-batch's blocks and of GCN's degrees. On a heterogeneous graph
    they are also left out of the `rev_` edge type, and of any type that joins exactly the same pairs. With
    `shard`, a rank hides only its own pairs. With times, a pair sees only what came strictly before it, so
    earlier links between the same two nodes stay.

    Negatives are sampled anew for each mini-batch, uniformly and with replacement. They are never edges,
    self-loops, given pairs or their reverses. Like those of `transforms.negative_edges`, they resemble the
    given pairs: if those lead from users to items, so do the negatives. On a heterogeneous graph or with
    times, a negative keeps the source of a given pair. With times, its destination already existed and was
    not yet linked to that source; a pair with no such destination gets no negative.

    Args:
        pairs: The `[2, P]` pairs to score (PyG's `edge_label_index`), which need not be edges. By default,
            every edge. On a bipartite or heterogeneous graph, each node is numbered within its own type.
            Required for the `val` and `test` of a `transforms.LinkSplit`, and for any result of PyG's
            `RandomLinkSplit`.
        labels: The `[P]` labels of `pairs`. By default, all are 1.0.
        negatives: How many pairs with the label 0 to add per given pair.
        edge_type: The edge type of the pairs, if the graph has several besides their reverses.

    Examples:
        ```python
        data = gk.datasets.load("karate")
        model = gk.models.GraphSAGE(34, 16, num_layers=2)
        for sample in gk.loaders.LinkNeighborLoader(data, fanout=[5, 3], batch_size=32, shuffle=True):
            z = model(sample.x, sample.blocks)
            scores = (z[sample.pairs[0]] * z[sample.pairs[1]]).sum(1)
            loss = torch.nn.functional.binary_cross_entropy_with_logits(scores, sample.labels)
        ```
    """

    def __init__(
        self,
        data: Sampleable,
        pairs: Tensor | None = None,
        fanout: Sequence[int] | Mapping[EdgeType, Sequence[int]] = (15, 10, 5),
        batch_size: int = 1024,
        *,
        labels: Tensor | None = None,
        negatives: float = 1.0,
        shuffle: bool = False,
        drop_last: bool = False,
        weights: Tensor | str | None = None,
        seed: int | None = None,
        num_workers: int = 0,
        shard: tuple[int, int] = (0, 1),
        edge_type: EdgeType | str | None = None,
        time: str | bool | None = None,
        seed_times: Tensor | None = None,
        recent: bool = False,
    ) -> None:
        source, sides = source_of(data, time, seed_times is not None)
        super().__init__(source, fanout, batch_size, shuffle, drop_last, weights, seed, num_workers, shard)
        is_typed = isinstance(source, TypedSource) and not source.is_one_type
        if not is_typed and source.num_nodes > _MOST_NODES:
            raise InputError(f"the graph has {source.num_nodes} nodes; links take at most {_MOST_NODES}")
        if not isinstance(negatives, (int, float)) or not 0 <= negatives < 2**31:
            raise InputError(
                f"negatives is {negatives!r}; expected how many to draw for each pair, at least 0"
            )
        whole: Any = source.data if isinstance(source, TypedSource) else source
        listed = whole.globals.get("labels") if "pairs" in whole.globals else None
        if pairs is None and isinstance(listed, Tensor) and not listed.all():
            raise InputError(
                "data is a held-out part of a LinkSplit, whose edges are the training links; pass "
                "pairs=data.pairs, labels=data.labels, negatives=0"
            )
        if pairs is None and (name := pairs_field(whole)):
            raise InputError(
                f"data is a part of PyG's link split, whose pairs to score are not its edges but {name}; "
                f"pass pairs=data.{name}, labels=data.{name.removesuffix('_index')}, and negatives=0 if "
                "those include negatives"
            )
        self._pairs = None if pairs is None else check_edge_index(pairs, "pairs")
        if sides is not None:
            given = sides.graph.edge_index if self._pairs is None else self._pairs
            self._pairs = joined_pairs(checked_pairs(given, sides.graph), sides.graph.num_src)
            self._draw_across(sides.graph.num_src)
            if isinstance(source, TypedSource) and pairs is None and seed_times is None:
                seed_times = sides.edges.get(source.time or "")
        key = edge_type_of(whole, edge_type or whole.globals.get("edge_type")) if is_typed else EDGE
        if edge_type is not None and not is_typed:
            raise InputError(f"edge_type is {edge_type!r}, but the graph has one type of edge; leave it out")
        graph = whole.graphs[key] if isinstance(source, TypedSource) else source
        if self._pairs is not None:
            ends = checked_pairs(self._pairs, graph) if is_typed else self._pairs
            self._pairs = node_ids(
                "pairs", ends, max(whole.num_nodes_dict.values()) if is_typed else graph.num_nodes
            )
        self._num_items = graph.num_edges if self._pairs is None else self._pairs.shape[1]
        self._negatives, self._labels = negatives, None
        if labels is not None:
            check_tensor("labels", labels)
            if pairs is None or labels.shape != (self._num_items,):
                raise InputError(f"labels is {describe(labels)}; expected one for each column of pairs")
            if negatives and not labels.is_floating_point() and (labels == 0).any() and (labels > 1).any():
                raise InputError(
                    "labels holds classes from 0, which is also the negatives' label; pass labels + 1, or "
                    "negatives=0"
                )
            self._labels = labels.detach().to("cpu", copy=True)
        self._asked = None
        if isinstance(source, TypedSource):
            self._asked = AskedLinks(source, fanout, recent, key, self._pairs, seed_times)
            if negatives:
                self._asked.add_negatives(negatives, 0 if sides is None else sides.graph.num_src)
        elif recent:
            raise InputError("recent is True, but there are no times; name their field with time=")
        else:
            self._given = None if self._pairs is None or not negatives else self._both_ways(self._pairs)

    def _draw_across(self, num_src: int) -> None:
        """The graph is two sides that were joined, so a negative leads from the first to the second."""
        sources, destinations = numpy.split(numpy.arange(self._source.num_nodes), [num_src])
        links = numpy.zeros((2, 2, 2), dtype=numpy.int64)
        links[0, 1, 0] = 1
        self._pattern = Pattern((sources, destinations), links)

    def _both_ways(self, pairs: Tensor) -> numpy.ndarray:
        return sorted_set(self._numbers(torch.cat([pairs, pairs.flip(0)], 1)))

    def _numbers(self, pairs: Tensor) -> numpy.ndarray:
        """Numbers that order the pairs by destination and then by source."""
        return pairs[1].numpy() * self._source.num_nodes + pairs[0].numpy()

    def _sample(self, items: Tensor, rng: Rng) -> Any:
        share, labels = self._share(len(items)), torch.ones(len(items), dtype=torch.float32, device="cpu")
        labels = labels if self._labels is None else self._labels[items]
        if self._asked is not None:
            return self._asked.sample(items, labels, share, rng)
        count = math.ceil(round(self._negatives * len(items), 6))
        negatives, whole = self._non_edges(count, rng)[:, self._share(count)], self._pairs_at(items)
        sample, pairs = LinkSample(), torch.cat([whole[:, share], negatives], 1)
        ids, rows = numpy.unique(pairs.numpy().ravel(), return_inverse=True)
        sample.pairs = torch.from_numpy(rows.reshape(pairs.shape))
        sample.labels = torch.cat([labels[share], labels.new_zeros(negatives.shape[1])])
        hidden = self._both_ways(whole[:, share])
        excluded = cpu_backend().find_edges(self._source.rows(), *self._by_destination(ids, hidden))
        return self._draw(sample, torch.from_numpy(ids), rng, excluded)

    def _pairs_at(self, items: Tensor) -> Tensor:
        return self._edges_at(items) if self._pairs is None else self._pairs[:, items]

    def _edges_at(self, positions: Tensor) -> Tensor:
        ptr, sources, _ = self._source.rows()
        ends = sources[positions].long(), torch.searchsorted(ptr, positions, right=True) - 1
        return torch.stack(ends).clamp(0, self._source.num_nodes - 1)

    def _by_destination(self, ids: numpy.ndarray, numbers: numpy.ndarray) -> tuple[Tensor, Tensor, Tensor]:
        """Ascending, distinct pairs as `count_edges` takes them. `ids` ascend and hold their destinations."""
        destinations, sources = numpy.divmod(numbers, max(self._source.num_nodes, 1))
        ptr = numpy.append(destinations.searchsorted(ids), len(numbers))
        return torch.from_numpy(ids), torch.from_numpy(ptr), torch.from_numpy(sources)

    @functools.cached_property
    def _pattern(self) -> Pattern | None:
        def read(positions: numpy.ndarray) -> numpy.ndarray:
            ptr, sources = (array.numpy() for array in source.rows()[:2])
            low, high = ptr.searchsorted(positions[[0, -1]], "right") - 1
            counts = numpy.diff(positions.searchsorted(ptr[low : high + 2]))
            owners = numpy.arange(low, high + 1).repeat(counts)
            return numpy.stack([sources[positions], owners]).clip(0, source.num_nodes - 1)

        source, kept = self._source, self._source._kept
        if "pattern" not in kept:
            kept["pattern"] = find_pattern(read, source.num_edges, source.num_nodes)
        pattern = kept["pattern"]
        if self._pairs is None:
            return pattern
        return pattern.of(self._pairs.numpy()) if pattern and pattern.kinds else order_in(self._pairs.numpy())

    def _candidates(self, count: int, rng: Rng) -> numpy.ndarray:
        """The numbers of pairs that could be links."""
        size, pattern = self._source.num_nodes, self._pattern
        if pattern is None:
            return rng.integers(size * size, size=count)
        if pattern.kinds:
            blocks = enumerate(rng.multinomial(count, pattern.shares()))
            parts = [[rng.choice(nodes, n) for nodes in pattern.ends(block)] for block, n in blocks if n]
            pairs: Any = parts[0] if len(parts) == 1 else rng.permutation(numpy.concatenate(parts, 1), axis=1)
        else:
            pairs = numpy.divmod(rng.integers(size * size, size=count), size)
        return self._numbers(torch.from_numpy(pattern.turned(numpy.asarray(pairs), rng)))

    def _are_edges(self, numbers: numpy.ndarray) -> numpy.ndarray:
        numbers, which = numpy.unique(numbers, return_inverse=True)
        wanted = self._by_destination(numpy.unique(numbers // self._source.num_nodes), numbers)
        return cpu_backend().count_edges(self._source.rows(), *wanted).numpy()[which] > 0

    def _non_edges(self, count: int, rng: Rng) -> Tensor:
        size, found, tries = self._source.num_nodes, numpy.empty(0, numpy.int64), 0
        while len(found) < count:
            if tries >= _MOST_TRIES and not len(found):
                raise InputError(
                    "nearly every pair that could be linked is, so there are no negatives; pass negatives=0"
                )
            drawn = self._candidates(max(count + count // 8 + 8, min(tries, _MOST_TRIES)), rng)
            is_taken = self._are_edges(drawn) | (drawn % (size + 1) == 0)
            if self._pairs is None:  # every edge is a given pair
                is_taken |= self._are_edges(drawn % size * size + drawn // size)
            elif self._given is not None:
                is_taken |= self._given.take(self._given.searchsorted(drawn), mode="clip") == drawn
            found, tries = numpy.append(found, drawn[~is_taken]), tries + len(drawn)
        return torch.from_numpy(numpy.stack(numpy.divmod(found[:count], size)[::-1]))
