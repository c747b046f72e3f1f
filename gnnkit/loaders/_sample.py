"""`Sample`: the neighbourhood of some seeds, hop by hop, with its rows of the graph's fields."""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn

import torch
from torch import Tensor

from gnnkit.graph import Data, Graph, on_device

from ._parent import SampledParent

Device = torch.device | str | int
_FIELDS = ("inputs", "seeds", "edges")
_HINTS = {
    **dict.fromkeys(("edge_index", "graph"), "Give each layer one of its blocks, or use subgraph()"),
    "n_id": "Use sample.input_ids",
    "e_id": "Use sample.edge_ids",
    "edge_label_index": "With LinkNeighborLoader, use sample.pairs",
    "edge_label": "With LinkNeighborLoader, use sample.labels",
    "batch_size": "Use len(sample.seed_ids)",
}


class Lazy(Mapping[Any, Any]):
    """A mapping that makes each value when it is first asked for."""

    def __init__(self, keys: Iterable[Any], make: Callable[[Any], Any]) -> None:
        self._keys, self._make = list(keys), make
        self.made: dict[Any, Any] = {}

    def __getitem__(self, key: Any) -> Any:
        if key not in self.made:
            if key not in self._keys:
                raise KeyError(f"there is no field {key!r} here; the fields are {self._keys}")
            # It is kept, so a learned field must have its gradient whoever asks first.
            with torch.inference_mode(False), torch.enable_grad():
                self.made[key] = self._make(key)
        return self.made[key]

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[Any]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return f"fields({self._keys})"

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)  # the rows, and not the whole graph that they come from


class Sample:
    """One mini-batch from `loaders.NeighborLoader`: the seed nodes, and the edges sampled around them.

    The edges come as *blocks*, one `gk.Graph` per layer. A layer takes a block and a row for each of its
    sources, and returns a row for each of its destinations, which are the sources of the next block. The
    destinations are also the block's first sources, so a layer of your own finds their features in
    `x[: block.num_dst]`. gnnkit's node models take the whole list of blocks, with edge data as a list too,
    and compile with `torch.compile(fullgraph=True)`.

    A field's rows are gathered when they are first read. A sample can be pickled, but `gk.save` refuses it.

    Attributes:
        blocks: The blocks, in the order of the layers. Each is sorted by destination.
        input_ids: The id in the whole graph of each source of the first block, seeds first (PyG's `n_id`).
        seed_ids: The id in the whole graph of each seed. The seeds are the last block's destinations.
        inputs: The node fields by name, with a row for each of `input_ids`. With times, `inputs["seed_time"]`
            is the time of the seed for which each node was sampled.
        seeds: The node fields by name, with a row for each of `seed_ids`.
        edges: The edge fields by name, each as a list with one entry per block.
    """

    blocks: list[Graph]
    input_ids: Tensor
    seed_ids: Tensor
    inputs: Mapping[str, Any]
    seeds: Mapping[str, Any]
    edges: Mapping[str, list[Any]]
    _edge_ids: Mapping[int, Tensor]
    _globals: Mapping[str, Any]

    @property
    def edge_ids(self) -> list[Tensor]:
        """For each block, the positions of its edges in the whole graph (PyG's `e_id`)."""
        return [on_device(ids, self.seed_ids.device) for ids in self._edge_ids.values()]

    @property
    def x(self) -> Any:
        """The features of the input nodes: `inputs["x"]`."""
        return _field(self.inputs, "x")

    @property
    def y(self) -> Any:
        """The labels of the seeds: `seeds["y"]`."""
        return _field(self.seeds, "y")

    def __getattr__(self, name: str) -> NoReturn:
        places = [f"sample.{at}[{name!r}]" for at in _FIELDS if name in vars(self).get(at, ())]
        hint = _HINTS.get(name, "Its fields are in sample.inputs, sample.seeds and sample.edges")
        hint = f"Use {' or '.join(places)}" if places else hint
        raise AttributeError(f"the sample has no {name!r}. {hint}")

    def subgraph(self) -> Data:
        """Return the sample as one `gk.Data` with the seeds first, like a mini-batch in PyG.

        Use it for a model that was written for whole graphs, and for `layers.SGConv`, `layers.APPNP` and
        `layers.GatedGraphConv`, which take several hops and refuse a block. The first `len(seed_ids)` rows of
        the output are the seeds'. This costs more than `blocks`, because every layer computes every node.

        Each node has the edges of the hop that first reached it, so `fanout` needs a number for every hop
        that the model takes. The result's `node_ids` are `input_ids`, and its `graph` knows the degrees in
        the whole graph. A plain `edge_index` does not, nor does a transformed graph. On those, or in a layer
        that counts degrees itself, a GCN needs one more hop of -1 to be exact.
        """
        inner_first, done = self.blocks[::-1], 0
        starts = []
        for block in inner_first:
            starts.append(int(block._end.csr().ptr[0, done]))
            done = block.num_dst

        def merged(parts: list[Any]) -> Any:
            tails = [row_range(part, start, len(part)) for part, start in zip(parts, starts, strict=True)]
            return torch.cat(tails) if isinstance(tails[0], Tensor) else functools.reduce(list.__add__, tails)

        graph = Graph(merged([block._end.edges.pairs.T for block in inner_first]).T, len(self.input_ids))
        parents: list[Any] = [block._parent for block in inner_first]
        weights = Lazy(parents[0].fields, lambda name: merged([each.fields[name] for each in parents]))
        graph._parent = parent = SampledParent(parents[0].tables, weights, graph.num_dst, parents[0].whole)
        edges = {name: merged(parts[::-1]) for name, parts in self.edges.items()}
        parent.given = edges
        if parents[0].weighted is not None:
            parent.weighted = Lazy(["counts"], lambda name: merged([each.weighted[name] for each in parents]))
        return Data(graph, self.inputs, edges, self._globals, self.input_ids.cpu().numpy())  # type: ignore[arg-type]

    def to(self, device: Device, non_blocking: bool = False) -> Any:
        """Return the sample on `device`. Each field is copied when it is first read.

        `non_blocking` is as in `torch.Tensor.to`.
        """
        return moved_to(self, device, non_blocking)

    def __repr__(self) -> str:
        edges = [block.num_edges for block in self.blocks]
        return (
            f"{type(self).__name__}(inputs={len(self.input_ids)}, seeds={len(self.seed_ids)}, edges={edges})"
        )


