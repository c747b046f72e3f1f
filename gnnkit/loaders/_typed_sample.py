"""`HeteroSample`, and how a sample of either kind is filled in from a `Walk`."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

import numpy
import torch
from torch import Tensor

from gnnkit.graph import EdgeType, Graph, HeteroData
from gnnkit.kernels import cpu_backend

from ._blocks import block, degrees_without
from ._drawing import is_one_number_each
from ._parent import SampledParent
from ._sample import Device, Lazy, Sample, moved_to, row_range
from ._source import gathered
from ._typed_drawing import Walk
from ._typed_source import EDGE, NODE


class HeteroSample:
    """One mini-batch from `loaders.NeighborLoader` on a heterogeneous graph.

    It has a dict by type wherever a `loaders.Sample` has a tensor or a graph. The seeds come first in their
    type. `layers.HeteroConv` and `layers.HGTConv` take one entry of `blocks`, and one of gnnkit's models
    converted by `models.to_hetero` takes the whole list.

    Attributes:
        blocks: For each layer, a dict with a `gk.Graph` for each edge type.
        input_ids: For each node type, the ids in the whole graph of the sampled nodes.
        seed_ids: The ids of the seeds, for each type that has some.
        inputs: `inputs[type][name]` is a node field, with a row for each of `input_ids[type]`. The field
            `n_id` holds those ids. With times, `seed_time` is the time of the seed for which each node was
            sampled.
        seeds: `seeds[type][name]` is a node field, with a row for each of `seed_ids[type]`.
        edges: `edges[edge_type][name]` is an edge field, as a list with one entry per block.
    """

    blocks: list[dict[EdgeType, Graph]]
    input_ids: dict[str, Tensor]
    seed_ids: dict[str, Tensor]
    inputs: Mapping[str, Mapping[str, Any]]
    seeds: Mapping[str, Mapping[str, Any]]
    edges: Mapping[EdgeType, Mapping[str, list[Any]]]
    _edge_ids: Mapping[EdgeType, Tensor]  # of the first block
    _globals: Mapping[str, Any]

    @property
    def edge_ids(self) -> list[dict[EdgeType, Tensor]]:
        """For each block and edge type, the positions of its edges in the whole graph."""
        return [
            {key: self._edge_ids[key][: graph.num_edges].to(graph.device) for key, graph in graphs.items()}
            for graphs in self.blocks
        ]

    @property
    def x_dict(self) -> dict[str, Any]:
        """The features of the input nodes, for each type that has an `x`."""
        return {kind: fields["x"] for kind, fields in self.inputs.items() if "x" in fields}

    @property
    def y(self) -> Any:
        """The labels of the seeds, if these are all of one type."""
        if len(self.seeds) != 1 or "y" not in (fields := next(iter(self.seeds.values()))):
            raise AttributeError("y")
        return fields["y"]

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"the sample has no {name!r}. Its fields are in inputs, seeds and edges, and subgraph() gives a "
            "HeteroData"
        )

    def subgraph(self) -> HeteroData:
        """Return the sample as one `gk.HeteroData`, for a model that was written for whole graphs.

        The first `len(seed_ids[type])` rows of the model's output for a type are the seeds'.
        """
        graphs = {}
        for key, first in self.blocks[0].items():
            sizes: Any = tuple(len(self.input_ids[kind]) for kind in key[::2])
            graphs[key] = Graph(first._end.edges.pairs, sizes if first.is_bipartite else sizes[0])
            graphs[key]._parent = first._parent
        edges = {key: {name: own[0] for name, own in fields.items()} for key, fields in self.edges.items()}
        ids: Any = {kind: own.cpu().numpy() for kind, own in self.input_ids.items()}
        return HeteroData(graphs, self.inputs, edges, self._globals, ids)

    def to(self, device: Device, non_blocking: bool = False) -> Any:
        """Return the sample on `device`. Fields and `non_blocking` are as in `loaders.Sample.to`."""
        return moved_to(self, device, non_blocking)

    def __repr__(self) -> str:
        inputs, seeds = (
            {kind: len(ids) for kind, ids in own.items()} for own in (self.input_ids, self.seed_ids)
        )
        edges = [sum(graph.num_edges for graph in graphs.values()) for graphs in self.blocks]
        return f"{type(self).__name__}(inputs={inputs}, seeds={seeds}, edges={edges})"


class HeteroLinkSample(HeteroSample):
    """One mini-batch from `loaders.LinkNeighborLoader` on a heterogeneous graph.

    It is a `loaders.HeteroSample` whose seeds are the nodes of the pairs to score.

    Attributes:
        pairs: `[2, P]` row numbers: `pairs[0]` in the model's output for the source type, and `pairs[1]` in
            that for the destination type. The given pairs come first, and then the negatives.
        labels: The `[P]` labels, with 0 for a negative.
    """

    pairs: Tensor
    labels: Tensor


def filled(sample: Sample | HeteroSample, walk: Walk) -> Any:
    """`sample` is a `Sample` if the graph has one type of node."""
    data, seeds = walk.source.data, walk.seeds
    edge_ids = Lazy(walk.steps, lambda key: walk.source.edge_ids(key, _joined(walk, key, "positions")))
    typed = {key: _Relation(walk, key, edge_ids) for key in walk.steps}
    members: dict[str, Any] = {
        # The caller may edit the ids that it is given, so the lazy fields keep their own.
        "input_ids": {kind: ids.clone() for kind, ids in walk.ids.items()},
        "seed_ids": {kind: ids.clone() for kind, ids in seeds.ids.items()},
        "inputs": {kind: _inputs(walk, kind) for kind in walk.ids},
        "seeds": {kind: _rows(data.nodes[kind], ids, {}) for kind, ids in seeds.ids.items()},
    }
    sample._globals = Lazy(data.globals, data.globals.__getitem__)
    if isinstance(sample, Sample):
        own = typed[EDGE]
        vars(sample).update({name: by_type[NODE] for name, by_type in members.items()})
        sample.blocks, sample.edges = own.blocks, own.fields()
        sample._edge_ids = Lazy(range(walk.hops), lambda i: edge_ids[EDGE][: own.blocks[i].num_edges].clone())
        return sample
    vars(sample).update(members)
    sample.blocks = [{key: own.blocks[i] for key, own in typed.items()} for i in range(walk.hops)]
    sample.edges = {key: own.fields() for key, own in typed.items()}
    sample._edge_ids = Lazy(edge_ids, lambda key: edge_ids[key].clone())
    return sample


def _joined(walk: Walk, key: EdgeType, name: str) -> Tensor:
    return _end_to_end([getattr(step, name) for step in walk.steps[key]])


def _end_to_end(parts: list[Tensor], axis: int = 0) -> Tensor:
    """NumPy takes a fraction of torch's time for so little work."""
    return torch.from_numpy(numpy.concatenate([part.numpy() for part in parts], axis))


