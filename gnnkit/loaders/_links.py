"""`LinkNeighborLoader`: mini-batches of pairs of nodes, with negatives and sampled neighbourhoods."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy
import torch
from torch import Tensor

from gnnkit.base import InputError, InputTypeError, check_tensor, describe
from gnnkit.graph import EdgeType, check_edge_index, pairs_field
from gnnkit.kernels import cpu_backend
from gnnkit.transforms import (
    checked_pairs,
    edge_type_of,
    joined_pairs,
)

from ._blocks import by_destination
from ._choice import for_both_directions, source_of
from ._non_edges import NonEdges, both_ways
from ._passes import Rng, SamplingLoader, node_ids
from ._sample import LinkSample
from ._source import Sampleable
from ._typed_seeds import AskedLinks
from ._typed_source import EDGE, TypedSource

_MOST_NODES = math.isqrt(2**63 - 1)  # a pair is numbered by one int64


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
        if isinstance(pairs, (list, tuple, Mapping)):
            raise InputTypeError(
                f"pairs is {describe(pairs)}; expected a [2, P] tensor. The second argument is pairs, where "
                "PyG has the fan-out, so pass that as fanout=..."
            )
        source, sides = source_of(data, time, seed_times is not None)
        weights = for_both_directions(weights, sides)
        super().__init__(
            source, fanout, batch_size, shuffle, drop_last, weights, seed, num_workers, shard, recent
        )
        is_typed = isinstance(source, TypedSource) and not source.is_one_type
        if not is_typed and source.num_nodes > _MOST_NODES:
            raise InputError(
                f"the graph has {source.num_nodes} nodes; this loader supports at most {_MOST_NODES}"
            )
        if not isinstance(negatives, (int, float)) or not 0 <= negatives < 2**31:
            raise InputError(
                f"negatives is {negatives!r}; expected how many to draw for each pair, at least 0"
            )
        whole: Any = source.data if isinstance(source, TypedSource) else source
        if pairs is None:
            _check_edges_are_the_pairs(whole)
        self._pairs = None if pairs is None else check_edge_index(pairs, "pairs")
        if sides is not None:
            given = sides.graph.edge_index if self._pairs is None else self._pairs
            self._pairs = joined_pairs(checked_pairs(given, sides.graph), sides.graph.num_src)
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
        self._negatives = negatives
        self._labels = None if labels is None else _checked_labels(labels, pairs, negatives)
        self._asked = self._non_edges = None
        if isinstance(source, TypedSource):
            self._asked = AskedLinks(source, fanout, recent, key, self._pairs, seed_times)
            if negatives:
                self._asked.add_negatives(negatives, 0 if sides is None else sides.graph.num_src)
        elif negatives:
            self._non_edges = NonEdges(source, self._pairs)
            if sides is not None:
                self._draw_across(sides.graph.num_src)

    def _draw_across(self, num_src: int) -> None:
        """The graph is two sides that were joined, so a negative leads from the first to the second."""
        if self._non_edges is not None:
            self._non_edges.only_across(num_src)

    def _sample(self, items: Tensor, rng: Rng) -> Any:
        share, labels = self._share(len(items)), torch.ones(len(items), dtype=torch.float32, device="cpu")
        labels = labels if self._labels is None else self._labels[items]
        if self._asked is not None:
            return self._asked.sample(items, labels, share, rng)
        source, sample = self._source, LinkSample()
        pairs = given = source.edges_at(items[share]) if self._pairs is None else self._pairs[:, items[share]]
        if self._non_edges is not None:
            count = math.ceil(round(self._negatives * len(items), 6))
            pairs = torch.cat([given, self._non_edges.sample(count, rng)[:, self._share(count)]], 1)
        ids, rows = numpy.unique(pairs.numpy().ravel(), return_inverse=True)
        sample.pairs = torch.from_numpy(rows.reshape(pairs.shape))
        sample.labels = torch.cat([labels[share], labels.new_zeros(pairs.shape[1] - given.shape[1])])
        hidden = by_destination(ids, both_ways(given, source.num_nodes), source.num_nodes)
        excluded = cpu_backend().find_edges(source.rows(), *hidden)
        return self._draw(sample, torch.from_numpy(ids), rng, excluded)


def _check_edges_are_the_pairs(data: Any) -> None:
    """Raise for a link split, whose pairs to score are not its edges."""
    labels = data.globals.get("labels") if "pairs" in data.globals else None
    if isinstance(labels, Tensor) and not labels.all():
        raise InputError(
            "data is a held-out part of a LinkSplit, whose edges are the training links; pass "
            "pairs=data.pairs, labels=data.labels, negatives=0"
        )
    if name := pairs_field(data):
        raise InputError(
            f"data is a part of PyG's link split, whose pairs to score are not its edges but {name}; "
            f"pass pairs=data.{name}, labels=data.{name.removesuffix('_index')}, and negatives=0 if "
            "those include negatives"
        )


def _checked_labels(labels: Tensor, pairs: Tensor | None, negatives: float) -> Tensor:
    check_tensor("labels", labels)
    if pairs is None:
        raise InputError("labels is given without pairs; pass both, with a label for each column of pairs")
    if labels.shape != pairs.shape[1:]:
        raise InputError(f"labels is {describe(labels)}; expected one for each column of pairs")
    if negatives and not labels.is_floating_point() and (labels == 0).any() and (labels > 1).any():
        raise InputError(
            "labels holds classes from 0, which is also the negatives' label; pass labels + 1, or negatives=0"
        )
    return labels.detach().to("cpu", copy=True)
