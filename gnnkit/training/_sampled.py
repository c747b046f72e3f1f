"""Run a model on sampled neighbourhoods. The data stays where it is, and only samples move."""

import collections
import functools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from gnnkit.base import InputError, widened
from gnnkit.distributed import Group
from gnnkit.graph import Data, on_device
from gnnkit.layers import GPSConv, GraphNorm, MessagePassing
from gnnkit.loaders import LinkNeighborLoader, NeighborLoader, Sample, TypedSource, with_both_times
from gnnkit.models import unwrapped
from gnnkit.storage import GraphStore
from gnnkit.transforms import MASKS, LinkSplit, joined_pairs

from ._calling import Blocks, Forward
from ._data import Labelled, is_bipartite, labels_of
from ._digests import digest_of
from ._feeds import NO_WEIGHTS, Feed
from ._fitted import Fitted
from ._infer import by_layer, edge_fields
from ._links import decoded, in_order
from ._modules import is_layered, model_dtype, name_of, takes_blocks, takes_edges


class SampledFeed(Feed):
    """Without `fanout`, every neighbour is taken."""

    _may_sparsify, is_sampled = False, True

    def __init__(
        self,
        fitted: Fitted,
        data: Labelled | LinkSplit,
        forward: Forward | None,
        batch_size: int | None,
        group: Group,
        fanout: list[int] | None,
    ) -> None:
        super().__init__(fitted, data, forward, batch_size or 1024, group)
        self._is_named, self._layer_size = forward is None, batch_size or 4096
        self._takes_blocks = self._is_named and takes_blocks(self.model)
        self._by_layer = fanout is None and self._is_named and is_layered(self.model)
        self._inferred: dict[int, Tensor] = {}
        self._sources: dict[int, Any] = {}
        if self._by_layer or (self._is_named and not takes_edges(self.model)):
            self.fanout = [0]
        else:
            self.fanout = fanout or self._everything()

    def _everything(self) -> list[int]:
        if self.fitted.fanout is None:
            raise InputError(
                f"a store is run a mini-batch at a time, and {name_of(self.model)} does not "
                "say how many hops it takes; pass fanout= with -1 for each, or the result of a sampled fit"
            )
        hops, parts = len(self.fitted.fanout), list(self.model.modules())
        if norms := [
            part
            for part in parts
            if isinstance(part, (GraphNorm, GPSConv)) or getattr(part, "mode", "") == "graph"
        ]:
            raise InputError(
                f"{type(norms[0]).__name__} takes statistics over the whole graph, which no mini-batch "
                "holds; pass fanout= for the sampled result"
            )
        if self._takes_blocks:
            return [-1] * hops
        # The model may reach further than the samples on which it was trained.
        layers = [part for part in parts if isinstance(part, MessagePassing) or hasattr(part, "propagate")]
        used = [layer for layer in layers if not any(map(torch.nn.parameter.is_lazy, layer.parameters()))]
        hops = max(hops, sum(getattr(layer, "K", 1) for layer in used))
        # A model may count degrees in the subgraph, where one more hop makes the outermost ones right.
        return [-1] * (hops + 1)

    def _features(self, x: Tensor) -> Tensor:
        if isinstance(self.data, GraphStore) and x.is_floating_point():  # its rows cannot be converted first
            x = x.to(model_dtype(self.model, x.dtype)).to(self.device)
        return super()._features(x)

    def _held(self, data: Any) -> Any:
        if self.fitted.use_weights and "weight" not in data.edges:
            raise InputError(NO_WEIGHTS)
        return with_both_times(data, self.fitted.time) if is_bipartite(data) else data

    def _source(self, data: Any) -> Any:
        """What the loaders are given, so that timed edges are sorted once."""
        if self.fitted.time is not None and id(data) not in self._sources:
            self._sources[id(data)] = TypedSource(data, self.fitted.time)
        return self._sources.get(id(data), data)

    def digest(self) -> str:
        if not isinstance(self.data, GraphStore):
            return super().digest()
        # A process may have written into these, which the file's digest would not show.
        return self.data._digest + digest_of(map(self.data.nodes.get, ("y", *MASKS)))

    def _options(self) -> dict[str, Any]:
        return {"seed": 0, "num_workers": 1, "shard": tuple(self.group), "recent": self.fitted.recent}

    def _on(self, sample: Sample) -> Tensor:
        """The output for a sample's seeds."""
        count = len(sample.seed_ids)
        if not self._takes_blocks:
            data = self._prepared(sample.subgraph().to(self.device))
            return self.call(data, data.graph.num_dst, "nodes in the sample")[:count]
        moved = sample.to(self.device)
        blocks = Blocks(moved.blocks, moved.inputs, moved.edges, moved._globals)
        nodes, edges = map(collections.ChainMap, self._changes(blocks), (moved.inputs, moved.edges))
        return self.call(blocks._replace(nodes=nodes, edges=edges), count, "seeds")

    def _passed(self, data: Labelled, loader: NeighborLoader) -> Iterator[tuple[Tensor, Tensor]]:
        for sample in loader:
            self.stands_in = not len(sample.seed_ids)
            out = self._on(self._stand_in(data, loader._seeds) if self.stands_in else sample)
            yield out[: len(sample.seed_ids)], sample.seed_ids

    def _stand_in(self, data: Labelled, seeds: Tensor | None) -> Sample:
        first = [0] if seeds is None else seeds.flatten()[:1]
        return next(iter(NeighborLoader(self._source(data), first, self.fanout, seed=0)))

    def _outputs(self, data: Labelled, rows: Tensor | None) -> Iterator[tuple[Tensor, Any]]:
        if not self._by_layer:
            yield from self._passed(
                data,
                NeighborLoader(self._source(data), rows, self.fanout, self.batch_size, **self._options()),
            )
            return
        if id(data) not in self._inferred:
            self._inferred[id(data)] = self._infer(data)
        out = self._inferred[id(data)]
        yield (out if rows is None else out[rows.cpu()]), rows

    def _infer(self, data: Any) -> Tensor:
        module: Any = unwrapped(self.model)
        fields = edge_fields(module, data.edges, self.fitted.use_weights)
        return widened(by_layer(module, data, self._layer_size, fields, self._features))

    def _two_sides(self, data: Data) -> Data:
        raise InputError(
            f"{name_of(self.model)} takes the two sides of a bipartite graph, but a sample "
            "joins them; leave fanout out, or use a model that takes one x, such as models.GraphSAGE"
        )

    def _scores(self, data: Any, pairs: Tensor) -> Tensor:
        """Each node is embedded once, by one rank, however many pairs it is in."""
        if not pairs.numel():
            return torch.zeros(0, device=self.device)
        ids, rows = pairs.cpu().long().unique(return_inverse=True)
        z, seeds = (
            self.group.joined(torch.cat(parts)) for parts in zip(*self._outputs(data, ids), strict=True)
        )
        return decoded(self.model, z.to(self.device)[seeds.argsort().to(self.device)], rows.to(self.device))

    @functools.cached_property
    def _training(self) -> Any:
        options = {"fanout": self.fanout, "batch_size": self.batch_size, "shuffle": True, **self._options()}
        if not isinstance(self.data, LinkSplit):
            loader = NeighborLoader(
                self._source(self._seen(self.data)), self.rows("train") + self._first_row, **options
            )
            loader._joins_lone_item = True
            return loader
        train, seen = self.data.train, self._seen(self.data.train)
        pairs = train.pairs if seen is train else joined_pairs(train.pairs, train.graph.num_src)
        links = LinkNeighborLoader(seen, pairs, labels=self.labels("train"), **options)
        if seen is not train:
            links._draw_across(train.graph.num_src)
        return links

    def draw(self) -> int:
        return int(torch.randint(2**62, (), device="cpu"))

    def steps(self, split: str, training: bool = False, drawn: Any = None) -> Iterator[tuple[Tensor, Tensor]]:
        if not training:
            yield from ((out, on_device(y, out.device)) for out, y in super().steps(split))
            return
        self._training.set_epoch(drawn)
        if not isinstance(self.data, LinkSplit):
            y = labels_of(self.data)
            for out, seeds in self._passed(self._seen(self.data), self._training):
                yield out, on_device(y[seeds.to(y.device) - self._first_row], self.device)
            return
        train = self._seen(self.data.train)
        for sample in self._training:
            self.stands_in, pairs = not len(sample.labels), sample.pairs.to(self.device)
            z = self._on(self._stand_in(train, self._training._pairs) if self.stands_in else sample)
            if self.stands_in:
                out = decoded(self.model, z, pairs.new_zeros(2, 1))[:0]
            else:  # the seeds are in the order of their ids
                out = decoded(self.model, z, in_order(self.model, pairs, self._order))
            yield out, on_device(sample.labels, self.device)