def _rows(fields: Mapping[str, Any], ids: Tensor, more: Mapping[str, Callable[[], Tensor]]) -> Lazy:
    return Lazy(
        {**fields, **more}, lambda name: more[name]() if name in more else gathered(fields[name], ids)
    )


def _inputs(walk: Walk, kind: str) -> Lazy:
    fields, ids = walk.source.data.nodes[kind], walk.ids[kind]
    more: dict[str, Any] = {} if "n_id" in fields or walk.source.is_one_type else {"n_id": ids.clone}
    if walk.seeds.times is not None:
        more["seed_time"] = functools.partial(walk.by_node, walk.seeds.times, kind)
    return _rows(fields, ids, more)


class _Relation:
    """The blocks of one edge type, and what they know of the whole graph as it was at each seed's time."""

    def __init__(self, walk: Walk, key: EdgeType, edge_ids: Lazy) -> None:
        self._walk, self._key, self._fields = walk, key, walk.source.data.edges[key]
        self._rows = Lazy(self._fields, functools.partial(_edge_rows, self._fields, edge_ids, key))
        steps, excluded = walk.steps[key], walk.seeds.excluded.get(key)
        numeric = [name for name, field in self._fields.items() if is_one_number_each(field)]
        tables = Lazy([None, *numeric] if key[0] == key[2] else [], functools.partial(_degrees, walk, key))
        whole = _joined(walk, key, "bounds"), None if excluded is None else excluded.ptr
        self.blocks: list[Graph] = []
        lengths = numpy.cumsum([0, *(step.pairs.shape[1] for step in steps)]).tolist()
        offsets = [step.offsets.numpy()[bool(hop) :] + lengths[hop] for hop, step in enumerate(steps)]
        ptr = numpy.concatenate(offsets, dtype=steps[0].pairs.numpy().dtype, casting="unsafe")[None]
        for hop, length in enumerate(lengths[1:]):
            pairs = _end_to_end([own.pairs for own in steps[: hop + 1]], 1)
            sizes = walk.sizes[key[0]][hop + 1], walk.sizes[key[2]][hop]
            loops = sum(own.num_loops for own in steps[: hop + 1]) if key[0] == key[2] else None
            fields = Lazy(numeric, functools.partial(_first_rows, self._rows, length))
            parent = SampledParent(tables, fields, sizes[0], whole)
            starts = torch.from_numpy(ptr[:, : sizes[1] + 1].copy())
            self.blocks.insert(0, block(pairs, starts, loops, parent, key[0] != key[2]))

    def fields(self) -> Lazy:
        def given(name: str) -> list[Any]:
            parents: list[Any] = [graph._parent for graph in self.blocks]
            for graph, parent in zip(self.blocks, parents, strict=True):
                rows = _first_rows(self._rows, graph.num_edges, name)
                parent.given[name] = rows.clone() if name in parent.fields else rows
            return [parent.given[name] for parent in parents]

        return Lazy(self._fields, given)


def _edge_rows(fields: Mapping[str, Any], edge_ids: Lazy, key: EdgeType, name: str) -> Any:
    return gathered(fields[name], edge_ids[key])


def _first_rows(fields: Lazy, count: int, name: str) -> Any:
    return row_range(fields[name], 0, count)


def _degrees(walk: Walk, key: EdgeType, field: str | None) -> Tensor:
    """The columns of `Degrees` for the input nodes, over the edges that each could see."""
    layout, ids, cpu = walk.source.layouts[key], walk.ids[key[2]], cpu_backend()
    limits = None if layout.times is None else walk.by_node(walk.seeds.keys, key[2])
    bounds, _ = cpu.bounds_before(layout.rows.ptr, layout.times, ids, limits)
    fields = walk.source.data.edges[key]

    def degrees(name: str | None) -> Tensor:
        if name is None:
            loops = torch.searchsorted(ids[:0] if layout.loops is None else layout.loops, bounds).diff()
            return torch.cat([bounds.diff() - loops, loops, loops > 0], 1).double()
        weights = fields[name].detach().cpu()
        weights = weights if weights.dtype in cpu.DTYPES else weights.double()
        return cpu.weighted_degrees(layout.rows, layout.order, weights, ids, bounds)

    def values_at(name: str, positions: Tensor) -> Tensor:
        return gathered(fields[name].detach(), walk.source.edge_ids(key, positions)).flatten().cpu().double()

    return degrees_without(walk.seeds.excluded.get(key), layout.rows, ids, field, degrees, values_at)
