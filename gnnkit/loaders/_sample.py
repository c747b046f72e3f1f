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
_MENDS = {
    **dict.fromkeys(("edge_index", "graph"), "Give each layer one of its blocks, or use subgraph()"),
    "n_id": "Use input_ids",
    "e_id": "Use edge_ids",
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
                raise KeyError(f"there is no field {key!r} at this level, only {self._keys}")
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
    """What a model needs to compute its seeds. Only the loaders make these.

    Nodes keep their numbers from block to block: the seeds come first, and a block's destinations
    are the sources of the next. A field's rows are gathered when they are first asked for.

    Attributes:
        blocks: A `Graph` for each layer, outermost first, each sorted by destination.
        input_ids: The graph's id of each source of the first block.
        seed_ids: The graph's id of each destination of the last block.
        inputs: The node fields, with a row for each of `input_ids`.
        seeds: The node fields, with a row for each of `seed_ids`.
        edges: The edge fields, each a list with the rows of each block.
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
        """For each block, the position of each of its edges among the graph's."""
        return [on_device(ids, self.seed_ids.device) for ids in self._edge_ids.values()]

    @property
    def x(self) -> Any:
        """``inputs["x"]``."""
        return _field(self.inputs, "x")

    @property
    def y(self) -> Any:
        """``seeds["y"]``."""
        return _field(self.seeds, "y")

    def __getattr__(self, name: str) -> NoReturn:
        mend = _MENDS.get(name, "Its fields are in inputs, seeds and edges")
        raise AttributeError(f"the sample has no {name!r}. {mend}")

    def subgraph(self) -> Data:
        """The sample as one graph on the input nodes, for a model that was written for whole graphs.

        Each node has the edges of the hop that first reached it. The model's first ``len(seed_ids)``
        rows are then the seeds' output. It does more work than on `blocks`, as every layer covers
        every node. ``node_ids`` are `input_ids`.
        """
        inner_first, done = self.blocks[::-1], 0
        starts = []
        for block in inner_first:
            starts.append(int(block._end.csr().ptr[0, done]))
            done = block.num_dst

        def merged(parts: list[Any]) -> Any:
            tails = [_tail(part, start) for part, start in zip(parts, starts, strict=True)]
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
        """The same sample on `device`. Fields follow as they are asked for. See also `Graph.to`."""
        moved = copy.copy(self)
        for name, value in vars(self).items():
            if name == "blocks":
                moved.blocks = [block.to(device, non_blocking) for block in value]
            elif isinstance(value, Tensor):
                setattr(moved, name, on_device(value, device, non_blocking))
            elif name != "_edge_ids":
                setattr(
                    moved, name, Lazy(value, functools.partial(_moved_field, value, device, non_blocking))
                )
        return moved

    def __repr__(self) -> str:
        edges = [block.num_edges for block in self.blocks]
        return (
            f"{type(self).__name__}(inputs={len(self.input_ids)}, seeds={len(self.seed_ids)}, edges={edges})"
        )


class LinkSample(Sample):
    """A `Sample` whose seeds are the ends of some pairs of nodes.

    Attributes:
        pairs: ``[2, P]`` rows of the model's output: the given pairs, and then the negatives.
        labels: ``[P]``, with 0 for a negative.
    """

    pairs: Tensor
    labels: Tensor


def _field(fields: Mapping[str, Any], name: str) -> Any:
    if name not in fields:
        raise AttributeError(name)
    return fields[name]


def _tail(rows: Any, start: int) -> Any:
    if isinstance(rows, Tensor) and rows.layout is not torch.strided:
        return rows.narrow_copy(0, start, len(rows) - start)
    return rows[start:]


def _moved_field(fields: Mapping[str, Any], device: Device, non_blocking: bool, name: str) -> Any:
    return on_device(fields[name], device, non_blocking)
