"""Run a model on a `HeteroData`: on all of it, or on samples, which are the only way to keep to its times."""

import collections
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError, check_choice, describe
from gnnkit.distributed import Group
from gnnkit.graph import Data, HeteroData, on_device
from gnnkit.loaders import HeteroSample, LinkNeighborLoader, NeighborLoader, TypedSource, node_ids
from gnnkit.transforms import MASKS, LinkSplit

from ._calling import Blocks, Forward
from ._data import SPLITS, labels_of
from ._digests import digest_of
from ._feeds import Feed
from ._fitted import Fitted
from ._links import Negatives, decoded, in_order, order_of
from ._typed_calling import rows_for, takes_typed_blocks, typed_caller

_SAME_PASS = {"seed": 0, "num_workers": 1}


class TypedFeed(Feed):
    """A row is a node of the labelled type, or an entry of the global ``seed_ids``."""

    _may_sparsify = False

    def __init__(
        self, fitted: Fitted, data: Any, forward: Forward | None, batch_size: int | None, fanout: Any
    ) -> None:
        self.is_sampled = fanout is not None
        self._fanout = dict(fanout) if fanout and not isinstance(fanout[0], int) else fanout
        self._takes_blocks = self.is_sampled and forward is None and takes_typed_blocks(fitted.model)
        self._sources: dict[int, TypedSource] = {}
        super().__init__(
            fitted,
            data,
            forward or typed_caller(fitted.model),
            batch_size or (1024 if fanout else 256),
            Group(),
        )

    def _held(self, data: Any) -> Any:
        return data if self.is_sampled else super()._held(data)

    def _prepared(self, data: Any) -> Any:
        nodes, edges = self._typed_changes(data.nodes, data.edges)
        return data._with(data.graphs, nodes, edges, data.globals)

    def _typed_changes(self, nodes: Any, edges: Any) -> tuple[dict[Any, Any], dict[Any, Any]]:
        """The fields as the model gets them. Those of a sample are still gathered only if it asks."""

        def changed(fields: Any, is_asked: bool, old: str, new: str, change: Any) -> Any:
            return (
                collections.ChainMap({new: change(fields[old])}, fields)
                if is_asked and old in fields
                else fields
            )

        scales, weighs = self.fitted.normalize_features, self.fitted.use_weights
        return (
            {kind: changed(own, scales, "x", "x", self._features) for kind, own in nodes.items()},
            {key: changed(own, weighs, "weight", "edge_weight", lambda w: w) for key, own in edges.items()},
        )

    def digest(self) -> str:
        def values(data: HeteroData) -> Iterator[Any]:
            yield from (graph.edge_index for graph in data.graphs.values())
            for fields in (*data.nodes.values(), *data.edges.values(), data.globals):
                yield from (fields[name] for name in sorted(fields))

        parts = self.data if isinstance(self.data, LinkSplit) else [self.data]
        return digest_of(value for part in parts for value in values(part))

    def _source(self, data: HeteroData) -> Any:
        if id(data) not in self._sources:
            self._sources[id(data)] = TypedSource(data, self.fitted.time)
        return self._sources[id(data)]

    def _on(self, sample: HeteroSample) -> dict[str, Tensor]:
        """The output for a sample's seeds."""
        sample = sample.to(self.device)
        if self._takes_blocks:
            blocks: Any = sample.blocks
            nodes, edges = self._typed_changes(sample.inputs, sample.edges)
            out = self.forward(self.model, Blocks(blocks, nodes, edges, sample._globals))
        else:
            out = self.forward(self.model, self._prepared(sample.subgraph()))
        rows = sample.seed_ids if self._takes_blocks else sample.input_ids
        return {
            kind: rows_for(out, kind, len(rows[kind]))[: len(ids)] for kind, ids in sample.seed_ids.items()
        }

    @functools.cached_property
    def _seeds(self) -> tuple[str, Tensor, Tensor | None]:
        """The type, node and time of the rows."""
        kind, given = self.fitted.node_type, self.data.globals
        if kind is None or kind not in self.data.nodes:
            raise InputError(
                f"the data has no node type {kind!r}" if kind else
                "neither the model nor the data says which node type to predict for; pass the result of fit"
            )  # fmt: skip
        size = self.data.nodes[kind].num_nodes
        if "seed_ids" not in given:
            return kind, torch.arange(size, device="cpu"), None
        ids, times = node_ids("seed_ids", given["seed_ids"], size), given.get("seed_times")
        for name in ("y", "seed_times", *MASKS):
            if name in given and getattr(given[name], "shape", ())[:1] != ids.shape:
                raise InputError(f"{name} is {describe(given[name])}, but seed_ids is {describe(ids)}")
        return kind, ids, None if times is None or self.fitted.time is None else times.cpu()

    def outputs(self, rows: Tensor | None, seed: int = 0) -> Iterator[tuple[Tensor, Tensor | None]]:
        if self.by_graph:
            yield from self._graph_outputs(rows)
            return
        kind, ids, times = self._seeds
        rows = torch.arange(len(ids), device="cpu") if rows is None else rows.cpu()
        if not self.is_sampled:
            out = rows_for(self.forward(self.model, self.data), kind, self.data.nodes[kind].num_nodes)
            yield out.index_select(0, ids[rows].to(out.device)), rows
            return
        loader = NeighborLoader(
            self._source(self.data), (kind, ids[rows]), self._fanout, self.batch_size,
            seed_times=None if times is None else times[rows], recent=self.fitted.recent, **_SAME_PASS,  # type: ignore[arg-type]
        )  # fmt: skip
        loader._joins_lone_item, done = True, 0
        loader.set_epoch(seed)
        for sample in loader:
            out = self._on(sample)[kind]
            yield out, rows[done : (done := done + len(out))]

    def _decoded(self, z: dict[str, Tensor], data: HeteroData, pairs: Tensor) -> Tensor:
        source, _, destination = self.fitted.edge_type or data.edge_type
        if source != destination and z[source].data_ptr() == z[destination].data_ptr() and z[source].numel():
            raise InputError(
                f"the model gives one tensor for {source!r} and {destination!r}; return a dict by type"
            )
        return decoded(self.model, z[source] if source == destination else (z[source], z[destination]), pairs)

    def link_scores(self, data: Any, pairs: Tensor) -> Tensor:
        """Timed pairs are at the ``seed_times`` of `data`."""
        if self.is_sampled:
            found = [out for out, _ in self._link_pass(data, self._links(data, pairs, negatives=0))]
            return torch.cat(found) if found else torch.zeros(0, device=self.device)
        out, ends = self.forward(self.model, data), (self.fitted.edge_type or data.edge_type)[::2]
        z = {kind: rows_for(out, kind, data.nodes[kind].num_nodes) for kind in ends}
        return self._decoded(z, data, pairs.to(self.device))

    def _links(self, data: HeteroData, pairs: Tensor, **options: Any) -> LinkNeighborLoader:
        options["seed_times"] = None if self.fitted.time is None else data.globals.get("seed_times")
        options |= {"edge_type": self.fitted.edge_type, "recent": self.fitted.recent, **_SAME_PASS}
        return LinkNeighborLoader(self._source(data), pairs, self._fanout, self.batch_size, **options)

    def _link_pass(self, data: HeteroData, loader: LinkNeighborLoader) -> Iterator[tuple[Tensor, Tensor]]:
        for sample in loader:
            pairs = sample.pairs.to(self.device)
            if loader._negatives and self.fitted.time is None:  # the seeds are in the order of their ids
                pairs = in_order(self.model, pairs, self._order)
            yield self._decoded(self._on(sample), data, pairs), on_device(sample.labels, self.device)

    @functools.cached_property
    def _training(self) -> LinkNeighborLoader:
        return self._links(self.data.train, self.data.train.pairs, shuffle=True)

    @functools.cached_property
    def _one_type(self) -> LinkSplit:
        return LinkSplit(*(Data(part.graphs[part.edge_type], None, None, part.globals) for part in self.data))

    @functools.cached_property
    def _negatives(self) -> Negatives:
        return Negatives(self._one_type)

    @functools.cached_property
    def _order(self) -> int:
        return order_of(self._one_type)

    def draw(self) -> int:
        return int(torch.randint(2**62, (), device="cpu"))

    def steps(self, split: str, training: bool = False, drawn: Any = None) -> Iterator[tuple[Tensor, Tensor]]:
        if isinstance(self.data, LinkSplit):
            check_choice("split", split, SPLITS)
            if not (self.is_sampled and split == "train"):
                yield from super().steps(split, training)
                return
            self._training.set_epoch(drawn or 0)
            yield from self._link_pass(self.data.train, self._training)
            return
        rows, y = self.rows(split).cpu(), labels_of(self.data)
        if training and (self.is_sampled or self.by_graph):
            rows = rows[
                torch.randperm(len(rows), generator=torch.Generator().manual_seed(drawn), device="cpu")
            ]
        for out, chosen in self.outputs(rows, drawn or 0):
            yield out, on_device(y[chosen], self.device)
