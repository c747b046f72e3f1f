"""`Layered`: a model that takes one hop at a time, so that each hop may have a graph of its own."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from gnnkit.base import InputError, InputTypeError, describe
from gnnkit.graph import Graph

from ._base import Model, one_node_set
from ._per_type import Hop, PerType

EDGE_DATA = ("edge_weight", "edge_attr", "edge_type")
Graphs = Graph | Tensor | Sequence[Graph]
EdgeData = Tensor | Sequence[Tensor] | None
# Tensors with a row for each node. Messages read the first. Of the others, a hop keeps its destinations.
State = list[Tensor]


class Layered(Model):
    _edge_data: tuple[str, ...] = ()  # the arguments of `forward` that the layers take

    @property
    def _depth(self) -> int:
        """The number of hops."""
        raise NotImplementedError

    def _enter(self, x: Tensor) -> State:
        raise NotImplementedError

    def _hop(self, depth: int, state: State, graph: Graph, **options: Any) -> State:
        raise NotImplementedError

    def _leave(self, state: State, **options: Any) -> Tensor:
        raise NotImplementedError

    def _edge_arguments(self, **given: EdgeData) -> dict[str, Any]:
        """The edge data that is given, all of which the layers must take."""
        used = {name: data for name, data in given.items() if data is not None}
        for name in used:
            if name not in self._edge_data:
                takes = " and ".join(f"{own}=..." for own in self._edge_data)
                advice = f"it takes {takes}" if takes else "leave it out"
                raise InputError(f"{type(self).__name__} does not use {name}; {advice}")
        return used

    def _run(self, x: Tensor, graphs: Graphs, edge_data: dict[str, Any], **options: Any) -> Tensor:
        x = self._input(x)
        is_typed = isinstance(x, PerType)  # as inside to_hetero
        if isinstance(graphs, (list, tuple)):
            graphs = [Hop(block, x) for block in graphs] if is_typed else graphs  # type: ignore[misc]
            self._check_blocks(graphs, edge_data)
            hops = [(block, {k: v[i] for k, v in edge_data.items()}) for i, block in enumerate(graphs)]
        elif is_typed:
            hops = [(Hop(graphs, x), edge_data)] * self._depth
        else:
            graph = one_node_set(self, x, graphs)  # type: ignore[arg-type]
            if graph._narrows and self._depth != 1:
                raise InputError(f"{type(self).__name__} takes {self._depth} hops; pass all of sample.blocks")
            hops = [(graph, edge_data)] * self._depth
        state = self._enter(x)
        for depth, (graph, data) in enumerate(hops):
            state = self._hop(depth, state, graph, **data, **options)
        return self._leave(state, **options)

    def _check_blocks(self, blocks: Sequence[Any], edge_data: dict[str, Any]) -> None:
        for position, block in enumerate(blocks):
            if not isinstance(block, Hop) and (not isinstance(block, Graph) or block.is_bipartite):
                found = block if isinstance(block, Graph) else describe(block)
                raise InputTypeError(f"edge_index[{position}] is {found}; a list must hold a sample's blocks")
        if len(blocks) != self._depth:
            raise InputError(
                f"{type(self).__name__} takes {self._depth} hops, but there are {len(blocks)} blocks; give "
                "fanout one number for each layer"
            )
        for name, data in edge_data.items():
            if not isinstance(data, (list, tuple)) or len(data) != len(blocks):
                raise InputTypeError(
                    f"{name} is {describe(data)}; with blocks it is a list with a tensor for each, such as "
                    "sample.edges['weight']"
                )