class LinkSample(Sample):
    """One mini-batch from `loaders.LinkNeighborLoader`: a `loaders.Sample` with pairs to score.

    Its seeds are the nodes of those pairs.

    Attributes:
        pairs: `[2, P]` row numbers in the model's output: the given pairs, and then the negatives.
            `seed_ids[pairs]` gives their ids in the whole graph.
        labels: The `[P]` labels, with 0 for a negative.
    """

    pairs: Tensor
    labels: Tensor


def _field(fields: Mapping[str, Any], name: str) -> Any:
    if name not in fields:
        raise AttributeError(name)
    return fields[name]


def row_range(rows: Any, start: int, stop: int) -> Any:
    """`rows[start:stop]`, which a sparse tensor does not offer."""
    is_sparse = isinstance(rows, Tensor) and rows.layout is not torch.strided
    return rows.narrow_copy(0, start, stop - start) if is_sparse else rows[start:stop]


def moved_to(sample: Any, device: Device, non_blocking: bool) -> Any:
    """A copy of a `Sample` or a `HeteroSample` on `device`."""
    new = copy.copy(sample)
    for name in vars(sample).keys() - {"_edge_ids", "blocks"}:
        setattr(new, name, _moved(getattr(sample, name), device, non_blocking))
    new.blocks = [_moved(block, device, non_blocking) for block in sample.blocks]
    return new


def _moved(value: Any, device: Device, non_blocking: bool) -> Any:
    if isinstance(value, Graph):
        return value.to(device, non_blocking)
    if isinstance(value, Lazy):
        return Lazy(value, lambda name: on_device(value[name], device, non_blocking))
    if isinstance(value, dict):
        return {key: _moved(part, device, non_blocking) for key, part in value.items()}
    return on_device(value, device, non_blocking)
